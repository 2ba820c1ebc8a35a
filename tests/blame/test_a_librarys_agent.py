"""Blame on the unchanged agent of a library, with the real client and a loopback model."""

import pytest

from procnb import Process
from tests.adapters.conftest import desk
from tests.adapters.support_agents import MAKERS
from tests.blame.agents import blamed

__all__ = ["desk"]


@pytest.mark.parametrize("library", ["openai_agents", "langchain", "pydantic_ai"])
def test_it_finds_the_reply_that_emailed_the_wrong_person_and_sends_nothing(desk, library):
    def script(to):
        return [[("search", {"query": "A1"})], [("send_email", {"to": to})]]

    def scorer(run):
        return [call.arguments for call in run.calls if call.name == "send_email"] == [{"to": "customer"}]

    desk.scripts["A1"] = script("stranger")
    flow = Process.of(MAKERS[library](desk.url, str(desk.log), False), name="support", once=["send_email"])
    run = flow.run("Refund A1")
    desk.scripts["A1"] = script("customer")
    desk.since()
    verdict = blamed(run, scorer)
    assert verdict.call == run.calls[2], str(verdict)
    assert desk.since() == (verdict.usage.calls, [])

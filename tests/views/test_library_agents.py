"""An agent of any library reads as one conversation, and can be edited inside an agent that a tool runs."""

import pytest

from procnb.inspect.conversation import woven
from tests.views import agents
from tests.views.test_call_editing import Clicker

EXPERT = ["expert", "roll", "expert"]
BOSS = ["boss", "roll", "roll", "boss", ("consult", EXPERT), "boss"]


def names(user):
    def of(turns):
        return [(one.call.name, of(one.inside)) if one.inside else one.call.name for one in turns if one.call]

    user.panel()
    return of(woven(user.focus.turns))


@pytest.mark.parametrize("library", [agents.openai_agents, agents.langchain, agents.pydantic_ai, agents.smolagents])
def test_an_agent_inside_a_tool_is_nested_and_its_reply_can_be_edited(server, library):
    user = Clicker(agents.played(server, library))
    assert names(user) == BOSS
    assert user.panel().count("⚙ roll") == 3
    fork = user.edit(7, {"answer" if library is agents.smolagents else "text": "It is loaded."})
    assert "I am told: It is loaded." in str(fork.result)
    assert (names(user), len(server.requests)) == (BOSS, 6)
    assert (user.panel().count("reply edited"), user.panel().count("skipped, result reused")) == (1, 3)


def test_what_follows_a_handoff_is_nested_under_it(server):
    user = Clicker(agents.played(server, agents.openai_agents, first="desk"))
    assert names(user) == ["desk", ("transfer_to_boss", BOSS)]
    assert user.edit(6, {"New value": "No idea."}).result == "I am told: No idea."
    assert names(user) == ["desk", ("transfer_to_boss", [*BOSS[:4], "consult", "boss"])]
    assert user.panel().count("takes over") == 1

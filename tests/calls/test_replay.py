"""A recorded run, as a regression test."""

import asyncio
import random
import time

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import procnb
from procnb import Pause, Process
from procnb.testing import replay
from tests.calls.conftest import asker, said
from tests.calls.server import counting_server
from tests.calls.test_clients import only
from tests.engine.random_flows import Orderly
from tests.engine.test_restoring_anywhere import outcome
from tests.stores.servers import eventually
from tests.virtual_time import virtual


def research(url, looked, prompt="Sum up:\n{}", delay=0.0):
    flow = Process("research")

    @procnb.tool
    def search(topic, ctx):
        looked.append(topic)
        ctx.append("searched", topic)
        return topic.upper()

    @flow.step(on="start", map=True)
    async def read(topic, ctx):
        await asyncio.sleep(delay * len(topic))
        ctx.append("order", topic)
        return said(await asker(url, openai.AsyncOpenAI)(search(topic)))

    @flow.step(on="start")
    def title(topics, ctx):
        ctx["at"] = time.time()
        ctx.emit("remind", delay=10**6)
        return Pause("Title?")

    @flow.step(on={"notes": read, "title": title}, external={"extra": "note"})
    async def write(notes, title, extra, ctx):
        text = said(await asker(url, openai.AsyncOpenAI)(prompt.format(ctx["order"])))
        return procnb.Terminate([title, extra, notes, text, await procnb.ask("Send?", text)])

    return flow


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with counting_server() as server:
        run = research(server.url, [], delay=0.03).run(["spring tides", "ebb"])
        run.resume("Tides")
        run.wait().send("note", "short")
        run.wait().resume(True)
        return server.url, run.wait(), run.thread.export_jsonl(tmp_path_factory.mktemp("replay") / "run.jsonl")


def test_it_replays_with_the_server_off(recorded):
    url, run, path = recorded
    for source in (run, run.thread, path, str(path)):
        again = replay(research(url, looked := []), source, ignore=["context.at"])
        assert (again.result, again.context["searched"], looked) == (run.result, run.context["searched"], [])


def test_it_names_the_step_and_shows_the_difference(recorded):
    url, _, path = recorded
    with pytest.raises(AssertionError, match=r"(?s)step 'write'.*messages\[0\].content.*-Sum up:\n.*\+Be brief:"):
        replay(research(url, [], "Be brief:\n{}"), path, ignore=["at"])
    assert replay(research(url, [], "Be brief:\n{}"), path, ignore=["at", "request.messages[*].content"])
    with pytest.raises(AssertionError, match=r"(?s)step 'title'.*context\.at"):
        replay(research(url, []), path)


def test_failures_retries_and_edits_replay(server, model):
    server.say = lambda request, n: 500 if n == 2 else ["answer ", str(n)]

    def work(ctx):
        answer = model("q")
        assert answer != "answer 1"
        return Pause(answer)

    flow = only(work, retries=2, backoff=0.01, on_resume=lambda answer, ctx: [answer, ctx["style"], ctx.pause.reason])
    fork = flow.run(context={"style": "plain"}).fork(context={"style": "terse"})
    fork.resume("ok")
    assert (replay(flow, fork.wait()).result, server.count) == (["ok", "terse", "answer 3"], 3)
    with pytest.raises(AssertionError, match="step 'only'"):
        replay(only(work, retries=2, on_resume=lambda answer: "changed"), fork)


@settings(max_examples=15)
@given(seed=st.integers(0, 2**32))
def test_any_flow_replays_whatever_the_order_of_its_steps(seed):
    made = Orderly(rng := random.Random(seed))

    @virtual
    async def record():
        run = made.flow.start(rng.randint(0, 20))
        await outcome(run, rng)
        return run

    run, sleep = record(), asyncio.sleep
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(asyncio, "sleep", lambda seconds: sleep(0))
        assert replay(made.flow, run).context["log"] == run.context["log"]


@pytest.mark.parametrize("ending", ["answered", "timed out", "raised"])
def test_a_question_inside_a_tool_is_part_of_its_recorded_result(ending):
    @procnb.tool
    def refund():
        approved = procnb.ask("Refund?", timeout=0.01 if ending == "timed out" else None, default=2).wait()
        return 1 / approved

    flow = Process("f").add_step("s", lambda: [refund(), procnb.ask("More?").wait()]).on_event("start", "s")
    run = flow.run()
    if ending == "timed out":
        eventually(lambda: run.pause_reason == "More?", "the second question")
    else:
        run.resume(0 if ending == "raised" else 2)
    if run.wait().status == "paused":
        run.resume("no")
    assert replay(flow, run.wait()).status == ("failed" if ending == "raised" else "completed")

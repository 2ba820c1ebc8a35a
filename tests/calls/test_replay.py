"""A recorded run, as a regression test."""

import asyncio
import contextlib
import os
import random
import threading
import time
from pathlib import Path

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import procnb
from procnb import Pause, Process
from procnb.testing import replay
from tests.calls.conftest import asker, said
from tests.calls.replays import check, ended, little_grace  # noqa: F401
from tests.calls.server import counting_server
from tests.calls.test_clients import only
from tests.engine.random_flows import Orderly
from tests.engine.test_restoring_anywhere import outcome
from tests.fixtures import make_format_2
from tests.stores.servers import eventually
from tests.virtual_time import virtual


def research(url, looked=os.devnull, prompt="Sum up:\n{}", delay=0.0):
    flow = Process("research")

    @procnb.tool
    def search(topic, ctx):
        with open(looked, "a") as log:
            log.write(topic)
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
        run = research(server.url, delay=0.03).run(["spring tides", "ebb"])
        run.resume("Tides")
        run.wait().send("note", "short")
        run.wait().resume(True)
        return server.url, run.wait(), run.thread.export_jsonl(tmp_path_factory.mktemp("replay") / "run.jsonl")


def test_it_replays_with_the_server_off(recorded, tmp_path):
    url, run, path = recorded
    for source in (run, run.thread, path, str(path)):
        again = replay(research(url, looked := tmp_path / "looked"), source, ignore=["context.at"])
        assert (again.result, again.context["searched"], looked.exists()) == (
            run.result,
            run.context["searched"],
            False,
        )


def test_it_names_the_step_and_shows_the_difference(recorded):
    url, _, path = recorded
    with pytest.raises(AssertionError, match=r"(?s)step 'write'.*messages\[0\].content.*-Sum up:\n.*\+Be brief:"):
        replay(research(url, prompt="Be brief:\n{}"), path, ignore=["at"])
    assert replay(research(url, prompt="Be brief:\n{}"), path, ignore=["at", "request.messages[*].content"])
    with pytest.raises(AssertionError, match=r"(?s)step 'title'.*context\.at"):
        replay(research(url), path)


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


def chat(reply):
    flow = Process("chat")
    flow.step(external="say", name="hear")(lambda text, ctx: reply(text, ctx))
    flow.step(on="reply", name="send")(lambda text: text)
    return flow


def talk(flow, *, stops):
    run = flow.run()
    for text in ("hi", "bye"):
        run.send("say", text)
        run.wait()
    if stops:
        run.stop()
    return run.wait()


# What each step gave


@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (lambda text, ctx: None, "step 'hear' emits other events"),
        (lambda text, ctx: ctx.emit("reply", text) if text == "hi" else None, r"(?s)'hear' emits other.*bye"),
        (lambda text, ctx: ctx.emit("reply", text.upper()), r"(?s)events\[0\].data.*-hi.*\+HI"),
        (lambda text, ctx: 1 / 0, r"(?s)step 'hear' returned. Now it has failed.*ZeroDivisionError"),
    ],
)
def test_a_bot_that_goes_silent_or_says_something_else_fails(changed, message, stops):
    run = talk(flow := chat(lambda text, ctx: ctx.emit("reply", text)), stops=stops)
    replay(flow, run)
    with pytest.raises(AssertionError, match=message):
        replay(chat(changed), run)


@pytest.mark.parametrize("stops", [False, True])
def test_a_step_that_is_gone_or_new_fails(stops):
    def bot(*later):
        flow = Process("chat")
        last = flow.step(external="say", name="hear")(lambda text: text)
        for name in later:
            last = flow.step(on=last, name=name)(lambda text: text)
        return flow

    run = talk(bot("send"), stops=stops)
    with pytest.raises(AssertionError, match="Step 'send' did not run"):
        replay(bot(), run)
    with pytest.raises(AssertionError, match="Step 'shout' runs where it did not"):
        replay(bot("send", "shout"), run)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        (lambda text, ctx: text, "returns another value"),
        (lambda text, ctx: ctx.stream(text), "streams another text"),
        (lambda text, ctx: ctx.update(last=text), "leaves another context"),
    ],
)
def test_an_early_reply_differs_in_a_chat_that_was_stopped(how, message):
    run = talk(chat(how), stops=True)
    replay(chat(how), run)
    with pytest.raises(AssertionError, match=message):
        replay(chat(lambda text, ctx: how(text.replace("hi", "ho"), ctx)), run)


def test_an_event_with_a_delay_is_compared():
    def flow_of(text):
        return only(lambda ctx: ctx.emit("remind", text, delay=0.01))

    replay(flow_of("soon"), run := flow_of("soon").run())
    with pytest.raises(AssertionError, match=r"(?s)with a delay.*\+never"):
        replay(flow_of("never"), run)


def test_a_state_and_an_error_are_compared():
    def counter(by):
        return only(lambda ctx: setattr(ctx, "state", ctx.state + by), state=0)

    with pytest.raises(AssertionError, match="another state"):
        replay(counter(2), counter(1).run())
    run = only(lambda: int("a")).run()
    assert replay(only(lambda: int("a")), run).status == "failed"
    with pytest.raises(AssertionError, match="raises another error"):
        replay(only(lambda: int("b")), run)


def test_a_path_is_ignored_in_one_step_or_in_all():
    flow = Process("f")
    first = flow.step(on="start", name="first")(lambda: {"rows": [{"at": time.time()}] * 2})
    flow.step(on=first, name="second")(lambda found: len(found))
    run = flow.run()
    for ignore in ("result.rows[*].at", "rows[*].at", "first.result"):
        replay(flow, run, ignore=ignore)
    for ignore in ("second.result", "rows[0].at"):
        with pytest.raises(AssertionError, match="step 'first'"):
            replay(flow, run, ignore=[ignore])


@pytest.mark.filterwarnings("ignore::procnb.NotSaved")
def test_an_object_that_cannot_be_stored_counts_by_its_class(tmp_path):
    def flow_of(make):
        flow = Process("f")
        flow.step(on=flow.step(on="start", name="make")(lambda: make()), name="use")(lambda made: 1)
        return flow

    run = flow_of(threading.Lock).run()
    for source in (run, run.thread.export_jsonl(tmp_path / "run.jsonl")):
        replay(flow_of(threading.Lock), source)
        with pytest.raises(AssertionError, match="step 'make'"):
            replay(flow_of(threading.Semaphore), source)


def with_langchain(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model="gpt-4o-mini", base_url=f"{url}/v1", api_key="k"))
    return lambda text, past: agent.invoke({"messages": [*past, ("user", text)]})["messages"]


def with_pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def answer(text, past):
        agent = Agent(OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(base_url=f"{url}/v1", api_key="k")))
        return (await agent.run(text, message_history=past)).all_messages()

    return answer


@pytest.mark.parametrize("library", [with_langchain, with_pydantic_ai])
def test_the_ids_and_times_of_a_librarys_messages_may_differ(server, library, tmp_path):
    flow, answer = Process("chat"), library(server.url)

    @procnb.tool
    def count(messages):
        return len(messages)

    @flow.step(external="say")
    async def turn(text, ctx):
        messages = answer(text, ctx.get("messages", []))
        ctx["messages"] = messages = await messages if asyncio.iscoroutine(messages) else messages
        await procnb.ask("Fine?", messages)
        return messages, count(messages)

    run = flow.run()
    for text in ("hi", "bye"):
        run.send("say", text)
        run.wait().resume(True)
        run.wait()
    for source in (run, run.thread.export_jsonl(tmp_path / "run.jsonl")):
        assert len(replay(flow, source).context["messages"]) == 4
    assert server.count == 2


def test_an_id_of_the_users_own_may_not():
    flow = only(lambda: {"id": time.time()})
    with pytest.raises(AssertionError, match=r"result\.id"):
        replay(flow, flow.run())


# Questions


@pytest.mark.parametrize("answers", [(), (True,)])
@pytest.mark.parametrize("put", [Pause, lambda *args, **kwargs: procnb.ask(*args, **kwargs).wait()])
@pytest.mark.parametrize(
    ("change", "path"),
    [({"reason": "Refund 1000?"}, "reason"), ({"data": 1000}, "data"), ({"expects": None}, "expects.kind")],
)
def test_another_question_fails(put, change, path, answers):
    def flow_of(**changes):
        return only(lambda: put(**{"reason": "Refund 10?", "data": 10, "expects": bool} | changes))

    run = ended(flow_of(), *answers)
    assert replay(flow_of(), run).status == run.status
    with pytest.raises(AssertionError, match=rf"(?s)'only' asks another question.*question\.{path}"):
        replay(flow_of(**change), run)
    assert replay(flow_of(**change), run, ignore=f"question.{path}").status == run.status


@pytest.mark.parametrize("answers", [(), (True,)])
def test_a_question_that_is_gone_or_new_fails(answers):
    asking, silent = only(lambda: procnb.ask("Sure?").wait()), only(lambda: True)
    with pytest.raises(AssertionError, match=r"'only' did not ask"):
        replay(silent, ended(asking, *answers))
    with pytest.raises(AssertionError, match=r"asks 'Sure\?', which was not recorded"):
        replay(asking, silent.run())


def test_a_chat_that_was_stopped_at_a_question(model):
    def flow_of(question):
        return only(lambda: procnb.ask(question, model("q")).wait())

    (run := flow_of("Send?").run()).stop()
    replay(flow_of("Send?"), run.wait())
    with pytest.raises(AssertionError, match="another question"):
        replay(flow_of("Delete?"), run)


@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize("once", [False, True])
def test_a_run_that_ends_at_a_question_inside_a_tool(model, once, stops):
    @procnb.tool(once=once)
    def pay():
        return procnb.ask("Pay?", None if once else model("q")).wait()

    run = only(lambda: (check(), pay())).run()
    if stops:
        run.stop()
    assert replay(only(lambda: (check(), pay())), run.wait()).pause_reason == "Pay?"
    with pytest.raises(AssertionError, match="a call of check"):
        replay(only(lambda: (check(), check(), pay())), run)


def test_a_run_that_ends_in_doubt_about_a_once_only_call():
    @procnb.tool(once=True)
    def pay(amount):
        raise ConnectionError

    def flow_of(*amounts):
        return only(lambda ctx: pay(amounts[ctx.attempt - 1]), retries=1, backoff=0)

    run = flow_of(10, 10).run()
    assert "may have happened" in replay(flow_of(10, 10), run).pause_reason
    with pytest.raises(AssertionError, match="a call of pay"):
        replay(flow_of(10, 1000), run)


def test_a_question_that_its_step_withdrew():
    async def impatient():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(procnb.ask("Well?"), 0.5)
        return "went on"

    run = only(impatient).run()
    eventually(lambda: run.status == "completed", "its timeout")
    assert replay(only(impatient), run).result == "went on"


# Forks


@pytest.mark.parametrize("text", [None, "b"])
def test_a_rerun_replays_with_its_own_answer(text):
    flow = Process("f")
    flow.step(on="start", name="only")(lambda text: [text, procnb.ask(f"{text}?").wait()])
    again = ended(flow, 1, start="a").rerun("only", inputs=text and {"text": text}).wait()
    again.resume(2)
    assert replay(flow, again.wait()).result == [text or "a", 2]


@pytest.mark.parametrize(
    ("at", "edit", "result"),
    [
        (0, {"reply": "written"}, ["written", "fine", "answer 3"]),
        (0, {"request": {"model": "gpt-4o", "system": "Be brief."}}, ["answer 3", "fine", "answer 4"]),
        (1, {"result": "lost"}, ["answer 1", "lost", "answer 3"]),
        (2, {}, ["answer 1", "fine", "answer 3"]),
    ],
)
def test_a_fork_at_a_call_replays_with_its_edit(server, model, tmp_path, at, edit, result):
    def work():
        got = [model("q"), check()]
        return [*got, model(f"{got} {procnb.ask('Go on?').wait()}")]

    run = ended(flow := only(work), "yes")
    fork = run.fork(at=run.calls[at], **edit).wait()
    if fork.pauses:
        fork.resume("yes")
    count = fork.wait() and server.count
    for source in (fork, fork.thread.export_jsonl(tmp_path / "run.jsonl")):
        again = replay(flow, source, branch=fork.branch)
        assert (again.result, [call.edited for call in again.calls]) == (result, [call.edited for call in fork.calls])
    assert (replay(flow, run).result, server.count) == (run.result, count)


def test_a_fork_whose_edit_changes_the_next_request(model):
    flow = Process("f")
    first = flow.step(on="start", name="first")(lambda: model("a"))
    flow.step(on=first, name="second")(lambda text, ctx: model(ctx["style"]))
    run = flow.run(context={"style": "plain"})
    fork = run.fork(at=run.thread.entries()[1].id, context={"style": "terse"})
    assert replay(flow, fork.wait()).result == "answer 3"
    assert replay(flow, run.rerun("second", inputs={"text": "other"}).wait()).result == "answer 4"


def test_an_export_of_format_2_shows_a_difference_too(monkeypatch):
    ask = procnb.ask
    monkeypatch.setattr(procnb, "ask", lambda reason, **more: ask(reason.replace("Close", "Delete"), **more))
    with pytest.raises(AssertionError, match="Delete the ticket"):
        replay(make_format_2.desk([]), Path(make_format_2.__file__).with_name("format_2.jsonl"))


def old_agent(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    def search(query: str) -> str:
        "Search."
        return "found"

    @procnb.tool(once=True)
    def mail(to: str) -> str:
        "Mail."
        raise AssertionError("It is replayed.")

    agent = create_agent(ChatOpenAI(model="gpt-4o-mini", base_url=f"{url}/v1", api_key="k"), [search, mail])
    return [message.content for message in agent.invoke({"messages": [("user", "agent")]})["messages"]]


def test_a_librarys_tool_that_format_2_did_not_record_runs(server):
    path = Path(make_format_2.__file__).with_name("format_2_agent.jsonl")
    again = replay(only(lambda: old_agent(server.url)), path, ignore="result")
    assert (again.result[2], float(again.result[3]) > 0, server.count) == ("found", True, 0)

"""Which tools a fork may run, and where its sends and answers come from."""

import asyncio

import pytest

import procnb
from procnb import InvalidState, Pause, Process, ProcessSpec
from procnb.runtime.run import driver_of
from tests.blame.agents import Model, blamed

RAN = []


@pytest.fixture(autouse=True)
def forget():
    RAN.clear()


@procnb.tool
def search(query):
    RAN.append(("search", query))
    return query


@procnb.tool(once=True)
def refund(why):
    RAN.append(("refund", why))
    return "receipt"


def spoiled(act, model=None, **options):
    """A run of three model calls, with `act` after each. The second goes wrong."""
    model, flow = model or Model(1, luck=1), Process("acting")

    @flow.step(on="start", **options)
    async def agent():
        said = []
        for turn in range(3):
            said.append(await model(turn))
            done = act(turn, said[-1])
            said.append(await done if hasattr(done, "__await__") else done)
        return said

    run = model.spoil(flow)
    RAN.clear()
    return run


def test_a_tool_call_that_the_run_made_gets_its_recorded_result():
    run = spoiled(lambda turn, _: search(turn))
    assert blamed(run).call == blamed(run, live=["search"]).call == run.calls[2]
    assert RAN == []


def test_any_other_stops_blame_even_if_the_step_catches_and_retries():
    def act(turn, said):
        try:
            return search(f"{turn} {said}")
        except Exception:
            return "caught"

    run = spoiled(act, retries=2)
    with pytest.raises(InvalidState, match=r"search\(query='1 ok'\), which the run did not call.*live=\['search'\]"):
        blamed(run)
    assert RAN == [] and procnb.runs() == []
    stubbed = blamed(run, stubs={"search": lambda query: "stubbed"})
    assert (stubbed.call, stubbed.good.result[1::2], RAN) == (run.calls[2], ["0 ok", "stubbed", "2 ok"], [])
    verdict = blamed(run, live="search")
    assert (verdict.good.result[3], set(RAN)) == ("1 ok", {("search", "1 ok")})
    RAN.clear()
    assert blamed(run, live="search").call == run.calls[2] and RAN == []


@pytest.mark.parametrize(
    ("when", "options", "got"),
    [
        ("always", {}, "receipt"),
        ("always", {"live": ["refund"]}, "receipt"),
        ("always", {"stubs": {"refund": None}}, "receipt"),
        ("always", {"stubs": {"refund": lambda why: why.upper()}}, "OK"),
        ("ok", {}, None),
    ],
)
def test_a_once_only_tool_never_fires(when, options, got):
    verdict = blamed(spoiled(lambda turn, said: turn == 1 and when in ("always", said) and refund(said)), **options)
    assert verdict.good.result[3] == got
    assert verdict.good.fork(at=verdict.good.calls[0]).wait().result[3] == got
    assert RAN == []


def test_the_rule_holds_in_a_run_that_a_step_starts():
    inner = Process("inner")

    @inner.step(on="start")
    def work(said):
        return [refund(said), search(said)][1]

    async def act(turn, said):
        return turn == 1 and said == "ok" and (await inner.start(said)).result

    run = spoiled(act)
    with pytest.raises(InvalidState, match="live="):
        blamed(run)
    assert RAN == []
    assert blamed(run, live=["search"]).call == run.calls[1] and set(RAN) == {("search", "ok")}


def test_a_run_that_outlives_its_step_runs_no_tool():
    inner, left = Process("inner"), []

    @inner.step(external="go")
    def work():
        refund("late")

    blamed(spoiled(lambda turn, said: left.append(inner.start()) if turn == 0 else None))
    for run in left[1:]:
        run.send("go")
        assert "refund may not run" in str(run.wait().error)
    left[0].stop()
    assert left[1:] and RAN == []


def test_an_approval_is_given_again_and_a_new_one_needs_an_answer():
    model, flow = Model(1, luck=1), Process("careful")

    @flow.step(on="start", approve=["search"])
    async def agent():
        return [await search_later(await model(turn) + str(turn)) for turn in range(2)] + [await model(2)]

    async def search_later(query):
        return await asyncio.to_thread(search, query)

    run = model.spoil(flow)
    model.is_first_run = True
    while run.pauses:
        run.resume(True)
        run.wait()
    model.is_first_run = False
    RAN.clear()
    with pytest.raises(InvalidState, match="answers="):
        blamed(run, lambda result: "bad1" not in result, live=["search"])
    assert RAN == []
    assert blamed(run, lambda result: "bad1" not in result, live=["search"], answers=True).call == run.calls[2]


def test_a_tool_that_changes_its_closure_runs_again_only_if_it_is_live():
    seen = []

    @procnb.tool
    def note(turn):
        seen.append(turn)

    run = spoiled(lambda turn, _: note(turn))
    verdict = blamed(run)
    assert (verdict.call, seen) == (run.calls[2], [0, 1, 2])
    assert "note changed something in its self or closure" in str(verdict)
    assert "closure" not in str(blamed(run, live=["note"])) and len(seen) > 3


def test_a_recorded_failure_of_a_tool_is_raised_again():
    @procnb.tool
    def broken(turn):
        RAN.append(turn)
        raise KeyError(turn)

    def act(turn, _):
        with pytest.raises(KeyError):
            broken(turn)

    assert blamed(run := spoiled(act)).call == run.calls[2] and RAN == []


def test_model_calls_inside_a_tool_are_tried_only_if_it_is_live():
    model = Model(("inner 1"), luck=1)

    @procnb.tool
    async def research(turn):
        return await model(f"inner {turn}")

    run = spoiled(lambda turn, _: research(turn), model)
    closed = blamed(run)
    assert closed.outcome == "hopeless" and "pass live=['research']" in str(closed)
    verdict = blamed(run, live=["research"])
    assert (verdict.call, verdict.call.parent.name) == (run.calls[5], "research")


@pytest.mark.parametrize("how", ["ask", "Pause"])
def test_recorded_answers_are_given_again_and_new_questions_need_answers(how):
    model, flow = Model(0, luck=1), Process("asking")

    @flow.step(on="start")
    async def draft():
        return await model(0)

    def asking(name, on, data):
        @flow.step(on=on, name=name)
        async def step(said):
            return [said, await procnb.ask("Fine?", data(said))] if how == "ask" else Pause("Fine?", data=data(said))

        if how == "Pause":
            step.on_resume(lambda ctx, answer: [ctx.inputs["said"], answer])
        return step

    second = asking("particular", asking("general", draft, lambda _: None), lambda said: said)

    @flow.step(on=second)
    async def finish(said):
        return [*said[0], said[1], await model(1)]

    run = model.spoil(flow)
    for answer in ("first", "second"):
        run.resume(answer)
        run.wait()
    with pytest.raises(InvalidState, match=r"answers=\{'particular': "):
        blamed(run)
    assert procnb.runs() == []
    verdict = blamed(run, answers=lambda pause: f"new for {pause.data[0]}")
    assert (verdict.call, verdict.good.result) == (run.calls[0], ["ok", "first", "new for ok", "ok"])
    assert verdict.forks(1)[0].result == run.result


def test_a_chat_is_sent_its_messages_again_and_scored_on_its_replies():
    model, flow = Model("two", luck=1), Process("chat")

    @flow.step(external="message")
    async def reply(text):
        return await model(text)

    run = flow.run()
    for text in ("one", "two", "three"):
        run.send("message", text)
        run.wait()
    model.is_first_run = False
    verdict = blamed(run, lambda result: result == ["ok"] * 3)
    assert (verdict.call, run.status, procnb.runs()) == (run.calls[1], "idle", [run])
    run.stop()


def test_a_tool_that_holds_another_reply_is_not_the_call_that_the_run_made():
    run = spoiled(lambda turn, reply: procnb.tool(lambda: reply)())
    with pytest.raises(InvalidState, match="live="):
        blamed(run)


def test_no_once_only_tool_fires_in_a_restored_fork():
    run = spoiled(lambda turn, reply: turn == 2 and refund("late"))
    flow = ProcessSpec(driver_of(run).state.root.flow)
    restored = flow.restore(blamed(run).good.calls[0]).wait()
    assert ("stood in for refund" in restored.error.reason, RAN) == (True, [])

"""An activation is a transaction, and values never leak."""

import asyncio
import operator
import threading

import pytest

import procnb
from procnb import ContextConflict, Event, NotSaved, Pause, Process, RestoreError, Timeline, testing
from tests.runtime.steps import add, boom, collect, single
from tests.virtual_time import virtual


def overlapping(write, **process):
    """Steps `early` and `late` start together, call `write(ctx, name)`, and commit in that order."""
    flow = Process("overlap", **process)

    def step(name, seconds):
        async def work(ctx):
            write(ctx, name)
            await asyncio.sleep(seconds)

        add(flow, name, "start", work)

    step("late", 2)
    step("early", 1)
    return flow


@virtual
async def test_changing_a_value_in_place_leaks_nowhere():
    flow, given, context, first = Process("isolated"), [[1]], {"box": {"n": [0]}}, [0]

    def spoil(items, ctx):
        assert (type(items), type(ctx["box"])) == (list, dict)
        for held in (items[0], ctx["box"]["n"], ctx.state):
            held.append("x")

    add(flow, "spoil", "start", spoil, state=first)
    add(flow, "sibling", "start", lambda items: asyncio.sleep(1, items))
    run = await flow.start(given, context=context)
    assert (given, context, first, run.result) == ([[1]], {"box": {"n": [0]}}, [0], [[1]])
    run.context["box"]["n"].clear()
    assert (run.context["box"], run.step_states["spoil"].state) == ({"n": [0, "x"]}, [0, "x"])
    assert run.thread.entries()[0].data.context == context
    for mapping in (run.context, run.step_states):
        with pytest.raises(TypeError, match="fork"):
            mapping["box"] = 1


@pytest.mark.parametrize("ending", ["raises", "times out", "is stopped"])
@virtual
async def test_nothing_commits_unless_the_step_returns(ending):
    async def work(ctx):
        ctx["key"], ctx.state = 1, 1
        ctx.append("list", 1)
        ctx.emit("said")
        await asyncio.sleep(5)
        boom()

    flow = single(work, timeout=2 if ending == "times out" else None)
    collect(flow, "said")
    run = flow.start(context={"list": []})
    await asyncio.sleep(1)
    if ending == "is stopped":
        run.stop()
    await run
    assert (dict(run.context), run.step_states["only"].state, run.unconsumed) == ({"list": []}, None, {})


@pytest.mark.parametrize("before", [{}, {"log": ["old"]}])
@pytest.mark.parametrize(
    "write",
    [
        lambda ctx, name: ctx.append("log", name),
        lambda ctx, name: ctx.setdefault("log", []).append(name),
        lambda ctx, name: ctx.update(log=[*ctx.get("log", []), name]),
    ],
)
@virtual
async def test_overlapping_appends_all_survive(write, before):
    run = await overlapping(write).start(context=before, strict=True)
    assert run.context["log"] == [*before.get("log", []), "early", "late"]


@virtual
async def test_overlapping_sets_conflict():
    flow = overlapping(lambda ctx, name: ctx.update(key=name))
    with pytest.warns(ContextConflict, match=r"'early' and 'late' both wrote ctx\['key'\]"):
        assert (await flow.start()).context["key"] == "late"
    run = await flow.start(strict=True)
    assert (run.error.step, run.error.type, run.context["key"]) == ("late", "ContextConflict", "early")


@virtual
async def test_merge_folds_at_commit_and_a_step_sees_its_own():
    seen = []

    def write(ctx, name):
        ctx.merge("all", name)
        ctx.merge("all", "!")
        seen.append(ctx["all"])

    run = await overlapping(write, reducers={"all": operator.add}).start()
    assert (run.context["all"], seen) == ("early!late!", ["late!", "early!"])
    assert "needs a reducer" in (await overlapping(write).start()).error.reason
    failed = await overlapping(lambda ctx, name: ctx.merge("all", name), reducers={"all": boom}).start()
    assert (failed.error.step, failed.error.reason) == ("late", "boom")


@virtual
async def test_a_step_sees_the_context_as_it_began():
    async def reader(ctx):
        await asyncio.sleep(2)
        del ctx["gone"]
        return ctx["key"], "gone" in ctx, ctx["log"]

    flow = single(reader)
    add(flow, "writer", "start", lambda ctx: ctx.update(key=True) or ctx.append("log", 2))
    run = await flow.start(context={"key": 1, "gone": 0, "log": [1]})
    assert run.result == (1, False, [1])
    assert dict(run.context) == {"key": 1, "log": [1, 2]}
    assert run.context["key"] is True


@virtual
async def test_guards_and_on_terminate_cannot_write():
    run = await single(lambda: 1, can_activate=lambda ctx: ctx.append("a", 1)).start()
    assert (run.error.step, "read-only" in run.error.reason) == ("only", True)


def test_plain_steps_run_in_threads_side_by_side_with_the_very_resources():
    flow, barrier = Process("threads"), threading.Barrier(3, timeout=60)
    for name in "abc":
        flow.step(on="start", name=name)(lambda ctx: ctx.append("places", ctx.resources["barrier"].wait()))
    assert sorted(flow.run(resources={"barrier": barrier}).context["places"]) == [0, 1, 2]


def test_an_opaque_object_travels_by_reference_and_a_file_says_so(tmp_path):
    lock, flow = threading.Lock(), single(lambda ctx: ctx.update(held=[ctx.resources]) or Pause("?"))
    assert flow.run(resources=lock).fork().context["held"][0] is lock
    with Timeline(tmp_path / "a.duckdb") as timeline:
        with pytest.warns(NotSaved, match=r"'only'.*context\.held\[0\].*resources=") as caught:
            run = flow.run(resources=lock, timeline=timeline, thread="t")
        assert ([one.category for one in caught].count(NotSaved), run.context["held"][0]) == (1, lock)
        assert flow.run(resources=lock, timeline=timeline, strict=True).error.type == "NotSaved"
    with Timeline(tmp_path / "a.duckdb") as timeline:
        with pytest.raises(RestoreError, match=r"context\.held\[0\]"):
            flow.restore(timeline.thread("t"))
        assert flow.restore(timeline.thread("t"), context={"held": []}).wait().status == "paused"


@pytest.mark.parametrize("maker", ["transform", "reducer", "instance"])
def test_an_opaque_object_made_outside_a_step_is_reported_too(tmp_path, maker):
    flow = Process("opaque", reducers={"key": lambda old, new: object()})
    add(flow, "first", "start", lambda ctx: (maker == "reducer" and ctx.merge("key", 1)) or [1])
    if maker == "instance":
        flow.add_process("next", single(lambda: 1, init=object), on="first.done", output="only.done", map=True)
    else:
        flow.add_step("next", lambda: 1)
        flow.on_event("first.done", "next", transform=(lambda _: object()) if maker == "transform" else None)
    with Timeline(tmp_path / "a.duckdb") as timeline, pytest.warns(NotSaved, match="resources=") as caught:
        assert flow.run(context={"key": 0}, timeline=timeline).status == "completed"
    assert [one.category for one in caught].count(NotSaved) == 1


@virtual
async def test_tool_calls_are_recorded():
    @procnb.tool
    def double(n, ctx):
        ctx.append("used", n)
        return n * 2

    @procnb.tool
    async def broken(why="x"):
        boom()

    async def work(n):
        with pytest.raises(ValueError, match="boom"):
            await broken(why="test")
        return double(n)

    run = await single(work).start(4)
    assert (run.result, run.context["used"]) == (8, [4])
    calls = run.thread.timeline.sql("SELECT step, tool, status, arguments, result, error FROM tool_calls ORDER BY tool")
    assert calls.fillna("").values.tolist() == [
        ["only", "broken", "failed", '{"why":"test"}', "", "ValueError: boom"],
        ["only", "double", "done", '{"n":4}', "8", ""],
    ]
    with pytest.raises(procnb.InvalidState, match="inside a step"):
        double(1)


@virtual
async def test_testing_call_runs_one_step_alone():
    flow = Process("unit", reducers={"n": operator.add})

    @flow.step(on="start", state=[0])
    async def work(x, ctx):
        ctx.state.append(x)
        ctx.merge("n", ctx.resources["by"])
        ctx.emit("said", x, internal=True)
        return Pause("?")

    context = {"n": 1}
    called = testing.call(work, {"x": 5}, context=context, resources={"by": 2})
    assert called == testing.Called(Pause("?"), [Event("said", 5, "work", "internal")], [0, 5], {"n": 3})
    assert testing.call(work, {"x": 1}, state=[], resources={"by": 2}).state == [1]
    assert (testing.call(lambda x: x + 1, {"x": 1}).returned, context) == (2, {"n": 1})
    with pytest.raises(TypeError, match="no slot 'y'"):
        testing.call(work, {"y": 1})
    with pytest.raises(ValueError, match="boom"):
        testing.call(lambda: boom(), {})


@pytest.mark.parametrize("n", [0, 1, 2, 3, 5, 6, 99])
@pytest.mark.parametrize(
    "before",
    [
        lambda ctx: None,
        lambda ctx: [ctx.append("chat", item) for item in "xy"],
        lambda ctx: ctx["chat"].insert(2, "x"),
        lambda ctx: ctx.update(chat=["x"]),
        lambda ctx: (ctx.merge("chat", ["x"]), ctx.append("chat", "y")),
    ],
)
def test_a_tail_is_the_end_of_the_list_as_the_step_sees_it(before, n):
    flow = Process("tail", reducers={"chat": operator.add})
    add(flow, "grow", "start", lambda ctx: ctx.append("chat", 3))
    add(flow, "peek", "grow.done", lambda ctx: (before(ctx), ctx.tail("chat", n), ctx["chat"])[1:])
    tail, whole = flow.run(context={"chat": [0, 1, 2]}).result
    assert tail == (whole[-n:] if n else [])


def test_a_tail_holds_copies():
    def step(ctx):
        ctx.append("chat", {"n": 2})
        ctx["own"] = [{"n": 3}]
        for item in ctx.tail("chat", 2) + ctx.tail("own", 1):
            item["n"] = "edited"

    assert single(step).run(context={"chat": [{"n": 1}]}).context == {"chat": [{"n": 1}, {"n": 2}], "own": [{"n": 3}]}


def test_an_absent_key_has_an_empty_tail_and_stays_absent():
    def step(ctx):
        del ctx["gone"]
        return ctx.tail("gone", 2), ctx.tail("never", 2)

    run = single(step).run(context={"gone": [1]})
    assert (run.result, run.context) == (([], []), {})


@virtual
async def test_a_tail_counts_as_a_read():
    flow = overlapping(lambda ctx, name: ctx.update(chat=[*ctx.tail("chat", 1), name]))
    run = await flow.start(context={"chat": ["a", "b"]})
    assert "'late' read and changed ctx['chat']" in run.error.reason
    assert run.context["chat"] == ["b", "early"]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda ctx: ctx.tail("text", 1), "ctx['text'] holds a str"),
        (lambda ctx: (ctx.update(own={}), ctx.tail("own", 1)), "ctx['own'] holds a dict"),
        (lambda ctx: ctx.tail("chat", -1), "at least 0; got -1"),
        (lambda ctx: ctx.tail("chat", 1.5), "whole number"),
    ],
)
def test_a_tail_needs_a_list_and_a_count(step, words):
    assert words in single(step).run(context={"text": "abc", "chat": []}).error.reason

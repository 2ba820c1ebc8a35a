"""Queues, joins, guards and the end of a run."""

import asyncio

import pytest

from procnb import FlowWarning, InvalidState, Pause, Process, Terminate, any_of
from tests.runtime.steps import add, collect, single, sleeper
from tests.virtual_time import elapsed, virtual


def fed(function, **options):
    """A flow whose one step takes each of its slots from the external event of that name."""
    flow = Process("fed")
    flow.step(external={"a": "a", "b": "b"}, name="join", inline=True, **options)(function)
    collect(flow, "join.done")
    return flow


async def feed(run, *sends):
    for name, data in sends:
        run.send(name, data)
    return (await run).context.get("got", [])


@virtual
async def test_branches_of_unequal_length_fire_a_join_once():
    flow = Process("join")
    add(flow, "short", "start", lambda x: x + 1)
    add(flow, "long1", "start", lambda x: x * 2)
    add(flow, "long2", "long1.done", lambda x: asyncio.sleep(5, x * 2))
    add(flow, "join", {"a": "short.done", "b": "long2.done"}, lambda a, b: (a, b))
    run = await flow.start(3)
    assert (run.result, run.step_states["join"].activation_count) == ((4, 12), 1)


@virtual
async def test_a_slow_step_does_not_hold_up_another_chain():
    flow = Process("chains")
    add(flow, "slow", "start", sleeper(60))
    add(flow, "first", "start", sleeper(1))
    add(flow, "second", "first.done", elapsed)
    assert ((await flow.start()).result, elapsed()) == (1, 60)


@virtual
async def test_a_step_never_overlaps_itself_and_loses_no_value():
    flow = single(lambda ctx: [ctx.emit("n", n) for n in range(3)], emits=["n"])
    add(flow, "slow", "n", lambda n: asyncio.sleep(3 - n, n))
    collect(flow, "slow.done")
    assert ((await flow.start()).context["got"], elapsed()) == ([0, 1, 2], 6)


@virtual
async def test_slots_are_queues():
    run = fed(lambda a, b: a + b).start()
    assert await feed(run, ("a", "1"), ("a", "2"), ("a", "3"), ("b", "x"), ("b", "y")) == ["1x", "2y"]
    assert run.unconsumed == {"join": {"a": ["3"]}}


@virtual
async def test_an_optional_slot_is_taken_when_it_is_there():
    run = fed(lambda a, b="-": a + b).start()
    assert await feed(run, ("b", "x"), ("a", "1"), ("a", "2")) == ["1x", "2-"]


@virtual
async def test_keep_holds_the_newest_value():
    run = fed(lambda a, b: a + b, keep=["b"]).start()
    assert await feed(run, ("b", "x"), ("b", "y"), ("a", "1"), ("a", "2")) == ["1y", "2y"]
    assert await feed(run, ("b", "z"), ("a", "3")) == ["1y", "2y", "3z"]


@virtual
async def test_join_on_pairs_equal_keys_even_unhashable_ones():
    run = fed(lambda a, b: a + b, join_on=lambda text: [text[0]]).start()
    assert await feed(run, ("a", "p1"), ("a", "q2"), ("b", "q3"), ("b", "r4"), ("b", "p5")) == ["q2q3", "p1p5"]
    assert "equal join_on key" in run.explain()


@virtual
async def test_a_guard_leaves_inputs_until_they_are_replaced():
    run = fed(lambda a, b: (a, b), can_activate=lambda a, ctx: a > ctx["least"]).start(context={"least": 5})
    assert await feed(run, ("a", 1), ("b", "x")) == []
    assert run.unconsumed == {"join": {"a": [1], "b": ["x"]}}
    assert "guard said no" in run.explain()
    assert await feed(run.fork(context={"least": 0})) == [(1, "x")]
    assert await feed(run, ("a", 2), ("a", 9)) == [(9, "x")]
    assert run.unconsumed == {}


@virtual
async def test_source_keeps_one_steps_events():
    flow = Process("sources")
    add(flow, "a", "start", lambda ctx: ctx.emit("said", "a"))
    add(flow, "b", "start", lambda ctx: ctx.emit("said", "b"))
    flow.on_event("said", collect(flow, None), source="b")
    assert (await flow.start()).context["got"] == ["b"]


@virtual
async def test_a_join_that_can_never_fill_is_named():
    flow = single(lambda x, ctx: ctx.emit("left" if x else "right", x), emits=["left", "right"])
    add(flow, "both", {"a": "left", "b": "right"}, lambda a, b: None)
    run = await flow.start(1)
    assert (run.status, run.unconsumed) == ("failed", {"both": {"a": [1]}})
    assert "The join 'both' has 'a' but never got 'b' (from 'right')." in run.error.reason
    collect(flow, "start")  # a last step, which does run
    assert (await flow.start(1)).status == "completed"
    strict = await flow.start(1, strict=True)
    assert (strict.status, strict.error.step) == ("failed", None)
    assert "'both'" in strict.error.reason


@virtual
async def test_initial_events_and_the_order_of_a_steps_own():
    flow = single(lambda x, ctx: ctx.emit("own", "own") or x, emits=["own"])
    collect(flow, any_of("only.done", "own", "extra"))
    flow.set_initial_event("extra", 1).set_initial_event("extra", 2)
    assert (await flow.start()).context["got"] == [2, "own", None]


@virtual
async def test_terminate_lets_what_is_under_way_finish():
    flow = Process("end")

    def end(ctx):
        ctx.emit("last", "words")
        ctx.emit("last", "too late", delay=100)
        return Terminate("over")

    add(flow, "wait", "start", sleeper(1))
    add(flow, "end", "wait.done", end)
    add(flow, "ask", "start", lambda: Pause("?", blocking=False))
    add(flow, "slow", "start", sleeper(5, "not routed"))
    collect(flow, any_of("last", "slow.done", "ask.done"))
    run = await flow.start()
    assert (run.result, run.context["got"], run.pauses, elapsed()) == ("over", ["words"], [], 5)
    assert run.step_states["slow"].activation_count == 1


@virtual
async def test_timers_fire_in_order_and_overdue_ones_on_restore():
    def plan(ctx):
        for label, delay in [("c", 30), *((n, 10) for n in range(20)), ("b", 20)]:
            ctx.emit("ring", label, delay=delay)

    flow = single(plan)
    collect(flow, "ring")
    run = flow.start()
    await asyncio.sleep(1)
    snapshot = run.snapshot()
    assert "emits 'ring' in 29.0 s" in run.explain()
    assert ((await run).context["got"], elapsed()) == ([*range(20), "b", "c"], 30)
    await asyncio.sleep(5)
    assert ((await flow.restore(snapshot)).context, elapsed()) == (run.context, 35)


@virtual
async def test_a_run_with_externals_and_only_timers_is_idle():
    flow = single(lambda ctx: ctx.emit("a", 1, delay=9))
    flow.on_external_event("a", collect(flow, None))
    run = await flow.start()
    assert (run.status, elapsed()) == ("idle", 0)
    with pytest.raises(InvalidState, match="idle"):
        _ = run.result
    await asyncio.sleep(10)
    assert run.context["got"] == [1]


@virtual
async def test_a_near_miss_of_a_bound_event_warns():
    flow = single(lambda name, ctx: ctx.emit(name))
    collect(flow, "approved")
    with pytest.warns(FlowWarning, match=r"'aproved'.*Did you mean 'approved'"):
        await flow.start("aproved")
    assert (await flow.start("unrelated")).status == "completed"


@virtual
async def test_a_runs_max_concurrency():
    flow = Process("wide")
    for name in "abcde":
        add(flow, name, "start", sleeper(1))
    await flow.start(max_concurrency=2)
    assert elapsed() == 3

"""Maps and sub-processes."""

import asyncio

import pytest

from procnb import Pause, Process, Terminate, any_of
from tests.runtime.steps import add, boom, collect, single, sleeper
from tests.virtual_time import elapsed, virtual


def mapping(function, kind, **options):
    """A flow whose step `each` maps the function over "start": by itself, or inside a sub-process."""
    flow = Process("mapping")
    if kind == "step":
        add(flow, "each", "start", function, map=True, **options)
    else:
        flow.add_process("each", single(function), on="start", output="only.done", map=True, **options)
    collect(flow, "each.done")
    return flow


both_kinds = pytest.mark.parametrize("kind", ["step", "process"])


@both_kinds
@pytest.mark.parametrize(("items", "limit", "seconds"), [([3, 1, 2], None, 3), ((3, 1, 3), 2, 4), ([], 1, 0)])
@virtual
async def test_results_come_in_input_order(kind, items, limit, seconds):
    run = await mapping(lambda n: asyncio.sleep(n, -n), kind, max_concurrency=limit).start(items)
    assert (run.context["got"], elapsed()) == ([[-n for n in items]], seconds)
    assert run.step_states["each"].activation_count == len(items)


@both_kinds
@virtual
async def test_a_wide_map_opens_every_pause_at_once(kind):
    run = await mapping(lambda n: Pause("?", data=n), kind).start(list(range(200)))
    for pause in run.pauses:
        run.resume(-pause.data, pause=pause)
    assert (await run).context["got"] == [[-n for n in range(200)]]


@both_kinds
@virtual
async def test_a_wide_map_is_quiescent_as_often_as_a_narrow_one(kind):
    narrow, wide = [], []
    flow = mapping(lambda n: n, kind).remove_binding("start", "each")
    add(flow, "plan", "start", lambda size: list(range(size)))
    flow.on_event("plan.done", "each")
    await flow.start(2, on_quiescent=narrow.append)
    await flow.start(200, on_quiescent=wide.append)
    assert len(wide) == len(narrow) == 2


@both_kinds
@pytest.mark.parametrize("ending", ["failed", "stopped"])
@virtual
async def test_a_wide_map_keeps_every_item_that_returned_before_its_end(kind, ending):
    calls, all_begun = [], asyncio.Event()

    async def item(n):
        calls.append(n)
        if len(calls) == 200:
            asyncio.get_running_loop().call_later(1, all_begun.set)
        await all_begun.wait()
        if len(calls) == 200 and n == 199:
            if ending == "failed":
                raise ValueError("once")
            run.stop()
        return n

    run = mapping(item, kind).start(list(range(200)))
    assert (await run).status == ending
    assert (await run.fork()).context["got"] == [list(range(200))]
    assert calls[200:] == [199]


@virtual
async def test_a_wide_map_is_drawn_forked_and_rerun_like_any():
    calls = []
    flow = mapping(lambda n: calls.append(n) or asyncio.sleep(1 if n < 100 else 3, n), "step")
    run = flow.start(list(range(600)))
    await asyncio.sleep(2)
    assert "running 100/600" in run.graph().source
    calls.clear()
    others = run.fork(at=run.thread.latest()), run.rerun("each")
    for each in (run, *others):
        assert (await each).context["got"] == [list(range(600))]
    assert sorted(calls) == sorted([*range(100, 600)] * 2)


@virtual
async def test_an_early_failure_spares_the_rest_of_a_wide_map():
    calls = []
    run = await mapping(lambda n: calls.append(n) or 1 / (n - 3), "step").start(list(range(200)))
    assert (run.status, calls) == ("failed", [0, 1, 2, 3])


@both_kinds
@virtual
async def test_a_wait_sees_an_advance_in_a_wide_map(kind):
    calls = []
    run = mapping(lambda n: calls.append(n), kind).start(list(range(200)), breakpoints=["each"])
    run.advance()
    assert ((await run).status, calls) == ("paused", [0])


@pytest.mark.parametrize("given", ["abc", {"a": 1}, {1}, range(3), None])
@virtual
async def test_anything_but_a_list_or_tuple_is_an_error(given):
    run = await mapping(lambda n: n, "step").start(given)
    assert (run.error.step, "list(...)" in run.error.reason) == ("each", True)


@both_kinds
@virtual
async def test_a_map_restored_with_three_of_five_done_runs_two(kind):
    ran = []
    flow = mapping(lambda n: ran.append(n) or asyncio.sleep(n, n), kind)
    run = flow.start([5, 1, 4, 2, 3])
    await asyncio.sleep(3.5)
    assert "3 of 5" in run.explain()
    run.stop()
    ran.clear()
    held = await flow.restore(run.snapshot(), breakpoints=["each"])
    assert (held.held, ran) == (True, [])
    assert ((await flow.restore(run.thread)).context["got"], ran) == ([[5, 1, 4, 2, 3]], [5, 4])


@both_kinds
@virtual
async def test_visits_run_afresh_and_batches_never_mix(kind):
    ids = []
    flow = mapping(lambda n, ctx: ids.append(ctx.activation_id) or asyncio.sleep(n, n), kind)
    run = flow.on_external_event("more", "each").start([3, 1])
    run.send("more", [3, 1])
    run.send("more", [2])
    assert (await run).context["got"] == [[3, 1], [3, 1], [2]]
    assert len(set(ids)) == 5


@virtual
async def test_items_retry_and_pause_on_their_own():
    def item(n, ctx):
        ctx.append("ran", n)
        return Pause("?", data=n) if n == 1 else n // (ctx.attempt - n % 2)

    run = await mapping(item, "step", retries=1).start([1, 2, 3])
    run.resume("one")
    assert dict((await run).context) == {"ran": [1, 2, 3], "got": [["one", 2, 3]]}


@both_kinds
@virtual
async def test_a_final_failure_cancels_the_rest(kind):
    flow = mapping(lambda n: asyncio.sleep(60 // n), kind)
    collect(flow, "each.failed", "failures")
    run = await flow.start([1, 0, 2])
    assert (run.status, list(run.context), elapsed()) == ("completed", ["failures"], 0)
    assert run.context["failures"][0].step == {"step": "each", "process": "each[1]/only"}[kind]


@virtual
async def test_a_mapped_step_has_no_state_and_shares_its_other_slots():
    assert "no private state" in (await mapping(lambda n, ctx: ctx.state, "step").start([1])).error.reason
    flow = Process("shared").set_initial_event("by", 10)
    add(flow, "scale", {"n": "start", "by": "by"}, lambda n, by: n * by, map="n")
    assert (await flow.start([1, 2])).result == [10, 20]


@virtual
async def test_a_sub_processes_events_state_and_joins():
    child = Process("child").set_initial_event("left", "never sent")

    def fry(a, b, ctx):
        ctx.state += 1
        ctx.emit("loud", ctx.state)
        ctx.emit("quiet", "hidden", internal=True)
        return a + b

    fried = add(child, "fry", {"a": "left", "b": "right"}, fry, state=0)
    flow = Process("parent").add_process("fish", child, output=fried)
    flow.on_external_event("l", "fish", "left").on_external_event("r", "fish", "right")
    flow.on_event("loud", collect(flow, any_of("quiet", "fish.done")), source="fish")
    run = flow.start()
    for name, data in [("l", "a"), ("l", "b"), ("r", "x"), ("r", "y"), ("r", "z")]:
        run.send(name, data)
        await run
    assert run.context["got"] == [1, "ax", 2, "by"]
    assert (run.step_states["fish/fry"].state, run.unconsumed) == (2, {"fish/fry": {"b": ["z"]}})


@virtual
async def test_errors_stay_inside_a_sub_process_that_handles_them():
    child = single(lambda: boom())
    flow = Process("parent").add_process("sub", child, on="start")
    collect(flow, "sub.failed", "outer")
    spec = flow.build()
    child.set_error_handler(collect(child, None, "inner"))
    assert list((await spec.start()).context) == ["outer"]
    assert list((await flow.start()).context) == ["inner"]


@virtual
async def test_terminate_inside_drops_only_that_processes_work():
    child = Process("child")
    add(child, "end", {"x": "start", "task": "task"}, lambda x, task: Terminate(task + x), keep=["task"])
    add(child, "slow", "start", sleeper(60))
    flow = Process("parent").set_initial_event("task", "T")
    flow.add_process("sub", child, on={"task": "task"}, output="end.done").on_external_event("go", "sub", "start")
    add(flow, "outside", "start", sleeper(5, "outside"))
    collect(flow, any_of("sub.done", "outside.done"))
    run = flow.start()
    run.send("go", "1")
    await run
    run.send("go", "2")
    assert ((await run).context["got"], elapsed()) == (["T1", "outside", "T2"], 5)


@virtual
async def test_each_item_gets_a_fresh_instance_whose_first_output_counts():
    def twice(n, ctx):
        ctx.state.append(n)
        for _ in range(n):
            ctx.emit("out", ctx.state)
            ctx.state.append("later")

    flow = Process("parent").add_process("each", single(twice, state=[]), on="start", output="out", map=True)
    run = await flow.start([1, 2])
    assert (run.result, run.step_states["each[1]/only"].activation_count) == ([[1], [2]], 1)
    assert "each[1] ended without emitting its output 'out'" in (await flow.start([1, 0])).error.reason


@pytest.mark.parametrize("size", [5, 30, 300])
def test_a_handled_failure_beside_a_map_lets_no_commit_in_before_its_items_start(size):
    flow = Process("beside").add_step("handle", lambda error: None).set_error_handler("handle")
    add(flow, "write", "start", lambda ctx: ctx.update(late=True))
    add(flow, "bad", "start", lambda: boom())
    add(flow, "each", "start", lambda item, ctx: "late" in ctx, map=True)
    assert flow.run([0] * size).result == [False] * size


@virtual
async def test_a_step_outlasts_all_of_its_cancelled_attempts():
    began = []

    async def slow_to_clean_up():
        began.append(elapsed())
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(10)

    child = single(slow_to_clean_up)
    add(child, "quit", "start", lambda delay: asyncio.sleep(delay, Terminate()))
    run = Process("parent").add_process("sub", child).on_external_event("go", "sub").start()
    for delay in (1, 1, 20):
        run.send("go", delay)
        await asyncio.sleep(2)
    await run
    assert began == [0, 11]

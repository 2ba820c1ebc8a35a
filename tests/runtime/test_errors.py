import asyncio
import sys
import threading

import pytest

from procnb import FlowWarning, Pause, Process, RunFailed, any_of
from tests.runtime.steps import add, boom, collect, single, sleeper
from tests.virtual_time import elapsed, virtual


@virtual
async def test_an_unhandled_error_fails_the_run_and_is_logged_once(caplog):
    flow = single(lambda x: boom())
    add(flow, "slow", "start", sleeper(60))
    run = await flow.start(7)
    error = run.error
    assert (run.status, elapsed()) == ("failed", 0)
    assert (error.step, error.reason, error.type, error.inputs) == ("only", "boom", "ValueError", {"x": 7})
    assert "in boom" in error.traceback
    assert "procnb/runtime" not in error.traceback
    assert caplog.text.count("Traceback") == 1
    with pytest.raises(RunFailed, match="boom"):
        run.raise_for_status()


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, StopIteration, asyncio.CancelledError])
@pytest.mark.parametrize("inline", [True, False])
def test_no_exception_gets_past_a_step(error, inline):
    flow = Process("rough")

    @flow.step(on="start", inline=inline)
    def rough():
        raise error

    assert flow.run().error.type == error.__name__


@virtual
async def test_retries_back_off_under_one_activation_id():
    tries = []
    flow = single(lambda ctx: boom(tries.append((ctx.attempt, elapsed(), ctx.activation_id))), retries=3)
    assert (await flow.start()).status == "failed"
    assert [one[:2] for one in tries] == [(1, 0), (2, 0.5), (3, 1.5), (4, 3.5)]
    assert len({one[2] for one in tries}) == 1


@virtual
async def test_retries_and_timeout_cover_on_resume():
    def slow_at_first(answer, ctx):
        return asyncio.sleep(99 if ctx.attempt == 1 else 0, answer)

    run = await single(lambda: Pause("?"), on_resume=slow_at_first, retries=1, backoff=1, timeout=2).start()
    run.resume("yes")
    assert ((await run).result, elapsed()) == ("yes", 3)


def test_a_retry_waits_for_the_thread_that_timed_out():
    flow, order, go = Process("stuck"), [], threading.Event()

    @flow.step(external="go", timeout=0.2, retries=50, backoff=0)
    def stuck(ctx):
        if ctx.attempt == 1:
            go.wait(60)
        order.append(ctx.attempt)
        ctx.append("wrote", ctx.attempt)

    run = flow.start()
    run.subscribe(lambda note: note.kind == "failed" and threading.Timer(0.1, go.set).start())
    run.send("go")
    assert (run.wait().context["wrote"], order[:2]) == (order[-1:], [1, 2])


@virtual
async def test_a_binding_comes_before_the_handler():
    flow = single(lambda: boom())
    add(flow, "other", "start", lambda: boom())
    collect(flow, "only.failed", "bound")
    flow.set_error_handler(collect(flow, None, "handled"))
    run = await flow.start()
    assert run.status == "completed"
    assert {key: [failure.step for failure in got] for key, got in run.context.items()} == {
        "bound": ["only"],
        "handled": ["other"],
    }


@virtual
async def test_a_handler_that_fails_fails_the_run():
    flow = single(lambda: boom())
    flow.set_error_handler(add(flow, "handler", None, lambda failure: sys.exit()))
    assert (await flow.start()).error.step == "handler"


@pytest.mark.parametrize("part", ["can_activate", "join_on", "transform"])
@virtual
async def test_a_raising_callback_is_its_steps_error_and_rerun_takes_it_up(part):
    flow, paid = single(lambda: 5), []
    add(flow, "paid", "only.done", lambda x: paid.append(x) or x)

    def define(function):
        add(flow, "target", None, lambda x: x + 1, **({} if part == "transform" else {part: function}))
        flow.on_event("paid.done", "target", transform=function if part == "transform" else None)

    define(lambda x: boom())
    run = await flow.start()
    assert (run.error.step, run.error.reason, run.error.inputs) == ("target", "boom", {"x": 5})
    define(lambda x: x)
    assert ((await run.rerun()).result, paid) == (6, [5])
    assert ((await run.rerun("paid")).result, paid) == (6, [5, 5])

    define(lambda x: boom())
    collect(flow, "target.failed")
    handled = await flow.start()
    assert (handled.status, len(handled.context["got"]), handled.unconsumed) == ("completed", 1, {})


@virtual
async def test_a_handled_error_warns_only_of_a_join_that_it_starves():
    flow = single(lambda: boom())
    flow.set_error_handler(collect(flow, None))
    flow.step(on={"a": "start"}, external={"b": "later"}, name="unrelated", inline=True)(lambda a, b: None)
    assert (await flow.start()).status == "idle"
    add(flow, "between", "only.done", lambda: 1)
    add(flow, "starved", {"a": "start", "b": "between.done"}, lambda a, b: None)
    assert (await flow.start()).status == "idle"  # its next round cannot pair with this one
    flow.step(on={"b": "between.done"}, external={"a": "sent"}, name="starved", inline=True)(lambda a, b: None)
    run = flow.start()
    run.send("sent")
    with pytest.warns(FlowWarning, match=r"'only' failed.*'starved'.*join_on"):
        await run


@virtual
async def test_the_runs_timeout_counts_working_time():
    flow = single(sleeper(4, Pause("?")))
    add(flow, "more", "only.done", sleeper(4))
    run = await flow.start(timeout=6)
    await asyncio.sleep(100)
    run.resume()
    assert ((await run).error.step, "timeout=6" in run.error.reason, elapsed()) == (None, True, 106)


@virtual
async def test_max_activations_counts_since_the_last_outside_input():
    flow = Process("spin")
    add(flow, "spin", "again", lambda n, ctx: ctx.emit("again", n - 1) if n > 1 else None, external="go")
    run = flow.start(max_activations=5)
    for _ in range(3):
        run.send("go", 5)
        assert (await run).status == "idle"
    run.send("go", 6)
    assert ((await run).error.step, "max_activations=5" in run.error.reason) == (None, True)
    assert (await single(lambda x: x, map=True).start([1] * 9, max_activations=1)).status == "completed"


@pytest.mark.parametrize("status", ["completed", "failed", "stopped"])
def test_on_terminate_runs_once_for_each_step_in_order(status, caplog):
    flow, closed = Process("closing"), []

    async def close_last(ctx):
        closed.append(ctx.state)

    body = {"completed": lambda: 1, "failed": lambda: boom(), "stopped": lambda: Pause("?")}[status]
    add(flow, "a", "start", body, on_terminate=lambda: boom(closed.append("a")))
    flow.add_process("sub", single(lambda: 1, on_terminate=lambda: closed.append("sub")), on="a.done")
    add(flow, "c", any_of("a.done"), lambda: 1, on_terminate=close_last, state="c")
    run = flow.run()
    assert (run.stop(), run.stop()) == (True, True)
    assert (run.wait().status, closed) == (status, ["a", "sub", "c"])
    assert "on_terminate of step 'a'" in caplog.text

"""The handle: the debugger, subscribers, the inbox, and calls from other threads."""

import asyncio
import concurrent.futures
import sys

import pytest

import procnb
from procnb import Event, InboxFull, InvalidState, Pause, Process, any_of
from tests.runtime.steps import add, boom, collect, single
from tests.virtual_time import elapsed, virtual


def diamond(ran):
    flow = Process("diamond")
    for name, on in {"a": "start", "b": "a.done", "c": "a.done", "d": "b.done"}.items():
        add(flow, name, on, lambda name=name: ran.append(name), required_inputs=["input"])
    return flow


@virtual
async def test_a_breakpoint_holds_and_advance_runs_the_oldest():
    ran = []
    run = await diamond(ran).start(breakpoints=["b"])
    assert (run.status, run.held, run.pauses, ran) == ("paused", True, [], ["a"])
    assert "held before 'b'" in run.explain()
    with pytest.raises(InvalidState, match="advance"):
        run.resume()
    for expected in ("ab", "abc"):
        run.advance()
        assert ((await run).held, "".join(ran)) == (True, expected)
    assert ((await run.fork()).status, "".join(ran)) == ("completed", "abcd")
    run.release()
    assert ((await run).status, run.held) == ("completed", False)
    with pytest.raises(InvalidState, match="completed"):
        run.hold()


@virtual
async def test_a_breakpoint_holds_each_visit_and_a_resume_does_not_release_it():
    flow = single(lambda: Pause("?"))
    add(flow, "loop", any_of("only.done", "again"), lambda n, ctx: ctx.emit("again", n - 1) if n else None)
    run = await flow.start(breakpoints="loop")
    run.hold()
    run.resume(2)
    for count in range(3):
        assert ((await run).held, run.step_states["loop"].activation_count) == (True, count)
        run.release()
    assert (await run).status == "completed"


@virtual
async def test_subscribers_hear_everything_in_order(caplog):
    def speak(x, ctx):
        ctx.stream("hel")
        sys.stdout.write("log")
        ctx.emit("said", x)
        return 1 // (ctx.attempt - 1)

    run, notes, none = single(speak, retries=1).start("x"), [], []
    run.subscribe(boom)
    run.subscribe(notes.append)
    run.subscribe(none.append)()
    await run
    attempt = [("started", {"x": "x"}), ("stream", "hel"), ("output", "log")]
    assert [(note.kind, note.data.type if note.kind == "failed" else note.data) for note in notes] == [
        ("event", Event("start", "x")),
        *attempt,
        ("failed", "ZeroDivisionError"),
        *attempt,
        ("finished", 1),
        ("event", Event("said", "x", "only")),
        ("event", Event("only.done", 1, "only", "internal")),
        ("status", "completed"),
    ]
    assert ((notes[-1].at - notes[0].at).total_seconds(), none) == (0.5, [])
    assert "A subscriber" in caplog.text


@virtual
async def test_stopping_in_mid_stream_keeps_what_was_shown():
    async def speak(ctx):
        for word in ("one ", "two ", "three"):
            ctx.stream(word)
            await asyncio.sleep(1)

    run = single(speak).start()
    await asyncio.sleep(1.5)
    assert run in procnb.runs()
    run.stop()
    assert ((await run).status, elapsed(), run in procnb.runs()) == ("stopped", 1.5, False)
    rows = run.thread.timeline.sql("SELECT status, stream, partial FROM activations")
    assert rows.values.tolist() == [["cancelled", "one two ", True]]


@virtual
async def test_the_inbox_is_bounded():
    flow = Process("inbox")
    add(flow, "take", None, lambda n: asyncio.sleep(10), external="item")
    run = flow.start(checkpoint="off")
    for n in range(10_001):  # the first is taken at once
        run.send("item", n)
    with pytest.raises(InboxFull, match="send_when_ready"):
        run.send("item", "refused")
    assert await run.send_when_ready("item", "late", timeout=4) is False
    assert (await run.send_when_ready("item", "waited"), elapsed()) == (True, 10)
    assert run.unconsumed["take"]["n"][-2:] == [10_000, "waited"]
    asyncio.get_running_loop().call_later(1, run.stop)
    assert await run.send_when_ready("item", "never") is False
    await run


@virtual
async def test_bad_calls_say_what_to_do_and_lose_nothing():
    flow = Process("bad")
    flow.on_external_event("message", collect(flow, None))
    run, endless = flow.start(), []
    endless.append(endless)
    for call, error, text in [
        (lambda: run.send("mesage"), ValueError, "Did you mean 'message'"),
        (lambda: run.send("message", endless), ValueError, "holds itself"),
        (lambda: run.resume(), InvalidState, "run.send"),
        (lambda: run.rerun("gott"), ValueError, "Did you mean 'got'"),
        (lambda: run.rerun("got"), InvalidState, "has not run"),
        (lambda: run.rerun(), InvalidState, "No step has failed"),
        (lambda: run.fork(at="nope"), procnb.NotFound, "history"),
        (lambda: run.fork(states={"gott": 1}), ValueError, "Did you mean 'got'"),
        (lambda: run.wait(until="done"), ValueError, "finished"),
        (lambda: flow.start(timout=1), TypeError, "Did you mean 'timeout'"),
        (lambda: flow.start(checkpoint="steps"), ValueError, "Did you mean 'step'"),
        (lambda: flow.start(max_concurrency=0), ValueError, "at least 1"),
        (lambda: flow.start(context=[1]), TypeError, "dict"),
        (lambda: flow.start(timeline="runs.duckdb"), TypeError, r"Timeline\("),
        (lambda: flow.start(restore=True), ValueError, "thread="),
        (lambda: flow.start(thread=run.thread, restore=True, breakpoints=["gott"]), ValueError, "Did you mean 'got'"),
        (lambda: flow.restore("name"), TypeError, "timeline.thread"),
    ]:
        with pytest.raises(error, match=text):
            call()
    run.send("message", 1)
    assert ((await run).context["got"], procnb.runs(), len(run.thread.branches())) == ([1], [run], 1)


def test_a_wait_on_any_thread_sees_the_control_before_it():
    flow = Process("shared")
    flow.on_external_event("item", collect(flow, None))
    run = flow.start()

    def send_and_wait(who):
        for n in range(50):
            run.send("item", [who, n])
            assert [who, n] in run.wait().context["got"]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(send_and_wait, range(4)))
    finally:
        sys.setswitchinterval(interval)
    got = run.context["got"]
    assert all([n for sender, n in got if sender == who] == list(range(50)) for who in range(4))


@virtual
async def test_a_run_on_this_loop_is_answered_from_another_thread():
    run = await single(lambda: Pause("?")).start()
    assert await asyncio.to_thread(lambda: run.resume("yes") or run.wait().result) == "yes"


def test_a_run_outlives_the_loop_that_started_it():
    async def start():
        return await single(lambda: Pause("?", timeout=0.3, default="late")).start()

    assert asyncio.run(start()).wait(60, until="finished").result == "late"


def test_a_timeout_of_centuries_is_just_a_long_wait():
    async def nap():
        return await asyncio.sleep(0.05, "rested")

    assert single(nap, timeout=1e12).start(timeout=1e12).wait(1e12).result == "rested"

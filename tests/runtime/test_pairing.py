"""Which values a join takes together: by source, by round or oldest first, and on loops."""

import asyncio
import random
import warnings

import pytest

from procnb import BuildError, FlowWarning, Process, Timeline, any_of
from tests.runtime.steps import add, boom, collect, single
from tests.virtual_time import virtual


def note(a, b, ctx):
    ctx.append("got", (a, b))


def sayer(flow, name, on, *, nested=False):
    def say(n, ctx):
        if n != name:
            ctx.emit("said", f"{name}{n}")

    if nested:
        child = Process("child")
        add(child, "say", "start", say)
        flow.add_process(name, child, on=on)
    else:
        add(flow, name, on, say)


def by_source(flow):
    add(flow, "join", None, note)
    return flow.on_event("said", "join", "a", source="x").on_event("said", "join", "b", source="y")


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("overheard", [False, True])
@virtual
async def test_one_event_name_from_two_steps_joins_by_source(nested, overheard):
    flow = single(lambda items, ctx: [ctx.emit("go", item) for item in items])
    sayer(flow, "x", "go", nested=nested)
    sayer(flow, "y", "go", nested=nested)
    if overheard:
        collect(flow, "said", "log")
        collect(flow, "said", "other_log")
    run = await by_source(flow).start([1, 2])
    assert (run.status, run.context["got"]) == ("completed", [("x1", "y1"), ("x2", "y2")])
    outer = Process("outer").add_process("inner", flow, on="start")
    assert (await outer.start([1])).context["got"] == [("x1", "y1")]


@pytest.mark.filterwarnings("ignore:The join")
@virtual
async def test_a_reply_under_the_same_name_stays_in_its_round():
    flow = single(lambda ctx: [ctx.emit("go", n) for n in (1, 2)])
    sayer(flow, "x", "go")
    add(flow, "y", None, lambda text, ctx: text == "x1" or ctx.emit("said", f"re {text}"))
    run = await by_source(flow.on_event("said", "y", source="x")).start()
    assert (run.context["got"], run.unconsumed) == ([("x2", "re x2")], {"join": {"a": ["x1"]}})


def count(n, ctx):
    if n:
        ctx.emit("current", n)
    if n < 3:
        ctx.emit("previous", n)
        ctx.emit("again", n + 1)


def counting(**options):
    flow = Process("counting")
    add(flow, "count", any_of("start", "again"), count)
    add(flow, "join", {"a": "previous", "b": "current"}, note, **options)
    return flow


@pytest.mark.parametrize(("pair", "got"), [("oldest", [(0, 1), (1, 2), (2, 3)]), ("round", [(1, 1), (2, 2)])])
@pytest.mark.parametrize("checkpoint", ["step", "settled", "off"])
@virtual
async def test_a_loop_with_two_readings_fails_until_pair_settles_it(pair, got, checkpoint):
    flow = counting()
    add(flow, "handler", None, lambda failure: None)
    run = await flow.set_error_handler("handler").start(0, checkpoint=checkpoint)
    assert (run.status, run.error.step, "got" in run.context) == ("failed", "join", False)
    assert all(words in run.error.reason for words in ("(a=0, b=1)", "(a=1, b=1)", "pair='oldest'", "pair='round'"))
    run = await run.rerun()
    assert (run.status, run.error.step) == ("failed", "join")
    add(flow, "join", {"a": "previous", "b": "current"}, note, pair=pair)
    for again in (await run.rerun(), await run.rerun("join"), await flow.restore(run.snapshot())):
        assert (again.status, again.context["got"]) == ("completed", got)
        assert again.step_states["count"].activation_count == 4
    assert (await counting(pair=pair).start(0)).context["got"] == got


@virtual
async def test_rerun_goes_on_when_a_handled_failure_brought_the_value():
    def work(n, ctx):
        calls.append(n)
        return boom() if n else n

    def tick(n, ctx):
        ctx.emit("previous", n)
        ctx.emit("work", n)

    flow, calls = Process("failing"), []
    add(flow, "tick", any_of("start", "again"), tick)
    add(flow, "work", "work", work)
    add(flow, "next", "work.done", lambda n, ctx: ctx.emit("again", n + 1))
    add(flow, "join", {"a": "previous", "b": "work.failed"}, lambda a, b: a)
    run = await flow.start(0)
    assert run.error.step == "join"
    add(flow, "join", {"a": "previous", "b": "work.failed"}, lambda a, b: a, pair="round")
    assert ((await run.rerun()).result, calls) == (1, [0, 1])


def debate(both_open, **options):
    flow = Process("debate")

    def side(name):
        def speak(heard, ctx):
            ctx.state += 1
            if ctx.state <= 3:
                ctx.emit(name, f"{name}{ctx.state}")

        return speak

    add(flow, "for", any_of("start", "con"), side("pro"), state=0)
    add(flow, "against", any_of("start", "pro") if both_open else "pro", side("con"), state=0)
    add(flow, "join", {"a": "pro", "b": "con"}, note, **options)
    return flow


@virtual
async def test_a_debate():
    turns = [(f"pro{n}", f"con{n}") for n in (1, 2, 3)]
    assert (await debate(both_open=False).start()).context["got"] == turns
    assert (await debate(both_open=True, pair="oldest").start()).context["got"] == turns
    run = await debate(both_open=True).start()
    assert (run.status, run.context["got"], "(a='pro2', b='con2')" in run.error.reason) == ("failed", turns[:1], True)


@virtual
async def test_a_loop_is_found_through_sub_processes_and_handlers():
    child, flow = Process("child"), Process("outer")
    add(child, "count", "start", count)
    flow.add_process("inner", child, on=any_of("start", "again"))
    add(flow, "join", {"a": "previous", "b": "current"}, note)
    assert (await flow.start(0)).error.step == "join"

    flow = Process("outer").add_process("each", counting(), on="start", output="join.done", map=True)
    assert (await flow.start([0])).error.step == "each[0]/join"

    flow = Process("handled")
    add(flow, "left", any_of("start", "retry"), lambda n: n)
    add(flow, "right", "left.done", lambda n: 1 // n)
    add(flow, "handler", None, lambda failure, ctx: ctx.emit("retry", 1))
    add(flow, "join", {"a": "left.done", "b": "right.done"}, note)
    assert (await flow.set_error_handler("handler").start(0)).error.step == "join"


@virtual
async def test_a_mapped_sub_process_takes_pair():
    child = Process("child")
    add(child, "add", {"a": "start", "b": "offset"}, lambda a, b: (a, b))
    flow = Process("outer")
    add(flow, "count", any_of("start", "again"), count)
    add(flow, "listed", "previous", lambda n: [n])
    collect(flow, "each.done")
    flow.add_process("each", child, on={"start": "listed.done", "offset": "current"}, output="add.done", map=True)
    run = await flow.start(0)
    assert run.error.step == "each"
    on = {"start": "listed.done", "offset": "current"}
    flow.add_process("each", child, on=on, output="add.done", map=True, pair="oldest")
    assert (await run.rerun()).context["got"] == [[(0, 1)], [(1, 2)], [(2, 3)]]


def chat(**options):
    flow = Process("chat")
    add(flow, "hear", None, lambda n, ctx: [ctx.emit(name, n) for name in ("ab" if n == 1 else "b")], external="say")
    add(flow, "check", "b", lambda n, ctx: n == 1 or ctx.emit("checked", n))
    add(flow, "join", {"a": "a", "b": "checked"}, note, **options)
    return flow


@virtual
async def test_a_full_join_that_cannot_pair_warns_at_once():
    async def talk(flow):
        run = flow.start()
        run.send("say", 1)
        run.send("say", 2)
        return await run

    with pytest.warns(FlowWarning, match="'join' has a value in each slot.*pair='oldest'"):
        run = await talk(chat())
    assert (run.status, "pair=" in run.explain()) == ("idle", True)
    assert (await talk(chat(pair="round"))).unconsumed == {"join": {"a": [1], "b": [2]}}
    assert (await chat(pair="oldest").restore(run.snapshot())).context["got"] == [(1, 2)]


def test_a_bad_pair_is_refused():
    with pytest.raises(ValueError, match="pair must be 'round' or 'oldest', not 'newest'"):
        counting(pair="newest")
    with pytest.raises(BuildError, match="join_on= and pair="):
        counting(pair="round", join_on=str).build()
    with pytest.raises(BuildError, match="the join inside"):
        Process("outer").add_process("inner", counting(), on="start", pair="round").build()


def in_sight(n, ctx):
    if n % 2 == 0:
        ctx.emit("even", n)
    return n


def out_of_sight(n, ctx):
    emit = ctx.emit
    if n % 2 == 0:
        emit("even", n)
    return n


@pytest.mark.filterwarnings("ignore:Step .* can never run")
@pytest.mark.parametrize("step", [in_sight, out_of_sight])
@virtual
async def test_how_an_emit_is_written_changes_nothing(step):
    flow = single(lambda items, ctx: [ctx.emit("n", item) for item in items] and None, emits=["n"])
    add(flow, "sort", "n", step)
    add(flow, "join", {"a": "sort.done", "b": "even"}, note)
    assert (await flow.start([1, 2])).context["got"] == [(2, 2)]

    flow = single(lambda n: n)
    add(flow, "check", "start", step)
    add(flow, "pass_on", "even", lambda n: n)
    add(flow, "publish", {"a": "only.done", "b": "pass_on.done"}, note)
    assert (await flow.start(1)).status == "completed"  # `check` gave an answer
    flow = single(lambda n: n)
    add(flow, "check", "start", lambda n, ctx: step(n, ctx) and None)
    add(flow, "pass_on", "even", lambda n: n)
    add(flow, "publish", {"a": "only.done", "b": "pass_on.done"}, note)
    assert "never got 'b'" in (await flow.start(1)).error.reason


def random_flow(rng, looped, pair):
    """Each number fans out to two or three sides, which keep their order, take random times, and skip some."""
    flow, sides, size = Process("random"), "abc"[: rng.randint(2, 3)], rng.randint(2, 5)
    passed = {side: [n for n in range(size) if rng.random() < 0.8] for side in sides}
    by_step, by_source = rng.random() < 0.5, rng.random() < 0.5

    def fan_out(n, ctx):
        for event in [f"for_{side}" for side in sides] if by_step else ["for_all"]:
            ctx.emit(event, n)
        if looped and n + 1 < size:
            ctx.emit("n", n + 1, delay=[None, 1][n % 2])

    def worker(side, seconds):
        async def work(n, ctx):
            await asyncio.sleep(seconds[n])
            if n in passed[side]:
                ctx.emit("out" if by_source else f"from_{side}", n)

        return work

    add(flow, "feed", "start", lambda ctx: [ctx.emit("n", n) for n in range(1 if looped else size)])
    add(flow, "fan_out", "n", fan_out)
    options = {"required_inputs": list(sides), "pair": pair}
    add(flow, "join", None, lambda ctx: ctx.append("got", tuple(ctx.inputs[side] for side in sides)), **options)
    for side in sides:
        work, on = worker(side, rng.choices([0, 1, 3], k=size)), f"for_{side}" if by_step else "for_all"
        if rng.random() < 0.3:
            add(child := Process("side"), "work", "start", work)
            flow.add_process(side, child, on=on)
        else:
            add(flow, side, on, work)
        flow.on_event("out" if by_source else f"from_{side}", "join", side, source=side if by_source else None)
    return flow, list(passed.values())


def reference(arrivals, looped, pair):
    """What the join takes, and whether it then stops the run, from the numbers that reach each slot."""
    oldest = list(zip(*arrivals, strict=False))
    by_round = [(n,) * len(arrivals) for n in sorted(set.intersection(*map(set, arrivals)))]
    if pair == "oldest":
        return oldest, False
    if pair is None and looped and oldest != by_round:
        return oldest[: next(i for i, taken in enumerate(oldest) if len(set(taken)) > 1)], True
    return by_round, False


@pytest.mark.parametrize("pair", [None, "round", "oldest"])
@pytest.mark.parametrize("looped", [False, True])
@virtual
async def test_random_joins_pair_as_the_reference_does(looped, pair):
    for seed in range(40):
        rng = random.Random(seed)
        flow, arrivals = random_flow(rng, looped, pair)
        with warnings.catch_warnings():
            if pair is None and not looped:
                warnings.filterwarnings("ignore", "The join")
            run = await flow.start(context={"got": []}, timeline=Timeline())
            restored = await flow.restore(rng.choice(list(run.thread.entries())), checkpoint="off")
        for one in (run, restored):
            stopped = bool(one.error) and one.error.step == "join"
            assert (one.context["got"], stopped) == reference(arrivals, looped, pair), seed

"""Overlapping steps lose no update, and a join mixes no rounds."""

import asyncio
import random
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from procnb import ContextConflict, Pause, Process, Terminate, any_of
from tests.runtime.steps import add, collect, single
from tests.runtime.test_context import overlapping
from tests.virtual_time import virtual


def increment(ctx, name):
    ctx["n"] += 1


@virtual
async def test_a_read_and_write_never_overwrites_what_it_did_not_see():
    run = await overlapping(increment).start(context={"n": 0})
    assert (run.error.step, run.error.type, run.context["n"]) == ("late", "ContextConflict", 1)
    assert all(word in run.error.reason for word in ("ctx['n']", "'early'", "'late'", "retries="))
    flow = single(lambda x, ctx: increment(ctx, x), map=True, retries=5, backoff=0)
    assert (await flow.start([1, 2, 3], context={"n": 0})).context["n"] == 3


@pytest.mark.parametrize(
    ("before", "write", "after"),
    [
        ({"k": {"d": {}}}, lambda ctx, name: ctx["k"]["d"].update({name: 1}), {"d": {"early": 1, "late": 1}}),
        ({"k": {}}, lambda ctx, name: ctx["k"].update({len(name): 1}), {5: 1, 4: 1}),
        ({"k": {"log": [0]}}, lambda ctx, name: ctx["k"]["log"].append(name), {"log": [0, "early", "late"]}),
        ({"k": {"early": 1, "late": 1, "x": 1}}, lambda ctx, name: ctx["k"].pop(name), {"x": 1}),
        ({"k": Counter()}, lambda ctx, name: ctx["k"].update([name]), Counter(early=1, late=1)),
        ({"k": defaultdict(list)}, lambda ctx, name: ctx["k"][name].append(1), {"early": [1], "late": [1]}),
        ({}, lambda ctx, name: ctx.setdefault("k", ["system"]).append(name), ["system", "early", "late"]),
        ({}, lambda ctx, name: ctx.update(k=[*ctx.get("k", ["system"]), name]), ["system", "early", "late"]),
        ({}, lambda ctx, name: ctx.setdefault("k", {}).update({name: 1}), {"early": 1, "late": 1}),
        ({}, lambda ctx, name: ctx.setdefault("k", name), "early"),
        ({}, lambda ctx, name: ctx.append("k", name) or ctx["k"].append("!"), ["early", "!", "late", "!"]),
    ],
)
@virtual
async def test_changes_that_do_not_touch_merge(before, write, after):
    run = (await overlapping(write).start(context=before, strict=True)).raise_for_status()
    assert (run.context["k"], type(run.context["k"])) == (after, type(before.get("k", after)))


@pytest.mark.parametrize(
    ("before", "write"),
    [
        ({}, lambda ctx, name: ctx.update(k=ctx.get("k", 0) + 1)),
        ({}, lambda ctx, name: ctx.update(k=ctx.setdefault("k", 0) + 1)),
        ({}, lambda ctx, name: "k" in ctx or ctx.update(k=[name])),
        ({"k": {"n": 0}}, lambda ctx, name: ctx["k"].update(n=ctx["k"]["n"] + 1)),
        ({"k": {"job": 0}}, lambda ctx, name: ctx["k"].pop("job")),
        ({"k": [1, 2]}, lambda ctx, name: ctx["k"].pop()),
        ({"k": [1]}, lambda ctx, name: ctx["k"].append(2) if name == "early" else ctx["k"].clear()),
        ({"k": 1}, lambda ctx, name: ctx.pop("k")),
    ],
)
@virtual
async def test_changes_that_touch_conflict(before, write):
    assert (await overlapping(write).start(context=before)).error.type == "ContextConflict"


@virtual
async def test_assigning_a_list_is_no_append():
    flow = overlapping(lambda ctx, name: ctx.update(pick=[name]) or ctx["pick"])
    with pytest.warns(ContextConflict):
        assert (await flow.start(context={"pick": []})).context["pick"] == ["late"]
    assert (await flow.start(context={"pick": []}, strict=True)).error.type == "ContextConflict"


@virtual
async def test_an_appended_item_is_committed_as_the_step_last_saw_it():
    def chat(ctx):
        ctx.append("chat", reply := {"text": "hi"})
        reply["text"] += "!"
        assert ctx["chat"][-1] is reply
        ctx.append("other", reply)
        reply["text"] += "!"

    assert dict((await single(chat).start()).context) == {"chat": [{"text": "hi!!"}], "other": [{"text": "hi!!"}]}


def two_sides(**join):
    """Each "go" feeds both sides. The right one is skipped for an odd number."""
    flow = Process("sides")
    add(flow, "left", None, lambda n: n, external="go")
    add(flow, "right", "go", lambda n, ctx: n % 2 or ctx.emit("checked", n), emits=["checked"])
    add(flow, "join", {"a": "left.done", "b": "checked"}, lambda a, b: (a, b), **join)
    collect(flow, "join.done")
    return flow


@virtual
async def test_a_join_pairs_values_of_one_event_even_across_a_restore():
    flow = two_sides()
    run = flow.start()
    run.send("go", 1)
    run = flow.restore((await run).thread.latest())
    run.send("go", 2)
    assert ((await run).context["got"], run.unconsumed) == ([(2, 2)], {"join": {"a": [1]}})


@virtual
async def test_a_step_that_sends_each_input_one_way_still_pairs_oldest_first():
    flow = Process("sorter")
    add(flow, "sort", None, lambda n, ctx: ctx.emit("odd" if n % 2 else "even", n) or ctx.emit("log"), external="n")
    collect(flow, any_of("n", "log"), "logged")
    add(flow, "pair", {"a": "odd", "b": "even"}, lambda a, b, ctx: ctx.append("got", (a, b)))
    run = flow.start()
    for n in (1, 3, 2, 4):
        run.send("n", n)
    assert (await run).context["got"] == [(1, 2), (3, 4)]


@virtual
async def test_equal_dicts_are_equal_join_keys_in_any_order():
    flow = Process("keys")
    add(flow, "join", None, lambda a, b: Terminate("met"), external={"a": "a", "b": "b"}, join_on=lambda v: v)
    run = flow.start()
    run.send("a", {"x": 1, "y": [{"p": 1, "q": 2}]})
    run.send("b", {"y": [{"q": 2, "p": 1}], "x": 1.0})
    assert (await run).result == "met"


@virtual
async def test_a_value_that_waits_in_a_slot_is_never_the_result():
    flow = Process("draft")
    add(flow, "draft", "start", lambda: asyncio.sleep(1, "unchecked"))
    add(flow, "check", "start", lambda: None, emits=["ok"])
    add(flow, "publish", {"text": "draft.done", "ok": "ok"}, lambda text, ok: text)
    run = await flow.start()
    assert (run.status, run.error.step, "never got 'ok'" in run.error.reason) == ("failed", None, True)
    add(flow, "log", "start", lambda: "logged")
    run = await flow.start()
    assert [run.result, (await flow.restore(run.thread)).result] == ["logged"] * 2


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda: {"answer": Pause("?")}, "Return the Pause itself"),
        (lambda: (Terminate(1),), "Return the Terminate itself"),
        (lambda ctx: ctx.emit("x", Pause("?")), "Return the Pause itself"),
        (lambda: (n for n in range(3)), "list(...)"),
        (lambda: {"rows": map(str, range(3))}, "list(...)"),
        (lambda ctx: ctx.emit("x", iter([1])), "list(...)"),
    ],
)
@virtual
async def test_what_would_be_swallowed_fails_the_step(step, words):
    assert words in (await single(step).start()).error.reason


def random_rounds(rng, done):
    """A loop that starts each round without waiting for the last. Its sides take random times, and may be skipped."""
    flow, sides = Process("rounds"), "abc"[: rng.randint(2, 3)]
    rounds, by_step = rng.randint(2, 6), rng.random() < 0.5
    skipped = {(side, n) for side in sides for n in range(rounds) if rng.random() < 0.2}

    def tick(n, ctx):
        for event in [f"for_{side}" for side in sides] if by_step else ["round"]:
            ctx.emit(event, n)
        if n + 1 < rounds:
            ctx.emit("again", n + 1, delay=rng.choice([None, 1]))

    def worker(name, emits=None):
        async def work(n, ctx):
            ctx["count"] += 1
            ctx["deep"]["by"][name, n] = ctx["seen"]
            ctx["deep"]["log"].append(name)
            ctx.setdefault("chat", ["system"]).append(name)
            await asyncio.sleep(rng.choice([0, 1, 3]))
            done.add((name, n))
            if emits and (emits, n) not in skipped:
                ctx.emit(emits, n)
            return n

        return work

    add(flow, "tick", any_of("start", "again"), tick, emits=["again", "round", *(f"for_{side}" for side in sides)])
    for side in sides:
        on = f"for_{side}" if by_step else "round"
        if rng.random() < 0.5:
            on = add(flow, f"first_{side}", on, worker(f"first_{side}"), retries=99, backoff=0)
        add(flow, f"last_{side}", on, worker(f"last_{side}", side), retries=99, backoff=0, emits=[side])
    add(flow, "reader", "tick.done", lambda ctx: asyncio.sleep(2, len(dict(ctx))))  # it has no retries
    join = {side: side for side in sides}
    options = {"required_inputs": list(sides), "pair": "round"}
    add(flow, "join", join, lambda ctx: ctx.append("met", set(ctx.inputs.values())), **options)
    return flow, [n for n in range(rounds) if not any((side, n) in skipped for side in sides)]


@settings(max_examples=60)
@given(seed=st.integers(0, 2**32))
@virtual
async def test_random_flows_lose_no_update_and_mix_no_rounds(seed):
    done = set()
    flow, whole = random_rounds(random.Random(seed), done)
    context = {"count": 0, "seen": 1, "met": [], "deep": {"by": {}, "log": []}}
    found = (await flow.start(0, context=context, checkpoint="off")).raise_for_status().context
    names = sorted(name for name, _ in done)
    assert (found["count"], found["deep"]["by"].keys(), sorted(found["deep"]["log"])) == (len(done), done, names)
    assert (found["chat"][0], sorted(found["chat"][1:])) == ("system", names)
    assert found["met"] == [{n} for n in whole]

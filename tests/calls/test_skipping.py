"""A tool is skipped only when its step cannot tell."""

import asyncio
import dataclasses
import functools
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import httpx
import numpy as np
import pytest

from procnb import Process, Timeline, ask, tool
from tests.calls.flows import only

RAN = []


@pytest.fixture(autouse=True)
def _nothing_has_run():
    RAN.clear()


def taken_up(work, **options):
    """The step asks after its work, and a fork at that question runs it again."""

    def step(ctx):
        made = work(ctx)
        ask("Go on?").wait()
        return made

    def fork(**edits):
        other = run.fork(**edits).wait()
        other.resume(True)
        return other.wait().raise_for_status()

    run = only(step, state={"n": 0}).run(**options)
    return fork


@pytest.mark.parametrize("first", [True, False])
def test_a_tools_question_may_be_answered_both_ways(first):
    @tool
    def refund():
        return "paid" if ask("Pay?", expects=bool).wait() else "refused"

    run = only(lambda: refund()).run()
    at = run.history().id.iloc[-1]
    run.resume(first)
    other = run.wait().fork(at=at)
    other.resume(not first)
    assert {first: run.result, not first: other.wait().result} == {True: "paid", False: "refused"}


def test_a_tool_with_the_same_answer_is_skipped_and_so_are_the_calls_inside_it():
    inner = tool(lambda: RAN.append("inner"))
    outer = tool(lambda: (inner(), ask("Which?").wait())[1])
    run = only(lambda: (outer(), ask("Go on?").wait())[0]).run()
    run.resume("a")
    other = run.wait().fork()
    other.resume(True)
    assert (other.wait().result, RAN) == ("a", ["inner"])
    assert [(call.reused, call.parent) for call in other.calls] == [(True, None), (True, other.calls[0])]


class Till:
    def __init__(self):
        self.total, self.lock = 0, threading.Lock()

    @tool
    def add(self, price):
        self.total += price

    def __call__(self, price):
        self.total += price


def by_self(ctx):
    till = Till()
    till.add(3), till.add(4)
    return till.total


def by_callable(ctx):
    add = tool(till := Till())
    add(3), add(4)
    return till.total


def by_closure(ctx):
    prices = []
    add = tool(lambda price: prices.append(price))
    add(3), add(4)
    return sum(prices)


def by_nonlocal(ctx):
    total = 0

    def helper(price):
        nonlocal total
        total += price

    add = tool(lambda price: helper(price))
    add(3), add(4)
    return total


def by_partial(ctx):
    add = tool(functools.partial(lambda into, price: into.append(price), prices := []))
    add(3), add(4)
    return sum(prices)


def by_array(ctx):
    prices = np.zeros(2)
    add = tool(lambda at, price: prices.put(at, price))
    add(0, 3), add(1, 4)
    return prices.sum()


def by_an_object_with_a_client(ctx):
    @dataclasses.dataclass
    class Shop:
        client: object
        total: int = 0

    shop = Shop(httpx.HTTPTransport(verify=False))
    add = tool(lambda price: setattr(shop, "total", shop.total + price))
    add(3), add(4)
    return shop.total


@pytest.mark.parametrize(
    "work", [by_self, by_callable, by_closure, by_nonlocal, by_partial, by_array, by_an_object_with_a_client]
)
def test_no_change_to_self_or_a_closure_is_lost(work):
    assert taken_up(work)().result == 7


class Client:
    def __init__(self):
        self.lock, self.sent = threading.Lock(), random.random()


def test_a_client_is_not_looked_into():
    def work(ctx):
        own, theirs = Client(), httpx.HTTPTransport(verify=False)
        return tool(lambda: RAN.append((own, theirs)))()

    taken_up(work)()
    assert len(RAN) == 1


def test_a_value_too_large_to_compare_and_another_default_make_it_run_again():
    large, rates = list(range(200_000)), [1, 2]

    def work(ctx):
        tool(lambda: RAN.append(len(large)))()
        return tool(lambda rate=rates.pop(0): rate)()  # noqa: B008

    assert (taken_up(work)().result, len(RAN)) == (2, 2)


@pytest.mark.parametrize(
    "read",
    [
        lambda ctx: ctx.get("rate", 1),
        lambda ctx: "rate" in ctx,
        lambda ctx: sorted(ctx),
        lambda ctx: len(ctx),
        lambda ctx: dict(ctx.items()),
        lambda ctx: ctx.tail("log", 1),
        lambda ctx: ctx["deep"]["a"]["b"],
        lambda ctx: ctx.state["n"],
        lambda ctx: (ctx.append("log", 0), ctx["log"][:])[1],
        lambda ctx: ctx.setdefault("rate", 1),
    ],
)
def test_what_it_read_from_ctx_must_be_equal(read):
    def work(ctx):
        return tool(lambda: (RAN.append(1), read(ctx))[1])()

    fork = taken_up(work, context={"log": [1], "deep": {"a": {"b": 1}}})
    same = fork().result
    assert len(RAN) == 1
    edits = {"context": {"rate": 5, "log": [2], "deep": {"a": {"b": 2}}}, "states": {"only": {"n": 1}}}
    assert (fork(**edits).result != same, len(RAN)) == (True, 2)


def test_writes_to_ctx_are_repeated_in_place():
    def work(ctx):
        held = ctx["cart"]["items"][0]

        @tool
        def shop():
            RAN.append(1)
            ctx["cart"]["items"][0]["n"] += 1
            ctx["cart"]["items"].append({"n": 5})
            ctx.setdefault("seen", []).append("a")
            ctx["new"] = []
            ctx.append("new", 1)
            ctx.append("log", "x")
            ctx.state["n"] += 1
            del ctx["old"]

        shop()
        return held["n"]

    run = taken_up(work, context={"cart": {"items": [{"n": 1}]}, "old": 0})()
    assert (run.result, len(RAN), run.step_states["only"].state) == (2, 1, {"n": 1})
    assert dict(run.context) == {"cart": {"items": [{"n": 2}, {"n": 5}]}, "seen": ["a"], "new": [1], "log": ["x"]}


def test_tools_that_overlap_on_one_list_double_nothing():
    async def work(ctx):
        @tool
        async def add(name):
            cart = ctx["cart"]
            await asyncio.sleep(0)
            cart.append(name)
            await asyncio.sleep(0)

        await asyncio.gather(add("a"), add("b"))
        await ask("Go on?")

    other = only(work).run(context={"cart": []}).fork()
    other.resume(True)
    assert other.wait().context["cart"] == ["a", "b"]


@tool
def search():
    RAN.append("search")
    return len(RAN)


@pytest.mark.parametrize("how", ["rerun", "restore", "handled"])
@pytest.mark.parametrize(("fault", "searches"), [("tool", 1), ("timeout", 1), ("own", 2)])
def test_going_on_after_a_failure_reuses_tools_unless_the_steps_own_code_raised(how, fault, searches):
    broken = [True]

    def work():
        search()
        if broken and fault == "tool":
            tool(lambda: 1 / 0)()
        if broken:
            raise TimeoutError if fault == "timeout" else ValueError

    flow = only(work)
    if how == "handled":
        flow.add_step("handler", lambda failure: None).set_error_handler("handler")
    run = flow.run()
    broken.clear()
    again = flow.restore(run.thread) if how == "restore" else run.rerun("only")
    assert (again.wait().status, len(RAN)) == ("completed", searches)


def test_reuse_all_reuses_tools_in_a_new_run():
    flow, timeline = only(lambda: search()), Timeline()
    results = [flow.run(timeline=timeline, reuse=reuse).result for reuse in (None, "all", True)]
    assert results == [1, 1, 2]


def test_threads_and_pools_belong_to_the_step_that_uses_them():
    with ThreadPoolExecutor(1) as pool:

        def work():
            thread = threading.Thread(target=search)
            thread.start()
            thread.join()
            return tool(lambda: pool.submit(search).result())()

        run = only(work).run()
        pool.submit(search).result()  # the pool's thread was started inside the step, and this job was not
    assert [(call.name, bool(call.parent)) for call in run.calls] == [
        ("search", False),
        ("<lambda>", False),
        ("search", True),
    ]


def test_a_run_inside_a_step_counts_toward_the_outer_usage_and_budget(server, model):
    inner = only(lambda n: model(str(n)))
    outer = only(lambda: [inner.run(n, timeline=timeline).status for n in range(5)])
    timeline = Timeline(prices={"gpt-4o-mini": (1000, 0)})
    run = outer.run(max_cost=2)
    assert (run.error.type, run.usage.calls, run.usage.cost, server.count) == ("BudgetSpent", 2, 2, 2)


def test_a_loop_on_a_handled_failure_gets_a_new_reply(server, model):
    flow = Process("p")

    @flow.step(on="start")
    def draft(_):
        reply = model("q")
        assert reply == "answer 3"
        return reply

    flow.on_event("draft.failed", "draft")
    assert flow.run(0, reuse=True, max_activations=9).result == "answer 3"


def test_a_result_that_is_part_of_what_the_tool_holds_stays_that_very_object():
    def work(ctx):
        items, shelf = [{"n": 1}, {"n": 2}], {"stock": []}
        best = tool(lambda items: RAN.append(1) or (max(items, key=lambda one: one["n"]), {"shelf": shelf["stock"]}))
        found, where = best(items)
        found["won"] = True
        where["shelf"].append("b")
        tool(lambda: RAN.append(2) or ctx["cart"])().append("a")
        return items, shelf

    run = taken_up(work, context={"cart": []})()
    assert (run.result, run.context["cart"]) == (([{"n": 1}, {"n": 2, "won": True}], {"stock": ["b"]}), ["a"])
    assert RAN == [1, 2]


def test_a_pool_that_one_step_made_serves_the_next():
    pools = []

    def work():
        pools.append(pools[0] if pools else ThreadPool(1))
        return pools[0].map(lambda _: search(), [0])

    runs = [only(work).run() for _ in range(2)]
    pools[0].close()
    assert [len(run.calls) for run in runs] == [1, 1]


@pytest.mark.parametrize("is_async", [False, True])
def test_the_calls_of_a_run_inside_a_step_are_that_steps_too(server, model, is_async):
    pay = tool(lambda ctx: RAN.append("paid") or ctx.append("log", "paid"), once=True)
    later = tool(lambda: asyncio.sleep(0, search()))

    async def inner(ctx):
        return model("q"), pay(), await later() if is_async else search(), ctx["log"]

    run = only(lambda: [only(inner).run().result, ask("Go on?").wait()]).run()
    for other in (run.fork(), run.fork(at=run.calls[-1]), run):
        other.wait().resume(True)
        assert other.wait().result[0][::3] == ("answer 1", ["paid"])
    assert (server.count, RAN, run.usage.calls) == (1, ["paid", "search", "search"], 1)
    assert run.fork(at=run.calls[0], reply="edited").wait().calls[0].reply == "edited"

"""The workloads on procnb. Each checks its own outcome, so that a broken run cannot pass for a quick one."""

import asyncio
import os

from procnb import Process, Timeline, any_of

NAP = 0.05  # seconds that a map item or a chained step waits


def message():
    """200 bytes as JSON, and as hard to compress as hexadecimal can be."""
    return {"role": "user", "content": os.urandom(85).hex()}


def counter(steps, *, chat=None, plain=False):
    """With `chat`, each step also appends a message ("append"), or first reads all that came before ("read")."""

    def work(ctx):
        if chat == "read":
            assert len(ctx["messages"]) == ctx["n"]
        if chat:
            ctx.append("messages", message())
        ctx["n"] += 1
        if ctx["n"] < steps:
            ctx.emit("again")

    async def async_work(ctx):
        work(ctx)

    flow = Process("counter").add_step("work", work if plain else async_work, emits=["again"])
    return flow.on_event(any_of("start", "again"), "work")


def timed(flow, folder, store, check, *data, **options):
    """`store` is None (nothing saved), "memory", or a file's durability."""
    if store is None:
        options["checkpoint"] = "off"
    elif store != "memory":
        options["timeline"] = Timeline(folder / "runs.duckdb", durability=store)
    spec = flow.build()

    async def run():
        ended = await spec.start(*data, max_activations=None, **options)
        if store == "memory":
            ended.thread.timeline.flush()
        assert check(ended.raise_for_status())

    return lambda: asyncio.run(run())


def loop(steps, store=None, **kind):
    def check(run):
        return run.context["n"] == steps

    return lambda folder: timed(counter(steps, **kind), folder, store, check, context={"n": 0, "messages": []})


def mapped(items, store=None, nap=NAP):
    async def work(item):
        await asyncio.sleep(nap)
        return item

    flow, numbers = Process("map").add_step("work", work, map=True).on_event("start", "work"), list(range(items))
    return lambda folder: timed(flow, folder, store, lambda run: run.result == numbers, numbers)


def add_chain(flow, length, function):
    for i in range(length):
        flow.add_step(f"s{i}", function).on_event(f"s{i - 1}.done" if i else "start", f"s{i}")
    return flow


def chain(length, store=None):
    async def work(n):
        return n + 1

    flow = add_chain(Process("chain"), length, work)
    return lambda folder: timed(flow, folder, store, lambda run: run.result == length, 0)


def passing(length):
    """Each step returns a new text of 100 kB."""

    async def work(text):
        return os.urandom(50_000).hex()

    flow = add_chain(Process("passing"), length, work)
    return lambda folder: timed(flow, folder, "batch", lambda run: len(run.result) == 100_000, "")


def uneven(folder):
    async def slow():
        await asyncio.sleep(10 * NAP)

    async def link(n):
        await asyncio.sleep(NAP)
        return n + 1

    flow = add_chain(Process("uneven"), 10, link).add_step("slow", slow).on_event("start", "slow")
    return timed(flow, folder, None, lambda run: run.result == 10, 0)

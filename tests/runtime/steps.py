"""Short ways to write the small flows of these tests."""

import asyncio

from procnb import Process


def add(flow, name, on, function, **options):
    """Add a step that runs on the loop, as virtual time needs."""
    return flow.step(on=on, name=name, inline=True, **options)(function)


def single(function, **options):
    flow = Process("single")
    add(flow, "only", "start", function, **options)
    return flow


def sleeper(seconds, result=None):
    return lambda: asyncio.sleep(seconds, result)


def collect(flow, on, key="got"):
    """Add a step that appends whatever it gets to a context list."""
    return add(flow, key, on, lambda value, ctx: ctx.append(key, value))


def boom(*_):
    raise ValueError("boom")

"""Calling a step's function, wherever that happens: on the loop, in a thread, or in a worker process."""

from __future__ import annotations

import asyncio
import inspect
from typing import Any

from procnb.engine.spec import Callback
from procnb.runtime.ctx import Ctx
from procnb.values import MISSING, Tree, thaw


def call(callback: Callback, ctx: Ctx, answer: Tree) -> Any:
    """What the function returns, which may be awaitable. With an answer, the function is an `on_resume`."""
    if answer is MISSING:
        arguments = callback.arguments(ctx.inputs, ctx)
    else:
        arguments = callback.arguments(dict.fromkeys((callback.required or callback.names)[:1], thaw(answer)), ctx)
    return callback.function(**arguments)


def call_to_the_end(callback: Callback, ctx: Ctx, answer: Tree) -> Any:
    """`call`, on a thread that has no event loop."""
    returned = call(callback, ctx, answer)
    if not inspect.isawaitable(returned):
        return returned

    async def awaited() -> Any:
        return await returned

    return asyncio.run(awaited())

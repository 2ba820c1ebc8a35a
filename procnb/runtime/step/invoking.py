"""Calling a step's function, wherever that happens: on the loop, in a thread, or in a worker process."""

from __future__ import annotations

import asyncio
import inspect
from typing import Any

from procnb.engine.spec import Callback
from procnb.runtime.step.ctx import Ctx
from procnb.runtime.trace import Trace
from procnb.values import MISSING, Tree, thaw


def call(callback: Callback, ctx: Ctx, answer: Tree) -> Any:
    """What the function returns, which may be awaitable. With an answer, the function is an `on_resume`."""
    if (trace := ctx._trace) and trace.guards.names and trace.host:
        trace.host.check_guards(trace)
    if answer is MISSING:
        if not callback.names and not callback.takes_any:  # so its inputs need no copy
            return callback.function(ctx=ctx) if callback.takes_ctx else callback.function()
        arguments = callback.arguments(ctx.inputs, ctx)
    else:
        arguments = callback.arguments(dict.fromkeys((callback.required or callback.names)[:1], thaw(answer)), ctx)
    return callback.function(**arguments)


def call_to_the_end(callback: Callback, ctx: Ctx, answer: Tree, timeout: float | None = None) -> Any:
    """`call`, on a thread that has no event loop. An async function is cancelled after `timeout` seconds."""
    returned = call(callback, ctx, answer)
    if not inspect.isawaitable(returned):
        return returned

    async def awaited() -> Any:
        try:
            async with asyncio.timeout(timeout) as limit:
                return await returned
        except TimeoutError:
            if timeout is not None and limit.expired():
                raise too_slow(timeout) from None
            raise

    # Not asyncio.run: once nest-asyncio has patched it, in a forked worker it would run the kernel's loop.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(awaited())


def too_slow(timeout: float) -> TimeoutError:
    return TimeoutError(f"It took longer than timeout={timeout:g} s. Raise the timeout, or add retries=.")


def is_own_fault(trace: Trace, error: BaseException) -> bool:
    """Whether the step raised at something that it got, so that a retry should make its calls afresh."""
    return not isinstance(error, TimeoutError) and not (trace.ledger and trace.ledger.blames_a_call(error))

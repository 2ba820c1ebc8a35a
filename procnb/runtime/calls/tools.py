"""`@tool`: calls that are recorded, shown, and reused where a model's would be."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextlib import aclosing
from typing import Any, TypeVar, overload

from procnb.runtime.calls.arguments import bind
from procnb.runtime.calls.ledger import ledger_of
from procnb.runtime.calls.tool_call import Tool, ToolCall, describe
from procnb.runtime.trace import current

_R = TypeVar("_R")


@overload
def tool(function: Callable[..., _R], *, once: bool = False) -> Callable[..., _R]: ...
@overload
def tool(*, once: bool = False) -> Callable[[Callable[..., _R]], Callable[..., _R]]: ...
def tool(function: Callable[..., Any] | None = None, *, once: bool = False) -> Any:
    """Record each call that a step makes to this function, with its arguments, result and time.

    A parameter named `ctx` gets the calling step's, unless the caller passes one. Outside a step it is a plain call.
    With `once=True`, a call that has happened in a thread is never made again by a retry, fork, rerun or restart.
    """
    if function is None:
        return functools.partial(tool, once=once)
    if not callable(function):
        raise TypeError(f"@tool wraps a function, not {function!r}. Its only option is once=True.")
    if once and (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
        raise TypeError("A generator may be left half read, so it cannot have once=True. Return a list.")
    return functools.wraps(function)(_of_same_kind(describe(function, once)))


def _prepared(known: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall | Callable[[], Any]:
    trace = current.get()
    bound = bind(known.function, known.signature, args, kwargs, trace and trace.ctx)
    ledger = ledger_of(trace)
    return ToolCall(ledger, known, bound) if ledger else functools.partial(known.function, *bound.args, **bound.kwargs)


def _call(known: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = _prepared(known, args, kwargs)
    return call.make() if isinstance(call, ToolCall) else call()


async def _call_async(known: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = _prepared(known, args, kwargs)
    return await (call.make_async() if isinstance(call, ToolCall) else call())


def _of_same_kind(known: Tool) -> Callable[..., Any]:
    """Agent libraries ask `inspect` what kind of function a tool is."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        return _call(known, args, kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await _call_async(known, args, kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        return (yield from _call(known, args, kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        async with aclosing(_call(known, args, kwargs)) as items:
            async for item in items:
                yield item

    if inspect.iscoroutinefunction(known.function):
        return coroutine
    if inspect.isasyncgenfunction(known.function):
        return async_generator
    return generator if inspect.isgeneratorfunction(known.function) else plain

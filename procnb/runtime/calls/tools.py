"""`@tool`: calls that show in the inspector and in SQL."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any, TypeVar

from procnb import clock
from procnb.runtime.calls.arguments import bind, name_of, recorded
from procnb.runtime.step.trace import Trace, current, frozen_or_repr
from procnb.tracebacks import reason_of
from procnb.values import Tree, freeze

_R = TypeVar("_R")


def tool(function: Callable[..., _R]) -> Callable[..., _R]:
    """Record each call that a step makes to this function, with its arguments, result and time.

    A parameter named `ctx` gets the calling step's, unless the caller passes one. Outside a step it is a plain call.
    """
    if not callable(function):
        raise TypeError(f"@tool wraps a function, not {function!r}. Write it with no parentheses.")
    signature = inspect.signature(function)

    call = functools.partial(_call, function, signature)
    return functools.wraps(function)(_of_same_kind(function, call))


def _call(function: Callable[..., Any], signature: inspect.Signature, /, *args: Any, **kwargs: Any) -> Any:
    trace = current.get()
    bound = bind(function, signature, args, kwargs, trace and trace.ctx)
    if trace is None:
        return function(*bound.args, **bound.kwargs)
    return _ToolCall(trace, name_of(function), recorded(bound)).make(lambda: function(*bound.args, **bound.kwargs))


def _of_same_kind(function: Callable[..., Any], call: Callable[..., Any]) -> Callable[..., Any]:
    """Agent libraries ask `inspect` what kind of function a tool is."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        return (yield from call(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        async with aclosing(call(*args, **kwargs)) as items:
            async for item in items:
                yield item

    if inspect.iscoroutinefunction(function):
        return coroutine
    if inspect.isasyncgenfunction(function):
        return async_generator
    return generator if inspect.isgeneratorfunction(function) else plain


class _ToolCall:
    """A call is over when its work is: for a coroutine or a generator, that is long after the function returned."""

    def __init__(self, trace: Trace, name: str, arguments: Tree) -> None:
        # A call that is still going when its step ends is recorded as it stands here.
        self._record = {"tool": name, "arguments": arguments, "started_at": clock.now(), "status": "unfinished"}
        trace.tools.append(self._record)

    def make(self, call: Callable[[], Any]) -> Any:
        with self._watched():
            returned = call()
        if inspect.iscoroutine(returned):
            return self._awaited(returned)
        if inspect.isasyncgen(returned):
            return self._streamed(returned)
        if inspect.isgenerator(returned):
            return self._generated(returned)
        self._done(frozen_or_repr(returned))
        return returned

    async def _awaited(self, work: Awaitable[Any]) -> Any:
        with self._watched():
            result = await work
        self._done(frozen_or_repr(result))
        return result

    async def _streamed(self, items: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, None]:
        kept = []
        with self._watched():
            async with aclosing(items):
                async for item in items:
                    kept.append(frozen_or_repr(item))
                    yield item
        self._done(kept)

    def _generated(self, items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        kept, sent = list[Tree](), None
        with self._watched(), closing(items):
            while True:
                try:
                    item = items.send(sent)
                except StopIteration as end:
                    self._done(kept)
                    return end.value
                kept.append(frozen_or_repr(item))
                sent = yield item

    def _done(self, result: Tree) -> None:
        self._record.update(status="done", result=result)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:
            self._record.update(status="failed", error=freeze(f"{type(error).__name__}: {reason_of(error)}"))
            raise
        finally:
            self._record["duration_ms"] = clock.milliseconds(clock.now() - self._record["started_at"])

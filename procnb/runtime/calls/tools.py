"""`@tool`: calls that show in the inspector and in SQL."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from procnb import clock
from procnb.errors import InvalidState
from procnb.runtime.step.trace import current, frozen_or_repr
from procnb.tracebacks import reason_of
from procnb.values import Tree, freeze

_R = TypeVar("_R")


def tool(function: Callable[..., _R]) -> Callable[..., _R]:
    """Record each call that a step makes to this function, sync or async, with its arguments, result and time.

    A parameter named `ctx` gets the calling step's, unless the caller passes one. Outside a step it is a plain call.
    """
    if not callable(function):
        raise TypeError(f"@tool wraps a function, not {function!r}. Write it with no parentheses.")
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = _bind(function, signature, args, kwargs)
        with _recording(function, bound) as keep:
            return keep(function(*bound.args, **bound.kwargs))

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        bound, awaitable = _bind(function, signature, args, kwargs), function
        with _recording(function, bound) as keep:
            return keep(await awaitable(*bound.args, **bound.kwargs))  # type: ignore[misc]

    wrapper: Any = call_async if inspect.iscoroutinefunction(function) else call
    return wrapper  # type: ignore[no-any-return]


def _bind(
    function: Callable[..., Any], signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> inspect.BoundArguments:
    trace, names = current.get(), list(signature.parameters)
    if "ctx" in names and "ctx" not in kwargs:
        place, wanted = names.index("ctx"), signature.parameters["ctx"]
        by_position = wanted.kind is not wanted.KEYWORD_ONLY and place < len(args)
        if trace is None:
            if not by_position and wanted.default is wanted.empty:
                raise InvalidState(f"The tool {_name(function)} takes ctx, so call it inside a step, or pass ctx=.")
        elif not by_position:
            kwargs = kwargs | {"ctx": trace.ctx}
        elif args[place] is not trace.ctx:
            args = (*args[:place], trace.ctx, *args[place:])
    try:
        return signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{_name(function)}(): {error}") from None


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


@contextmanager
def _recording(function: Callable[..., Any], bound: inspect.BoundArguments) -> Iterator[Callable[[Any], Any]]:
    trace = current.get()
    if trace is None:
        yield lambda result: result
        return
    arguments = {name: frozen_or_repr(value) for name, value in bound.arguments.items() if name not in ("ctx", "self")}
    began = clock.now()
    # A call that is still going when its step ends is recorded as it stands here.
    record: dict[str, Tree] = {"tool": _name(function), "arguments": arguments, "started_at": began}
    record["status"] = "unfinished"
    trace.tools.append(record)

    def keep(result: Any) -> Any:
        record.update(status="done", result=frozen_or_repr(result))
        return result

    try:
        yield keep
    except asyncio.CancelledError:
        raise
    except BaseException as error:
        record.update(status="failed", error=freeze(f"{type(error).__name__}: {reason_of(error)}"))
        raise
    finally:
        record["duration_ms"] = clock.milliseconds(clock.now() - began)

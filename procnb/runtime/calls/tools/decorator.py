"""`@tool`: calls that are recorded, shown, and reused where a model's would be."""

from __future__ import annotations

import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing
from typing import Any, NamedTuple, TypeVar, overload

from procnb.runtime.calls.ledger import Ledger, ledger_of
from procnb.runtime.calls.tools import arguments
from procnb.runtime.calls.tools.held import is_library, parts_of
from procnb.runtime.calls.tools.tool_calling import Runner, is_recorded, record, record_async
from procnb.runtime.calls.tools.tool_use import Once, ToolUse, held_by, origin_of, source_of
from procnb.runtime.trace import current

_R = TypeVar("_R")
_Errors = type[BaseException] | Iterable[type[BaseException]]


class Tool(NamedTuple):
    function: Callable[..., Any]
    signature: inspect.Signature
    source: str
    origin: str
    once: Once | None


@overload
def tool(
    function: Callable[..., _R], *, once: bool = False, key: Callable[..., Any] | None = None, retry_on: _Errors = ()
) -> Callable[..., _R]: ...
@overload
def tool(
    *, once: bool = False, key: Callable[..., Any] | None = None, retry_on: _Errors = ()
) -> Callable[[Callable[..., _R]], Callable[..., _R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    *,
    once: bool = False,
    key: Callable[..., Any] | None = None,
    retry_on: _Errors = (),
) -> Any:
    """Record each call that a step makes to this function, with its arguments, result and time.

    A parameter named `ctx` gets the calling step's, unless the caller passes one. Outside a step it is a plain call.
    With `once=True`, no retry, fork, rerun or restart makes a call again without asking. `key` then names the effect
    from the arguments, and `retry_on` lists the errors which mean that it did not happen.
    """
    rule = _once(once, key, retry_on)
    if function is None:
        return functools.partial(tool, once=once, key=key, retry_on=rule.retry_on if rule else ())
    if not callable(function):
        raise TypeError(f"@tool wraps a function, not {function!r}. Its options are once=, key= and retry_on=.")
    if once and (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
        raise TypeError("A generator may be left half read, so it cannot have once=True. Return a list.")
    signature = inspect.signature(function)
    if rule and key and not inspect.signature(key).parameters.keys() <= signature.parameters.keys():
        rule = Once(_by_position(key, signature), rule.retry_on)
    known = Tool(function, signature, source_of(function), origin_of(function), rule)
    wrapper: Any = functools.wraps(function)(_of_same_kind(known))
    wrapper.__procnb_tool__ = known
    return wrapper


def decorated(function: object) -> Tool | None:
    """What `@tool` knows of a function, if that or one which it wraps has the decorator."""
    found: Tool | None = getattr(function, "__procnb_tool__", None)
    return found


def _once(once: bool, key: Callable[..., Any] | None, retry_on: _Errors) -> Once | None:
    errors = tuple(retry_on) if isinstance(retry_on, (list, tuple, set)) else (retry_on,)
    if not all(isinstance(error, type) and issubclass(error, BaseException) for error in errors):
        raise TypeError(f"retry_on takes exception classes, as in retry_on=[ConnectionRefusedError], not {retry_on!r}.")
    if key is not None and not callable(key):
        raise TypeError(f"key takes a function of the tool's arguments, as in key=lambda to, body: to, not {key!r}.")
    if not once and (key or errors):
        raise TypeError("key= and retry_on= are for a once-only tool. Add once=True.")
    return Once(key, errors) if once else None


def _by_position(key: Callable[..., Any], signature: inspect.Signature) -> Callable[..., Any]:
    """A key function that does not use the tool's names is called as the tool is."""

    if any(one.kind is one.VAR_KEYWORD for one in inspect.signature(key).parameters.values()):
        return key

    def named(**given: Any) -> Any:
        parameters = [one for name, one in signature.parameters.items() if name in given]
        bound = inspect.BoundArguments(signature.replace(parameters=parameters), OrderedDict(given))
        return key(*bound.args, **bound.kwargs)

    return named


def _prepared(known: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Ledger | None, ToolUse, Runner]:
    trace, function = current.get(), known.function
    bound = arguments.bind(function, known.signature, args, kwargs, ctx := trace and trace.ctx)
    given = arguments.given(bound, ctx)

    def holds() -> dict[str, Any]:
        found, handle = held_by(function, bound.arguments.get("self")), bound.arguments.get("ctx")
        if handle is not ctx and handle is not None and "ctx" not in given:
            found |= parts_of("ctx", arguments.users_part(handle) if is_library(type(handle).__module__) else handle)
        return found

    def run(edited: Mapping[str, Any]) -> Any:
        if unknown := edited.keys() - known.signature.parameters.keys():
            raise TypeError(f"{arguments.name_of(function)} has no argument {min(unknown)!r}. Edit one that it has.")
        bound.arguments.update(edited)
        return function(*bound.args, **bound.kwargs)

    ledger = ledger_of(trace)
    use = ToolUse(
        arguments.name_of(function), given, arguments.defaults(bound), known.source, known.origin, holds, known.once
    )
    return None if ledger is None or is_recorded(ledger, known) else ledger, use, run


def _call(known: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    ledger, use, run = _prepared(known, args, kwargs)
    return record(ledger, use, run) if ledger else run({})


async def _call_async(known: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    ledger, use, run = _prepared(known, args, kwargs)
    return await (record_async(ledger, use, run) if ledger else run({}))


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

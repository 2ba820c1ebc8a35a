"""All that recording a tool call needs: a name and arguments, and whatever else is known of the tool."""

from __future__ import annotations

import hashlib
import inspect
import marshal
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from procnb.runtime.calls.kept import Record
from procnb.runtime.calls.tools.held import closure_of, parts_of
from procnb.values import MISSING

OF_THE_RUN = "run."  # it begins the name of a part of the library's own run, such as its messages or its id


@dataclass(frozen=True)
class Once:
    key: Callable[..., Any] | None = None  # it names the effect, from the arguments
    retry_on: tuple[type[BaseException], ...] = ()  # errors which mean that the effect did not happen


@dataclass(frozen=True)
class ToolUse:
    name: str
    arguments: Mapping[str, Any]
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for the parameters that were not given
    source: str = ""  # a digest of its code
    origin: str = ""  # it tells two tools of one name apart
    holds: Callable[[], Mapping[str, Any]] = dict  # its `self` and its closure as they are now, part by part
    once: Once | None = None
    is_harmless: Callable[[Exception], bool] | None = None  # whether an error means that the tool did nothing
    wraps: object = None  # a tool that it will call in turn, which is this same call; see `is_recorded`
    facts: Record = field(default_factory=dict)  # for its record, such as `tool_call_id`
    is_adapted: bool = False  # an adapter has seen it, and not `@tool`
    within_reach: Callable[[str], Any] = lambda _: MISSING  # by name, parts that count only if it gets them


def source_of(function: Callable[..., Any]) -> str:
    try:
        source = inspect.getsource(function).encode(errors="replace")
    except (OSError, TypeError):  # typed at a prompt, or no function at all
        code = getattr(_innermost(function), "__code__", None)
        source = (
            marshal.dumps(code.replace(co_filename="", co_firstlineno=1), 2) if code else origin_of(function).encode()
        )
    return hashlib.sha256(source).hexdigest()[:16]


def origin_of(function: Callable[..., Any]) -> str:
    inner = _innermost(function)
    return f"{getattr(inner, '__module__', '')}:{getattr(inner, '__qualname__', type(inner).__qualname__)}"


def held_by(function: Callable[..., Any], owner: Any = None) -> dict[str, Any]:
    """The parts of a callable's `self`, and its closure. `owner` is its `self`, if that is not bound to it."""
    found: dict[str, Any] = {}
    inner = inspect.unwrap(function)
    while hasattr(inner, "keywords") and hasattr(inner, "func"):  # a partial
        found[f"partial {len(found)}"], function = (inner.args, inner.keywords), inner.func
        inner = inspect.unwrap(function)
    if owner is None:
        owner = getattr(function, "__self__", getattr(inner, "__self__", None if inspect.isroutine(inner) else inner))
    if owner is not None:
        found |= parts_of("self", owner)
    with suppress(AttributeError):
        found |= {name: value for name, value in closure_of(inner).items() if name != "self" or value is not owner}
    return found


def _innermost(function: Any) -> Any:
    inner = inspect.unwrap(function)
    if hasattr(inner, "keywords") and hasattr(inner, "func"):
        return _innermost(inner.func)
    return inner if inspect.isroutine(inner) or inspect.isclass(inner) else type(inner).__call__

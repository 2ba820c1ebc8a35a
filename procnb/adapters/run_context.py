"""The object that pydantic-ai or the Agents SDK passes to a tool. What the tool reads from it counts as `self` does."""

from __future__ import annotations

import functools
import inspect
import secrets
from collections.abc import Callable
from typing import Any

from procnb.adapters.library_call import LibraryCall
from procnb.runtime.calls.tools.tool_use import OF_THE_RUN
from procnb.values import MISSING

_COUNTED_APART = ("deps", "context", "tool_call_approved", "tool_name", "tool_call_id", "tool_arguments", "tool_call")
_HOLD_CLIENTS = ("agent", "model", "run_config")  # so they are not looked into, and cannot be known to be equal
_TAKE_ALL = ("__dict__", "__reduce_ex__")


def parts_within(context: Any) -> Callable[[str], Any]:
    unlike_any = secrets.token_hex(8)

    def part(name: str) -> Any:
        if name == (attribute := name.removeprefix(OF_THE_RUN)):
            return MISSING
        if attribute == "messages":
            return [list(map(_without_ids, one.parts)) for one in context.messages]
        return unlike_any if attribute in _HOLD_CLIENTS else getattr(context, attribute, None)

    return part


def _without_ids(part: Any) -> list[Any]:
    """pydantic-ai's messages also hold times."""
    return [getattr(part, name, None) for name in ("part_kind", "content", "tool_name", "args", "metadata")]


def watched(context: Any, call: LibraryCall) -> Any:
    """An object of its class with the very same attributes. Using one of its methods may do anything to the run."""
    twin: Any = object.__new__(_watching(type(context)))  # type: ignore[arg-type]
    twin.__dict__, twin._procnb = vars(context), (context, call)
    return twin


@functools.cache
def _watching(kind: Any) -> Any:
    def __getattribute__(self: Any, name: str) -> Any:
        context, call = object.__getattribute__(self, "_procnb")
        value = getattr(context, name)
        if name in _TAKE_ALL or (inspect.ismethod(value) and value.__self__ is context and name[0] != "_"):
            call.runs_every_time()
        elif not name.startswith("_") and name not in _COUNTED_APART:
            call.reach(OF_THE_RUN + name)
        return value

    return type(kind.__name__, (kind,), {"__slots__": ("_procnb",), "__getattribute__": __getattribute__})

"""The object that pydantic-ai or the Agents SDK passes to a tool. What the tool reads from it counts as `self` does."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from procnb.adapters.library_call import LibraryCall
from procnb.runtime.calls.tools.tool_use import OF_THE_RUN
from procnb.values import MISSING

_COUNTED_APART = ("deps", "context", "tool_call_approved", "tool_name", "tool_call_id", "tool_arguments", "tool_call")


def part_of(context: Any, name: str) -> Any:
    if not name.startswith(OF_THE_RUN):
        return MISSING
    value: Any = getattr(context, name.removeprefix(OF_THE_RUN), None)
    return [list(map(_without_ids, one.parts)) for one in value] if name == f"{OF_THE_RUN}messages" else value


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
        if inspect.ismethod(value) and value.__self__ is context and not name.startswith("_"):
            call.runs_every_time()
        elif not name.startswith("_") and name not in _COUNTED_APART:
            call.reach(OF_THE_RUN + name)
        return value

    return type(kind.__name__, (kind,), {"__slots__": ("_procnb",), "__getattribute__": __getattribute__})

"""What a tool sees beside its arguments. Equal arguments are not the same call for another customer's `self`."""

from __future__ import annotations

import enum
import inspect
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from procnb.runtime.step.ctx import Ctx
from procnb.values import Tree, attributes, digest, freeze

_TEXTS = (str, uuid.UUID, enum.Enum)
_STATE = "ctx.state"


class Surroundings:
    """The texts and numbers of its `self` and its closure, and what it reads from `ctx`, as digests by name."""

    def __init__(self, function: Callable[..., Any], bound: inspect.BoundArguments, ctx: Ctx | None) -> None:
        self._function, self._ctx = inspect.unwrap(function), ctx
        self._owner = bound.arguments.get("self", getattr(function, "__self__", None))
        self.before = dict(self._held())

    def after(self, read: dict[str | None, Tree], once: bool) -> dict[str, str]:
        """What the call depended on. What it changed, such as a counter, is left out.

        A once-only call is not made anew for a chat that has grown, so of `ctx` only texts and numbers count for it.
        """
        found = dict(self.before.items() & self._held())
        for key, tree in read.items():
            name = _STATE if key is None else f"ctx.{key}"
            if not once or (type(tree) in (str, int, float) and self._now(name) == _short(tree)):
                found[name] = _short(tree)
        return found

    def now(self, names: dict[str, str]) -> dict[str, str | None]:
        return {name: self._now(name) for name in names}

    def differences(self, then: dict[str, str]) -> list[str]:
        return sorted(name for name, value in then.items() if self._now(name) != value)

    def _now(self, name: str) -> str | None:
        if not name.startswith("ctx.") or name in self.before or self._ctx is None:
            return self.before.get(name)
        return _short(freeze(self._ctx.state if name == _STATE else self._ctx.get(name.removeprefix("ctx."))))

    def _held(self) -> Iterator[tuple[str, str]]:
        held: dict[str, Any] = {}
        if self._owner is not None:
            held = {"self": type(self._owner).__name__} | _within("self", self._owner)
        code, cells = getattr(self._function, "__code__", None), getattr(self._function, "__closure__", None)
        for name, cell in zip(code.co_freevars if code else (), cells or (), strict=False):
            with suppress(ValueError):  # it is not set yet
                held[name] = cell.cell_contents
        for name, value in held.items():
            if isinstance(value, (*_TEXTS, int, float)):
                yield name, _short(repr(value))
            else:
                inner = _within(name, value).items()
                yield from ((path, _short(repr(item))) for path, item in inner if isinstance(item, _TEXTS))


def _within(name: str, holder: object) -> dict[str, Any]:
    """Private parts of a client change by themselves, and a large dict is a store and no identity."""
    if type(holder) is dict:
        return {f"{name}[{key!r}]": item for key, item in holder.items()} if len(holder) <= 50 else {}
    return {f"{name}.{key}": item for key, item in attributes(holder).items() if name == "self" or key[0] != "_"}


def _short(tree: Tree) -> str:
    return digest(tree)[:8]

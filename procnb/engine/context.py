"""The shared context: cheap views for activations, and all-or-nothing commits."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from procnb.values import MISSING, Tree, freeze, thaw

Reducers = Mapping[str, Callable[[Any, Any], Any]]


class Log:
    """A frozen list that grows in constant time: its versions share one list and differ in length."""

    __slots__ = ("items", "size")

    def __init__(self, items: list[Tree]) -> None:
        self.items, self.size = items, len(items)

    def extended(self, more: list[Tree]) -> Log:
        items = self.items if len(self.items) == self.size else self.items[: self.size]
        items.extend(more)
        return Log(items)


def tree_of(held: Tree | Log) -> Tree:
    return held.items[: held.size] if type(held) is Log else held


def not_a_list(key: str, value: object) -> TypeError:
    return TypeError(f"Cannot append to ctx[{key!r}]: it holds a {type(value).__name__}. Assign a list to it first.")


class Context:
    def __init__(self, reducers: Reducers) -> None:
        self.reducers = reducers
        self.held: dict[str, Tree | Log] = {}
        self.tick = 0
        self.dirty: dict[str, None] = {}
        self._lent = False
        self._last_write: dict[str, tuple[int, str]] = {}

    def view(self) -> Mapping[str, Tree | Log]:
        """The context as it is now. Later commits do not show in it."""
        self._lent = True
        return self.held

    def conflicts(self, writes: list[tuple[str, str, Tree]], since: int) -> dict[str, str]:
        """The keys that these writes would set over a commit made after tick `since`, with that commit's step."""
        if since == self.tick:
            return {}
        last = self._last_write
        return {key: last[key][1] for op, key, _ in writes if op in ("set", "del") and last.get(key, (0,))[0] > since}

    def commit(self, writes: list[tuple[str, str, Tree]], step: str) -> None:
        """Apply every write, or none if a reducer raises or an append finds no list."""
        staged: dict[str, Tree | Log] = {}
        for op, key, value in writes:
            old = staged[key] if key in staged else self.held.get(key, MISSING)
            if op == "append" and old is not MISSING:
                if type(old) is not Log and type(old) is not list:
                    raise not_a_list(key, thaw(old))
                value = (old if type(old) is Log else Log(list(tree_of(old)))).extended(value)
            elif op == "merge" and old is not MISSING:
                value = freeze(self.reducers[key](thaw(tree_of(old)), thaw(value)))
            staged[key] = MISSING if op == "del" else value
        if self._lent:
            self.held, self._lent = dict(self.held), False
        self.tick += 1
        for key, value in staged.items():
            if value is MISSING:
                self.held.pop(key, None)
            else:
                self.held[key] = value
            self._last_write[key] = self.tick, step
            self.dirty[key] = None

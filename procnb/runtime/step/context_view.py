"""One activation's view of the shared context, and the writes that it adds up to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from procnb.engine.context import Log, Reducers, not_a_list, tree_of
from procnb.errors import hint
from procnb.runtime.options import check_key
from procnb.values import MISSING, Tree, appended, freeze, refreeze, starts_with, thaw


class _NoKey(KeyError):
    def __str__(self) -> str:
        return f"The context has no key {self.args[0]!r}. {self.__dict__['hint']}"


class SharedContext(MutableMapping[str, Any]):
    """A key is copied only when it is read, and compared with what it was only when the step returns."""

    __slots__ = ("_assigned", "_live", "_ops", "_read", "_reducers", "_view")

    def __init__(self, view: Mapping[str, Tree | Log], reducers: Reducers) -> None:
        self._view, self._reducers = view, reducers
        self._ops: dict[str, list[tuple[str, Tree]]] = {}  # writes that are already frozen
        self._live: dict[str, Any] = {}  # values in the step's hands; MISSING for a deleted key
        self._assigned: set[str] = set()
        self._read: set[object] = set()

    def _check_writable(self) -> None:
        """Raises if this view is read-only."""

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        if key in self._live:
            value = self._live[key]
        elif key in self._view or key in self._ops:
            value = self._live.setdefault(key, thaw(self._tree(key)))
        else:
            value = MISSING
        if value is MISSING:
            error = _NoKey(key)
            error.__dict__["hint"] = hint(key, self, "keys")
            raise error
        return value

    def get(self, key: str, default: Any = None) -> Any:
        """The key's value, or `default` if it is absent."""
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The key's value, which is first set to `default` if it is absent."""
        if key not in self:
            self[key] = default
        return self[key]

    def __contains__(self, key: Any) -> bool:
        self._read.add(key)
        return self._has(key)

    def _has(self, key: str) -> bool:
        if key in self._live:
            return self._live[key] is not MISSING
        return key in self._view or key in self._ops

    def __iter__(self) -> Iterator[str]:
        return filter(self._has, {**self._view, **self._ops, **self._live})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True  # so that `if ctx:` asks whether there is one

    def __setitem__(self, key: str, value: Any) -> None:
        self._check_writable()
        self._live[check_key(key)] = value
        self._assigned.add(key)

    def __delitem__(self, key: str) -> None:
        self._check_writable()
        if not self._has(key):
            raise KeyError(key)
        self._live[key] = MISSING

    def append(self, key: str, item: Any) -> None:
        """Append to a context list, which is made if absent, without reading it. Overlapping appends all survive."""
        self._check_writable()
        key, tree = check_key(key), freeze(item)
        if key in self._live:
            if self._live[key] is MISSING:
                self._live[key] = []
            if type(self._live[key]) is not list:
                raise not_a_list(key, self._live[key])
            self._live[key].append(thaw(tree))
            return
        if key not in self._ops and type(held := self._view.get(key, [])) not in (list, Log):
            raise not_a_list(key, thaw(held))
        ops = self._ops.setdefault(key, [])
        if ops and ops[-1][0] == "append":
            ops[-1][1].append(tree)
        else:
            ops.append(("append", [tree]))

    def merge(self, key: str, value: Any) -> None:
        """Fold `value` in with the key's reducer, at commit. An absent key takes the value."""
        self._check_writable()
        if key not in self._reducers:
            raise ValueError(f"ctx.merge({key!r}, ...) needs a reducer: Process(name, reducers={{{key!r}: fold}}).")
        if key in self._live:
            self._freeze_key(key)
            del self._live[key]
            self._assigned.discard(key)
        self._ops.setdefault(check_key(key), []).append(("merge", freeze(value)))

    def _tree(self, key: str) -> Tree:
        """The key as it was when the activation began, with the frozen writes folded in."""
        tree = self._view.get(key, MISSING)
        if type(tree) is Log:
            tree = tree_of(tree)
        for op, value in self._ops.get(key, ()):
            if op == "append" and tree is not MISSING:
                if type(tree) is not list:
                    raise not_a_list(key, thaw(tree))
                tree = tree + value
            elif op == "merge" and tree is not MISSING:
                tree = freeze(self._reducers[key](thaw(tree), thaw(value)))
            else:
                tree = MISSING if op == "del" else value
        return tree

    def _freeze_key(self, key: str) -> None:
        old, value = self._tree(key), self._live[key]
        op: tuple[str, Tree]
        if value is MISSING:
            if old is MISSING:
                return
            op = "del", None
        elif type(old) is list and type(value) is list and len(value) > len(old) and (more := appended(old, value)):
            op = "append", more
        else:
            new = refreeze(old, value)
            is_list = type(new) is list
            if is_list and type(old) is list and len(new) > len(old) and starts_with(new, old):
                op = "append", new[len(old) :]
            elif is_list and old is MISSING and key in self._read:  # ctx.setdefault(key, []).append(...), and the like
                op = "append", list(new)
            elif new is not old or (key in self._assigned and not (is_list and key in self._read)):
                op = "set", new
            else:
                return
        self._ops.setdefault(key, []).append(op)

    def _writes(self) -> list[tuple[str, str, Tree]]:
        for key in list(self._live):
            try:
                self._freeze_key(key)
            except ValueError as error:
                raise ValueError(f"ctx[{key!r}]: {error}") from None
        return [(op, key, value) for key, ops in self._ops.items() for op, value in ops]

"""One attempt's view of the shared context, and the writes that it adds up to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from procnb.engine.context import Log, Reducers, Write, applied, not_a_list, tree_of
from procnb.errors import check_number, hint
from procnb.runtime.options import check_key
from procnb.values import MISSING, Tree, appended, freeze, refreeze, starts_with, thaw, thaw_for_step
from procnb.values.tree import ATOMS


class _NoKey(KeyError):
    def __str__(self) -> str:
        return f"The context has no key {self.args[0]!r}. {self.__dict__['hint']}"


def _has_no_tail(key: str, value: object) -> TypeError:
    return TypeError(f"ctx.tail needs a list, but ctx[{key!r}] holds a {type(value).__name__}. Read ctx[{key!r}].")


class ContextView(MutableMapping[str, Any]):
    """A key is copied only when it is read, and compared with what it was only when the step returns."""

    __slots__ = ("_appended", "_defaults", "_frozen", "_live", "_read", "_reducers", "_view")

    def __init__(self, view: Mapping[str, Tree | Log], reducers: Reducers) -> None:
        self._view, self._reducers = view, reducers
        self._frozen: dict[str, list[Write]] = {}  # writes that can no longer change
        self._live: dict[str, Any] = {}  # values in the step's hands; MISSING for a deleted key
        self._appended: dict[str, list[Any]] = {}  # items in the step's hands, for lists that it has not read
        self._read: dict[str, None] = {}  # the keys that it looked at before it assigned them
        self._defaults: dict[str, Tree] = {}  # what `get` answered for absent keys

    def _check_writable(self) -> None:
        """Raises if this view is read-only."""

    def __getitem__(self, key: str) -> Any:
        if key not in self._live and type(key) is str:
            self._read[key] = None
            if type(held := self._view.get(key, MISSING)) in ATOMS and key not in self._frozen:
                return held
        elif key in self._live and self._live[key] is not MISSING:
            return self._live[key]
        if not self._has(key):
            error = _NoKey(key)
            error.__dict__["hint"] = hint(key, self, "keys")
            raise error
        tree = self._tree(key)
        value = [] if tree is MISSING else thaw_for_step(tree, f"ctx[{key!r}]")
        if key in self._appended:
            value += self._appended.pop(key)
            self._defaults[key] = []
        return self._live.setdefault(key, value)

    def tail(self, key: str, n: int) -> list[Any]:
        """Copies of the last `n` items of a context list, without copying the rest. An absent key has none."""
        check_number(n, "ctx.tail's n", whole=True)
        if key in self._live:
            held: Tree = []
            own = [] if self._live[key] is MISSING else self._live[key]
            if not isinstance(own, list):
                raise _has_no_tail(key, own)
        else:
            self._read[check_key(key)] = None
            held = self._tree(key) if key in self._frozen else self._view.get(key, MISSING)
            held, own = [] if held is MISSING else held, self._appended.get(key, [])
            if type(held) not in (list, Log):
                raise _has_no_tail(key, thaw(held))
        items, size = (held.items, held.size) if isinstance(held, Log) else (held, len(held))
        newest = freeze(own[max(len(own) - n, 0) :])
        older = items[max(size - (n - len(newest)), 0) : size]
        copies: list[Any] = thaw_for_step(older + newest, f"ctx[{key!r}]")
        return copies

    def get(self, key: str, default: Any = None) -> Any:
        """The key's value, or `default` if it is absent."""
        if key in self:
            return self[key]
        if type(default) in (list, dict):  # in `ctx[key] = ctx.get(key, []) + [item]`, only the item is new
            self._defaults[key] = freeze(default)
        return default

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The key's value, which is first set to `default` if it is absent. Overlapping steps set it only once."""
        if key not in self:
            if key not in self._live:
                self._check_writable()
                self._add(Write("default", check_key(key), freeze(default)))
            self._live[key] = default
        return self[key]

    def __contains__(self, key: Any) -> bool:
        if key not in self._live and type(key) is str:
            self._read[key] = None
        return self._has(key)

    def _has(self, key: str) -> bool:
        if key in self._live:
            return self._live[key] is not MISSING
        return key in self._view or key in self._frozen or key in self._appended

    def __iter__(self) -> Iterator[str]:
        return filter(self._has, {**self._view, **self._frozen, **self._appended, **self._live})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True  # so that `if ctx:` asks whether there is one

    def __setitem__(self, key: str, value: Any) -> None:
        self._check_writable()
        if type(key) is not str or key not in self._view:
            key = check_key(key)
        if type(value) in (list, dict) and not value and key in self._read:  # `if key not in ctx: ctx[key] = []`
            self._defaults.setdefault(key, type(value)())
        if key in self._appended:
            del self._appended[key]
        self._live[key] = value

    def __delitem__(self, key: str) -> None:
        self._check_writable()
        if not self._has(key):
            raise KeyError(key)
        self._appended.pop(key, None)
        self._live[key] = MISSING

    def append(self, key: str, item: Any) -> None:
        """Append to a context list, which is made if absent, without reading it. Overlapping appends all survive."""
        self._check_writable()
        key = check_key(key)
        if key in self._live:
            if self._live[key] is MISSING:
                self._live[key] = []
            if not isinstance(self._live[key], list):
                raise not_a_list(key, self._live[key])
            self._live[key].append(item)
            return
        held = self._tree(key) if key in self._frozen else self._view.get(key, MISSING)
        if held is not MISSING and type(held) not in (list, Log):
            raise not_a_list(key, thaw(held))
        self._appended.setdefault(key, []).append(item)

    def merge(self, key: str, value: Any) -> None:
        """Fold `value` in with the key's reducer, at commit. An absent key takes the value."""
        self._check_writable()
        if key not in self._reducers:
            raise ValueError(f"ctx.merge({key!r}, ...) needs a reducer: Process(name, reducers={{{key!r}: fold}}).")
        self._freeze_key(key)
        self._live.pop(key, None)
        self._add(Write("merge", check_key(key), freeze(value)))

    def _add(self, write: Write) -> None:
        self._frozen.setdefault(write.key, []).append(write)

    def _tree(self, key: str) -> Tree:
        """The key as it was when the attempt began, with the frozen writes folded in."""
        tree = self._view.get(key, MISSING)
        if type(tree) is Log:
            tree = tree_of(tree)
        if key in self._frozen:
            for write in self._frozen[key]:
                tree = tree_of(applied(write, tree, self._reducers))
        return tree

    def _freeze_key(self, key: str) -> None:
        if key in self._appended:
            self._add(Write("append", key, freeze(self._appended.pop(key))))
        if key not in self._live:
            return
        old, value = self._tree(key), self._live[key]
        if key not in self._read:
            self._add(Write("del", key, None) if value is MISSING else Write("set", key, refreeze(old, value)))
            return
        if old is MISSING and key in self._defaults and type(value) is type(self._defaults[key]):
            self._add(Write("default", key, old := self._defaults[key]))
        if type(old) is not list or (more := appended(old, value)) is None:
            more = None
            new = value if value is MISSING else refreeze(old, value)
            if type(old) is type(new) is list and starts_with(new, old):
                more = new[len(old) :]
            elif new is not old:
                self._add(Write("edit", key, new, old))
        if more:
            self._add(Write("append", key, more))

    def _writes(self) -> list[Write]:
        for key in {**self._appended, **self._live}:
            try:
                self._freeze_key(key)
            except ValueError as error:
                raise ValueError(f"ctx[{key!r}]: {error}") from None
        return [write for writes in self._frozen.values() for write in writes]

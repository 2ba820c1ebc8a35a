"""The shared context: cheap views for activations, and all-or-nothing commits."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from procnb.errors import ContextConflict
from procnb.values import MISSING, Clash, Tree, freeze, merged, thaw

Reducers = Mapping[str, Callable[[Any, Any], Any]]


class Log:
    """A frozen list that grows in constant time: its versions share one list and differ in length."""

    __slots__ = ("items", "size", "tree")

    def __init__(self, items: list[Tree]) -> None:
        self.items, self.size = items, len(items)
        self.tree: list[Tree] | None = None  # this version as a list, once it has been asked for

    def extended(self, more: list[Tree]) -> Log:
        items = self.items if len(self.items) == self.size else self.items[: self.size]
        items.extend(more)
        return Log(items)


def tree_of(held: Tree | Log) -> Tree:
    if type(held) is not Log:
        return held
    if held.tree is None:
        held.tree = held.items[: held.size]
    return held.tree


def not_a_list(key: str, value: object) -> TypeError:
    return TypeError(f"Cannot append to ctx[{key!r}]: it holds a {type(value).__name__}. Assign a list to it first.")


@dataclass(slots=True)
class Write:
    """One change that an attempt makes to a context key.

    set, del: made without a look at the key, so the last one wins.
    edit: from `base`, which the attempt read, to `value`. Either may be MISSING.
    default: gives an absent key `value`. append: adds the items in `value`. merge: folds `value` in with the reducer.
    """

    op: Literal["set", "del", "edit", "default", "append", "merge"]
    key: str
    value: Tree
    base: Tree = MISSING


def applied(write: Write, old: Tree | Log, reducers: Reducers) -> Tree | Log:
    """What a key holds after the write, if it held `old` and nobody else has changed it."""
    op, key, value = write.op, write.key, write.value
    if op == "del":
        return MISSING
    if old is MISSING or op in ("set", "edit"):
        return value
    if op == "append":
        if type(old) is not Log and type(old) is not list:
            raise not_a_list(key, thaw(old))
        return (old if type(old) is Log else Log(list(tree_of(old)))).extended(value)
    return freeze(reducers[key](thaw(tree_of(old)), thaw(value))) if op == "merge" else old


class Context:
    def __init__(self, reducers: Reducers) -> None:
        self.reducers = reducers
        self.held: dict[str, Tree | Log] = {}
        self.tick = 0  # counts the commits
        self.dirty: dict[str, None] = {}
        self._lent = False
        self._last_write: dict[str, tuple[int, str]] = {}

    def view(self) -> Mapping[str, Tree | Log]:
        """The context as it is now. Later commits do not show in it."""
        self._lent = True
        return self.held

    def fill(self, values: Mapping[str, Tree]) -> None:
        self.commit([Write("set", key, value) for key, value in values.items()], "", self.tick)

    def _writer_since(self, key: str, since: int) -> str | None:
        tick, step = self._last_write.get(key, (0, ""))
        return step if tick > since else None

    def overwrites(self, writes: list[Write], step: str, since: int) -> dict[str, ContextConflict]:
        """A warning for each key that these writes would set, unread, over a commit made after tick `since`."""
        return {
            write.key: ContextConflict(
                f"Steps {earlier!r} and {step!r} both wrote ctx[{write.key!r}] while they overlapped, and the later, "
                f"{step!r}, overwrites it. Use ctx.append, ctx.merge with a reducer, or separate keys."
            )
            for write in writes
            if write.op in ("set", "del") and (earlier := self._writer_since(write.key, since))
        }

    def commit(self, writes: list[Write], step: str, since: int) -> None:
        """Apply the writes of an attempt that began at tick `since`: all of them, or none if this raises."""
        staged: dict[str, Tree | Log] = {}
        for write in writes:
            key = write.key
            if write.op == "set" or (write.op == "edit" and since == self.tick):
                staged[key] = write.value
                continue
            old = staged[key] if key in staged else self.held.get(key, MISSING)
            if write.op == "edit" and (earlier := self._writer_since(key, since)):
                staged[key] = _reconciled(write, tree_of(old), earlier, step)
            elif write.op != "default" or old is MISSING:
                staged[key] = applied(write, old, self.reducers)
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


def _reconciled(write: Write, theirs: Tree, earlier: str, step: str) -> Tree:
    try:
        return merged(write.base, write.value, theirs, f"ctx[{write.key!r}]")
    except Clash as clash:
        raise ContextConflict(
            f"Step {step!r} read and changed {clash.path}, but step {earlier!r} changed it in the meantime, so "
            f"{step!r} was not committed. Give it retries=, so that it runs again on the new value; or use "
            "ctx.append, ctx.merge with a reducer, or separate keys."
        ) from None

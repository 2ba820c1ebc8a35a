"""Trees to values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from procnb.errors import RestoreError
from procnb.values import chats
from procnb.values.objects import Ref
from procnb.values.paths import walk
from procnb.values.tree import ATOMS, Document, Placeholder, Tree
from procnb.values.types import classes, registry, standard

_CONTAINERS = ("tuple", "dict", "deque")  # as sound as their items


def thaw(tree: Tree) -> Any:
    """A fresh value that the caller may change. What cannot be rebuilt becomes a `Placeholder`."""
    kind = type(tree)
    if kind is dict:
        if "$" in tree:
            return _tagged(tree)
        return {key: item if type(item) in ATOMS else thaw(item) for key, item in tree.items()}
    if kind is list:
        if len(tree) > 8 and chats.flat_values(tree) is not None:
            return list(map(dict.copy, tree))
        return [item if type(item) in ATOMS else thaw(item) for item in tree]
    return tree.value() if kind is Ref else tree


def thaw_for_step(tree: Tree, path: str) -> Any:
    """`thaw` for code that is about to use the value, and so must never get a `Placeholder`."""
    made = Placeholder._made
    value = thaw(tree)
    if Placeholder._made != made:
        for where, placeholder in unrestorable(tree, path):
            raise RestoreError(f"Cannot rebuild {where}, a {placeholder.type}, because {placeholder.reason}.")
    return value


def _tagged(tree: dict[str, Tree]) -> Any:
    tag = str(tree["$"])
    if tag in Document._by_tag:
        return Document._by_tag[tag](tree)
    parts = {name: thaw(item) for name, item in tree.items() if name not in ("$", "$class")}
    if tag == "object":
        reason = "only its repr was saved: pass such objects with resources="
        return Placeholder(str(parts.get("type")), {"repr": parts.get("repr")}, reason, tree)
    try:
        if tag in classes.RECORD_TAGS:
            return classes.rebuild(tree["$class"], tag, parts)
        return registry.rebuild(tree["$class"], parts["value"]) if tag == "registered" else _builder(tag)(parts)
    except Exception as error:
        # One value that no longer fits must not make the rest of its entry unreadable.
        fields = {name: item for name, item in parts.items() if not name.startswith("$")}
        reason = str(error) if type(error) is LookupError else f"it cannot be rebuilt ({error!r})"
        return Placeholder(str(tree.get("$class", tag)).replace(":", "."), fields, reason, tree)


def _builder(tag: str) -> Callable[[standard.Parts], Any]:
    if tag in standard.PUT_TOGETHER:
        return standard.PUT_TOGETHER[tag]
    if tag in ("ndarray", "numpy"):
        from procnb.values.types import numeric

        return numeric.PUT_TOGETHER[tag]
    from procnb.values.types import dataframes

    return dataframes.PUT_TOGETHER[tag]


def unrestorable(tree: Tree, path: str) -> Iterator[tuple[str, Placeholder]]:
    """The places in `tree` that would thaw to a placeholder."""
    for where, node in walk(tree, path):
        if type(node) is dict and "$" in node and node["$"] not in _CONTAINERS:
            value = thaw(node)
            if isinstance(value, Placeholder):
                yield where, value


class Copies(Mapping[str, Any]):
    """A read-only mapping that hands out a fresh copy at each look."""

    __slots__ = ("_copy", "_trees")

    def __init__(self, trees: Mapping[str, Any], copy: Callable[[Any], Any] = thaw) -> None:
        self._trees, self._copy = trees, copy

    def __getitem__(self, key: str) -> Any:
        return self._copy(self._trees[key])

    def __contains__(self, key: object) -> bool:
        return key in self._trees

    def __iter__(self) -> Iterator[str]:
        return iter(self._trees)

    def __len__(self) -> int:
        return len(self._trees)

    def __setitem__(self, key: str, value: Any) -> None:
        raise TypeError(
            f"Cannot set {key!r}: this is a read-only copy. To go on with another value, "
            "use run.fork(context=...) or run.fork(states=...)."
        )

    def __repr__(self) -> str:
        return repr(dict(self))

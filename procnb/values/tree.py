"""The nouns of a frozen tree, and its JSON text."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

from procnb.values.objects import Ref

Tree: TypeAlias = Any
ATOMS = frozenset({str, int, float, bool, type(None)})


class _Missing:
    def __repr__(self) -> str:
        return "…"

    def __reduce__(self) -> str:
        return "MISSING"


MISSING: Any = _Missing()


@dataclass(frozen=True)
class Placeholder:
    """Stands for a stored value that cannot be rebuilt here. `reason` says why; `fields` holds what was kept."""

    type: str
    fields: dict[str, Any]
    reason: str
    _tree: Tree = field(repr=False, compare=False)

    _made: ClassVar[int] = 0  # while this stands still, no thawed value holds one

    def __post_init__(self) -> None:
        Placeholder._made += 1

    def __hash__(self) -> int:
        return hash(self.type)  # so that a set or a dict that holds one still loads

    def __repr__(self) -> str:
        return f"<placeholder for {self.type}: {self.fields!r}>"


class NotData:
    """A marker that means something only as the whole of what a step returns. `__misuse__` says what to write."""

    __misuse__: ClassVar[str]


class Document:
    """An immutable object that is a tagged tree, so freezing and thawing it copy nothing."""

    __slots__ = ("_tree",)
    _by_tag: ClassVar[dict[str, type[Document]]] = {}

    def __init_subclass__(cls, tag: str) -> None:
        Document._by_tag[tag] = cls

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def _readable(self) -> Tree:
        return self._tree


def tree_of(document: Document) -> Tree:
    return document._tree


def readable(tree: Tree) -> Tree:
    """The tree as a person would compare it: with what a document's bookkeeping means, in place of the bookkeeping."""
    kind = Document._by_tag.get(str(tree.get("$"))) if type(tree) is dict else None
    return kind(tree)._readable() if kind else tree


def encoder(on_ref: Callable[[Ref], Tree] = Ref.describe) -> Callable[[Tree], str]:
    """A function from trees to JSON text."""
    return json.JSONEncoder(
        ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":"), default=on_ref
    ).encode


def loads(text: str, pinned: Mapping[str, Ref] | None = None) -> Tree:
    """JSON text as a tree. `pinned` gives back the objects that an in-memory timeline holds by reference."""
    if not pinned:
        return json.loads(text)
    refs = pinned
    return json.loads(text, object_hook=lambda o: refs.get(str(o.get("pin")), o) if o.get("$") == "object" else o)

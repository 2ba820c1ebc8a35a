"""A short name for a tree's contents."""

from __future__ import annotations

import hashlib
import json

from procnb.values.objects import Ref
from procnb.values.tree import Tree

_UNORDERED = ("dict", "counter", "defaultdict", "set", "frozenset")


def digest(tree: Tree) -> str:
    """Equal for equal values, in any kernel, and whatever the order of their dicts' keys."""
    return hashlib.sha256(_text(_sorted(tree)).encode()).hexdigest()[:32]


def _text(tree: Tree) -> str:
    return json.dumps(tree, sort_keys=True, default=_of_object)


def _sorted(tree: Tree) -> Tree:
    if type(tree) is list:
        return list(map(_sorted, tree))
    if type(tree) is not dict:
        return tree
    made = dict(zip(tree, map(_sorted, tree.values()), strict=True))
    return made | {"items": sorted(made["items"], key=_text)} if tree.get("$") in _UNORDERED else made


def _of_object(ref: Ref) -> str:
    return ref.fingerprint if ref.copied else getattr(ref.target, "__qualname__", type(ref.target).__qualname__)

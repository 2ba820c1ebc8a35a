"""Places inside a tree, written as a user would reach them: `context.messages[3]`."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import takewhile, zip_longest
from typing import Any

from procnb.values.changes import same
from procnb.values.digests import digest
from procnb.values.tree import MISSING, Document, Tree
from procnb.values.types.classes import RECORD_TAGS

MAX_MATCHED = 4_000_000  # pairs of items; lists that differ over a longer stretch are compared by position


def child_path(path: str, key: str | int) -> str:
    if isinstance(key, str) and key.isidentifier():
        return f"{path}.{key}" if path else key
    return f"{path}[{key!r}]"


def children(tree: Tree) -> dict[str | int, Tree] | None:
    """The parts that a user would name, by key or index. None for a value that reads as a whole."""
    if type(tree) is list:
        return dict(enumerate(tree))
    if type(tree) is not dict:
        return None
    tag = tree.get("$")
    if tag is None:
        return tree
    if tag in ("tuple", "deque"):
        return dict(enumerate(tree["items"]))
    if tag in ("dict", "ordereddict", "counter", "defaultdict"):
        return dict(tree["items"]) if all(type(key) in (str, int) for key, _ in tree["items"]) else None
    if tag == "subclass":
        return children(tree["$value"])
    if tag in Document._by_tag or (tag in RECORD_TAGS and tag not in ("enum", "url", "class", "exception")):
        return {name: item for name, item in tree.items() if name[:1] != "$"} | (children(tree.get("$extra")) or {})
    return None


def walk(tree: Tree, path: str) -> Iterator[tuple[str, Tree]]:
    """Every node that is not a scalar, with the nearest path that a user would name."""
    if tree is None or isinstance(tree, (str, int, float)):
        return
    yield path, tree
    named = children(tree)
    for key, item in (named or {}).items():
        yield from walk(item, child_path(path, key))
    if type(tree) is dict and "$" in tree:
        for key, item in tree.items():
            if named is None or key == "$private" or (tree["$"] == "subclass" and key != "$value"):
                yield from ((path, node) for _, node in walk(item, path))


def differences(old: Tree, new: Tree, path: str = "") -> Iterator[tuple[str, str, Tree, Tree]]:
    """Each place that differs: its path; added, removed or changed; and both values, of which one may be MISSING."""
    if old is MISSING or new is MISSING:
        yield path, "added" if old is MISSING else "removed", old, new
        return
    if same(old, new):
        return
    before, after = children(old), children(new)
    if before is None or after is None or _kind(old) != _kind(new):
        yield path, "changed", old, new
        return
    if type(old) is list:
        for i, j in _aligned(old, new):
            was, now = MISSING if i is None else old[i], MISSING if j is None else new[j]
            yield from differences(was, now, child_path(path, i or 0 if j is None else j))
        return
    for key in before | after:
        if (was := before.get(key, MISSING)) is not (now := after.get(key, MISSING)):
            yield from differences(was, now, child_path(path, key))


def _aligned(old: list[Tree], new: list[Tree]) -> Iterator[tuple[int | None, int | None]]:
    """The positions that differ, so that one insertion is one difference. None stands for no item."""
    start = sum(takewhile(bool, map(same, old, new)))
    end = sum(takewhile(bool, map(same, reversed(old[start:]), reversed(new[start:]))))
    a, b = old[start : len(old) - end], new[start : len(new) - end]
    blocks: Any = [("replace", 0, len(a), 0, len(b))]
    if a and b and len(a) * len(b) <= MAX_MATCHED:
        blocks = SequenceMatcher(None, [*map(digest, a)], [*map(digest, b)], autojunk=False).get_opcodes()
    for _, i, i_end, j, j_end in blocks:
        yield from zip_longest(range(start + i, start + i_end), range(start + j, start + j_end))


def _kind(tree: Tree) -> object:
    return (tree.get("$", "dict"), tree.get("$class")) if type(tree) is dict else list

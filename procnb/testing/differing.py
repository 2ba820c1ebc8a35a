"""Saying how a value in a replay differs from its recording."""

from __future__ import annotations

import difflib
import fnmatch
import pprint
import re
from collections.abc import Iterable, Mapping
from itertools import islice

from procnb.engine.snapshot.loading import drawn_as
from procnb.values import MISSING, Ref, Tree, differences, readable, same, without_stamps

SHOWN = 5
Found = list[tuple[str, Tree, Tree]]  # paths, each with its recorded value and today's


class Comparer:
    """An ignored path covers all that is under it, and `*` in one stands for any text."""

    def __init__(self, ignore: Iterable[str]) -> None:
        self._patterns = [pattern.replace("[", "[[]") + end for pattern in ignore for end in ("", ".*", "[[]*")]

    def between(self, old: Mapping[str, Tree], new: Mapping[str, Tree], step: str = "") -> Found:
        """Both hold their values by the root of their paths, such as "result"."""
        found = (
            (path, was, now)
            for root in {**old, **new}
            if not same(*(sides := (old.get(root, MISSING), new.get(root, MISSING))))
            for path, _, was, now in differences(comparable(sides[0]), comparable(sides[1]), root)
            if not self._is_ignored(path, step)
        )
        return list(islice(found, SHOWN))

    def _is_ignored(self, path: str, step: str) -> bool:
        names = path, path.partition(".")[2], f"{drawn_as(step)}.{path}"
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in self._patterns for name in names)


def comparable(tree: Tree) -> Tree:
    return without_stamps(_with_objects_described(tree))


def _with_objects_described(tree: Tree) -> Tree:
    """Of an object that cannot be stored, a file holds only the class and the repr."""
    tree = tree.describe() if type(tree) is Ref else tree
    if type(tree) is list:
        return list(map(_with_objects_described, tree))
    if type(tree) is not dict:
        return tree
    if tree.get("$") == "object":
        return {"$": "object", "type": tree.get("type"), "repr": without_addresses(str(tree.get("repr")))}
    return {name: _with_objects_described(item) for name, item in tree.items()}


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def shown(found: Found) -> str:
    lines = []
    for path, *sides in found:
        old, new = (_lines(tree) for tree in sides)
        if old == new:
            old, new = ([repr(readable(tree))] for tree in sides)
        changed = difflib.unified_diff(old, new, "recorded", "now", lineterm="")
        lines += [f"{path}:", *(f"  {line[:500]}" for line in islice(changed, 40) if not line.startswith("@@"))]
    return "\n".join(lines)


def _lines(tree: Tree) -> list[str]:
    if tree is MISSING:
        return []
    return tree.split("\n") if type(tree) is str else pprint.pformat(readable(tree), sort_dicts=False).split("\n")

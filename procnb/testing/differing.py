"""Saying how a replay differs from its recording."""

from __future__ import annotations

import difflib
import fnmatch
import pprint
from collections.abc import Iterable
from itertools import islice

from procnb.values import MISSING, Tree, differences, thaw

SHOWN = 5


def found_between(old: Tree, new: Tree, root: str, ignore: Iterable[str]) -> list[tuple[str, Tree, Tree]]:
    """An ignored path covers all that is under it, and `*` in one stands for any text."""
    patterns = [pattern.replace("[", "[[]") + end for pattern in ignore for end in ("", ".*", "[[]*")]
    kept = ((path, was, now) for path, _, was, now in differences(old, new, root) if not _is_ignored(path, patterns))
    return list(islice(kept, SHOWN))


def _is_ignored(path: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns for name in (path, path.partition(".")[2]))


def shown(found: list[tuple[str, Tree, Tree]]) -> str:
    lines = []
    for path, *sides in found:
        old, new = (_lines(tree) for tree in sides)
        changed = difflib.unified_diff(old, new, "recorded", "now", lineterm="")
        lines += [f"{path}:", *(f"  {line[:500]}" for line in islice(changed, 40) if not line.startswith("@@"))]
    return "\n".join(lines)


def _lines(tree: Tree) -> list[str]:
    if tree is MISSING:
        return []
    return tree.split("\n") if type(tree) is str else pprint.pformat(thaw(tree), sort_dicts=False).split("\n")

"""The difference between two trees, as changes that can be stored and replayed."""

from __future__ import annotations

import math
from collections.abc import Iterable
from operator import is_
from typing import Any, TypeAlias

from procnb.values.objects import Ref
from procnb.values.tree import Tree

# ["set", path, value], ["append", path, items or text] or ["del", path]. A path is a list of object keys.
Change: TypeAlias = list[Any]


def same(a: Tree, b: Tree) -> bool:
    """Equality that tells 1 from True and 1.0, 0.0 from -0.0, and one order of keys from another."""
    if a is b:
        return True
    kind = type(a)
    if kind is not type(b):
        return isinstance(a, str) and isinstance(b, str) and a == b
    if kind is list:
        return len(a) == len(b) and starts_with(b, a)
    if kind is dict:
        return list(a) == list(b) and all(map(same, a.values(), b.values()))
    if kind is Ref:
        return bool(a.holds_the_same(b))
    return bool(a == b) and (kind is not float or math.copysign(1, a) == math.copysign(1, b))


def starts_with(items: list[Tree], prefix: list[Tree]) -> bool:
    return len(items) >= len(prefix) and (all(map(is_, prefix, items)) or all(map(same, prefix, items)))


def changes(old: Tree, new: Tree, path: list[str]) -> list[Change]:
    """What turns `old` into `new`. A list or a text that only grew, at any depth, costs only what is new."""
    if old is new:
        return []
    if type(old) is list and type(new) is list and starts_with(new, old):
        return [["append", path, new[len(old) :]]] if len(new) > len(old) else []
    if type(old) is str and type(new) is str and 0 < len(old) < len(new) and new.startswith(old):
        return [["append", path, new[len(old) :]]]
    if type(old) is dict and type(new) is dict:
        kept = [key for key in old if key in new]
        if kept and kept == list(new)[: len(kept)]:  # replaying must give the keys in the same order
            found: list[Change] = [["del", [*path, key]] for key in old if key not in new]
            for key, item in new.items():
                if key not in old:
                    found.append(["set", [*path, key], item])
                elif item is not old[key]:
                    found += changes(old[key], item, [*path, key])
            return found
    return [] if same(old, new) else [["set", path, new]]


def apply(tree: Tree, steps: Iterable[Change]) -> Tree:
    """The tree after the changes. It shares with `tree` whatever they leave alone."""
    root = {"": tree}
    copies: dict[int, Tree] = {}  # by id; holding them keeps the ids apart

    def own(holder: Tree, key: str) -> Tree:
        if id(holder[key]) not in copies:
            holder[key] = copy = holder[key].copy()
            copies[id(copy)] = copy
        return holder[key]

    for change in steps:
        holder, key = root, ""
        for part in change[1]:
            holder, key = own(holder, key), part
        if change[0] == "set":
            holder[key] = change[2]
        elif change[0] == "append" and type(change[2]) is str is type(holder[key]):
            holder[key] += change[2]
        elif change[0] == "append" and type(change[2]) is list:
            own(holder, key).extend(change[2])
        elif change[0] == "del":
            del holder[key]
        else:
            raise ValueError(f"{change!r:.60} is not a change that fits")
    return root[""]

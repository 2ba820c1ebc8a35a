"""The difference between two trees, as changes that can be stored and replayed."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import compress, count, islice
from operator import is_, is_not
from typing import Any, TypeAlias

from procnb.values.objects import Ref
from procnb.values.tree import Tree

# ["set", path, value], ["append", path, items or text], ["splice", path, items, start, number removed] or
# ["del", path]. A path is a list of object keys.
Change: TypeAlias = list[Any]
MAX_SPLICES = 32  # for one list; past that, the rest of it is replaced in one go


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
    """What turns `old` into `new`. An edit of a list, or a text that grew, costs only what is new, at any depth."""
    if old is new:
        return []
    if type(old) is list and type(new) is list:
        return _list_changes(old, new, path)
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


def _list_changes(old: list[Tree], new: list[Tree], path: list[str]) -> list[Change]:
    found: list[Change] = []
    i = j = kept = 0  # new[:j] is in place, and old[i:] follows it
    while True:
        run = _equal_run(old, i, new, j)
        i, j, kept = i + run, j + run, kept + run
        if i == len(old) or j == len(new) or len(found) == MAX_SPLICES:
            break
        removed, added = _next_match(old, i, new, j)
        found.append(["splice", path, new[j : j + added], j, removed])
        i, j = i + removed, j + added
    if i < len(old):
        found.append(["splice", path, new[j:], j, len(old) - i])
    elif j < len(new):
        found.append(["append", path, new[j:]])
    return found if kept or not old else [["set", path, new]]


def _equal_run(old: list[Tree], i: int, new: list[Tree], j: int) -> int:
    """How many items are the same from old[i] and new[j] on. Most are the very same object, which is quick to see."""
    for at in compress(count(), map(is_not, islice(old, i, None), islice(new, j, None))):
        if not same(old[i + at], new[j + at]):
            return at
    return min(len(old) - i, len(new) - j)


def _next_match(old: list[Tree], i: int, new: list[Tree], j: int) -> tuple[int, int]:
    """How many items to remove and to add where the lists differ: a replacement, a removal or an insertion."""
    guesses = [(1, 1)]
    with suppress(ValueError):
        guesses.append((old.index(new[j], i + 1) - i, 0))
    with suppress(ValueError):
        guesses.append((0, new.index(old[i], j + 1) - j))
    return max(guesses, key=lambda guess: _equal_run(old, i + guess[0], new, j + guess[1]))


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
        elif change[0] == "splice" and type(change[2]) is type(holder[key]) is list:
            own(holder, key)[change[3] : change[3] + change[4]] = change[2]
        elif change[0] == "del":
            del holder[key]
        else:
            raise ValueError(f"{change!r:.60} is not a change that fits")
    return root[""]

"""Lists of flat dicts, such as a chat. A step may read a long one at each turn, so every pass here runs at C speed."""

from __future__ import annotations

import gc
from itertools import chain, repeat
from operator import contains, countOf, is_
from typing import Any

from procnb.values.tree import ATOMS, Tree

# The last few long ones, by the id of their first item, each with all of its items' values.
_known: dict[int, tuple[list[Tree], list[Tree]]] = {}


def flat_values(items: list[Tree]) -> list[Tree] | None:
    """Every item's values, or None if some item is no flat dict. Of a list that has grown, only the end is read."""
    before, values = _known.get(id(items[0]), ([], []))
    if items is before:
        return values
    if before and (items[: len(before)] != before or items[len(before) - 1] is not before[-1]):
        before, values = [], []
    if not (rest := items[len(before) :]):
        return values
    if not (
        {dict}.issuperset(map(type, rest))
        and not any(map(contains, rest, repeat("$")))
        and ATOMS.issuperset(map(type, chain.from_iterable(map(dict.values, rest))))
    ):
        return None
    values = values + gc.get_referents(*rest)
    if len(items) > 50:
        if len(_known) >= 16:
            _known.clear()
        _known[id(items[0])] = items, values
    return values


def untouched(old: list[Tree], live: list[Any]) -> bool:
    """Whether a list of scalars or flat dicts still holds the very objects that it was thawed with.

    Identity tells 1 from True and 1.0, which `==` does not. `get_referents` needs no iterator for each dict.
    """
    if all(map(is_, old, live)):
        return True
    values = flat_values(old)
    return (
        values is not None
        and countOf(map(type, live), dict) == len(live)
        and all(map(is_, values, gc.get_referents(*live)))
        and old == live  # for the keys
    )

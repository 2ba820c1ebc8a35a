"""Two sequences lined up, so that an item that one lacks is one difference and shifts no other."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile, zip_longest
from operator import eq

MAX_PAIRS = 4_000_000  # past this many pairs of items, those that are very common anchor nothing
Pair = tuple[int | None, int | None]  # a place on each side; None where that side has no such item
Keys = tuple[Sequence[Hashable], Sequence[Hashable]]  # one for each item of each side


def aligned(*levels: Keys) -> list[Pair]:
    """Items are paired by their keys of the first level; those left between, by the next; and the rest in order."""
    return list(_within(levels, range(len(levels[0][0])), range(len(levels[0][1]))))


def _within(levels: Sequence[Keys], left: range, right: range) -> Iterator[Pair]:
    if not (levels and left and right):
        yield from zip_longest(left, right)
        return
    a, b = levels[0][0][left.start : left.stop], levels[0][1][right.start : right.stop]
    start = sum(takewhile(bool, map(eq, a, b)))
    end = sum(takewhile(bool, map(eq, reversed(a[start:]), reversed(b[start:]))))
    a, b = a[start : len(a) - end], b[start : len(b) - end]
    yield from zip(left[:start], right[:start], strict=True)
    left, right = left[start:], right[start:]
    for how, i, i_end, j, j_end in SequenceMatcher(None, a, b, autojunk=len(a) * len(b) > MAX_PAIRS).get_opcodes():
        yield from _within(() if how == "equal" else levels[1:], left[i:i_end], right[j:j_end])
    yield from zip(left[len(a) :], right[len(b) :], strict=True)

"""Two values, or two versions of a step's code, side by side."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from operator import eq
from typing import Any

from procnb.render.folds import Address, Folds
from procnb.render.markup import Html, cut, h, join
from procnb.render.table_changes import differing_cells
from procnb.render.values import value
from procnb.values import MISSING, Tree

ROWS = 15
MAX_PIECES = 3000  # matching is quadratic, so a longer stretch is matched by coarser pieces, or marked whole
CONTEXT = 200  # characters of an unchanged stretch
_WORDS = re.compile(r"\s+|[A-Za-z0-9_\u00c0-\u052f]+|.", re.DOTALL)  # a script without spaces goes by character
_SENTENCES = re.compile(r"[^.!?。\n]*[.!?。\n]+|.+", re.DOTALL)
Difference = tuple[str, str, Tree, Tree]  # as `differences` yields
Stretch = tuple[bool, str, str]  # whether it is the same on both sides, and each side's text


def pair(label: str, left: Any, right: Any) -> Html:
    breakable = [[piece, h("wbr")] for piece in re.split(r"(?<=\.)", label)]
    return h("div.pair", h("div.path", breakable), h("div.side", left), h("div.side", right))


def values(found: Iterable[Difference], name: str, folds: Folds) -> list[Html]:
    room = folds.room(("compare", name), ROWS)
    first = list(islice((one for whole in found for one in differing_cells(*whole)), room + 1))
    rows = [
        pair(path or "value", *_sides(("compare", name, path), old, new, folds)) for path, _, old, new in first[:room]
    ]
    return rows + ([h("div.pad", folds.more(("compare", name), "More differences"))] if len(first) > room else [])


def _sides(address: Address, old: Tree, new: Tree, folds: Folds) -> tuple[Html, Html]:
    if isinstance(old, str) and isinstance(new, str):
        stretches, room = list(_by_words(old, new)), folds.room(address, 100)
        left, right = _marked(stretches[:room], 100 * room)
        is_cut = len(stretches) > room or any(len(a + b) > 100 * room for same, a, b in stretches if not same)
        return h("span.text", left, is_cut and folds.more(address, "more")), h("span.text", right)
    shown = [
        h("span.hint", "absent") if tree is MISSING else value(tree, (*address, side), folds)
        for side, tree in enumerate((old, new))
    ]
    return shown[0], shown[1]


def code(step: str, old: str, new: str) -> Html:
    left, right = _marked(_matched(old.splitlines(keepends=True), new.splitlines(keepends=True)), 100_000)
    return pair(f"code of {step}", h("pre.code", left), h("pre.code", right))


def _by_words(old: str, new: str) -> Iterator[Stretch]:
    """Wherever in two long texts they differ."""
    a, b = _WORDS.findall(old), _WORDS.findall(new)
    start = sum(takewhile(bool, map(eq, a, b)))
    end = sum(takewhile(bool, map(eq, reversed(a[start:]), reversed(b[start:]))))
    yield True, (head := "".join(a[:start])), head
    tail, a, b = "".join(a[len(a) - end :]), a[start : len(a) - end], b[start : len(b) - end]
    if max(len(a), len(b)) <= MAX_PIECES:
        yield from _matched(a, b)
    else:
        for same, before, after in _matched(_SENTENCES.findall("".join(a)), _SENTENCES.findall("".join(b)), 50_000):
            yield from [(same, before, after)] if same else _matched(_WORDS.findall(before), _WORDS.findall(after))
    yield True, tail, tail


def _matched(old: list[str], new: list[str], most: int = MAX_PIECES) -> Iterator[Stretch]:
    if max(len(old), len(new)) > most:
        yield False, "".join(old), "".join(new)
        return
    for op, a, b, c, d in difflib.SequenceMatcher(str.isspace, old, new).get_opcodes():
        yield op == "equal", "".join(old[a:b]), "".join(new[c:d])


def _marked(stretches: Iterable[Stretch], longest: int) -> tuple[Html, Html]:
    left, right = [], []
    for same, before, after in stretches:
        left.append(_shortened(before) if same else before and h("del", cut(before, longest)))
        right.append(_shortened(after) if same else after and h("ins", cut(after, longest)))
    return join(left), join(right)


def _shortened(text: str) -> Html:
    if len(text) <= 3 * CONTEXT:
        return join(text)
    return join(text[:CONTEXT], h("span.hint", f" … {len(text) - 2 * CONTEXT:,} equal characters … "), text[-CONTEXT:])

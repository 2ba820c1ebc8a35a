"""Two values, or two versions of a step's code, side by side."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from itertools import islice, takewhile
from operator import eq
from typing import Any

from procnb.render.markup import Html, h, join
from procnb.render.values import Folds, value
from procnb.values import MISSING, Tree

ROWS = 15
MAX_PIECES = 3000  # matching is quadratic, so a longer stretch that differs is marked whole
CONTEXT = 200  # characters of an unchanged stretch
_WORDS = re.compile(r"\s+|[A-Za-z0-9_\u00c0-\u052f]+|.", re.DOTALL)  # a script without spaces goes by character


def pair(label: str, left: Any, right: Any) -> Html:
    breakable = [[piece, h("wbr")] for piece in re.split(r"(?<=\.)", label)]
    return h("div.pair", h("div.path", breakable), h("div.side", left), h("div.side", right))


def values(found: Iterable[tuple[str, str, Tree, Tree]], name: str, folds: Folds) -> list[Html]:
    """`found` is what `differences` yields."""
    room = folds.room(("compare", name), ROWS)
    first = list(islice(found, room + 1))
    rows = [pair(path or "value", *_sides(path, old, new, folds)) for path, _, old, new in first[:room]]
    return rows + ([h("div.pad", folds.more(("compare", name), "More differences"))] if len(first) > room else [])


def _sides(path: str, old: Tree, new: Tree, folds: Folds) -> tuple[Html, Html]:
    if isinstance(old, str) and isinstance(new, str):
        room = folds.room(("compare", path), 10_000)
        more = max(len(old), len(new)) > room and folds.more(("compare", path), "more")
        left, right = _marked(_WORDS.findall(old[:room]), _WORDS.findall(new[:room]))
        return h("span.text", left, more), h("span.text", right)
    shown = [
        h("span.hint", "absent") if tree is MISSING else value(tree, ("compare", side, path), folds)
        for side, tree in enumerate((old, new))
    ]
    return shown[0], shown[1]


def code(step: str, old: str, new: str) -> Html:
    left, right = _marked(old.splitlines(keepends=True), new.splitlines(keepends=True))
    return pair(f"code of {step}", h("pre.code", left), h("pre.code", right))


def _marked(old: list[str], new: list[str]) -> tuple[Html, Html]:
    shared = sum(takewhile(bool, map(eq, old, new)))
    left: list[Any] = [_shortened("".join(old[:shared]))]
    right, old, new = left[:], old[shared:], new[shared:]
    blocks: Any = [("replace", 0, len(old), 0, len(new))]
    if max(len(old), len(new)) <= MAX_PIECES:
        blocks = difflib.SequenceMatcher(str.isspace, old, new).get_opcodes()
    for op, a, b, c, d in blocks:
        before, after = "".join(old[a:b]), "".join(new[c:d])
        left.append(_shortened(before) if op == "equal" else before and h("del", before))
        right.append(_shortened(after) if op == "equal" else after and h("ins", after))
    return join(left), join(right)


def _shortened(text: str) -> Html:
    if len(text) <= 3 * CONTEXT:
        return join(text)
    return join(text[:CONTEXT], h("span.hint", f" … {len(text) - 2 * CONTEXT:,} equal characters … "), text[-CONTEXT:])

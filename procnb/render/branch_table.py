"""Branches as a table that can be sorted: how each stands, the fields of its result, and what it cost."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from procnb.inspect.branches import Standing
from procnb.render.folds import Folds
from procnb.render.markup import Html, act, badge, counted, cut, h, join
from procnb.render.values import summary
from procnb.runtime.calls.usage import Usage, spent
from procnb.values import MISSING, Tree, children, same, thaw
from procnb.values.paths import child_path

ROWS, FIELDS = 12, 6  # shown at first
_NUMBERS = ("int", "float", "decimal", "fraction")
_URGENCY = ("failed", "stopped", "paused", "running", "idle", "completed")


class Outcome(NamedTuple):
    branch: str
    origin: str  # where it left its parent
    how: Standing
    usage: Usage


class Order(NamedTuple):
    column: str = ""  # a field's is "." and its path; with none, the oldest branch comes first
    is_descending: bool = False


def fields_of(result: Tree) -> dict[str, Tree]:
    """By path, two levels deep. A result with no named parts is one field."""
    if result is MISSING or result is None:
        return {}
    found: dict[str, Tree] = {}
    for key, item in _named(result).items():
        path = child_path("", key) if key.isidentifier() else key
        found |= {child_path(path, name): part for name, part in _named(item).items()} or {path: item}
    return found or {"result": result}


def _named(tree: Tree) -> dict[Any, Tree]:
    parts = children(tree) if type(tree) is dict else None
    return parts if parts and len(parts) <= 50 and all(type(key) is str for key in parts) else {}


def in_words(result: Tree) -> str:
    fields = fields_of(result)
    return ", ".join(summary(item) if item is result else f"{name}: {_brief(item)}" for name, item in fields.items())


def _brief(tree: Tree) -> str:
    if type(tree) is list and 0 < len(tree) <= 20 and all(type(item) is str for item in tree):
        return cut(", ".join(item[:100] for item in tree), 500)
    if type(tree) is float:
        return f"{tree:.6g}" if len(repr(tree)) > 12 else repr(tree)
    return cut(tree, 500) if type(tree) is str and tree else summary(tree)


def _is_number(tree: Tree) -> bool:
    return type(tree) in (int, float) or (type(tree) is dict and tree.get("$") in _NUMBERS)


def _rank(one: Outcome, column: str) -> tuple[Any, ...] | None:
    """None if it has no value there."""
    if column in ("calls", "cost"):
        return None if (number := getattr(one.usage, column)) is None else (number,)
    if column == "status":
        return (_URGENCY.index(one.how.status),) if one.how.status in _URGENCY else None
    tree = one.branch if column == "branch" else fields_of(one.how.result).get(column[1:])
    if _is_number(tree):
        return (0, number) if str(number := thaw(tree)).lower().lstrip("-s") != "nan" else None
    if type(tree) is list:
        return 2, len(tree)
    if type(tree) is dict and tree.get("$") in ("date", "datetime"):
        return 1, [str(thaw(tree))]
    return None if tree is None else (1, _naturally(tree if type(tree) is str else summary(tree)))


def _naturally(text: str) -> list[str]:
    """So that fork-2 comes before fork-10."""
    return [piece.rjust(20, "0") if piece.isdigit() else piece for piece in re.split(r"(\d+)", text[:500].casefold())]


def _sorted(outcomes: Sequence[Outcome], order: Order) -> list[Outcome]:
    """Those with no value come last, either way."""
    ranks = {one.branch: _rank(one, order.column) if order.column else None for one in outcomes}
    ranked = [one for one in outcomes if ranks[one.branch] is not None]
    ranked.sort(key=lambda one: ranks[one.branch] or (), reverse=order.is_descending)
    return ranked + [one for one in outcomes if ranks[one.branch] is None]


def _telling_first(outcomes: Sequence[Outcome]) -> list[str]:
    """The results' fields, with those that are the same on every branch at the end."""
    results = [fields for one in outcomes if (fields := fields_of(one.how.result))]
    names = dict.fromkeys(name for fields in results for name in fields)
    return sorted(names, key=lambda n: all(same(one.get(n, MISSING), results[0].get(n, MISSING)) for one in results))


def table(outcomes: Sequence[Outcome], order: Order, viewed: str, folds: Folds) -> Html:
    """A branch that failed, and the one in view, are shown however many others are left out."""
    every, room = _telling_first(outcomes), folds.room(("outcomes", "rows"), ROWS)
    fields = every[: folds.room(("outcomes", "fields"), FIELDS)]
    shown = [
        one
        for at, one in enumerate(_sorted(outcomes, order))
        if at < room or one.how.status == "failed" or one.branch == viewed
    ]
    numeric = {n for n in fields if all(_is_number(fields_of(one.how.result).get(n, 0)) for one in outcomes)}
    has_calls = any(one.usage.calls for one in outcomes)
    head = [
        _heading("Branch", "branch", order),
        h("th", "From", scope="col"),
        _heading("Status", "status", order),
        [_heading(cut(name, 40), f".{name}", order, name in numeric) for name in fields] or h("th"),
        has_calls and [_heading("Model calls", "calls", order, True), _heading("Cost", "cost", order, True)],
    ]
    rows = [_row(one, fields, numeric, has_calls, one.branch == viewed) for one in shown]
    rest = [
        (hidden := len(outcomes) - len(shown)) > 0
        and folds.more(("outcomes", "rows"), counted(hidden, "more branch", "more branches")),
        len(every) > len(fields)
        and folds.more(("outcomes", "fields"), counted(len(every) - len(fields), "more field")),
    ]
    drawn = h("table.history.outcomes", h("thead", h("tr", head)), h("tbody", rows), aria_label="Outcomes")
    return join(h("div.scroll", drawn), any(rest) and h("div.row.pad.spaced", rest))


def _heading(label: str, column: str, order: Order, is_number: bool = False) -> Html:
    is_chosen = order.column == column
    way = is_chosen and ("descending" if order.is_descending else "ascending")
    sorter = h("button.sorter", label, type="button", **act("sort", Order(column, way == "ascending")))
    return h("th", sorter, scope="col", aria_sort=way, data_number=is_number)


def _row(one: Outcome, fields: list[str], numeric: set[str], has_calls: bool, is_viewed: bool) -> Html:
    found, usage = fields_of(one.how.result), one.usage

    def cell(name: str) -> Html:
        text = _brief(found[name]) if name in found else ""
        return h("td", text, title=len(text) > 20 and text, data_number=name in numeric)

    if trouble := one.how.trouble:
        middle = [h("td.trouble", cut(trouble, 300), title=cut(trouble, 1000), colspan=max(1, len(fields)))]
    else:
        middle = list(map(cell, fields)) or [h("td")]
    reused = usage.reused > 0 and h("span.hint", f"{usage.reused:,} reused of ")
    return h(
        "tr",
        h("td", h("b", one.branch), title=one.branch),
        h("td.on", one.origin, title=one.origin),
        h("td", badge(one.how.status) if one.how.status else h("span.hint", "saved")),
        middle,
        has_calls and h("td", reused, f"{usage.calls:,}", data_number=True),
        has_calls and h("td", spent(usage), title=usage, data_number=True),
        tabindex=0,
        data_outcome=one.branch,
        data_key=one.branch,
        aria_current=is_viewed and "true",
        **act("look", one.branch),
    )

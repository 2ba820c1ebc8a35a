"""The causes of a value, each with what it gave and the calls that it made."""

from __future__ import annotations

from collections.abc import Sequence

from procnb.inspect.evidence import Evidence
from procnb.inspect.turns import Turn
from procnb.render.call_cards import marks
from procnb.render.call_rows import in_brief
from procnb.render.folds import Address, Folds
from procnb.render.markup import Html, act, counted, h, join
from procnb.render.values import items

CALLS = 12  # of one step, at first


def rows(found: Sequence[Evidence], folds: Folds, selected: str | None = None) -> Html:
    """`selected` is the id of the entry in the inspector."""
    return join(_cause(one, folds, selected) for one in found)


def _cause(found: Evidence, folds: Folds, selected: str | None) -> Html:
    (cause, values, calls), deed = found, found.cause.deed
    address = "why", deed.row.id, deed.kind, deed.number
    head = h(
        "button.knot",
        h("span.hint", f"#{deed.row.version}"),
        h("b.mono", deed.activation.label if deed.activation else "you"),
        h("span.words", cause.what, title=cause.what),
        type="button",
        aria_current=selected == deed.row.id and "true",
        **act("entry", deed.row.id),
    )
    at = *address, "calls"
    made = bool(calls) and folds.fold(at, counted(len(calls), "call"), None, lambda: _calls(calls, at, folds), True)
    return h("div.cause", head, h("div.gave", bool(values) and items(values, None, address, folds), made))


def _calls(turns: Sequence[Turn], address: Address, folds: Folds) -> Html:
    room = folds.room((*address, "rows"), CALLS)
    earlier = len(turns) > room and folds.more((*address, "rows"), f"{len(turns) - room:,} earlier")
    return join(earlier, (_call(turn, (*address, turn.id), folds) for turn in turns[-room:]))


def _call(turn: Turn, address: Address, folds: Folds) -> Html:
    one = turn.call
    assert one
    name, gave = in_brief(turn)
    row = h("div.item", h("span.key", name), h("span.hint", "→"), h("span", gave), marks(turn, one))
    return join(row, bool(turn.inside) and h("div.nested", _calls(turn.inside, address, folds)))

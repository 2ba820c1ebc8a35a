"""A run's calls in a row, with the chance of success and its interval over them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from procnb.experiments.blame.blaming import Tally
from procnb.render.markup import Html, act, counted, h

CROWDED = 40  # places, beyond which only some are numbered


class Column(NamedTuple):
    """The place before one call; or, with the kind "end", the one after the last."""

    place: int
    kind: str
    name: str
    tally: Tally | None
    tone: str | None


def chart(columns: Sequence[Column], chosen: int | None) -> Html:
    every = 1 if len(columns) <= CROWDED else 5 if len(columns) <= 100 else 10
    scale = h("div.scale", [h("span", f"{percent}%") for percent in (100, 50, 0)], aria_hidden="true")
    places = h("div.places", [_column(one, one.place == chosen, every) for one in columns], data_crowded=every > 1)
    legend = (
        "Over each call is the share of forks that passed when they kept the calls before it, with its 95 % interval."
    )
    tools = " A dashed box is a tool call." * any(one.kind == "tool" for one in columns)
    return h("div.chances", h("div.odds", scale, places), h("div.hint", legend, tools))


def in_words(tally: Tally) -> str:
    return f"{tally.passes} of {counted(tally.forks, 'fork')} passed"


def _column(one: Column, is_chosen: bool, every: int) -> Html:
    tally, is_end = one.tally, one.kind == "end"
    marks = tally and [
        not is_end and h("span.reach", style=f"bottom:{tally.low:.1%};top:{1 - tally.high:.1%}"),
        h("span.dot", style=f"bottom:{tally.chance:.1%}"),
    ]
    label = "All calls kept" if is_end else f"Call {one.place}, {one.name}"
    label += f": {in_words(tally)}" if tally else ""
    is_numbered = one.place % every == 0 or one.tone == "failed"
    return h(
        "div.place",
        h("span.gauge", marks),
        h("span.box", "end" if is_end else is_numbered and str(one.place), data_kind=one.kind),
        h("span.count", tally and f"{tally.passes}/{tally.forks}"),
        h("button.over", type="button", title=label, aria_label=label, **act("choose_place", one.place)),
        data_tone=one.tone,
        aria_current=is_chosen and "true",
    )

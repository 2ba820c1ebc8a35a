"""Activation records: in short, as a run's output; in full, for the inspector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from procnb.inspect.conversation import woven
from procnb.inspect.records import Activation, Record
from procnb.inspect.turns import Turn
from procnb.render import call_cards
from procnb.render.folds import Address, Folds
from procnb.render.markup import Html, badge, counted, duration, h, join, link
from procnb.render.values import items, summary, value, why_link
from procnb.values import MISSING, Tree, thaw

TAIL = 3000  # characters
CALLS = 10


def part(label: str, *body: Any) -> Html:
    return h("div.part", h("div.label", label), h("div.body", *body))


def _tail(text: Tree, kind: str, address: Address, folds: Folds) -> Html:
    text, room = thaw(text), folds.room(address, TAIL)
    earlier = len(text) > room and folds.more(address, f"{len(text) - room:,} earlier characters")
    # A progress bar redraws its line after a carriage return.
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in text[-room:].rstrip("\n").split("\n"))
    return join(earlier, h(f"pre.{kind}", "\n".join(lines)))


def is_cut_off(record: Activation) -> bool:
    return record.partial and record.status != "running"


def _texts(record: Activation, address: Address, folds: Folds) -> list[tuple[str, Html]]:
    found = []
    if record.output:
        found.append(("Prints", _tail(record.output, "code", (*address, "output"), folds)))
    if record.stream:
        partial = is_cut_off(record) and h("span.change", "partial", data_change="changed")
        found.append(("Streamed", join(_tail(record.stream, "prose", (*address, "stream"), folds), partial)))
    if error := record.error:
        text = error.traceback or f"{error.type}: {thaw(error.reason)}"
        found.append(("Traceback", _tail(text, "code.traceback", (*address, "error"), folds)))
    return found


def output(records: Sequence[Activation], folds: Folds) -> Html:
    blocks = []
    for record in records:
        address = ("output", record.id, record.attempt)
        texts, cut_off = _texts(record, address, folds), is_cut_off(record)
        who = h("div.who", badge(record.status, record.label, title=record.status), _attempt(record))
        blocks.append(
            h("div.said", who, h("div.body", [text for label, text in texts if label != "Streamed" or cut_off]))
        )
    return h("div.log", blocks, data_follow=True, tabindex=0, role="log", aria_label="Output")


def _attempt(record: Activation) -> Html | None:
    return h("span.hint", f"attempt {record.attempt}") if record.attempt > 1 else None


def details(
    record: Activation, number: int, source: str | None, made: list[Turn], folds: Folds, editable: bool
) -> Html:
    address = ("activation", number)
    head = h("span.mono", record.label), badge(record.status), h("span.hint", duration(record.duration_ms))
    is_explained = folds.explains and record.status in ("done", "paused", "failed")
    why = is_explained and link("Why?", "why", address, aria_label=f"Why {record.label}?", data_quiet=True)
    parts = [part("Step", h("div.row", head, _attempt(record), why))]
    if record.inputs:
        parts.append(
            part(
                "Inputs",
                items(record.inputs, None, ("inputs",) if editable else (*address, "inputs"), folds, editable),
            )
        )
    if record.answer is not MISSING:
        parts.append(part("Answer", value(record.answer, (*address, "answer"), folds)))
    if record.status == "paused":
        asked = {key: record.result[key] for key in ("reason", "data")}
        parts.append(part("Asked", items(asked, None, ("asked",), folds)))
    elif record.result is not MISSING:
        at: Address = ("result",) if editable else (*address, "result")
        parts.append(part("Result", value(record.result, at, folds), " ", why_link(at, folds)))
    if made:
        room = folds.room((*address, "calls"), CALLS)
        shown = call_cards.Cards(folds, (*address, "call")).of(woven(made[:room]), made[0])
        parts.append(part("Calls", shown, len(made) > room and folds.more((*address, "calls"), "more")))
    parts += [part(label, text) for label, text in _texts(record, address, folds)]
    if source:
        parts.append(
            part("Source", h("details", h("summary", counted(source.count("\n"), "line")), h("pre.code", source)))
        )
    return join(parts)


def traffic(record: Record, folds: Folds) -> Html:
    """The answers, events and dropped values of one entry."""
    answers = [part("Answer", value(given.shown, ("answer", i), folds)) for i, given in enumerate(record.answers[:5])]
    events, room = record.events, folds.room(("events",), 10)
    listed = [items({event.name: event.data}, None, ("events", i), folds) for i, event in enumerate(events[:room])]
    rest = len(events) > room and folds.more(("events",), f"{len(events) - room:,} more")
    dropped = [
        h(
            "div.item",
            h("span.key", f"{lost.step}.{lost.slot}"),
            summary(lost.data),
            h("span.hint", lost.why),
        )
        for lost in record.dropped[:20]
    ]
    return join(answers, bool(events) and part("Events", listed, rest), bool(dropped) and part("Dropped", dropped))

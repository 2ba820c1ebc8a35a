"""Activation records: in short, as a run's output; in full, for the inspector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from procnb.inspect.records import Activation, Record, ToolCall
from procnb.render.markup import Html, badge, counted, duration, h, join
from procnb.render.values import Address, Folds, items, summary, value
from procnb.values import MISSING, Tree, thaw

TAIL = 3000  # characters


def part(label: str, *body: Any) -> Html:
    return h("div.part", h("div.label", label), h("div.body", *body))


def _tail(text: Tree, kind: str, address: Address, folds: Folds) -> Html:
    text, room = thaw(text), folds.room(address, TAIL)
    earlier = len(text) > room and folds.more(address, f"{len(text) - room:,} earlier characters")
    # A progress bar redraws its line after a carriage return.
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in text[-room:].rstrip("\n").split("\n"))
    return join(earlier, h(f"pre.{kind}", "\n".join(lines)))


def _texts(record: Activation, address: Address, folds: Folds) -> list[tuple[str, Html]]:
    found = []
    if record.output:
        found.append(("Prints", _tail(record.output, "code", (*address, "output"), folds)))
    if record.stream:
        partial = record.partial and record.status != "running" and h("span.change", "partial", data_change="changed")
        found.append(("Streamed", join(_tail(record.stream, "prose", (*address, "stream"), folds), partial)))
    if error := record.error:
        text = error.traceback or f"{error.type}: {thaw(error.reason)}"
        found.append(("Traceback", _tail(text, "code.traceback", (*address, "error"), folds)))
    return found


def output(records: Sequence[Activation], folds: Folds) -> Html:
    blocks = []
    for record in records:
        address = ("output", record.id, record.attempt)
        who = h("div.who", badge(record.status, record.step, title=record.status), _attempt(record))
        blocks.append(h("div.said", who, h("div.body", [text for _, text in _texts(record, address, folds)])))
    return h("div.log", blocks, data_follow=True, tabindex=0, role="log", aria_label="Output")


def _attempt(record: Activation) -> Html | None:
    return h("span.hint", f"attempt {record.attempt}") if record.attempt > 1 else None


def details(record: Activation, number: int, source: str | None, folds: Folds, editable: bool) -> Html:
    address = ("activation", number)
    head = h("span.mono", record.step), badge(record.status), h("span.hint", duration(record.duration_ms))
    parts = [part("Step", h("div.row", head, _attempt(record)))]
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
        parts.append(part("Result", value(record.result, ("result",), folds)))
    if calls := record.tools:
        room = folds.room((*address, "tools"), 10)
        shown = [_tool_call(call, ("tool", i), folds) for i, call in enumerate(calls[:room])]
        parts.append(part("Tool calls", shown, len(calls) > room and folds.more((*address, "tools"), "more")))
    parts += [part(label, text) for label, text in _texts(record, address, folds)]
    if source:
        parts.append(
            part("Source", h("details", h("summary", counted(source.count("\n"), "line")), h("pre.code", source)))
        )
    return join(parts)


def _tool_call(call: ToolCall, address: Address, folds: Folds) -> Html:
    head = h(
        "div.row",
        badge(call.status, call.tool, title=call.status),
        h("span.hint", duration(call.duration_ms)),
    )
    shown = call.arguments | {
        key: one for key, one in (("→ result", call.result), ("→ error", call.error)) if one is not MISSING
    }
    return join(head, h("div.nested", items(shown, None, address, folds)))


def traffic(record: Record, folds: Folds) -> Html:
    """The answers, events and dropped values of one entry."""
    answers = [part("Answer", value(given.answer, ("answer", i), folds)) for i, given in enumerate(record.answers[:5])]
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

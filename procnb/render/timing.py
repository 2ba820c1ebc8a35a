"""Activations as bars over time, in a lane for each step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from procnb.engine.snapshot.loading import drawn_as
from procnb.inspect.calls import CallLog
from procnb.inspect.records import CallRecord
from procnb.render.markup import Html, act, duration, h, join

MAX_CALLS = 20  # drawn inside one bar
MAX_TRACKS = 6  # overlapping bars of one step, as in a map, stack up to this many


class Bar(NamedTuple):
    started_at: float
    duration_ms: float
    step: str
    status: str
    entry: str
    calls: Sequence[str] = ()


def chart(given: Sequence[Bar], selected: str | None, log: CallLog) -> Html:
    """A long wait, as for a person, is shortened and marked."""
    bars = [(bar.started_at, bar.duration_ms / 1000, bar.entry, bar) for bar in sorted(given)]
    origin, busy, reached = bars[0][0], 0.0, bars[0][0]
    for start, length, _, _ in bars:
        busy += max(0, start + length - max(start, reached))
        reached = max(reached, start + length)
    longest_gap = max(busy * 0.1, 0.002)
    reached, skipped, gaps = origin, 0.0, []
    lanes: dict[str, list[tuple[float, float, str, Bar]]] = {}
    for start, length, id, record in bars:
        if start - reached > 2 * longest_gap:
            gaps.append((reached - origin - skipped, start - reached))
            skipped += start - reached - longest_gap
        lanes.setdefault(drawn_as(record.step), []).append((start - origin - skipped, length, id, record))
        reached = max(reached, start + length)
    scale = 100 / max(reached - origin - skipped, 1e-6)
    waits = [
        h(
            "span.gap",
            title=f"{duration(gap * 1000)} with nothing running",
            style=_span(at * scale, longest_gap * scale),
        )
        for at, gap in gaps
    ]
    rows = [
        h("div.lane", h("span.mono", step, title=step), _track(held, scale, waits, selected, log))
        for step, held in lanes.items()
    ]
    note = f"{duration(busy * 1000)} of work" + (
        f"; hatched waits are shortened from {duration(sum(g for _, g in gaps) * 1000)}" if gaps else ""
    )
    return join(h("div.chart", rows), h("div.hint.pad", note))


def _span(left: float, width: float) -> str:
    return f"left:min({left:.2f}%,100% - 4px);width:{width:.2f}%"


def _call(call: CallRecord, bar: Bar) -> Html:
    scale = 100 / max(bar.duration_ms, 1e-3)
    place = _span(max(0, call.started_at - bar.started_at) * 1000 * scale, (call.duration_ms or 0) * scale)
    label = f"{call.model or call.tool}: {'reused' if call.reused else duration(call.duration_ms)}"
    return h("span.within", title=label, style=place, data_call=call.kind)


def _track(
    bars: list[tuple[float, float, str, Bar]], scale: float, waits: list[Html], selected: str | None, log: CallLog
) -> Html:
    ends: list[float] = []
    placed = []
    for start, length, id, record in bars:
        track = next((i for i, end in enumerate(ends) if end <= start + 1e-5), len(ends))
        if track == len(ends) < MAX_TRACKS:
            ends.append(0)
        track = track if track < len(ends) else ends.index(min(ends))
        ends[track] = start + length
        placed.append((track, start, length, id, record))
    pitch = 14 if len(ends) == 1 else 7
    shown = [
        h(
            "button.bar",
            [_call(call, record) for call in log.among(record.calls[:MAX_CALLS])],
            type="button",
            tabindex=-1,  # the history table reaches the same entries by keyboard
            title=(label := f"{record.step}: {record.status}, {duration(record.duration_ms)}"),
            aria_label=label,
            aria_current=id == selected and "true",
            data_tone=record.status,
            style=f"{_span(start * scale, length * scale)};top:{3 + track * pitch}px;height:{pitch - 2}px",
            **act("entry", id),
        )
        for track, start, length, id, record in placed
    ]
    return h("div.track", waits, shown, style=f"height:{len(ends) * pitch + 4}px")

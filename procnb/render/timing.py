"""Activations as bars over time, in a lane for each step."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from procnb.engine.snapshot.loading import drawn_as
from procnb.inspect.calls import CallLog
from procnb.inspect.records import CallRecord
from procnb.render.markup import Html, act, duration, h, join

MAX_CALLS = 20  # drawn inside one bar
MAX_TRACKS = 6  # overlapping bars of one step, as in a map, stack up to this many
Period = tuple[float, float]  # from when, and to when


class Bar(NamedTuple):
    started_at: float
    duration_ms: float
    step: str
    status: str
    entry: str
    calls: Sequence[str] = ()
    waits: Sequence[Period] = ()  # for answers

    @property
    def period(self) -> Period:
        return self.started_at, self.started_at + self.duration_ms / 1000

    def work(self, log: CallLog) -> list[Period]:
        """All but its waits. A model call that goes on during one is work all the same."""
        edges = [self.started_at, *(at for wait in self.waits for at in wait), self.period[1]]
        calls = [call for call in log.among(self.calls) if call.kind == "model"] if self.waits else []
        own = [(call.started_at, min(call.ended_at, self.period[1])) for call in calls]
        return _joined([*zip(edges[::2], edges[1::2], strict=True), *own])


def _joined(periods: Iterable[Period]) -> list[Period]:
    found: list[Period] = []
    for start, end in sorted(periods):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], end)
        else:
            found.append((start, end))
    return found


def _length(periods: Iterable[Period]) -> str:
    return duration(sum(end - start for start, end in periods) * 1000)


class _Axis:
    """Time from left to right, in which a long stretch with no work is shortened."""

    def __init__(self, work: list[Period]) -> None:
        most = max(sum(end - start for start, end in work) * 0.1, 0.002)
        self.gaps = [(end, start) for (_, end), (start, _) in pairwise(work) if start - end > 2 * most]
        self._times = [work[0][0], *(at for gap in self.gaps for at in gap), work[-1][1]]
        self._places = [0.0]
        for number, (start, end) in enumerate(pairwise(self._times)):
            self._places.append(self._places[-1] + (most if number % 2 else end - start))

    def _place(self, at: float) -> float:
        after = min(max(bisect_right(self._times, at), 1), len(self._times) - 1)
        (start, end), (left, right) = self._times[after - 1 : after + 1], self._places[after - 1 : after + 1]
        return left + (right - left) * min(max((at - start) / max(end - start, 1e-9), 0), 1)

    def span(self, period: Period, within: Period | None = None) -> str:
        """The style that puts it in its place."""
        left, right = map(self._place, period)
        first, last = map(self._place, within) if within else (0, self._places[-1])
        scale = 100 / max(last - first, 1e-6)
        return f"left:min({max(0, left - first) * scale:.2f}%,100% - 4px);width:{(right - left) * scale:.2f}%"


def chart(bars: Sequence[Bar], selected: str | None, log: CallLog) -> Html:
    """A long wait, as for a person, is shortened and marked."""
    work = _joined(period for bar in bars for period in bar.work(log))
    axis, lanes = _Axis(work), dict[str, list[Bar]]()
    for bar in sorted(bars):
        lanes.setdefault(drawn_as(bar.step), []).append(bar)
    gaps = [h("span.gap", title=f"{_length([gap])} with nothing at work", style=axis.span(gap)) for gap in axis.gaps]
    rows = [
        h("div.lane", h("span.mono", step, title=step), _track(held, axis, gaps, selected, log))
        for step, held in lanes.items()
    ]
    waits = _joined(wait for bar in bars for wait in bar.waits)
    notes = [f"{_length(work)} of work"]
    notes += [f"steps waited {_length(waits)} for answers"] if waits else []
    notes += [f"hatched waits are shortened from {_length(axis.gaps)}"] if gaps else []
    return join(h("div.chart", rows), h("div.hint.pad", "; ".join(notes)))


def _call(call: CallRecord, bar: Bar, axis: _Axis) -> Html:
    label = f"{call.model or call.tool}: {'reused' if call.reused else duration(call.took_ms)}"
    return h(
        "span.within", title=label, style=axis.span((call.began_at, call.ended_at), bar.period), data_call=call.kind
    )


def _bar(bar: Bar, axis: _Axis, log: CallLog, place: str, is_selected: bool) -> Html:
    took = f"{_length(bar.work(log))} of work, {_length(bar.waits)} waiting" if bar.waits else duration(bar.duration_ms)
    calls, label = log.among(bar.calls[:MAX_CALLS]), f"{bar.step}: {bar.status}, {took}"
    return h(
        "button.bar",
        [_call(call, bar, axis) for call in calls if call.kind == "tool"],  # a question covers the tool that puts it
        [
            h("span.asking", title=f"Waited {_length([wait])} for an answer", style=axis.span(wait, bar.period))
            for wait in bar.waits
        ],
        [_call(call, bar, axis) for call in calls if call.kind != "tool"],
        type="button",
        tabindex=-1,  # the history table reaches the same entries by keyboard
        title=label,
        aria_label=label,
        aria_current=is_selected and "true",
        data_tone=bar.status,
        style=f"{axis.span(bar.period)};{place}",
        **act("entry", bar.entry),
    )


def _track(bars: list[Bar], axis: _Axis, gaps: list[Html], selected: str | None, log: CallLog) -> Html:
    ends: list[float] = []
    tracks = []
    for bar in bars:
        track = next((i for i, end in enumerate(ends) if end <= bar.started_at + 1e-5), len(ends))
        if track == len(ends) < MAX_TRACKS:
            ends.append(0)
        tracks.append(track if track < len(ends) else ends.index(min(ends)))
        ends[tracks[-1]] = bar.period[1]
    pitch = 14 if len(ends) == 1 else 7
    shown = [
        _bar(bar, axis, log, f"top:{3 + track * pitch}px;height:{pitch - 2}px", bar.entry == selected)
        for bar, track in zip(bars, tracks, strict=True)
    ]
    return h("div.track", gaps, shown, style=f"height:{len(ends) * pitch + 4}px")

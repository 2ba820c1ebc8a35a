"""A frame is one look at what is in focus. All the panels of one redraw are made from the same one."""

from __future__ import annotations

from functools import cached_property

from procnb.builder.process import flow_of
from procnb.engine.snapshot.reading import RunState
from procnb.engine.snapshot.shape import Shape, shape_of
from procnb.engine.validation import unreachable
from procnb.errors import NotFound
from procnb.inspect.branches import Standing, standing_at
from procnb.inspect.calls import CallLog
from procnb.inspect.live import LiveRun
from procnb.inspect.records import CallRecord
from procnb.inspect.stored import StoredThread
from procnb.render.call_rows import CallLine
from procnb.render.diagram import Diagram, diagram, steps_in
from procnb.render.marks import NodeStatus, marks_of
from procnb.render.timing import Bar
from procnb.timeline.index import EntryRef, Index, ref_of
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Row, Span
from procnb.views.focus import Focus, Stop

TALK = 60  # entries that the conversation shows at first
UNFOLDED = 8  # a flow of more steps than this starts with its sub-processes folded


class LiveFrame:
    """For the panels that need no store."""

    def __init__(self, focus: Focus) -> None:
        self.focus, self.run, self.loaded = focus, focus.run, focus.loaded
        self.live = LiveRun(self.run) if self.run else None

    @cached_property
    def now(self) -> RunState | None:
        """The state at the head of the branch in view, if that is at hand."""
        if self.live:
            return self.live.state()
        return self.loaded.state if self.loaded and not self.focus.entry else None

    @cached_property
    def painted(self) -> tuple[Shape | None, RunState | None]:
        """What the graph shows."""
        if self.focus.process:
            return shape_of(flow_of(self.focus.process)), None
        if self.live and not (self.focus.entry and self.loaded):
            return self.live.shape, self.now
        return (self.loaded.shape, self.loaded.state) if self.loaded else (None, None)

    @cached_property
    def warnings(self) -> list[str]:
        """Of a flow that can run, but most likely not as it was meant to."""
        flow = self.focus.process and flow_of(self.focus.process)
        return [*(one.message for one in flow.mismatches), *unreachable(flow)] if flow and not flow.faults else []

    @cached_property
    def diagram(self) -> Diagram | None:
        shape, state = self.painted
        if not (shape and shape["steps"]):
            return None
        paths = [path for path, _ in steps_in(shape)]
        at_first = len(paths) <= UNFOLDED
        folded = {path for path in paths if not self.focus.levels.get(("graph", path), at_first)}
        return diagram(shape, state.edges if state else (), () if self.focus.still else folded)

    @cached_property
    def marks(self) -> dict[str, NodeStatus] | None:
        return marks_of(self.painted[1]) if self.painted[1] else None


class StoredFrame:
    """For the panels that page through the store."""

    def __init__(self, focus: Focus) -> None:
        self.focus = focus

    @cached_property
    def thread(self) -> StoredThread:
        assert self.focus.thread
        return StoredThread(self.focus.thread)

    @cached_property
    def index(self) -> Index:
        index = self.thread.index
        self.focus.branch_names, self.focus.current_branch = list(index.lines), index.current
        return index

    @cached_property
    def tip(self) -> EntryRef | None:
        line = self.index.lines.get(self.focus.viewed_branch)
        return line.tip if line else None

    @cached_property
    def lineage(self) -> list[Span]:
        """Of the branch in view."""
        return self.index.lineage(self.tip)

    @property
    def selected(self) -> EntryRef | None:
        return ref_of(self.focus.entry) if self.focus.entry else self.tip

    def bars(self, rows: list[Row], most: int) -> list[Bar]:
        """The first `most` activations of the rows. Each row is read only once."""
        known = self.focus.bars = {row.id: self.focus.bars[row.id] for row in rows if row.id in self.focus.bars}
        for row, record in self.thread.outlines([row for row in rows if row.id not in known]):
            last = record.activations[-most:]
            known[row.id] = [
                Bar(one.started_at, one.duration_ms, one.step, one.status, row.id, one.calls, one.waited)
                for one in last
            ]
        return [bar for row in rows for bar in known.get(row.id, ())][:most]

    @cached_property
    def calls(self) -> CallLog:
        return self.focus.calls.catch_up(self.thread.reader, self.index)

    @cached_property
    def under_way(self) -> list[CallRecord]:
        branch = self.focus.viewed_branch
        return self.focus.places.under_way(self.thread, branch) if self.tip and self.calls.outlines else []

    @cached_property
    def departures(self) -> dict[str, CallRecord]:
        return self.focus.places.departures(self.thread) if self.calls.outlines else {}

    def made_in(self, rows: list[Row]) -> dict[str, list[CallRecord]]:
        return self.focus.places.made_in(self.thread, rows) if self.calls.outlines else {}

    def lines(self, calls: list[CallRecord], branch: str | None = None) -> list[CallLine]:
        """Each is numbered as on `branch`, or else as on the branch that made it."""
        places, forks = self.focus.places, dict[str, list[str]]()
        for name, call in self.departures.items():
            forks.setdefault(call.id, []).append(name)
        numbers = {name: places.numbers(self.thread, name) for name in {branch or call.branch for call in calls}}
        return [
            CallLine(turn, numbers[branch or call.branch].get(call.id), forks.get(call.id, ()))
            for call, turn in zip(calls, places.turns(self.thread, calls), strict=True)
        ]

    @cached_property
    def stops(self) -> list[Stop]:
        """Along the branch in view, oldest first. With no step unfolded it is empty, since entries are only counted."""
        focus = self.focus
        if not (self.lineage and (focus.unfolds_calls or any(focus.unfolded_calls.values()))):
            return []
        rows = self.thread.reader.rows(spans=self.lineage)
        made = self.made_in(list(filter(focus.shows_calls_of, rows)))
        found = [Stop(row, call) for row in rows for call in (*made.get(row.id, ()), None)]
        return found + [Stop(None, call) for call in self.under_way if focus.shows_calls_of(None)]

    @property
    def stop_number(self) -> int:
        """The selection's place among the stops."""
        ids = [one.id for stop in self.stops if (one := stop.call or stop.row)]
        chosen = self.focus.call_id, self.focus.entry and self.focus.entry.id
        return next((ids.index(id) for id in chosen if id in ids), len(ids) - 1)

    def standing(self, reader: Reader, tip: EntryRef | None) -> Standing:
        known = self.focus.standings
        if len(known) > 1000 + len(self.focus.branch_names):
            known.clear()
        if tip and tip.id not in known:
            known[tip.id] = standing_at(reader, tip)
        return known[tip.id] if tip else Standing()

    def read_conversation(self) -> None:
        focus, most = self.focus, self.focus.folds().room(("talk",), TALK)
        spans, open_on = self.index.lineage(self.selected), None if focus.entry else focus.viewed_branch
        last = focus.stop and focus.stop.call
        turns = focus.conversation.read(self.thread.reader, self.calls, spans, most, last.branch if last else open_on)
        focus.turns = [turn for turn in turns if turn.at <= last.began_at] if last else turns
        focus.has_earlier_turns = bool(spans) and self.thread.reader.count(spans=spans) > most

    def load_selected(self) -> None:
        focus, selected, run = self.focus, self.selected, self.focus.run
        if focus.stop and (call := focus.stop.call) and not focus.stop.row:
            row = None if call in self.under_way else focus.places.entry_of(self.thread, call)
            if row:  # its step has ended since it was selected
                focus.stop, focus.unfolded_calls[row.id] = Stop(row, call), True
        if selected is None or (focus.entry is None and run and run.status == "running"):
            focus.loaded = None  # the run itself is at hand, and its head would be stale at once
        elif focus.loaded is None or focus.loaded.row.id != selected.id:
            try:
                focus.loaded = self.thread.load(selected.id, focus.loaded)
            except NotFound:  # it was pruned
                focus.entry = focus.loaded = focus.stop = None

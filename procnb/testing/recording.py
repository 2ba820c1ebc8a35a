"""A recorded run as a script: what it was given, what each step gave and asked, and which calls each made."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from functools import cached_property

from procnb.engine.snapshot.loading import Edits
from procnb.engine.snapshot.public import asking_jobs
from procnb.engine.snapshot.reading import RunState
from procnb.errors import InvalidState
from procnb.inspect.branch_calls import listed
from procnb.inspect.live import LiveRun
from procnb.inspect.records import Activation, Answer, Emission, record_from
from procnb.runtime.calls.kept import Record, work_of
from procnb.runtime.run import Run
from procnb.timeline.access import reader_of
from procnb.timeline.stores.base import Row
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline
from procnb.values import Tree

Source = Run | Thread | str | os.PathLike[str]
Try = tuple[str, int]  # an activation without its epoch, and which attempt at it


@dataclass(frozen=True)
class TimerFired:
    step: str


Input = Emission | Answer | TimerFired | Edits


@dataclass(frozen=True)
class Commit:
    """How an attempt ended. `place` is that of its entry, and `context` is as that entry has it."""

    place: int
    activation: Activation
    events: list[Emission]
    context: dict[str, Tree]

    @property
    def has_timed_out(self) -> bool:
        error = self.activation.error
        return bool(error and error.type == "TimeoutError" and "timeout=" in str(error.reason))

    @property
    def was_cut_off(self) -> bool:
        return self.has_timed_out or self.activation.status == "cancelled"


@dataclass(frozen=True)
class Asked:
    """A question that a step put from inside its code."""

    place: int
    step: str
    item: int | None
    key: str
    pause: Tree


class Recording:
    def __init__(self, source: Source, branch: str | None = None) -> None:
        if isinstance(source, (str, os.PathLike)):
            source = Timeline().import_jsonl(source)
        if not isinstance(source, (Run, Thread)):
            raise TypeError(f"replay takes a Run, a Thread or the path of a JSONL export, not {source!r}.")
        thread = source.thread if isinstance(source, Run) else source
        self._reader = reader = reader_of(thread)
        if isinstance(source, Run) and branch in (None, source.branch):
            last, branch = LiveRun(source).last_entry, source.branch
        else:
            last = (tip := reader.index().latest if branch is None else reader.index().line(branch).tip) and tip.id
        lineage = reader.lineage(last) if last else []
        rows = reader.rows(seqs=[row.seq for row in lineage if row.reason], heavy=True) if lineage else []
        has_gaps = any(row.version != at or row.reason == "quiescent" for at, row in enumerate(lineage, 1))
        if not rows or rows[0].reason != "started" or has_gaps:
            raise InvalidState(
                f"Thread {thread.name!r} does not hold this run from its start. A replay needs one that was recorded "
                "with checkpoint='step', and has not been pruned."
            )
        self._last_id, self._branch = last, branch or rows[-1].branch
        self.start: list[Emission] = []
        self.inputs: list[tuple[int, Input]] = []  # each after its place in time
        self.delayed: list[Emission] = []  # the events that timers gave
        self.commits: dict[Try, Commit] = {}
        self.times = [row.created_at for row in rows]  # by place
        self.questions: list[Asked] = []
        self._at_work: dict[tuple[int, str], Asked] = {}  # those of unfinished steps, by job and key
        links = reader.links(rows)
        for place, (row, saved) in enumerate(zip(rows, reader.records(rows), strict=True)):
            self.last = RunState(reader.replayed(*links[row.id], row.id))
            self._read(place, row, saved, self.last)
        self.questions += self._at_work.values()

    @property
    def has_library_tools(self) -> bool:
        """Format 2 did not record them. Nor did it note when an event was sent."""
        sent = (*self.start, *(one for _, one in self.inputs if isinstance(one, Emission)))
        return all(one.at is not None for one in sent)

    def is_unanswered(self, asked: Asked) -> bool:
        return not any(_answers(one, asked) and place >= asked.place for place, one in self.inputs)

    def left_open(self, step: str, item: int | None) -> list[Asked]:
        """The questions that the step was waiting at when the recording ended."""
        own = (one for one in self._at_work.values() if (one.step, one.item) == (step, item))
        return list(filter(self.is_unanswered, own))

    def _forget_questions(self, state: RunState) -> None:
        """A rerun, or a fork at an earlier call, takes back what the step had asked and been told."""
        for id in self._at_work.keys() - state.known_questions:
            asked = self._at_work.pop(id)
            self.inputs = [(at, one) for at, one in self.inputs if not (_answers(one, asked) and at >= asked.place)]

    def _read(self, place: int, row: Row, saved: Tree, state: RunState) -> None:
        record = record_from(saved)
        if row.reason in ("started", "edited"):
            self._forget_questions(state)
        for one in record.activations:
            work, later = work_of(one.id), one.attempt
            while self.commits.pop((work, later), None):  # a rerun gives a step its retries back
                later += 1
            events = [event for event in record.events if event.source == one.step]
            self.commits[work, one.attempt] = Commit(place, one, events, state.context)
            if one.status in ("done", "paused", "failed"):
                own = [id for id, asked in self._at_work.items() if (asked.step, asked.item) == (one.step, one.item)]
                self.questions += [self._at_work.pop(id) for id in own if id not in state.known_questions]
        for _, job in asking_jobs(state.tree):
            if job["kind"] == "ask":
                asked = Asked(place, job["step"], job.get("index"), job["key"], job["pause"])
                self._at_work.setdefault((int(job["job"]), job["key"]), asked)
        sent = [event for event in record.events if event.source is None]
        if not place:
            self.first, self.start = state, sent
            return
        given: list[Input] = [*sent, *record.answers]
        if row.reason == "edited":
            given.insert(0, _edits(row, state))
        elif row.reason == "input" and row.step and not given:
            given.append(TimerFired(row.step))
            self.delayed += [event for event in record.events if not record.activations]
        self.inputs += [(place, one) for one in given]

    @cached_property
    def calls(self) -> dict[Try, list[Record]]:
        """The calls of each attempt's last run, in the order that they began. Each has its `key`."""
        reader = self._reader
        stored = [(row, json.loads(row.record)) for row in reader.store.calls(reader.thread)]
        ended = {id: one for id, one in self.commits.items() if one.activation.status != "cancelled"}
        ids = {id for one in ended.values() for id in one.activation.calls}
        chosen = [row for row, _ in stored if row.id in ids]
        for row, outline in listed(reader, stored, self._branch, self._last_id):
            chosen += [row] if _try(outline) not in ended else []
        found: dict[Try, dict[object, Record]] = {}
        for row, record in zip(chosen, reader.records(chosen), strict=True):
            # A call that ended late has two records. Format 2 shows a second run of an attempt only by its keys.
            place = record.get("order") or (row.key if record["status"] == "done" else row.id)
            found.setdefault(_try(record), {})[place] = record | {"key": row.key}
        return {id: sorted(records.values(), key=lambda one: span_of(one)[0]) for id, records in found.items()}

    @cached_property
    def any_calls(self) -> list[Record]:
        """The thread's calls that ended well, on every branch."""
        return [record for record in self._all if record["kind"] != "mark" and record["status"] == "done"]

    @property
    def marks(self) -> list[Record]:
        """One for each once-only call that began."""
        return [record for record in self._all if record["kind"] == "mark"]

    @cached_property
    def _all(self) -> list[Record]:
        rows = self._reader.store.calls(self._reader.thread)
        return [record | {"key": row.key} for row, record in zip(rows, self._reader.records(rows), strict=True)]


def span_of(record: Record) -> tuple[float, float]:
    """When a call began and ended, among those of its attempt. Format 2 has only the clock, and a rounded duration."""
    if "order" in record:
        return record["order"], record["ended"]
    return record["started_at"], record["started_at"] + max(record["duration_ms"] / 1000 - 1e-6, 0)


def _answers(given: Input, asked: Asked) -> bool:
    return isinstance(given, Answer) and (given.step, given.item, given.key) == (asked.step, asked.item, asked.key)


def _try(record: Record) -> Try:
    return work_of(record["activation_id"]), record["attempt"]


def _edits(row: Row, state: RunState) -> Edits:
    names = json.loads(row.changed)
    context = {key: tree for key, tree in state.context.items() if f"context.{key}" in names}
    states = {path: tree for path, tree in state.states.items() if f"{path}.state" in names}
    return Edits(context, states, {path: state.inputs_of(path) for path in state.states if f"{path}.inputs" in names})

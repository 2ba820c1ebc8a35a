"""A recorded run as a script: what it was given, in which order things happened, and what its calls returned."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass

from procnb.engine.snapshot.loading import Edits
from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.reading import RunState
from procnb.errors import InvalidState
from procnb.inspect.live import LiveRun
from procnb.inspect.records import Activation, Answer, Emission, record_from
from procnb.runtime.calls.kept import Record
from procnb.runtime.run import Run
from procnb.timeline.access import reader_of
from procnb.timeline.stores.base import Row
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline


@dataclass(frozen=True)
class TimerFired:
    step: str


Input = Emission | Answer | TimerFired | Edits


class Recording:
    def __init__(self, source: Run | Thread | str | os.PathLike[str]) -> None:
        if isinstance(source, (str, os.PathLike)):
            source = Timeline().import_jsonl(source)
        if not isinstance(source, (Run, Thread)):
            raise TypeError(f"replay takes a Run, a Thread or the path of a JSONL export, not {source!r}.")
        thread = source.thread if isinstance(source, Run) else source
        self._reader = reader = reader_of(thread)
        last = LiveRun(source).last_entry if isinstance(source, Run) else (tip := reader.index().latest) and tip.id
        rows = reader.rows(seqs=[row.seq for row in reader.lineage(last) if row.reason], heavy=True) if last else []
        versions = [row.version for row in reader.lineage(last)] if last else []
        if not rows or rows[0].reason != "started" or versions != list(range(1, len(versions) + 1)):
            raise InvalidState(
                f"Thread {thread.name!r} does not hold this run from its start. A replay needs one that was recorded "
                "with checkpoint='step', and has not been pruned."
            )
        self.first, self.last = self._state(rows[0]), self._state(rows[-1])
        self.start: list[Emission] = []
        self.inputs: list[tuple[int, Input]] = []  # each after its place in time
        self.attempts: dict[tuple[str, int], tuple[int, Activation]] = {}  # by activation, without its epoch, and try
        for place, (row, saved) in enumerate(zip(rows, reader.records(rows), strict=True)):
            record = record_from(saved)
            sent = [event for event in record.events if event.source is None]
            self.attempts |= {(one.id.partition(":")[2], one.attempt): (place, one) for one in record.activations}
            if not place:
                self.start = sent
                continue
            given: list[Input] = [*sent, *record.answers]
            if row.reason == "edited":
                given.insert(0, self._edits(row))
            elif row.reason == "input" and row.step and not given:
                given.append(TimerFired(row.step))
            self.inputs += [(place, one) for one in given]
        self.own_calls = {id for _, one in self.attempts.values() for id in one.calls}  # those of this lineage
        self.calls = self._calls({self._state(row).info.epoch for row in rows if row.reason in ("started", "edited")})

    def _state(self, row: Row) -> RunState:
        tree = self._reader.tree(row)
        assert is_run(tree)
        return RunState(tree)

    def _edits(self, row: Row) -> Edits:
        state, names = self._state(row), json.loads(row.changed)
        context = {key: tree for key, tree in state.context.items() if f"context.{key}" in names}
        states = {path: tree for path, tree in state.states.items() if f"{path}.state" in names}
        return Edits(
            context, states, {path: state.inputs_of(path) for path in state.states if f"{path}.inputs" in names}
        )

    def _calls(self, epochs: set[str]) -> list[tuple[str, Record]]:
        """Each after its key. Those of the attempts that this lineage records come last, and so are preferred."""
        rows = self._reader.store.calls(self._reader.thread)
        found = [(row.key, record) for row, record in zip(rows, self._reader.records(rows), strict=True)]
        found = [
            pair for pair in found if pair[1]["kind"] != "mark" and pair[1]["activation_id"].partition(":")[0] in epochs
        ]
        return sorted(found, key=lambda pair: pair[1]["id"] in self.own_calls)

"""Turning a run's transitions into timeline entries."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from procnb import clock
from procnb.engine.commands import Dropped, Emitted
from procnb.engine.expects import AboutTool
from procnb.engine.snapshot.journal import Journal
from procnb.engine.snapshot.reading import RunInfo, with_run_info
from procnb.engine.snapshot.shape import shape_of
from procnb.engine.state import State
from procnb.errors import NotSaved, TimelineError
from procnb.masking import masked
from procnb.runtime.trace import Trace
from procnb.timeline import access
from procnb.timeline.branch_writer import BranchWriter, Label
from procnb.timeline.reader import Reader
from procnb.timeline.thread import Thread
from procnb.timeline.unsaved import not_saved, refs_in
from procnb.values import Ref, Tree

SLOW_STEP_MS = 100  # a step that took longer is worth a write of its own


class Recorder:
    """Called under the driver's lock."""

    def __init__(self, state: State, thread: Thread, writer: BranchWriter, policy: str, info: RunInfo) -> None:
        self.thread, self.writer, self.policy = thread, writer, policy
        self.queue = access.queue_of(thread)
        self.info, self._pack = info, writer.packer.pack
        self.on = policy != "off"
        self.durable = self.on and self.queue.store.durable
        self.sync = self.durable and access.settings_of(thread.timeline).sync
        self.is_held = False  # an experiment keeps its entries back, so it has no store to wait for
        self.unflushed = False
        self.activations = 0  # how many attempts have ended
        self.urgent = self.sync  # what is unflushed must be stored before the next step starts
        self.exclusive = False  # the next entry answers a pause, which only one writer of the branch may do
        writer.keep_last = access.settings_of(thread.timeline).keep_last
        self._state, self.journal = state, Journal(state)
        self._record: dict[str, list[Tree]] = {}
        self._ended: dict[str | None, Trace] = {}  # since the last entry, each step's first
        self._changed: tuple[list[str], str] = [], "[]"  # the last entry's, with its JSON
        self._graph: str | None = None
        self._sources: dict[str, str] = {}
        self._warned: dict[object, Ref] = {}

    def activation(self, trace: Trace) -> None:
        record = trace.record()
        self.activations += 1
        for part in ("inputs", "answer", "result"):
            if record.get(part):
                record[part] = self._pack(record[part])
        if trace.source:
            if trace.source not in self._sources:
                self._sources[trace.source] = self.writer.attach(masked(trace.source))
            record["source"] = self._sources[trace.source]
        self.urgent |= self.durable and trace.duration_ms > SLOW_STEP_MS
        self._record.setdefault("activations", []).append(record)
        self._ended.setdefault(trace.step, trace)

    def event(self, event: Emitted) -> None:
        saved = {
            "id": event.id,
            "name": event.name,
            "data": event.data and self._pack(event.data),
            "source": event.source,
            "type": event.type,
        }
        if event.source is None:
            saved["at"] = clock.now()
        self._record.setdefault("events", []).append(saved)

    def dropped(self, value: Dropped) -> None:
        if self.on:
            saved = {"step": value.step, "slot": value.slot, "data": self._pack(value.data), "why": value.why}
            self._record.setdefault("dropped", []).append(saved)

    def answered(self, step: str, item: int | None, key: str | None, pause: Tree, answer: Tree) -> None:
        """`key` is that of an `ask`, whose question no activation records."""
        if self.on:
            self.exclusive = True
            about = next((one.value for one in AboutTool if one.value == pause["expects"]["kind"]), None)
            known = {"item": item, "key": key, "reason": key and pause["reason"], "about": about}
            where = {name: value for name, value in known.items() if value is not None}
            saved = {"step": step, "answer": self._pack(answer), "at": clock.now(), **where}
            self._record.setdefault("answers", []).append(saved)

    def whole(self, status: str, reason: str, step: str | None) -> Tree:
        return self._whole(status, self._about(reason, step))

    def checkpoint(
        self, reason: str | None, step: str | None, was: str, status: str, quiet: bool, edited: list[str] | None
    ) -> None:
        """Save what the policy asks for after a transition from status `was`. `quiet` marks a quiescent point."""
        settles = status != "running" and status != was
        self.urgent |= self.durable and reason == "input"
        if reason == "asked":  # it needs no entry of its own, unless it leaves the status as it was
            reason, settles = (None, True) if status != "running" else ("asked", False)
        if reason and (self.policy == "step" or edited is not None or (self.durable and self.exclusive)):
            self._save("running" if settles else status, reason, step, edited)
        elif quiet and self.policy == "quiescent":
            self._save("running", "quiescent", step)
        elif reason and status != "running":
            settles = True
        if settles:
            error, asking = self._state.error, next(iter(self._state.pauses.values()), None)
            about = error["step"] if error else asking.node.path if asking and status == "paused" else None
            self._save(status, status, about)

    def _save(self, status: str, reason: str, step: str | None, edited: list[str] | None = None) -> None:
        about, last = self._about(reason, step), self._ended.get(step) if self.policy == "step" else None
        changes, changed = self.journal.changes(status, about)
        if self.writer.fresh:
            changed = edited or (changed if self.policy != "step" or reason == "step_done" else [])
        if changed != self._changed[0]:
            self._changed = changed, json.dumps(changed, ensure_ascii=False, separators=(",", ":"))
        names = self._changed[1]
        label = Label(reason, step, status, last.status if last else None, last.duration_ms if last else None, names)
        if self._graph is None:
            self._graph = self.writer.attach(json.dumps(shape_of(self._state.root.flow)))
        draft = self.writer.draft(changes, lambda: self._whole(status, about), about["at"], label, self._record or None)
        self._record, self._ended, self.unflushed = {}, {}, True
        self.queue.submit(draft._replace(exclusive=True) if self.exclusive and self.durable else draft)
        self.exclusive = False

    def answer_was_refused(self) -> bool:
        """Store an answer that was just given, and tell whether another process had gone on from its pause."""
        if self.durable:
            with suppress(TimelineError):  # no step starts until it is stored, and the run's next wait says why
                self.queue.flush(hurry=True)
        return self.writer.superseded

    def reader(self) -> Reader:
        """A reader that sees every entry made so far."""
        self.queue.flush()
        return self.queue.reader(self.thread.name)

    def skip_start(self) -> None:
        """The state is its branch's head, so there is nothing to save, and nothing in it counts as changed."""
        self.journal.changes("", {})

    def unsaved(self, who: str, parts: Mapping[str, Tree], *, again: bool = False) -> Iterator[NotSaved]:
        """A warning for each object that is shared or cannot be stored; once for each place and each object."""
        for path, ref in refs_in(parts):
            if not (self.durable or ref.shared):
                continue
            place = who, re.sub(r"\[\d+\]", "", path)
            if again or (place not in self._warned and id(ref.target) not in self._warned):
                self._warned[place] = self._warned[id(ref.target)] = ref
                yield not_saved(who, path, ref)

    def _about(self, reason: str, step: str | None) -> dict[str, Any]:
        return {"reason": reason, "step": step, "at": clock.now(), "last_id": self._state.last_id}

    def _whole(self, status: str, about: dict[str, Any]) -> Tree:
        return with_run_info(self.journal.whole(status, about), self.info._replace(graph=self._graph))

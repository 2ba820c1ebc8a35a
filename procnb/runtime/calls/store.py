"""Where calls are kept and found."""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from procnb.errors import TimelineError
from procnb.runtime.calls.kept import Kept, Record, without_request
from procnb.timeline import access
from procnb.timeline.branch_writer import BranchWriter
from procnb.timeline.committing import PendingCall
from procnb.timeline.packing import Packer
from procnb.timeline.stores.base import CallRow
from procnb.timeline.thread import Thread

SMALLEST_PART = 600  # characters; each request of a chat repeats all earlier messages, so even short ones are shared
_VALUES = (
    "unedited",
    "response",
    "arguments",
    "defaults",
    "proposed",
    "result",
    "effects",
    "nested_effects",
    "whole",
    "exception",
    "events",
    "values",
)


class Store(Protocol):
    prices: Mapping[str, tuple[float, float]]
    is_slow: bool  # whether finding and loading read a database

    def put(self, key: str, record: Record) -> None: ...
    def find(self, key: str, *, anywhere: bool = False) -> list[Kept]:
        """The records under a key, from this thread or from any. The one to prefer comes last."""

    def by_id(self, ids: Sequence[str], thread: str = "") -> list[Kept]: ...
    def load(self, found: Sequence[Kept], *, requests: bool = True) -> list[Record]:
        """The whole records. A model's request is its largest part, and reusing the call does not need it."""

    def firings(self) -> list[Kept]:
        """Every record of a once-only tool that any run or kernel has put in this thread, oldest first."""

    def needs_flush(self) -> bool: ...
    def flush(self) -> None: ...


class ThreadStore:
    """The calls of one thread of a timeline. It reads each row at most once."""

    def __init__(self, thread: Thread, branch: BranchWriter, *, keeps: bool = True) -> None:
        self.thread, self.keeps = thread, keeps  # if it does not keep calls, it still keeps once-only tools
        self._queue, self._branch = access.queue_of(thread), branch
        self.prices: Mapping[str, tuple[float, float]] = access.settings_of(thread.timeline).prices
        self.is_slow = self._queue.store.durable
        self._packer, self._writing = Packer(self._queue.encode, SMALLEST_PART), threading.Lock()
        self._rows: list[CallRow] | None = None
        self._by_key: dict[str, list[CallRow]] = {}
        self._firings: list[Kept] = []
        self._searched = 0  # how many of the rows have been searched for firings
        self._reading = threading.RLock()

    def put(self, key: str, record: Record) -> None:
        if not (self.keeps or record.get("once")):
            return
        with self._writing:
            values = {name: self._packer.pack(record[name]) for name in _VALUES if name in record}
            if "request" in record:
                values["request"] = self._packer.pack_request(record["request"])
            branch = None if "branch" in record else self._branch.branch
            text = self._packer.encode({"branch": branch} | record | values)
            self._queue.submit(PendingCall(self._branch, record["id"], key, text, self._packer.parts_in(text), branch))

    def find(self, key: str, *, anywhere: bool = False) -> list[Kept]:
        """Within the thread, it sees the calls that were there when it was first asked."""
        own = self.thread.name
        if anywhere:
            self._flush_for_reading()
            found = [self._kept(row, thread) for thread, row in self._queue.store.find_calls(key)]
            return sorted(found, key=lambda one: (one.thread == own, one.outline.get("started_at", 0)))
        with self._reading:
            if self._rows is None:
                self._catch_up()
            return [self._kept(row, own) for row in self._by_key.get(key, ())]

    def everything(self, *, anywhere: bool = False) -> list[Kept]:
        """The thread's records as they are now; or those of every thread, with this one's last."""
        own, store = self.thread.name, self._queue.store
        rows = [(own, row) for row in self._catch_up()]
        others = [(name, row) for name in store.heads() if name != own for row in store.calls(name)] if anywhere else []
        return [self._kept(row, thread) for thread, row in (*others, *rows)]

    def by_id(self, ids: Sequence[str], thread: str = "") -> list[Kept]:
        self._flush_for_reading()
        thread = thread or self.thread.name
        return [self._kept(row, thread) for row in self._queue.store.calls(thread, ids=ids)]

    def load(self, found: Sequence[Kept], *, requests: bool = True) -> list[Record]:
        loaded: dict[tuple[str, int], Record] = {}
        for thread in {one.thread for one in found if one.row}:
            rows = [
                one.row if requests else one.row._replace(record=self._queue.encode(without_request(one.outline)))
                for one in found
                if one.row and one.thread == thread
            ]
            loaded |= zip([(thread, row.seq) for row in rows], self._queue.reader(thread).records(rows), strict=True)
        return [loaded[one.thread, one.row.seq] if one.row else one.outline for one in found]

    def firings(self) -> list[Kept]:
        self._queue.flush(hurry=True)  # it raises, so that no tool fires whose beginning is not stored
        with self._reading:
            rows = self._catch_up()
            found = (self._kept(row, self.thread.name) for row in rows[self._searched :] if '"once"' in row.record)
            self._firings += [one for one in found if one.outline.get("once")]
            self._searched = len(rows)
            return self._firings[:]

    def needs_flush(self) -> bool:
        return self.is_slow and self.keeps and self._queue.waiting > 0

    def flush(self) -> None:
        with suppress(TimelineError):  # the call is kept and tried again, and the run's next wait says why
            self._queue.flush(hurry=True)

    def _flush_for_reading(self) -> None:
        if self._queue.waiting:
            self.flush()

    def _catch_up(self) -> list[CallRow]:
        with self._reading:
            self._flush_for_reading()
            rows = self._rows or []
            for row in self._queue.store.calls(self.thread.name, after=rows[-1].seq if rows else 0):
                rows.append(row)
                self._by_key.setdefault(row.key, []).append(row)
            self._rows = rows
            return rows[:]

    @staticmethod
    def _kept(row: CallRow, thread: str) -> Kept:
        return Kept(row.key, json.loads(row.record), thread, row)

"""Where a thread's calls lie among its entries and branches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.reading import RunState
from procnb.inspect.branch_calls import listed
from procnb.inspect.calls import CallLog, in_full
from procnb.inspect.records import CallRecord
from procnb.inspect.stored import StoredThread
from procnb.inspect.turns import Turn, turn_of
from procnb.timeline.stores.base import Row, Span

RECENT = 50  # entries in which a step that has not ended is looked for


class CallPlaces:
    """It keeps what it has read. A thread that has no calls costs it no reading."""

    def __init__(self, log: CallLog) -> None:
        self._log = log
        self._of_rows: dict[str, list[str]] = {}  # by entry, the ids of its calls
        self._numbers: dict[str, tuple[object, dict[str, int]]] = {}  # by branch, after how far that had come
        self._left_at: dict[tuple[str, str | None], str | None] = {}  # by branch, since rows were last removed
        self._turns: dict[str, Turn] = {}

    def made_in(self, thread: StoredThread, rows: Sequence[Row]) -> dict[str, list[CallRecord]]:
        """By entry, the calls of the activations that it records. Entries with none are left out."""
        if not self._log.outlines:
            return {}
        for row, record in thread.outlines([row for row in rows if row.id not in self._of_rows]):
            self._of_rows[row.id] = [id for one in record.activations for id in one.calls]
        return {row.id: calls for row in rows if (calls := self._log.among(self._of_rows.get(row.id, ())))}

    def entry_of(self, thread: StoredThread, call: CallRecord) -> Row | None:
        """The entry that records it, if its step has ended."""
        began = thread.reader.find(call.entry) if call.entry else None
        spans, offset = [Span(call.branch, began.seq if began else 0)], 0
        while rows := thread.reader.rows(spans=spans, limit=RECENT, offset=offset):
            made, offset = self.made_in(thread, rows), offset + RECENT
            for row in rows:
                if any(one.id == call.id for one in made.get(row.id, ())):
                    return row
        return None

    def under_way(self, thread: StoredThread, branch: str) -> list[CallRecord]:
        """The calls of the branch's steps that have not ended, so that no entry records them."""
        own = [call for call in self._log.outlines.values() if call.branch == branch]
        if not own:
            return []
        rows = thread.reader.rows(spans=[Span(branch)], newest_first=True, limit=RECENT)
        recorded = {call.id for calls in self.made_in(thread, rows).values() for call in calls}
        since = rows[-1].created_at if len(rows) == RECENT else 0
        last = {call.work: call for call in sorted(own, key=lambda call: call.started_at)}
        ended = {call.attempt_key for call in own if call.id in recorded}
        going = {call.attempt_key for call in last.values() if call.ended_at > since} - ended
        return self._log.among(call.id for call in own if call.attempt_key and call.attempt_key in going)

    def numbers(self, thread: StoredThread, branch: str) -> dict[str, int]:
        """By id, the place of each call in `thread.calls(branch)`."""
        tip = line.tip if (line := thread.index.lines.get(branch)) else None
        now = tip, sum(call.branch == branch for call in self._log.outlines.values())
        if branch not in self._numbers or self._numbers[branch][0] != now:
            found = listed(thread.reader, self._log.stored, branch, tip and tip.id) if self._log.stored else []
            self._numbers[branch] = now, {row.id: number for number, (row, _) in enumerate(found)}
        return self._numbers[branch][1]

    def departures(self, thread: StoredThread) -> dict[str, CallRecord]:
        """For each branch that is a fork at a call, that call."""
        found = {}
        for name, line in thread.index.lines.items() if self._log.outlines else ():
            if line.fork and line.head:
                if (key := (name, thread.index.removals)) not in self._left_at:
                    trees = map(thread.reader.tree, thread.reader.rows(spans=[Span(name)], limit=1))
                    rewind = next((RunState(tree).info.rewind for tree in trees if is_run(tree)), None)
                    self._left_at[key] = rewind and rewind["call"]
                call = self._log.outlines.get(self._left_at[key] or "")
                # A later fork of such a branch still names the call, but leaves from one of that branch's entries.
                if call and (call.entry == line.fork.id if call.entry else call.branch == line.fork.branch):
                    found[name] = call
        return found

    def turns(self, thread: StoredThread, calls: Sequence[CallRecord]) -> list[Turn]:
        """Each with what it gave, and without its prompt."""
        if len(self._turns) > 5000:
            self._turns.clear()
        for call in in_full(thread.reader, [call for call in calls if call.id not in self._turns]):
            self._turns[call.id] = turn_of(replace(call, request=None))
        return [self._turns[call.id] for call in calls]

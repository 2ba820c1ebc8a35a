"""Turning pending entries and calls into commits, and trying again when another kernel was first."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from procnb.errors import NotFound
from procnb.masking import Secret, known, marks_in
from procnb.timeline import held_secrets
from procnb.timeline.branch_writer import BranchWriter, PendingEntry, place
from procnb.timeline.index import Index
from procnb.timeline.packing import Packer, Part, texts_of
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import CallRow, Commit, Edit, Head, Row, Store
from procnb.values import Ref, Tree

THREADS_REMEMBERED = 2000


class PendingCall(NamedTuple):
    writer: BranchWriter
    id: str
    key: str
    record: str
    parts: list[Part]
    branch: str | None = None  # as the record names it

    def row(self, seq: int, encode: Callable[[Tree], str]) -> CallRow:
        """Another kernel may have taken the branch's name since."""
        record = self.record
        if self.branch not in (None, self.writer.branch):
            record = encode(json.loads(record) | {"branch": self.writer.branch})
        return CallRow(seq, self.id, self.key, record)


Pending = PendingEntry | PendingCall


@dataclass
class _Seen:
    """A thread as this kernel last saw it. It is a guess, which the store checks at each commit."""

    head: Head | None = None
    removals: str | None = None
    parts: set[str] = field(default_factory=set)  # stored, unless `removals` has changed since
    secrets: tuple[Secret, ...] = ()  # those that its last entries were searched for


class Committer:
    """Used under the queue's write lock."""

    def __init__(self, store: Store, pins: Mapping[str, Ref], encode: Callable[[Tree], str]) -> None:
        self._store, self._pins, self._encode = store, pins, encode
        self._seen: dict[str, _Seen] = {}
        self._secrets: tuple[Secret, ...] = ()  # as known when the last batch began
        self._doubted: set[str] = set()  # threads whose last commit raised, and so may or may not be stored

    def index(self, thread: str) -> Index:
        """As it is in the store now."""
        seen = self._of(thread)
        seen.head = self._store.heads(thread).get(thread)
        return Index.read(seen.head)

    def change(self, thread: str, edit: Callable[[Index], Edit | None], hurry: bool = False) -> None:
        """Commit what `edit` does to the index, and what it returns. If another kernel was first, ask it again."""
        index = self.index(thread)
        while True:
            try:
                if (made := edit(index)) is None:
                    return
            except NotFound:  # it may have read rows that are newer than the index
                rev, index = index.rev, self.index(thread)
                if index.rev == rev:
                    raise
                continue
            if self._store.commit(commit := Commit(thread, index.rev, index.written(), *made), hurry=hurry):
                self._stored(commit, index)
                return
            index = self.index(thread)

    def write(self, batch: list[Pending], hurry: bool) -> Iterator[tuple[Pending, Row | None]]:
        """Yields each one that needs no more writing, with its row if it is an entry that was not refused."""
        by_thread: dict[str, list[Pending]] = {}
        self._secrets = known.for_data()
        for pending in batch:
            by_thread.setdefault(pending.writer.thread, []).append(pending)
        for thread in self._doubted & by_thread.keys():
            found = self._already_stored(thread, by_thread[thread])
            yield from _told([pending for pending in by_thread[thread] if pending.id in found], found)
            by_thread[thread] = [pending for pending in by_thread[thread] if pending.id not in found]
        self._doubted |= by_thread.keys()
        placed: dict[str, dict[str, Row | None]] = {thread: {} for thread in by_thread}
        # First all threads in one transaction, each from the head that this kernel left it with.
        tries = []
        for thread, waiting in by_thread.items():
            index = Index.read(self._of(thread).head)
            if made := self._edit(thread, waiting, placed[thread], index):
                tries.append((Commit(thread, index.rev, index.written(), *made), index))
        outcomes = self._store.commit_all([commit for commit, _ in tries], hurry=hurry) if tries else []
        won = {
            commit.thread: (commit, index) for (commit, index), stored in zip(tries, outcomes, strict=True) if stored
        }
        for thread in sorted(by_thread, key=lambda thread: thread not in won):
            if thread in won:
                self._stored(*won[thread])
            else:
                self.change(thread, partial(self._edit, thread, by_thread[thread], placed[thread]), hurry)
            self._doubted.discard(thread)
            self._of(thread).secrets = self._secrets
            yield from _told(by_thread[thread], placed[thread])

    def _edit(self, thread: str, waiting: list[Pending], placed: dict[str, Row | None], index: Index) -> Edit | None:
        packer, seen = Packer(self._encode), self._of(thread)
        entries = [one for one in waiting if isinstance(one, PendingEntry)]
        rows = place(index, entries, Reader(self._store, thread, self._pins), packer)
        placed.clear()
        placed.update(rows)
        pending_calls = (one for one in waiting if isinstance(one, PendingCall))
        calls = [one.row(seq, self._encode) for seq, one in enumerate(pending_calls, index.calls + 1)]
        index.calls += len(calls)
        parts = [part for one in waiting if isinstance(one, PendingCall) or one.id in rows for part in one.parts]
        parts += packer.parts_in(*(rows[e.id].data for e in entries if e.id in rows and _was_repacked(e, rows[e.id])))
        texts = texts_of(parts, seen.parts if seen.removals == index.removals else ())
        texts |= {key: text for entry in entries for key, text in entry.texts.items()}
        held_secrets.mark(index, edit := Edit(list(rows.values()), (), texts, calls), self._secrets)
        if seen.head and seen.secrets is not self._secrets:  # a key may be stored before a call shows it to be one
            chains = {one.writer.chain for one in waiting if one.writer.chain}
            earlier = [text for chain in chains for text in (*chain.texts, *texts_of(chain.parts).values())]
            index.secrets |= marks_in(earlier, set(self._secrets).difference(seen.secrets))
        return edit if rows or calls else None

    def _stored(self, commit: Commit, index: Index) -> None:
        seen = self._of(commit.thread)
        if seen.removals != index.removals:
            seen.parts.clear()
        seen.head, seen.removals = commit.head, index.removals
        seen.parts.update(commit.texts)

    def _of(self, thread: str) -> _Seen:
        seen = self._seen[thread] = self._seen.pop(thread) if thread in self._seen else _Seen()
        if len(self._seen) > THREADS_REMEMBERED:
            del self._seen[next(iter(self._seen))]
        return seen

    def _already_stored(self, thread: str, waiting: list[Pending]) -> dict[str, Row | None]:
        reader, ids = Reader(self._store, thread, self._pins), [pending.id for pending in waiting]
        found: dict[str, Row | None] = {}
        for start in range(0, len(ids), 500):
            found |= {row.id: row for row in reader.rows(ids=ids[start : start + 500])}
            found |= dict.fromkeys(call.id for call in self._store.calls(thread, ids=ids[start : start + 500]))
        return found


def _was_repacked(entry: PendingEntry, row: Row) -> bool:
    return entry.link > 0 and row.base == row.seq


def _told(waiting: list[Pending], rows: Mapping[str, Row | None]) -> Iterator[tuple[Pending, Row | None]]:
    for pending in waiting:
        if row := rows.get(pending.id):
            pending.writer.stored(row)
        elif isinstance(pending, PendingEntry):
            pending.writer.superseded = True
        yield pending, row

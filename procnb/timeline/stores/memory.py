"""The default store: plain Python objects, so that a timeline costs no connection and no thread."""

from __future__ import annotations

import bisect
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from procnb.timeline.stores.base import LAST, NOTABLE, CallRow, Commit, Head, Query, Row, Store
from procnb.timeline.stores.searching import lowered, needles


@dataclass
class _Thread:
    rows: dict[int, Row] = field(default_factory=dict)
    seqs: dict[str, int] = field(default_factory=dict)  # by id
    branches: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # sorted seqs
    texts: dict[str, str] = field(default_factory=dict)
    calls: list[CallRow] = field(default_factory=list)


class MemoryStore(Store):
    name = "The in-memory timeline"
    durable = False

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._heads: dict[str, Head] = {}
        self._threads: defaultdict[str, _Thread] = defaultdict(_Thread)
        self._by_key: dict[str, list[tuple[str, CallRow]]] = {}

    def open(self) -> None:
        """There is nothing to open."""

    def compact(self) -> None:
        """Removed rows are freed at once."""

    def close(self) -> None:
        """The data lives as long as a run or a view refers to it."""

    def heads(self, thread: str | None = None) -> dict[str, Head]:
        with self._lock:
            return {
                name: self._heads[name] for name in (self._heads if thread is None else {thread} & self._heads.keys())
            }

    def commit_all(self, commits: Sequence[Commit], *, hurry: bool = False) -> list[bool]:
        with self._lock:
            return list(map(self._apply, commits))

    def _apply(self, commit: Commit) -> bool:
        head, held = self._heads.get(commit.thread), self._threads[commit.thread]
        if (head and head.rev) != commit.expected:
            return False
        gone = [held.rows.pop(seq) for seq in commit.remove if seq in held.rows]
        for row in gone:
            del held.seqs[row.id]
        for branch in {row.branch for row in gone}:
            held.branches[branch] = [seq for seq in held.branches[branch] if seq in held.rows]
        for row in commit.add:
            held.rows[row.seq], held.seqs[row.id] = row, row.seq
            bisect.insort(held.branches[row.branch], row.seq)
        for key in commit.remove_texts:
            held.texts.pop(key, None)
        for key, text in commit.texts.items():
            held.texts.setdefault(key, text)
        held.calls += commit.calls
        for call in commit.calls:
            self._by_key.setdefault(call.key, []).append((commit.thread, call))
        self._heads[commit.thread] = commit.head
        return True

    def scan(self, query: Query) -> list[Row]:
        end = None if query.limit is None else min(query.offset + query.limit, LAST)
        with self._lock:
            return list(islice(self._matches(query), query.offset, end))

    def count(self, query: Query) -> int:
        with self._lock:
            return sum(1 for _ in self._matches(query))

    def texts(self, thread: str, hashes: Sequence[str] | None = None) -> dict[str, str]:
        with self._lock:
            held = self._threads[thread].texts
            return dict(held) if hashes is None else {key: held[key] for key in hashes if key in held}

    def hashes(self, thread: str) -> list[str]:
        return list(self.texts(thread))

    def calls(self, thread: str, *, after: int = 0, ids: Sequence[str] | None = None) -> list[CallRow]:
        with self._lock:
            later, wanted = self._threads[thread].calls[after:], set(ids or ())
        return later if ids is None else [call for call in later if call.id in wanted]

    def find_calls(self, key: str, thread: str | None = None) -> list[tuple[str, CallRow]]:
        with self._lock:
            return [found for found in self._by_key.get(key, ()) if thread in (None, found[0])]

    def _matches(self, query: Query) -> Iterable[Row]:
        held, choices = self._threads[query.thread], []
        if query.ids is not None:
            choices.append({held.seqs[id] for id in query.ids if id in held.seqs})
        if query.seqs is not None:
            choices.append(held.rows.keys() & query.seqs)
        if query.spans is not None:
            choices.append(set())
            for branch, first, last in query.spans:
                seqs = held.branches.get(branch, [])
                choices[-1].update(seqs[bisect.bisect_left(seqs, first) : bisect.bisect_right(seqs, last)])
        ordered = sorted(set.intersection(*choices) if choices else held.rows, reverse=query.newest_first)
        rows: Iterable[Row] = map(held.rows.__getitem__, ordered)
        if (query.step, query.within, query.status) != (None,) * 3 or query.through or query.notable:
            rows = (row for row in rows if _meets(query, row))
        if query.text:
            wanted = [*needles(query.text), *query.hashes]
            rows = (row for row in rows if any(map(_searched(row).__contains__, wanted)))
        return rows


def _meets(query: Query, row: Row) -> bool:
    statuses, step = (row.status, row.outcome), row.step
    return (
        query.step in (None, step)
        and (query.within is None or (step is not None and step.startswith(query.within)))
        and (not query.through or (step is not None and query.through in f"{step}/"))
        and (query.status is None or query.status in statuses)
        and (not query.notable or any(status in NOTABLE for status in statuses))
    )


def _searched(row: Row) -> str:
    """A run's keyframe repeats old values, so a search that looked in it would find the wrong entries."""
    data = row.data if row.base != row.seq or row.reason in (None, "started", "edited") else ""
    return lowered("\0".join(filter(None, (row.id, row.reason, row.step, row.changed, row.meta, row.record, data))))

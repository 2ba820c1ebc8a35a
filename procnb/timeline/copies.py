"""DuckDB's SQL over a store that is not DuckDB: a copy in memory, which each query brings up to date."""

from __future__ import annotations

import re
import threading
import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

from procnb.timeline.index import Index
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Commit, Head, Span, Store
from procnb.timeline.stores.duckdb_base import DuckDBStore
from procnb.timeline.stores.duckdb_memory import SqlCopy

if TYPE_CHECKING:
    import pandas as pd

KEPT = 4  # copies; each has a connection and threads of its own
_SOURCE = re.compile(r'"source":"([0-9a-f]{16})"')
_copies: weakref.WeakKeyDictionary[Store, _Copy] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def query(store: Store, sql: str, params: Any) -> pd.DataFrame:
    if isinstance(store, DuckDBStore):
        return store.query(sql, params)
    with _lock:
        copy = _copies[store] = _copies.pop(store) if store in _copies else _Copy()
        for oldest in list(_copies)[:-KEPT]:
            del _copies[oldest]
    with copy.lock:
        copy.refresh(store)
        return copy.store.query(sql, params)


class _Copy:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._empty()

    def _empty(self) -> None:
        self.store = SqlCopy()
        self._heads: dict[str, Head] = {}
        self._texts: dict[str, set[str]] = {}

    def refresh(self, source: Store) -> None:
        if not self._heads.keys() <= (heads := source.heads()).keys():  # the store was emptied
            self._empty()
        readers = [Reader(source, name, {}) for name, head in heads.items() if self._heads.get(name) != head]
        commits = [reader.steadily(partial(self._news, reader, heads[reader.thread])) for reader in readers]
        if commits:
            self.store.commit_all(commits)
        for commit in commits:
            self._heads[commit.thread] = commit.head
            self._texts.setdefault(commit.thread, set()).update(commit.texts)

    def _news(self, reader: Reader, head: Head) -> Commit:
        """Rows are read after their head. Those that are newer than it are left for the next time."""
        thread, known = reader.thread, self._texts.get(reader.thread, set())
        old, new = Index.read(self._heads.get(thread)), Index.read(head)
        grown = [name for name, line in new.lines.items() if line.head and line.head.seq > old.seq]
        stale: list[int] = []
        if old.rev is None:
            rows = [row for row in reader.rows(heavy=True) if row.seq <= new.seq]
        elif old.removals == new.removals:
            rows = reader.rows(spans=[Span(name, old.seq + 1, new.seq) for name in grown], heavy=True) if grown else []
        else:  # a removal also rewrites the children of what it removes
            readers = Reader(self.store, thread, {}), reader
            held, now = (
                {(r.seq, r.id, r.parent_id, r.base) for r in one.rows() if r.seq <= new.seq} for one in readers
            )
            stale = [seq for seq, *_ in held - now] + list(range(new.seq + 1, old.seq + 1))
            rows = reader.rows(seqs=[seq for seq, *_ in now - held], heavy=True)
        calls = reader.store.calls(thread, after=old.calls)[: new.calls - old.calls] if new.calls > old.calls else []
        bodies = [*(text for row in rows for text in (row.data, row.record)), *(call.record for call in calls)]
        sources = {key for row in rows for key in _SOURCE.findall(row.record or "")} - known
        texts = reader.parts(bodies, known) | (reader.store.texts(thread, sorted(sources)) if sources else {})
        return Commit(thread, old.rev, head, rows, stale, texts, calls)

"""DuckDB's SQL over a store that is not DuckDB: a copy in memory, kept until a thread's rev changes."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from procnb.timeline.stores.base import Commit, Query, Store
from procnb.timeline.stores.duckdb_memory import MemoryStore

if TYPE_CHECKING:
    import pandas as pd


class Copy:
    def __init__(self) -> None:
        self._memory = MemoryStore()
        self._lock = threading.Lock()

    def query(self, source: Store, sql: str, params: Any) -> pd.DataFrame:
        with self._lock:
            self._refresh(source)
            return self._memory.query(sql, params)

    def _refresh(self, source: Store) -> None:
        heads, held = source.heads(), self._memory.heads()
        if not held.keys() <= heads.keys():  # the store was emptied
            self._memory, held = MemoryStore(), {}
        for thread, head in heads.items():
            old = held.get(thread)
            if old != head:
                # Rows are read after their head, so they are never older than the rev that they are kept under.
                rows = source.scan(Query(thread, heavy=True))
                stale = [row.seq for row in self._memory.scan(Query(thread))] if old else []
                self._memory.commit(Commit(thread, old.rev if old else None, head, rows, stale, source.texts(thread)))
                if stale:
                    self._memory.compact()

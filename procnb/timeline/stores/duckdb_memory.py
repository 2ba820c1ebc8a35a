"""DuckDB in memory: where SQL runs for the stores that are not DuckDB."""

from __future__ import annotations

from procnb.timeline.stores.base import Head
from procnb.timeline.stores.duckdb_base import DuckDBStore


class SqlCopy(DuckDBStore):
    name = "The copy that SQL runs on"
    durable = False

    def open(self) -> None:
        """Connecting takes tens of milliseconds, so it waits for the first write."""

    def heads(self, thread: str | None = None) -> dict[str, Head]:
        return super().heads(thread) if self._connection else {}

    def compact(self) -> None:
        with self._session():
            self._run("CHECKPOINT store")

    def close(self) -> None:
        """It is freed when nothing refers to it."""

    def _prepare(self) -> None:
        self._run("SET temp_directory = ''; ATTACH ':memory:' AS store")
        self._create_tables(self.db)

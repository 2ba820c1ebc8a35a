"""What the two DuckDB stores share: a locked-down connection, transactions, and users' queries."""

from __future__ import annotations

import json
import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from procnb.errors import TimelineError
from procnb.timeline.stores import sql_views
from procnb.timeline.stores.duckdb_exit import gate
from procnb.timeline.stores.relational import TABLES, RelationalStore

if TYPE_CHECKING:
    import duckdb
    import pandas as pd

_CONFIG: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
THREADS = _CONFIG["threads"] = min(os.cpu_count() or 1, 4)


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class DuckDBStore(RelationalStore):
    db = "store.main."
    _gate = gate  # for `__del__`, which may outlive this module's globals

    def __init__(self) -> None:
        self._lock = self._gate.lock()
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._views_for = 0  # the format that the connection's views were made for

    def __del__(self) -> None:
        self._gate.free(self, "_connection")

    def query(self, sql: str, params: Any) -> pd.DataFrame:
        import duckdb
        import pandas  # noqa: F401  (it is slow to load, so not while the file is held)

        if not isinstance(sql, str):
            raise TypeError(f"sql() takes a query as a string, not {sql!r}.")
        with self._session():
            connection = self._connect()
            if self._views_for != self.format:
                # Ours, not the file's: a stranger's view could be anything.
                for statement in sql_views.definitions("memory.main.", self.db, self.format):
                    self._run(statement)
                self._views_for = self.format
            try:
                kinds = [statement.type for statement in connection.extract_statements(sql)]
                if kinds not in ([duckdb.StatementType.SELECT], [duckdb.StatementType.EXPLAIN]):
                    raise ValueError(
                        "sql() takes one SELECT; a PIVOT must list its values, as in ON status IN ('done', 'failed'). "
                        "To remove entries, use thread.prune or thread.delete."
                    )
                with self._transaction("READ ONLY"):
                    return connection.execute(sql, params).df()
            except duckdb.Error as error:
                if isinstance(error, (duckdb.IOException, duckdb.FatalException, duckdb.InternalException)):
                    raise
                known = "The views: entries, branches, activations, events, tool_calls, model_calls, scores, contents."
                raise ValueError(f"{error}\n{known}") from None

    def _connect(self) -> duckdb.DuckDBPyConnection:
        if self._connection is None:
            import duckdb

            self._connection, self._views_for = duckdb.connect(config=_CONFIG), 0
            self._gate.opened(self, self._connection)
            self._prepare()
            self._run("SET enable_progress_bar = false; SET enable_external_access = false")
        return self._connection

    @abstractmethod
    def _prepare(self) -> None:
        """Set up a new connection, before it is locked down."""

    @contextmanager
    def _errors(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except TimelineError:
            raise
        except (duckdb.Error, OSError) as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> TimelineError:
        return TimelineError(f"{self.name} failed: {error}")

    @contextmanager
    def _session(self, *, write: bool = False) -> Iterator[None]:
        with self._lock, self._errors():
            if write:
                with self._transaction():
                    yield
            else:
                yield

    @contextmanager
    def _transaction(self, mode: str = "") -> Iterator[None]:
        import duckdb

        try:
            self._run(f"BEGIN TRANSACTION {mode}")
            yield
            self._run("COMMIT")
        except BaseException:
            with suppress(duckdb.Error):  # a failed commit has rolled back already
                self._run("ROLLBACK")
            raise

    def _run(self, sql: str, params: Sequence[Any] = ()) -> list[Any]:
        return self._connect().execute(sql, params).fetchall()

    def _insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        # One JSON parameter is some thirty times faster than a parameter for each value.
        kinds = [column.split(" ", 1)[1] for column in TABLES[table].split(", ")]
        columns = ", ".join(f"CAST(r[{i}] AS {kind})" for i, kind in enumerate(kinds, 1))
        sql = (
            f"INSERT INTO {self.db}{table} SELECT {columns} FROM (SELECT unnest(from_json(?, '[[\"VARCHAR\"]]')) AS r)"
        )
        self._run(sql, [json.dumps(rows, ensure_ascii=False)])

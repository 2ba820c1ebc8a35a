"""A SQLite file. It keeps the rollback journal and connects for each use, so between uses nothing is open:
the one file is whole, and may be copied, and the process may fork."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from procnb.errors import TimelineError
from procnb.timeline.stores.base import FORMAT, check_format
from procnb.timeline.stores.relational import IS_NOTABLE, SEARCHED, RelationalStore, Term, tables_of
from procnb.timeline.stores.searching import lowered, needles

_INDEXES = (
    "UNIQUE INDEX procnb_threads_name ON procnb_threads (thread)",
    "UNIQUE INDEX procnb_texts_hash ON procnb_texts (thread, hash)",
    "UNIQUE INDEX procnb_rows_seq ON procnb_rows (thread, seq)",
    "UNIQUE INDEX procnb_rows_id ON procnb_rows (thread, id)",
    "INDEX procnb_rows_branch ON procnb_rows (thread, branch, seq)",
    f"INDEX procnb_rows_notable ON procnb_rows (thread, seq) WHERE {IS_NOTABLE}",
)
_CALL_INDEXES = (
    "UNIQUE INDEX procnb_calls_seq ON procnb_calls (thread, seq)",
    "INDEX procnb_calls_id ON procnb_calls (id)",
    "INDEX procnb_calls_key ON procnb_calls (key)",
)


class SqliteStore(RelationalStore):
    is_file = True

    def __init__(self, path: str, timeout: float) -> None:
        self.name, self._timeout = path, timeout
        self._local = threading.local()

    def open(self) -> None:
        folder = os.path.dirname(self.name)
        if not os.path.isdir(folder):
            raise TimelineError(f"Cannot open {self.name}: the folder {folder} does not exist. Make it first.")
        if os.path.isdir(self.name):
            raise TimelineError(f"{self.name} is a folder. Name a file in it, such as timeline.sqlite.")
        if os.path.isfile(self.name) and os.path.getsize(self.name) == 1:  # SQLite would take it for an empty file
            raise self._not_a_database()
        with self._session():
            pass

    def compact(self) -> None:
        with self._session():
            self._run("COMMIT")
            self._run("VACUUM")

    def close(self) -> None:
        """Nothing is open."""

    @contextmanager
    def _session(self, *, write: bool = False) -> Iterator[None]:
        try:
            with closing(sqlite3.connect(self.name, timeout=self._timeout, isolation_level=None)) as connection:
                self._local.connection = connection
                connection.create_function("procnb_contains", -1, _contains)
                self._run("PRAGMA trusted_schema = OFF")
                self._run("BEGIN IMMEDIATE" if write else "BEGIN")
                if not self._exists():
                    self._create()
                yield
                connection.commit()  # closing without it rolls back
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def _exists(self) -> bool:
        """False for an empty database. Anything else but a timeline that we can read is refused."""
        found = self._run("SELECT name, type FROM sqlite_master")
        tables = {name for name, kind in found if kind == "table"}
        if "procnb_format" in tables:
            self.format = check_format(self._run("SELECT max(version) FROM procnb_format")[0][0], self.name)
        if found and not tables >= tables_of(self.format):
            raise TimelineError(f"{self.name} is a SQLite database, but not a timeline. Choose another path.")
        return bool(found)

    def _create(self) -> None:
        # A reader that turns into a writer is refused at once if another kernel writes. A new transaction waits.
        self._run("ROLLBACK")
        self._run("BEGIN IMMEDIATE")
        if not self._exists():
            self._create_tables("")
            for index in _INDEXES:
                self._run(f"CREATE {index}")
            self._fit_calls_table()
            self.format = FORMAT

    def _fit_calls_table(self) -> None:
        for index in _CALL_INDEXES:
            self._run(f"CREATE {index}")

    def _failure(self, error: sqlite3.Error) -> TimelineError:
        code = getattr(error, "sqlite_errorname", "")
        if code == "SQLITE_NOTADB":
            return self._not_a_database()
        if code.startswith("SQLITE_CORRUPT"):
            return TimelineError(f"{self.name} is cut short or damaged. Use a backup or an export. ({error})")
        if code.startswith("SQLITE_BUSY"):
            return TimelineError(
                f"{self.name} has been locked for {self._timeout:g} s. End the transaction that holds it, "
                "then try again."
            )
        return TimelineError(f"Cannot use {self.name}: {error}. Check the disk's space and the folder's permissions.")

    def _not_a_database(self) -> TimelineError:
        return TimelineError(
            f"{self.name} is not a SQLite timeline. Choose another path; for a DuckDB file, leave out sqlite:///."
        )

    def _run(self, sql: str, params: Sequence[Any] = ()) -> list[Any]:
        return list(self._local.connection.execute(sql, params))

    def _insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        self._local.connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def _contains(self, text: str) -> list[Term]:
        return [(f"procnb_contains(?, {', '.join(SEARCHED)})", [needle]) for needle in needles(text)]


def _contains(needle: str, *columns: str | None) -> bool:
    """SQLite's own lower() knows only ASCII."""
    return needle in lowered("\0".join(filter(None, columns)))

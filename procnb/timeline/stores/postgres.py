"""A PostgreSQL database, through one psycopg connection."""

from __future__ import annotations

import os
import selectors
import threading
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from procnb.errors import TimelineError
from procnb.timeline.stores.address import Address, raise_alone
from procnb.timeline.stores.base import FORMAT, check_format
from procnb.timeline.stores.relational import IS_NOTABLE, SEARCHED, TABLES, RelationalStore, Term, tables_of
from procnb.timeline.stores.searching import capitals, needles

COMPACT_TIMEOUT = 600.0  # seconds; the server says nothing while it rewrites a table
_LOCKS = 0x70726F63  # the first half of our advisory locks' keys
_KEY = 200  # characters of a name that are indexed, since a B-tree refuses a key over about 2,700 bytes
_THREAD = f"left(thread, {_KEY})"
_INDEXES = (
    "INDEX procnb_threads_name ON procnb_threads USING hash (thread)",
    "INDEX procnb_texts_thread ON procnb_texts USING hash (thread)",
    f"INDEX procnb_rows_seq ON procnb_rows ({_THREAD}, seq)",
    # Unique, so that a commit which timed out but lands late cannot be stored again by its retry.
    "UNIQUE INDEX procnb_rows_id ON procnb_rows (id, hashtextextended(thread, 0))",
    f"INDEX procnb_rows_branch ON procnb_rows ({_THREAD}, left(branch, {_KEY}), seq)",
    f"INDEX procnb_rows_notable ON procnb_rows ({_THREAD}, seq) WHERE {IS_NOTABLE}",
)
_NEW_INDEXES = (  # since format 2
    "INDEX procnb_texts_hash ON procnb_texts (hash)",
    f"INDEX procnb_calls_seq ON procnb_calls ({_THREAD}, seq)",
    "UNIQUE INDEX procnb_calls_id ON procnb_calls (id, hashtextextended(thread, 0))",
    "INDEX procnb_calls_key ON procnb_calls (key)",
)


class _Silence(psycopg.OperationalError):
    """The server is there, but does not answer."""


class _Connection(psycopg.Connection[Any]):
    """libpq has no timeout for a reply, and a frozen server enforces no statement_timeout."""

    patience: float

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._impatient(gen), *args, **kwargs)

    def _impatient(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        try:
            wanted = next(exchange)
            while True:
                with selectors.DefaultSelector() as selector:
                    selector.register(self.fileno(), wanted)
                    if not selector.select(self.patience):
                        raise _Silence(f"no answer for {self.patience:g} s")
                wanted = exchange.send((yield wanted))
        except StopIteration as done:
            return done.value


class PostgresStore(RelationalStore):
    def __init__(self, address: Address) -> None:
        self.name, self._address = address.name, address
        try:
            given = conninfo_to_dict(address.url)
        except (psycopg.Error, UnicodeError):
            raise_alone(address.malformed())
        defaults = {"connect_timeout": round(max(address.connect_timeout, 2)), "fallback_application_name": "procnb"}
        self._options: dict[str, Any] = defaults | given | {"client_encoding": "UTF8"}
        self._lock = threading.RLock()
        self._connection: _Connection | None = None
        self._pid = os.getpid()
        self._idle = False  # the connection is from an earlier session, and may have died since

    def open(self) -> None:
        with self._session():
            self.close()  # connecting is what checks the tables
            self._connect()

    def compact(self) -> None:
        with self._session():
            owned = "SELECT bool_and(pg_has_role(relowner, 'USAGE')) FROM pg_class WHERE oid = ANY(?::regclass[])"
            if not self._run(owned, [sorted(tables_of(self.format))])[0][0]:  # VACUUM would only warn, and skip them
                raise TimelineError(
                    f"Cannot compact {self.name}: only the owner of its tables may. Connect as that role."
                )
            connection = self._connect()
            connection.patience = max(COMPACT_TIMEOUT, self._address.timeout)
            self._run(f"VACUUM (FULL, ANALYZE) {', '.join(tables_of(self.format))}")
            connection.patience = self._address.timeout

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection is not None and self._pid == os.getpid():  # a forked child leaves its parent's alone
                connection.close()

    def __del__(self) -> None:
        if hasattr(self, "_pid"):
            self.close()

    @contextmanager
    def _session(self, *, write: bool = False) -> Iterator[None]:
        with self._lock:
            if self._pid != os.getpid():
                self.close()
            self._idle = self._connection is not None
            try:
                if write:
                    self._begin()
                yield
                if write:
                    self._run("COMMIT")
            except BaseException as error:
                self.close()  # which rolls back, whatever state the exchange was left in
                if isinstance(error, psycopg.Error):
                    raise_alone(self._address.failure(error, _advice(error)))
                raise

    def _begin(self) -> None:
        # The level lets us see what the lock's last holder wrote. The timeout frees the lock of a frozen kernel.
        self._run("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '60s'")

    def _revs(self, threads: Sequence[str]) -> dict[str, str]:
        # A row lock would not do: a new thread has no row. Taking them in order keeps two writers from a deadlock.
        keys = sorted({zlib.crc32(thread.encode()) >> 1 for thread in threads})
        self._run(f"SELECT pg_advisory_xact_lock({_LOCKS}, key) FROM unnest(?::int[]) AS key", [keys])
        return super()._revs(threads)

    def _upgrade(self) -> None:
        if self.format < FORMAT:
            self._run(f"SELECT pg_advisory_xact_lock({_LOCKS}, -1)")
            self._exists()  # another kernel may have done it
            super()._upgrade()

    def _fit_calls_table(self) -> None:
        for index in _NEW_INDEXES:
            self._run(f"CREATE {index}")
        for table in TABLES:  # a published table needs an identity, and a thread's name may be too long for a key
            self._run(f"ALTER TABLE {table} REPLICA IDENTITY FULL")

    def _has_calls(self) -> bool:
        self._run("SELECT 1")
        return self.format > 1 or (self._exists() and self.format > 1)

    def _connect(self) -> _Connection:
        if self._connection is None:
            try:
                # No prepared statements: a pooler may not keep them, and their generic plans miss our indexes.
                connection = _Connection.connect(autocommit=True, prepare_threshold=None, **self._options)
            except UnicodeError as error:  # from a host name that cannot be one
                raise psycopg.OperationalError(str(error)) from None
            self._connection, self._pid, self._idle = connection, os.getpid(), False
            connection.patience = self._address.timeout
            connection.execute("SET extra_float_digits = 3")  # with fewer, a time would come back rounded
            if not self._exists():
                self._create()
        return self._connection

    def _exists(self) -> bool:
        """False if none of our tables is there. The database may hold any others."""
        encoding = self._connect().info.parameter_status("server_encoding")
        if encoding != "UTF8":
            raise TimelineError(f"{self.name} has the encoding {encoding}. Use a database made with ENCODING 'UTF8'.")
        sql = "SELECT relname FROM pg_class WHERE relname = ANY(?) AND pg_table_is_visible(oid)"
        tables = {name for (name,) in self._run(sql, [list(TABLES)])}
        if "procnb_format" in tables:
            self.format = check_format(self._run("SELECT max(version) FROM procnb_format")[0][0], self.name)
        if tables and tables != tables_of(self.format):
            raise TimelineError(
                f"{self.name} has {', '.join(sorted(tables))}, but is not a timeline. Choose another database."
            )
        return bool(tables)

    def _create(self) -> None:
        self._begin()
        self._run(f"SELECT pg_advisory_xact_lock({_LOCKS}, -1)")
        if not self._exists():
            self._create_tables("")
            for index in _INDEXES:
                self._run(f"CREATE {index}")
            self._fit_calls_table()
            self.format = FORMAT
        self._run("COMMIT")

    def _run(self, sql: str, params: Sequence[Any] = ()) -> list[Any]:
        connection, idle, self._idle = self._connect(), self._idle, False
        try:
            cursor = connection.execute(sql.replace("?", "%s"), params or None)
        except psycopg.Error:
            if not (idle and connection.broken):
                raise
            self.close()  # a session starts with a read or BEGIN, so it is safe to send that again
            return self._run(sql, params)
        return cursor.fetchall() if cursor.description else []

    def _insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._connect().cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        if len(rows) >= 5000:  # after an import, the planner would go by the old size until autovacuum came round
            self._run(f"ANALYZE (SKIP_LOCKED) {table}")

    def _named(self, column: str, name: str) -> Term:
        if len(name) < _KEY:
            return f"left({column}, {_KEY}) = ?", [name]
        return f"left({column}, {_KEY}) = ? AND {column} = ?", [name[:_KEY], name]

    def _contains(self, text: str) -> list[Term]:
        # What lower() does beyond ASCII depends on the database's locale, so those letters are replaced by name.
        pairs = capitals(text)
        lowered = "replace(" * len(pairs) + 'lower(({}) COLLATE "C")' + ", ?, ?)" * len(pairs)
        letters = [letter for pair in pairs for letter in pair]
        return [
            (f"strpos({lowered.format(column)}, ?) > 0", [*letters, needle])
            for needle in needles(text)
            for column in SEARCHED
        ]


def _advice(error: psycopg.Error) -> str:
    if isinstance(error, _Silence):
        return "Check the server; if it is only slow, add ?timeout=SECONDS to the URL."
    if isinstance(error, psycopg.OperationalError) and not (error.sqlstate or "").startswith(("54", "55")):
        return "Check that the server is running and has room, and the URL's host, port, database, user and password."
    return (
        "Check that the user may create and change the procnb_ tables, and that nothing else has changed them. "
        "After an upgrade of procnb, their owner must be the first to save."
    )

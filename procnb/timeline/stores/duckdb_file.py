"""A DuckDB file. An open file locks out every other process, so it is attached only for as long as it is used."""

from __future__ import annotations

import glob
import itertools
import json
import os
import random
import re
import secrets
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

from procnb.errors import TimelineError
from procnb.timeline.stores import sql_views
from procnb.timeline.stores.base import FORMAT, CallRow, Commit, Head, Row, check_format, if_free
from procnb.timeline.stores.duckdb_base import THREADS, DuckDBStore, quoted
from procnb.timeline.stores.relational import TABLES, tables_of

LOCK_PATIENCE = 10.0  # seconds
LEASE = 2.0  # for how long hurried commits may keep the file before others get a turn
OTHERS_TURN = 0.03  # seconds
QUICK = 0.01  # seconds
# A checkpoint may rewrite a table's last row group, so a large one would make each write slower than the last.
_OPTIONS = "TYPE duckdb, ROW_GROUP_SIZE 2048"
_NEW_FILE = f"({_OPTIONS}, STORAGE_VERSION 'v1.5.0', BLOCK_SIZE 16384)"  # it starts small
BYTES_PER_ROW = 2**18  # of the file, for each row that is written between two merges of its row groups
LARGE_WRITE = 2**22  # characters
_HEADERS = 3 * 4096  # bytes before the first block
_jitter = random.SystemRandom()


class FileStore(DuckDBStore):
    is_file = True

    def __init__(self, path: str) -> None:
        super().__init__()
        self.name = self._path = path
        self._scratch = f"{path}.{secrets.token_hex(4)}.tmp"
        self._leased_at: float | None = None
        self._quick = False  # the last hurried commit was
        self._leased_revs: dict[str, str | None] = {}  # true while the lease lasts
        self._row_count = 0  # true while the file is attached
        self._attached: Literal["read", "write"] | None = None
        self._keepers: set[object] = set()  # see `kept_open`
        self._turn: threading.Timer | None = None  # lets go of a file that is kept open

    def open(self) -> None:
        folder = os.path.dirname(self._path)
        if not os.path.isdir(folder):
            raise TimelineError(f"Cannot open {self.name}: the folder {folder} does not exist. Make it first.")
        if "?" in self._path:
            raise TimelineError(f"Cannot open {self.name}: DuckDB takes a ? for a URL's query. Use a path without one.")
        if os.path.isdir(self._path):
            raise TimelineError(f"{self.name} is a folder. Name a file in it, such as timeline.duckdb.")
        with self._session():
            self._check_length()
        if os.path.exists(f"{self._path}.wal") and os.access(self._path, os.W_OK):
            with self._lock, self._errors():  # a writer was killed, and a copy of the file alone would lack its work
                self.rest()
                self._attach(write=True)
                self._run("CHECKPOINT store")
                self._detach()

    def commit_all(self, commits: Sequence[Commit], *, hurry: bool = False) -> list[bool]:
        if not hurry or self.format < FORMAT or any(commit.remove for commit in commits):
            return super().commit_all(commits)
        # An INSERT costs by the column, so a whole commit goes into one, and is unpacked when the lease ends.
        with self._lock, self._errors():
            if self._leased_at is not None and time.monotonic() - self._leased_at > LEASE:
                self.rest()
                self._detach()
                time.sleep(OTHERS_TURN)
            if self._leased_at is None:
                self._attach(write=True)
                self._leased_at, self._leased_revs = time.monotonic(), {}
                self._run("PRAGMA disable_optimizer; SET threads = 1")
                self._run(f"PREPARE to_tail AS INSERT INTO {self.db}procnb_tail VALUES (?)")
            revs = self._leased_revs
            if unknown := [commit.thread for commit in commits if commit.thread not in revs]:
                revs |= dict.fromkeys(unknown) | self._revs(unknown)
            outcomes = [revs[commit.thread] == commit.expected for commit in commits]
            fitting = list(itertools.compress(commits, outcomes))
            lines = "\n".join(json.dumps([c.thread, c.expected, c.head, c.add, c.texts, c.calls]) for c in fitting)
            began = time.monotonic()
            if fitting:
                self._run(f"EXECUTE to_tail({quoted(lines)})")  # a bound parameter would have it planned each time
            revs |= {commit.thread: commit.head.rev for commit in fitting}
            self._quick = time.monotonic() - began < QUICK
        return outcomes

    def _fit_calls_table(self) -> None:
        self._run(f"CREATE OR REPLACE TABLE {self.db}procnb_calls ({_compressed('procnb_calls')})")

    def _renew_views(self) -> None:
        self._define_views("store")

    def _define_views(self, database: str) -> None:
        self._run(f"USE {database}")  # so that its views name no database, and work under any alias
        for statement in sql_views.definitions("", "", FORMAT):
            self._run(statement)
        self._run("USE memory")

    @contextmanager
    def at_hand(self) -> Iterator[bool]:
        with if_free(self._lock) as free:
            since = self._leased_at
            yield free and self._quick and since is not None and time.monotonic() - since < LEASE - 0.1

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """It stays attached for at most a LEASE at a time, so that other processes get their turns."""
        self._keepers.add(keeper := object())
        try:
            yield
        finally:
            self._keepers.discard(keeper)
            if not self._keepers and self._turn:
                self._let_go()

    def _let_go(self, pause: float = 0.0) -> None:
        with self._lock, suppress(TimelineError), self._errors():  # the next use meets the same error, and reports it
            self.rest()
            self._detach()
            time.sleep(pause)

    def _detach(self) -> None:
        self._forget_attachment()
        if self._connection is not None:
            self._run("DETACH DATABASE IF EXISTS store")

    def _forget_attachment(self) -> None:
        if self._turn:
            self._turn.cancel()
        self._attached = self._turn = None

    def rest(self) -> None:
        with self._lock:
            if self._leased_at is not None:
                with self._session():
                    pass

    def compact(self) -> None:
        with self._lock, self._errors():
            self.rest()
            self._attach(write=True)
            self._run("CHECKPOINT store")
            # Copies left by a compact that was killed still hold the text that this one is to erase.
            for stale in glob.glob(f"{glob.escape(self._path)}.{'[0-9a-f]' * 8}.tmp*"):
                os.remove(stale)
            with self._scratch_file():
                self._run("COPY FROM DATABASE store TO scratch; CHECKPOINT scratch")
                shutil.copymode(self._path, self._scratch)
                self._swap()

    def _swap(self) -> None:
        try:
            os.replace(self._scratch, self._path)  # both are locked, so nobody writes to either in between
        except PermissionError:  # Windows replaces no file that is open
            before = os.stat(self._path).st_mtime_ns
            self._run("DETACH scratch; DETACH store")
            if os.stat(self._path).st_mtime_ns != before:
                raise TimelineError(f"Another kernel wrote to {self.name} just now. Call compact() again.") from None
            os.replace(self._scratch, self._path)
        self._detach()

    def close(self) -> None:
        with self._lock:
            self.rest()
            self._disconnect()

    def _disconnect(self) -> None:
        self._forget_attachment()
        connection, self._connection, self._leased_at = self._connection, None, None
        if connection is not None:
            connection.close()

    def _prepare(self) -> None:
        ends = ("", ".wal", ".wal.checkpoint", ".wal.recovery", ".checkpoint.wal", ".recovery.wal")
        allowed = ", ".join(quoted(path + end) for path in (self._path, self._scratch) for end in ends)
        self._run(f"SET temp_directory = ''; SET allowed_paths = [{allowed}]")

    def _failure(self, error: Exception) -> TimelineError:
        import duckdb

        with suppress(duckdb.Error):
            self._disconnect()  # after an I/O error, DuckDB refuses to go on
        text = str(error).splitlines()[0]
        if "not a valid DuckDB" in text:
            return TimelineError(
                f"{self.name} is not a timeline. Choose another path. For a JSONL export, use import_jsonl; "
                "for a SQLite store, sqlite:///path."
            )
        if "WAL" in text and os.path.exists(f"{self._path}.wal"):
            return TimelineError(
                f"{self.name} does not fit the log beside it, {self.name}.wal. If you have put a backup in the file's "
                f"place, move that log away. ({text})"
            )
        if any(sign in text for sign in ("Could not read", "Corrupt", "Serialization Error")):
            return TimelineError(f"{self.name} is cut short or damaged. Use a backup or an export. ({text})")
        return TimelineError(f"Cannot use {self.name}: {text}. Check the disk's space and the folder's permissions.")

    @contextmanager
    def _session(self, *, write: bool = False) -> Iterator[None]:
        with self._lock, self._errors():
            try:
                if self._leased_at is None:
                    self._attach(write=write)
                else:
                    self._leased_at = None
                    self._run(f"PRAGMA enable_optimizer; SET threads = {THREADS}")
                    self._unpack_tail()
                with super()._session(write=write):
                    yield
            finally:
                if not (self._keepers and self._attached):
                    self._detach()
                elif self._turn is None:
                    self._turn = threading.Timer(LEASE, self._let_go, [OTHERS_TURN])
                    self._turn.daemon = True
                    self._turn.start()

    def _apply(self, commits: Sequence[Commit]) -> None:
        """Each write begins a row group, which takes a block or more. Merging those rewrites all that they hold.

        So the larger the file, the more rows come between merges. Neither the spare blocks nor the rewriting then
        outgrow the data. A large write wastes next to nothing, so it sets off no merge.
        """
        super()._apply(commits)
        sizes = [row.size for commit in commits for row in commit.add]
        sizes += [len(call.record) for commit in commits for call in commit.calls]
        size = sum(sizes) + sum(len(text) for commit in commits for text in commit.texts.values())
        between = 1 << (os.path.getsize(self._path) // BYTES_PER_ROW).bit_length()
        due = self._row_count % between + len(sizes) >= between
        if due and size < LARGE_WRITE:
            self._run("RESET max_vacuum_tasks")
        self._row_count += len(sizes)

    def _attach(self, *, write: bool) -> None:
        if self._attached == "write" or (self._attached and not write):
            return
        if self._attached:
            self._detach()
        self._take_lock(write)
        try:
            self._run("SET max_vacuum_tasks = 0")
            self._check()
            if self._run(f"SELECT 1 FROM {self.db}procnb_tail LIMIT 1"):  # a writer died during its lease
                if not write:
                    self._run("DETACH store")
                    self._take_lock(True)
                self._unpack_tail()
            self._attached = "write" if write else "read"
        except BaseException:
            self._disconnect()
            raise

    def _take_lock(self, write: bool) -> None:
        import duckdb

        deadline = time.monotonic() + LOCK_PATIENCE
        while True:
            if not os.path.exists(self._path) or not os.path.getsize(self._path):
                self._create()
            inode = os.stat(self._path).st_ino
            try:
                self._run(f"ATTACH {quoted(self._path)} AS store ({_OPTIONS}{'' if write else ', READ_ONLY'})")
            except duckdb.Error as error:
                # These are DuckDB's own words. Windows gives the cause in the user's language, so it is not looked at.
                in_use = "Cannot open file" in str(error) and os.access(self._path, os.W_OK if write else os.R_OK)
                if not (in_use and ".wal" not in str(error)) and not re.search("set lock|handle conflict", str(error)):
                    raise
                if time.monotonic() > deadline:
                    raise TimelineError(
                        f"{self.name} has been locked for {LOCK_PATIENCE:g} s. Close the DuckDB connection that "
                        f"holds it, then try again. ({str(error).splitlines()[0]})"
                    ) from None
                time.sleep(_jitter.uniform(0.002, 0.025))
                continue
            if os.stat(self._path).st_ino == inode:
                return
            self._run("DETACH store")  # another process compacted it meanwhile

    def _check(self) -> None:
        # These must be tables: a view of the same name would run the file's own SQL.
        tables = dict(self._run("SELECT table_name, estimated_size FROM duckdb_tables() WHERE database_name = 'store'"))
        if "procnb_format" in tables:
            self.format = check_format(self._run(f"SELECT max(version) FROM {self.db}procnb_format")[0][0], self.name)
        if not tables.keys() >= {*tables_of(self.format), "procnb_tail"}:
            raise TimelineError(f"{self.name} is a DuckDB database, but not a timeline. Choose another path.")
        self._row_count = tables["procnb_rows"] + tables.get("procnb_calls", 0)

    def _check_length(self) -> None:
        """DuckDB opens a file that has lost its end, and fails only when a query reaches that far."""
        [(size, blocks)] = self._run(
            "SELECT block_size, total_blocks FROM pragma_database_size() WHERE database_name = 'store'"
        )
        whole = (os.path.getsize(self._path) - _HEADERS) // size
        for table in tables_of(self.format) if whole < blocks else ():  # the missing blocks may be free ones
            used = f"list_append(additional_block_ids, block_id) AS ids FROM pragma_storage_info('{self.db}{table}')"
            if self._run(f"SELECT 1 FROM (SELECT {used}) WHERE list_max(ids) >= {whole} LIMIT 1"):
                raise TimelineError(f"{self.name} is cut short or damaged. Use a backup or an export.")

    def _create(self) -> None:
        """Make the file under another name, so that nobody ever sees half of it."""
        with self._scratch_file():
            self._run("BEGIN")
            self._create_tables("scratch.")
            for table in TABLES.keys() - {"procnb_format"}:
                self._run(f"CREATE OR REPLACE TABLE scratch.{table} ({_compressed(table)})")
            self._run("CREATE TABLE scratch.procnb_tail (packed TEXT)")
            self._define_views("scratch")
            self._run("COMMIT; DETACH scratch")
            if not os.path.exists(self._path):
                with suppress(FileNotFoundError):
                    os.remove(f"{self._path}.wal")  # the log of a deleted file must not be replayed into this one
            try:
                os.link(self._scratch, self._path)  # unlike a rename, it spares a file that someone just made
            except OSError:
                if not os.path.exists(self._path) or not os.path.getsize(self._path):
                    os.replace(self._scratch, self._path)

    @contextmanager
    def _scratch_file(self) -> Iterator[None]:
        try:
            self._run(f"ATTACH {quoted(self._scratch)} AS scratch {_NEW_FILE}")
            yield
            self._run("DETACH DATABASE IF EXISTS scratch")
        except BaseException:
            self._disconnect()
            raise
        finally:
            for path in (self._scratch, f"{self._scratch}.wal"):
                with suppress(FileNotFoundError):
                    os.remove(path)

    def _unpack_tail(self) -> None:
        merged: dict[str, tuple[str | None, list[Row], dict[str, str], list[CallRow]]] = {}
        heads: dict[str, Head] = {}
        with self._transaction():
            for (packed,) in self._run(f"SELECT packed FROM {self.db}procnb_tail ORDER BY rowid"):
                for thread, expected, head, add, new_texts, *more in map(json.loads, packed.split("\n")):
                    _, rows, texts, calls = merged.setdefault(thread, (expected, [], {}, []))
                    rows += map(Row._make, add)
                    texts |= new_texts
                    calls += map(CallRow._make, more[0] if more else ())
                    heads[thread] = Head(*head)
            self._apply([Commit(name, m[0], heads[name], m[1], (), m[2], m[3]) for name, m in merged.items()])
            self._run(f"DELETE FROM {self.db}procnb_tail")


def _compressed(table: str) -> str:
    """Left to itself, DuckDB does not compress a column that holds one long text."""
    return re.sub(r"\b(data|record|body) TEXT", r"\g<0> USING COMPRESSION zstd", TABLES[table])

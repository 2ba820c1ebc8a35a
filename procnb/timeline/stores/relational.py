"""What the SQL stores share: the tables, and the statements that read and change them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from procnb.timeline.stores.base import FORMAT, LIGHT, NOTABLE, CallRow, Commit, Head, Query, Row, Store
from procnb.timeline.stores.searching import needles, storable

_TYPES = {"seq": "BIGINT", "version": "BIGINT", "base": "BIGINT"}
_TYPES |= dict.fromkeys(("created_at", "duration_ms"), "DOUBLE PRECISION")
ROW_TYPES = {name: _TYPES.get(name, "TEXT") for name in Row._fields}
TABLES = {
    "procnb_format": "version BIGINT",
    "procnb_threads": "thread TEXT, rev TEXT, state TEXT",
    "procnb_rows": "thread TEXT, " + ", ".join(f"{name} {kind}" for name, kind in ROW_TYPES.items()),
    "procnb_texts": "thread TEXT, hash TEXT, body TEXT",
    "procnb_calls": "thread TEXT, seq BIGINT, id TEXT, key TEXT, record TEXT",
}


def tables_of(format: int) -> set[str]:
    return set(TABLES) - ({"procnb_calls"} if format < 2 else set())


SEARCHED = (
    *("id", "reason", "step", "changed", "meta", "record"),
    "CASE WHEN base <> seq OR reason IS NULL OR reason IN ('started', 'edited') THEN data END",
)
IS_NOTABLE = f"status IN {NOTABLE} OR outcome IN {NOTABLE}"
MAX_HASHES = 500  # large values that one search follows
Term = tuple[str, Sequence[Any]]  # a condition, and its parameters


class RelationalStore(Store):
    db = ""  # what goes before a table's name
    format = FORMAT  # as it was last read

    @abstractmethod
    def _session(self, *, write: bool = False) -> AbstractContextManager[object]:
        """Inside it `_run` works. With `write` it is one transaction, which no other writer of the thread overlaps."""

    @abstractmethod
    def _run(self, sql: str, params: Sequence[Any] = ()) -> list[Any]:
        """Run a statement whose parameters are marked `?`, and return its rows."""

    @abstractmethod
    def _insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        """Add rows, by the database's fastest way."""

    def _named(self, column: str, name: str) -> Term:
        """A row's thread or branch is this one, put so that an index can answer."""
        return f"{column} = ?", [name]

    def _contains(self, text: str) -> list[Term]:
        """A row holds the text if any of these is true."""
        return [(f"instr(lower({column}), ?) > 0", [needle]) for needle in needles(text) for column in SEARCHED]

    def _refers_to(self, key: str) -> Term:
        return " OR ".join(f"({column}) LIKE ?" for column in SEARCHED[-2:]), [f"%{key}%"] * 2

    def _create_tables(self, db: str) -> None:
        for table, columns in TABLES.items():
            self._run(f"CREATE TABLE {db}{table} ({columns})")
        self._run(f"INSERT INTO {db}procnb_format VALUES ({FORMAT})")

    def heads(self, thread: str | None = None) -> dict[str, Head]:
        where, params = ("", []) if thread is None else (" WHERE thread = ?", [thread])
        with self._session():
            found = self._run(f"SELECT thread, rev, state FROM {self.db}procnb_threads{where}", params)
        return {name: Head(rev, index) for name, rev, index in found}

    def commit_all(self, commits: Sequence[Commit], *, hurry: bool = False) -> list[bool]:
        with self._session(write=True):
            self._upgrade()
            revs = self._revs([commit.thread for commit in commits])
            self._apply([commit for commit in commits if revs.get(commit.thread) == commit.expected])
        return [revs.get(commit.thread) == commit.expected for commit in commits]

    def _upgrade(self) -> None:
        """Inside a transaction, so it happens whole or not at all. Earlier rows are valid as they are."""
        if self.format < FORMAT:
            if self.format < 2:
                self._run(f"CREATE TABLE {self.db}procnb_calls ({TABLES['procnb_calls']})")
                self._fit_calls_table()
            self._run(f"UPDATE {self.db}procnb_format SET version = {FORMAT}")
            self._renew_views()
            self.format = FORMAT

    def _fit_calls_table(self) -> None:
        """Give the new, empty table this database's own indexes or compression."""

    def _renew_views(self) -> None:
        """For a database that holds the views of docs/sql.md."""

    def _revs(self, threads: Sequence[str]) -> dict[str, str]:
        return dict(self._among(f"SELECT thread, rev FROM {self.db}procnb_threads WHERE thread", [], threads))

    def _among(self, start: str, params: Sequence[Any], values: Sequence[str]) -> list[Any]:
        """Run a statement that ends in a column, for the rows in which that column has one of the values."""
        batches = (values[at : at + 2000] for at in range(0, len(values), 2000))
        return [row for some in batches for row in self._run(f"{start} IN ({_marks(some)})", [*params, *some])]

    def _apply(self, commits: Sequence[Commit]) -> None:
        """Each table gets one INSERT, however many threads there are."""
        db, heads, texts = self.db, [], []
        if len(old := [commit.thread for commit in commits if commit.expected]) > 1:
            self._among(f"DELETE FROM {db}procnb_threads WHERE thread", [], old)
        for commit in commits:
            thread, held = commit.thread, set()
            if commit.expected and len(old) == 1:
                self._run(f"UPDATE {db}procnb_threads SET rev = ?, state = ? WHERE thread = ?", [*commit.head, thread])
            else:
                heads.append((thread, *commit.head))
            of_thread, params = self._named("thread", thread)
            for start in range(0, len(commit.remove), 20_000):
                seqs = _numbers(commit.remove[start : start + 20_000])
                self._run(f"DELETE FROM {db}procnb_rows WHERE {of_thread} AND seq IN ({seqs})", params)
            by_hash = f"FROM {db}procnb_texts WHERE thread = ? AND hash"
            self._among(f"DELETE {by_hash}", [thread], commit.remove_texts)
            if commit.expected:
                held = {key for (key,) in self._among(f"SELECT hash {by_hash}", [thread], list(commit.texts))}
            texts += [(thread, key, body) for key, body in commit.texts.items() if key not in held]
        rows = [(commit.thread, *row) for commit in commits for row in commit.add]
        calls = [(commit.thread, *call) for commit in commits for call in commit.calls]
        for table, new in (("threads", heads), ("rows", rows), ("texts", texts), ("calls", calls)):
            if new:
                self._insert(f"procnb_{table}", new)

    def scan(self, query: Query) -> list[Row]:
        where, params = self._where(query)
        order = "DESC" if query.newest_first else "ASC"
        columns = ", ".join(Row._fields if query.heavy else LIGHT)
        sql = f"SELECT {columns} FROM {self.db}procnb_rows WHERE {where} ORDER BY seq {order}"
        if query.limit is not None or query.offset:
            sql += f" LIMIT {2**61 if query.limit is None else min(int(query.limit), 2**61)} OFFSET {int(query.offset)}"
        with self._session():
            return [Row(*row) for row in self._run(sql, params)]

    def count(self, query: Query) -> int:
        where, params = self._where(query)
        with self._session():
            return int(self._run(f"SELECT count(*) FROM {self.db}procnb_rows WHERE {where}", params)[0][0])

    def texts(self, thread: str, hashes: Sequence[str] | None = None) -> dict[str, str]:
        sql = f"SELECT hash, body FROM {self.db}procnb_texts WHERE thread = ?"
        with self._session():
            return dict(
                self._run(sql, [thread]) if hashes is None else self._among(f"{sql} AND hash", [thread], hashes)
            )

    def hashes(self, thread: str) -> list[str]:
        with self._session():
            return [key for (key,) in self._run(f"SELECT hash FROM {self.db}procnb_texts WHERE thread = ?", [thread])]

    def calls(self, thread: str, *, after: int = 0, ids: Sequence[str] | None = None) -> list[CallRow]:
        of_thread, params = self._named("thread", thread)
        sql = f"SELECT seq, id, key, record FROM {self.db}procnb_calls WHERE {of_thread} AND seq > {int(after)}"
        with self._session():
            if not self._has_calls():
                return []
            found = self._run(sql, params) if ids is None else self._among(f"{sql} AND id", params, ids)
        return sorted(map(CallRow._make, found))

    def find_calls(self, key: str, thread: str | None = None) -> list[tuple[str, CallRow]]:
        sql = f"SELECT thread, seq, id, key, record FROM {self.db}procnb_calls WHERE key = ? ORDER BY thread, seq"
        with self._session():
            found = self._run(sql, [key]) if self._has_calls() else []
        return [(name, CallRow(*call)) for name, *call in found if thread in (None, name)]

    def _has_calls(self) -> bool:
        return self.format > 1

    def _where(self, query: Query) -> tuple[str, list[Any]]:
        terms = [self._named("thread", query.thread)]
        if query.spans is not None:
            named = [(span, *self._named("branch", span.branch)) for span in query.spans if storable(span.branch)]
            terms.append(_any([(f"{sql} AND seq BETWEEN {int(s.first)} AND {int(s.last)}", p) for s, sql, p in named]))
        if query.ids is not None:
            ids = list(filter(storable, query.ids))
            terms.append((f"id IN ({_marks(ids)})", ids))
        if query.seqs is not None:
            terms.append((f"seq IN ({_numbers(query.seqs)})", ()))
        if query.step is not None:
            terms.append(("step = ?", [query.step]))
        if query.within is not None:
            terms.append((f"substr(step, 1, {len(query.within)}) = ?", [query.within]))
        if query.through:
            terms.append(("length(replace(step || '/', ?, '')) <= length(step)", [query.through]))
        if query.status is not None:
            terms.append(("status = ? OR outcome = ?", [query.status] * 2))
        if query.notable:
            terms.append((IS_NOTABLE, ()))
        if query.text:
            terms.append(_any([*self._contains(query.text), *map(self._refers_to, query.hashes[:MAX_HASHES])]))
        params = [param for _, params in terms for param in params]
        return (" AND ".join(f"({sql})" for sql, _ in terms), params) if all(map(storable, params)) else ("1 = 0", [])


def _any(terms: Sequence[Term]) -> Term:
    """Joined as a balanced tree, since databases limit an expression's depth, and a lineage may be long."""
    if len(terms) < 2:
        return terms[0] if terms else ("1 = 0", ())
    (left, first), (right, second) = _any(terms[: len(terms) // 2]), _any(terms[len(terms) // 2 :])
    return f"({left}) OR ({right})", [*first, *second]


def _marks(items: Sequence[object]) -> str:
    return ", ".join("?" * len(items)) or "NULL"


def _numbers(items: Sequence[int]) -> str:
    return ", ".join(str(int(item)) for item in items) or "NULL"

"""What the SQL stores share: the tables, and the statements that read and change them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from procnb.timeline.stores.base import FORMAT, LIGHT, NOTABLE, Commit, Head, Query, Row, Store
from procnb.timeline.stores.searching import needles, storable

_TYPES = {"seq": "BIGINT", "version": "BIGINT", "base": "BIGINT"}
_TYPES |= dict.fromkeys(("created_at", "duration_ms"), "DOUBLE PRECISION")
ROW_TYPES = {name: _TYPES.get(name, "TEXT") for name in Row._fields}
TABLES = {
    "procnb_format": "version BIGINT",
    "procnb_threads": "thread TEXT, rev TEXT, state TEXT",
    "procnb_rows": "thread TEXT, " + ", ".join(f"{name} {kind}" for name, kind in ROW_TYPES.items()),
    "procnb_texts": "thread TEXT, hash TEXT, body TEXT",
}
SEARCHED = (
    *("id", "reason", "step", "changed", "meta", "record"),
    "CASE WHEN base <> seq OR reason IS NULL OR reason IN ('started', 'edited') THEN data END",
)
IS_NOTABLE = f"status IN {NOTABLE} OR outcome IN {NOTABLE}"
Term = tuple[str, Sequence[Any]]  # a condition, and its parameters


class RelationalStore(Store):
    db = ""  # what goes before a table's name

    @abstractmethod
    def _session(self, *, write: bool = False) -> AbstractContextManager[object]:
        """Inside it `_run` works. With `write` it is one transaction, which no other writer of the thread overlaps."""

    @abstractmethod
    def _run(self, sql: str, params: Sequence[Any] = ()) -> list[Any]:
        """Run a statement whose parameters are marked `?`, and return its rows."""

    @abstractmethod
    def _insert(self, thread: str, rows: Sequence[Row]) -> None:
        """Add to procnb_rows, by the database's fastest way."""

    def _named(self, column: str, name: str) -> Term:
        """A row's thread or branch is this one, put so that an index can answer."""
        return f"{column} = ?", [name]

    def _contains(self, text: str) -> list[Term]:
        """A row holds the text if any of these is true."""
        return [(f"instr(lower({column}), ?) > 0", [needle]) for needle in needles(text) for column in SEARCHED]

    def _create_tables(self, db: str) -> None:
        for table, columns in TABLES.items():
            self._run(f"CREATE TABLE {db}{table} ({columns})")
        self._run(f"INSERT INTO {db}procnb_format VALUES ({FORMAT})")

    def heads(self, thread: str | None = None) -> dict[str, Head]:
        where, params = ("", []) if thread is None else (" WHERE thread = ?", [thread])
        with self._session():
            found = self._run(f"SELECT thread, rev, state FROM {self.db}procnb_threads{where}", params)
        return {name: Head(rev, index) for name, rev, index in found}

    def commit(self, commit: Commit, *, hurry: bool = False) -> bool:
        with self._session(write=True):
            if self._rev(commit.thread) != commit.expected:
                return False
            self._apply(commit)
        return True

    def _rev(self, thread: str) -> str | None:
        found = self._run(f"SELECT rev FROM {self.db}procnb_threads WHERE thread = ?", [thread])
        return found[0][0] if found else None

    def _apply(self, commit: Commit) -> None:
        db, thread = self.db, commit.thread
        if commit.expected is None:
            self._run(f"INSERT INTO {db}procnb_threads VALUES (?, ?, ?)", [thread, *commit.head])
        else:
            self._run(f"UPDATE {db}procnb_threads SET rev = ?, state = ? WHERE thread = ?", [*commit.head, thread])
        of_thread, params = self._named("thread", thread)
        for start in range(0, len(commit.remove), 20_000):
            seqs = _numbers(commit.remove[start : start + 20_000])
            self._run(f"DELETE FROM {db}procnb_rows WHERE {of_thread} AND seq IN ({seqs})", params)
        if commit.add:
            self._insert(thread, commit.add)
        if commit.texts:
            held = {key for (key,) in self._run(f"SELECT hash FROM {db}procnb_texts WHERE thread = ?", [thread])}
            new = [(thread, key, body) for key, body in commit.texts.items() if key not in held]
            for start in range(0, len(new), 200):
                some = new[start : start + 200]
                values = ", ".join(["(?, ?, ?)"] * len(some))
                self._run(f"INSERT INTO {db}procnb_texts VALUES {values}", [part for text in some for part in text])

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
        among = "" if hashes is None else f" AND hash IN ({_marks(hashes)})"
        with self._session():
            sql = f"SELECT hash, body FROM {self.db}procnb_texts WHERE thread = ?{among}"
            return dict(self._run(sql, [thread, *(hashes or ())]))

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
            terms.append(_any(self._contains(query.text)))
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

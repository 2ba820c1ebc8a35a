"""A Redis database, through redis-py. A thread is a few hashes by seq, and an index (redis_index.py)."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from procnb.errors import TimelineError
from procnb.timeline.stores import redis_index, redis_scripts
from procnb.timeline.stores.address import Address, raise_alone
from procnb.timeline.stores.base import FORMAT, LAST, LIGHT, CallRow, Commit, Head, Query, Row, Store, check_format
from procnb.timeline.stores.redis_index import Range
from procnb.timeline.stores.searching import capitals, needles, storable

CHUNK = 1000  # rows in one request, so that a long read leaves the server to others in between
ROW_COST = 8  # reading a row takes about as long as reading this many seqs from the index
_T = TypeVar("_T")
_log = logging.getLogger("procnb")


class RedisStore(Store):
    def __init__(self, address: Address) -> None:
        self.name, self._address = address.name, address
        if not re.fullmatch(r"/?\d*", address.path):  # redis-py would quietly use database 0
            raise ValueError("A Redis database is a number, as in redis://host:6379/0. Change the URL's path.")
        try:
            self._pool = redis.ConnectionPool.from_url(
                address.url,
                decode_responses=True,
                protocol=2,
                socket_timeout=address.timeout,
                socket_connect_timeout=address.connect_timeout,
                retry=Retry(NoBackoff(), 0),  # the queue reports a failure, and tries again by itself
            )
            self._pool.connection_class(**self._pool.connection_kwargs)  # it refuses unknown options
        except (ValueError, TypeError, AttributeError, redis.RedisError):
            raise_alone(address.malformed())
        self._client: Any = redis.Redis(connection_pool=self._pool)

    def open(self) -> None:
        with self._errors():
            # A server that never answers is most likely a wrong address, so this one reply gets the shorter time.
            options = self._pool.connection_kwargs | {"socket_timeout": self._address.connect_timeout}
            probe = self._pool.connection_class(**options)
            try:
                probe.send_command("EVAL", redis_scripts.OPEN, 3, *map(_key, redis_scripts.STORE_KEYS), "", FORMAT)
                version = probe.read_response()
            finally:
                probe.disconnect()
        if not version.isdecimal():
            raise TimelineError(f"{self.name} has procnb: keys, but is not a timeline. Choose another database.")
        check_format(int(version), self.name)

    def heads(self, thread: str | None = None) -> dict[str, Head]:
        with self._errors():
            found = self._all("", "heads") if thread is None else self._fields(thread, "heads", [thread])
        return {name: Head(*head.split(" ", 1)) for name, head in found.items()}

    def commit_all(self, commits: Sequence[Commit], *, hurry: bool = False) -> list[bool]:
        return list(map(self._commit, commits))

    def _commit(self, commit: Commit) -> bool:
        with self._errors():
            # If these change before the script runs, so does the rev, and the script does nothing.
            gone = self._rows(commit.thread, commit.remove, heavy=False)
            # A commit that timed out may land late. Its retry must not store the same entries again.
            new_ids = json.dumps(list({row.id for row in commit.add} - {row.id for row in gone}))
            start = FORMAT, commit.expected or "", " ".join(commit.head), new_ids
            outcome = self._script(redis_scripts.COMMIT, commit.thread, *start, *_commands(commit, gone))
        if outcome == redis_scripts.REPEATED:
            raise TimelineError(f"{self.name} has these entries already, from a write that had seemed to fail.")
        if outcome == redis_scripts.STORED_AFTER_LOSS:
            _log.error("%s was emptied, and its earlier entries are lost. Run Redis with appendonly yes.", self.name)
        return bool(outcome != redis_scripts.CONFLICT)

    def scan(self, query: Query) -> list[Row]:
        with self._errors():
            rows = self._rows(query.thread, sorted(self._page(query)), heavy=query.heavy)
        return rows[::-1] if query.newest_first else rows

    def count(self, query: Query) -> int:
        with self._errors():
            ranges = _only_ranges(query)
            return sum(1 for _ in self._matches(query)) if ranges is None else self._size(query.thread, ranges)

    def texts(self, thread: str, hashes: Sequence[str] | None = None) -> dict[str, str]:
        with self._errors():
            return self._all(thread, "texts") if hashes is None else self._fields(thread, "texts", hashes)

    def hashes(self, thread: str) -> list[str]:
        with self._errors():
            return list(self._read(thread, ("HKEYS", "texts", []))[0])

    def calls(self, thread: str, *, after: int = 0, ids: Sequence[str] | None = None) -> list[CallRow]:
        with self._errors():
            if ids is None:
                [found] = self._read(thread, ("LRANGE", "calls", [after, -1]))
            else:
                found = self._calls_at(thread, [f"i {id} " for id in ids])
        return sorted(call for call in (CallRow(*json.loads(text)) for text in found) if call.seq > after)

    def find_calls(self, key: str, thread: str | None = None) -> list[tuple[str, CallRow]]:
        names = sorted(self.heads()) if thread is None else [thread]
        with self._errors():
            return [
                (name, CallRow(*json.loads(text))) for name in names for text in self._calls_at(name, [f"k {key} "])
            ]

    def _calls_at(self, thread: str, prefixes: list[str]) -> list[str]:
        """`callkeys` has two members for each call, "i <id> <seq>" and "k <key> <seq>"."""
        ranges = self._read(thread, *(("ZRANGEBYLEX", "callkeys", [f"[{one}", f"[{one}~"]) for one in prefixes))
        seqs = sorted(int(member.rpartition(" ")[2]) for members in ranges for member in members)
        return list(self._read(thread, *(("LINDEX", "calls", [seq - 1]) for seq in seqs))) if seqs else []

    def compact(self) -> None:
        """Redis frees the memory at once. Its files belong to the whole server, which rewrites them by itself."""

    def close(self) -> None:
        self._pool.disconnect(inuse_connections=False)

    def _page(self, query: Query) -> Iterable[int]:
        end = None if query.limit is None else min(query.offset + query.limit, LAST)
        ranges = _only_ranges(query)
        if ranges is None:
            return islice(self._matches(query), query.offset, end)
        skip = query.offset if len(ranges) == 1 else 0
        seqs = self._seqs(query, ranges, skip, -1 if end is None else end - skip)
        return sorted(seqs, reverse=query.newest_first)[query.offset - skip :][: query.limit]

    def _matches(self, query: Query) -> Iterator[int]:
        """Every seq that meets the conditions, in order. Text is searched only as far as the caller reads."""
        seqs = sorted(self._candidates(query), reverse=query.newest_first)
        if not query.text:
            yield from seqs
            return
        wanted = json.dumps([*needles(query.text), *query.hashes]), json.dumps(capitals(query.text))
        for some in _chunks(map(str, seqs)):
            yield from map(int, self._script(redis_scripts.SEARCH, query.thread, *wanted, json.dumps(some)).split())

    def _candidates(self, query: Query) -> set[int]:
        """The seqs that meet every condition but the text, starting from the narrowest."""
        thread = query.thread
        sized = sorted((self._size(thread, ranges), ranges) for ranges in redis_index.conditions(query))
        if query.ids is not None:
            found = set(map(int, self._fields(thread, "ids", query.ids).values()))
        else:
            found = set(self._seqs(query, sized.pop(0)[1] if sized else redis_index.EVERY_ROW))
        for size, ranges in sized:
            if size > ROW_COST * len(found):
                found = {row.seq for row in self._rows(thread, found, heavy=False) if redis_index.holds(ranges, row)}
            else:
                found &= set(self._seqs(query, ranges))
        if query.through:
            rows = self._rows(thread, found, heavy=False)
            found = {row.seq for row in rows if row.step is not None and query.through in f"{row.step}/"}
        return found

    def _size(self, thread: str, ranges: list[Range]) -> int:
        return sum(self._read(thread, *(("ZLEXCOUNT", "index", ends) for ends in ranges)))

    def _seqs(self, query: Query, ranges: list[Range], skip: int = 0, most: int = -1) -> list[int]:
        arguments = int(query.newest_first), skip, most, *chain.from_iterable(ranges)
        return list(map(int, self._script(redis_scripts.SEQS, query.thread, *arguments).split()))

    def _rows(self, thread: str, seqs: Iterable[int], *, heavy: bool) -> list[Row]:
        """Rows that another kernel removes meanwhile are left out. Read oldest first, the rest still replay,
        since the commit that removes a row turns its child into a keyframe."""
        rows = []
        for some in _chunks(seqs):
            parts = ("rows", "data", "records") if heavy else ("rows",)
            exists = (("EXISTS", part, ()) for part in ("rows", "data", "ids", "index"))
            replies = self._read(thread, *(("HMGET", part, some) for part in parts), *exists)
            found = [Row(*json.loads(light), *rest) for light, *rest in zip(*replies[:-4], strict=True) if light]
            # Format 1 has no manifest, so there a loss shows only like this.
            if 0 < sum(replies[-4:]) < 4 or any(row.data is None for row in found):
                raise self._lost(f"keys of thread {thread!r}")
            rows += found
        return rows

    def _lost(self, what: str) -> TimelineError:
        return TimelineError(
            f"{self.name} has lost {what}. Use a backup or an export, and run Redis with maxmemory-policy noeviction."
        )

    def _all(self, thread: str, part: str) -> dict[str, str]:
        [flat] = self._read(thread, ("HGETALL", part, []))
        return dict(zip(flat[::2], flat[1::2], strict=True))

    def _fields(self, thread: str, part: str, names: Sequence[str]) -> dict[str, str]:
        names = list(filter(storable, names))
        values = chain.from_iterable(self._read(thread, *(("HMGET", part, some) for some in _chunks(names))))
        return {name: value for name, value in zip(names, values, strict=True) if value is not None}

    def _read(self, thread: str, *commands: tuple[str, str, Sequence[Any]]) -> Any:
        flat = ((name, redis_scripts.KEYS.index(part) + 1, len(given), *given) for name, part, given in commands)
        return self._script(redis_scripts.READ, thread, *chain.from_iterable(flat))

    def _script(self, script: str, thread: str, *arguments: object) -> Any:
        keys = [*map(_key, redis_scripts.STORE_KEYS), *(_key(part, thread) for part in redis_scripts.THREAD_KEYS)]
        return self._client.eval(script, len(keys), *keys, thread, *arguments)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except TimelineError:
            raise
        except (redis.RedisError, OSError, UnicodeError) as error:
            if redis_scripts.LOST in str(error):
                raise_alone(self._lost(f"keys, among them {str(error).partition(redis_scripts.LOST)[2]}"))
            # Redis echoes the start of a command that it does not know, and that may be the login.
            raise_alone(self._address.failure(str(error).partition(", with args")[0], _advice(error)))


def _key(part: str, thread: str | None = None) -> str:
    return f"procnb:{part}" if thread is None else f"procnb:{part}:{thread}"


def _only_ranges(query: Query) -> list[Range] | None:
    """Ranges, each in order of seq, that hold just the query's rows; None if it is not that simple."""
    conditions = redis_index.conditions(query)
    if len(conditions) > 1 or query.text or query.through or query.ids is not None or query.within is not None:
        return None
    return conditions[0] if conditions else redis_index.EVERY_ROW


def _commands(commit: Commit, gone: Sequence[Row]) -> Iterator[object]:
    add = commit.add
    commands: list[tuple[str, str, Iterable[tuple[object, ...]]]] = [
        *(("HDEL", part, [(row.seq,) for row in gone]) for part in ("rows", "data", "records")),
        ("HDEL", "ids", ((row.id,) for row in gone)),
        ("HDEL", "texts", ((key,) for key in commit.remove_texts)),
        ("ZREM", "index", ((member,) for row in gone for member in redis_index.members(row))),
        ("HSET", "rows", ((row.seq, json.dumps(row[: len(LIGHT)], ensure_ascii=False)) for row in add)),
        ("HSET", "data", ((row.seq, row.data) for row in add)),
        ("HSET", "records", ((row.seq, row.record) for row in add if row.record is not None)),
        ("HSET", "ids", ((row.id, row.seq) for row in add)),
        ("ZADD", "index", ((0, member) for row in add for member in redis_index.members(row))),
        ("RPUSH", "calls", ((json.dumps(call, ensure_ascii=False),) for call in commit.calls)),
        ("ZADD", "callkeys", ((0, f"i {c.id} {c.seq}", 0, f"k {c.key} {c.seq}") for c in commit.calls)),
    ]
    for name, part, items in commands:
        for some in _chunks(items):  # Lua unpacks at most 8,000 values
            yield from (name, redis_scripts.KEYS.index(part) + 1, len(some) * len(some[0]), *chain.from_iterable(some))
    for text in commit.texts.items():
        yield from ("HSETNX", redis_scripts.KEYS.index("texts") + 1, 2, *text)


def _chunks(items: Iterable[_T]) -> Iterator[list[_T]]:
    rest = iter(items)
    while some := list(islice(rest, CHUNK)):
        yield some


def _advice(error: Exception) -> str:
    if isinstance(error, redis.TimeoutError):
        return "Check the address and the server; if it is only slow, add ?timeout=SECONDS to the URL."
    if isinstance(error, redis.ResponseError):
        return "Check the database's number, the server's memory and disk, and that the user may write and run scripts."
    return "Check that the server is running, and the URL's host, port, user and password."

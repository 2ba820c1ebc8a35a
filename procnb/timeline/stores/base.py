"""The narrow interface that every store has. Branching, pruning and the codec live above it."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from procnb.errors import TimelineError

FORMAT = 3
LAST = 2**62  # beyond any seq


class Row(NamedTuple):
    """One stored entry. docs/format.md describes the columns."""

    seq: int
    id: str
    parent_id: str | None
    branch: str
    version: int
    created_at: float
    base: int  # no row before this seq is needed to load it; a keyframe's is its own
    reason: str | None
    step: str | None
    status: str | None
    outcome: str | None
    duration_ms: float | None
    changed: str  # this and the rest are JSON text
    meta: str
    data: str = ""  # the whole tree in a keyframe, else the changes from the parent
    record: str | None = None

    @property
    def size(self) -> int:
        """The characters in its heavy columns."""
        return len(self.data) + len(self.record or "")


LIGHT = Row._fields[:-2]
AS_JSON = Row._fields[-4:]


class CallRow(NamedTuple):
    """One model or tool call, or one answer. Pruning leaves these alone."""

    seq: int  # counts a thread's calls, apart from its entries
    id: str
    key: str  # equal for calls that may stand in for each other
    record: str


class Span(NamedTuple):
    """The rows of one branch from seq `first` to `last`, both included."""

    branch: str
    first: int = 0
    last: int = LAST


@dataclass(frozen=True)
class Query:
    """Rows of one thread that meet every condition given, in order of seq."""

    thread: str
    spans: Sequence[Span] | None = None  # in any of these
    ids: Sequence[str] | None = None
    seqs: Sequence[int] | None = None
    step: str | None = None
    within: str | None = None  # the step's path starts with this
    through: str | None = None  # the step's path, with a slash after it, holds this
    status: str | None = None  # the row's status or its outcome
    text: str | None = None  # in any case, in any column of text, but not in a keyframe that repeats old values
    hashes: Sequence[str] = ()  # a row that holds one of these also meets `text`
    notable: bool = False  # its status or its outcome is among NOTABLE
    newest_first: bool = False
    limit: int | None = None
    offset: int = 0
    heavy: bool = False  # with `data` and `record`


NOTABLE = ("paused", "failed", "stopped")


class Head(NamedTuple):
    """A thread's cursors and branches as JSON text, and a token that is new at each commit."""

    rev: str
    state: str


class Edit(NamedTuple):
    """The fields of a `Commit` after its head."""

    add: Sequence[Row] = ()
    remove: Sequence[int] = ()
    texts: Mapping[str, str] = {}
    calls: Sequence[CallRow] = ()
    remove_texts: Sequence[str] = ()


@dataclass(frozen=True)
class Commit:
    """A change to one thread, made whole or not at all. Rows are removed before any is added."""

    thread: str
    expected: str | None  # the rev that it was worked out from; None for a new thread
    head: Head
    add: Sequence[Row] = ()
    remove: Sequence[int] = ()  # by seq
    texts: Mapping[str, str] = field(default_factory=dict)  # by hash; one that is there already is skipped
    calls: Sequence[CallRow] = ()
    remove_texts: Sequence[str] = ()


class Store(ABC):
    """Safe to call from any thread. Every failure is a `TimelineError` that holds no password."""

    name: str  # for messages
    durable = True
    is_file = False

    @abstractmethod
    def open(self) -> None:
        """Make the store if it is not there. Refuse one that is foreign or newer, and leave it untouched."""

    @abstractmethod
    def heads(self, thread: str | None = None) -> dict[str, Head]:
        """The head of that thread if it exists; with no name, of every thread."""

    @abstractmethod
    def commit_all(self, commits: Sequence[Commit], *, hurry: bool = False) -> list[bool]:
        """Make each durable, or give False for one whose thread's rev is not the expected one. No two share a thread.

        With `hurry` another small commit is likely to follow at once, and `rest` is called when none has.
        A store of an earlier format is migrated by its first commit, so one that is only read stays as it is.
        """

    def commit(self, commit: Commit, *, hurry: bool = False) -> bool:
        return self.commit_all([commit], hurry=hurry)[0]

    @abstractmethod
    def scan(self, query: Query) -> list[Row]:
        """The rows. A store may leave out `data` and `record` unless the query is `heavy`."""

    @abstractmethod
    def count(self, query: Query) -> int:
        """How many rows meet the conditions, whatever the limit and offset."""

    @abstractmethod
    def texts(self, thread: str, hashes: Sequence[str] | None = None) -> dict[str, str]:
        """Large values, source code and graphs, by hash."""

    @abstractmethod
    def hashes(self, thread: str) -> list[str]:
        """Those of all the thread's texts."""

    @abstractmethod
    def calls(self, thread: str, *, after: int = 0, ids: Sequence[str] | None = None) -> list[CallRow]:
        """The thread's calls after that seq, in order; with `ids`, only those."""

    @abstractmethod
    def find_calls(self, key: str, thread: str | None = None) -> list[tuple[str, CallRow]]:
        """The calls with that key, each after its thread's name; from one thread, or from all."""

    @abstractmethod
    def compact(self) -> None:
        """Give back the space of removed rows."""

    @abstractmethod
    def close(self) -> None:
        """Let go of connections. A later call connects again."""

    @contextmanager
    def at_hand(self) -> Iterator[bool]:
        """Whether, inside it, one more hurried commit like the last would take only moments and wait for nobody."""
        yield False

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """Many reads and writes will come inside it, from any thread, so a file need not be closed after each."""
        yield

    def rest(self) -> None:  # noqa: B027
        """Let go of anything that hurried commits kept hold of."""


def check_format(version: object, name: str) -> int:
    if type(version) is not int or version < 1:
        raise TimelineError(f"{name} is damaged: its format version reads {version!r}. Use a backup or an export.")
    if version > FORMAT:
        raise TimelineError(
            f"{name} is in format {version}, from a newer procnb; this one reads format {FORMAT}. Upgrade procnb."
        )
    return version


@contextmanager
def if_free(lock: threading.RLock) -> Iterator[bool]:
    """Hold the lock, unless another thread does."""
    free = lock.acquire(blocking=False)
    try:
        yield free
    finally:
        if free:
            lock.release()

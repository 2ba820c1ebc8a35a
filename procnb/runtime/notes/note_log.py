"""The notes since a run began or last settled, for `async for note in run`."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from procnb.errors import InvalidState
from procnb.runtime.notes.note import Kept

UNREAD = 1000  # notes; while a reader is further behind than this, no step starts
KEPT = 4000  # notes at least that wait for a reader who has not begun


@dataclass(eq=False)
class Cursor:
    at: int
    until: int | None = None  # where the run settled


class NoteLog:
    """Places are counted from the run's first note. A step makes four notes, so `add` is a bare append to a list."""

    def __init__(self) -> None:
        self.readers: set[Cursor] = set()
        self._notes: list[Kept] = []
        self.add = self._notes.append
        self._dropped = 0
        self._start = 0  # where a new reader begins
        self._settled_at: int | None = None
        self._lock = threading.Lock()

    def trim(self) -> None:
        """Forget the oldest notes, if very many wait for nobody."""
        if len(self._notes) > 2 * KEPT:
            with self._lock:
                self._drop(self._end - KEPT)

    def settled(self) -> None:
        self.trim()
        with self._lock:
            if self._settled_at is not None and self._settled_at < self._end:
                self._begin_at(self._settled_at)
            self._settled_at = self._end
            for reader in self.readers:
                reader.until = self._end if reader.until is None else reader.until

    def is_backed_up(self) -> bool:
        return any(self._end - reader.at > UNREAD for reader in list(self.readers))

    def open(self, is_settled: bool) -> Cursor:
        with self._lock:
            if self._settled_at is not None and (not is_settled or self._settled_at < self._end):  # it was stirred
                self._begin_at(self._settled_at)
            if self._start < self._dropped:
                raise InvalidState(
                    f"The run has made over {KEPT:,} notes that nobody read, and the first are gone. "
                    "Begin `async for` straight after the start, send or resume."
                )
            self.readers.add(reader := Cursor(self._start, self._end if is_settled else None))
        return reader

    def close(self, reader: Cursor) -> None:
        with self._lock:
            self.readers.discard(reader)
            if reader.at == reader.until or self._start < self._dropped:
                self._start = max(self._start, reader.at)

    def has_news(self, reader: Cursor) -> bool:
        return reader.at < self._end or reader.until is not None

    def next(self, reader: Cursor) -> Kept | None:
        with self._lock:
            if reader.at >= (self._end if reader.until is None else reader.until):
                return None
            reader.at += 1
            return self._notes[reader.at - 1 - self._dropped]

    @property
    def _end(self) -> int:
        return self._dropped + len(self._notes)

    def _begin_at(self, place: int) -> None:
        self._start, self._settled_at = place, None
        self._drop(place)

    def _drop(self, before: int) -> None:
        count = min([before, *(reader.at for reader in self.readers)]) - self._dropped
        if count > 0:
            del self._notes[:count]
            self._dropped += count

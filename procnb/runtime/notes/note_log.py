"""The notes since a run began or last settled, for `async for note in run`."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from procnb.errors import InvalidState
from procnb.runtime.notes.note import Kept

UNREAD = 1000  # notes; while a reader is further behind than this, no step starts
KEPT = 4000  # notes that wait for a reader who has not begun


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
        self.wanted = True  # false once it is too late for a reader to begin, and until the run settles
        self._dropped = 0
        self._start = 0  # where a new reader begins
        self._settled_at: int | None = None
        self._lock = threading.Lock()

    def trim(self) -> None:
        """Forget the notes that have been read, and all of them if too many wait for a reader who has not begun."""
        if len(self._notes) <= KEPT:
            return
        with self._lock:
            self._leave_the_last_settling()
            if self.readers:
                self._drop(self._end - KEPT)
            elif self._settled_at is None and self._end - self._start > KEPT:
                self._drop(self._end)
                self.wanted = False

    def settled(self) -> None:
        self.trim()
        with self._lock:
            self._leave_the_last_settling()
            self._settled_at, self.wanted = self._end, True
            for reader in self.readers:
                reader.until = self._end if reader.until is None else reader.until

    def is_backed_up(self) -> bool:
        return any(self._end - reader.at > UNREAD for reader in list(self.readers))

    def open(self, is_settled: bool) -> Cursor:
        with self._lock:
            self._leave_the_last_settling(is_stirred=not is_settled)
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
            if reader.at == reader.until or self._start < self._dropped or self._end - self._start > KEPT:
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

    def _leave_the_last_settling(self, *, is_stirred: bool = False) -> None:
        """Once a settled run has gone on, a new reader begins where it had settled."""
        if self._settled_at is not None and (is_stirred or self._settled_at < self._end):
            self._start, self._settled_at = self._settled_at, None
            self._drop(self._start)

    def _drop(self, before: int) -> None:
        count = min([before, *(reader.at for reader in self.readers)]) - self._dropped
        if count > 0:
            del self._notes[:count]
            self._dropped += count

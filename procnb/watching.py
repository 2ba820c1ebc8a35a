"""How views hear that something changed, without being kept alive by it."""

from __future__ import annotations

import weakref
from typing import Protocol


class Watcher(Protocol):
    def touched(self) -> None:
        """Something changed. Called often and on any thread, so it must only make a note."""


class Watchers:
    def __init__(self) -> None:
        self._all: tuple[weakref.ref[Watcher], ...] = ()  # replaced whole, so no thread sees it change

    def __len__(self) -> int:
        return sum(ref() is not None for ref in self._all)

    def add(self, watcher: Watcher) -> None:
        self.discard(watcher)
        self._all += (weakref.ref(watcher),)

    def discard(self, watcher: Watcher) -> None:
        self._all = tuple(ref for ref in self._all if ref() not in (None, watcher))

    def notify(self) -> None:
        for ref in self._all:
            if (watcher := ref()) is not None:
                watcher.touched()

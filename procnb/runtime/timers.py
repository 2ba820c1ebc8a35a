"""A run's timers on its loop: the machine's, by wall-clock time, and the run's own limit on working time."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from procnb import clock


class Timers:
    """Call its methods on the loop."""

    def __init__(
        self, fired: Callable[[int, float], None], time_is_up: Callable[[], None], limit: float | None
    ) -> None:
        self._fired, self._time_is_up, self._left = fired, time_is_up, limit
        self._set: dict[int, tuple[float, asyncio.TimerHandle]] = {}
        self._limit: asyncio.TimerHandle | None = None

    def set(self, id: int, due: float | None) -> None:
        if id in self._set:
            self._set.pop(id)[1].cancel()
        if due is not None:
            self._set[id] = due, asyncio.get_running_loop().call_later(max(0, due - clock.now()), self._fired, id, due)

    def move(self) -> None:
        """Set each timer again, on a new loop."""
        for id, (due, _) in list(self._set.items()):
            self.set(id, due)

    def clear(self) -> None:
        for id in list(self._set):
            self.set(id, None)

    def count_time(self, working: bool) -> None:
        if self._left is None or working == (self._limit is not None):
            return
        loop = asyncio.get_running_loop()
        if self._limit is None:
            self._limit = loop.call_later(self._left, self._time_is_up)
        else:
            self._limit.cancel()
            self._left, self._limit = max(0, self._limit.when() - loop.time()), None

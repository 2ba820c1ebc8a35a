"""A run's timers on its loop: the machine's, by wall-clock time, and the run's own limit on working time."""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import Callable

from procnb import clock


class Timers:
    """Call its methods on the loop."""

    def __init__(
        self, fired: Callable[[int, float], None], fail: Callable[[Exception], None], limit: float | None
    ) -> None:
        self._fired, self._fail, self._allowed, self._left = fired, fail, limit, limit
        self._due: dict[int, float] = {}
        # One handle serves them all, since the loop keeps no order among timers that are overdue or due together.
        self._queue: list[tuple[float, int]] = []
        self._next: asyncio.TimerHandle | None = None
        self._limit: asyncio.TimerHandle | None = None

    def set(self, id: int, due: float | None) -> None:
        if due is None:
            self._due.pop(id, None)
        else:
            self._due[id] = due
            heapq.heappush(self._queue, (due, id))
        self.arm()

    def arm(self) -> None:
        """Have the running loop fire the earliest timer."""
        queue = self._queue
        while queue and self._due.get(queue[0][1]) != queue[0][0]:
            heapq.heappop(queue)
        if self._next:
            self._next.cancel()
        self._next = asyncio.get_running_loop().call_later(queue[0][0] - clock.now(), self._fire) if queue else None

    def clear(self) -> None:
        self._due.clear()
        self.arm()

    def _fire(self) -> None:
        due, id = self._queue[0]
        self.set(id, None)
        self._fired(id, due)

    def _time_is_up(self) -> None:
        self._fail(TimeoutError(f"The run worked for longer than timeout={self._allowed:g} s. Give it more time."))

    def count_time(self, working: bool) -> None:
        if self._left is None or working == (self._limit is not None):
            return
        loop = asyncio.get_running_loop()
        if self._limit is None:
            self._limit = loop.call_later(self._left, self._time_is_up)
        else:
            self._limit.cancel()
            self._left, self._limit = max(0, self._limit.when() - loop.time()), None

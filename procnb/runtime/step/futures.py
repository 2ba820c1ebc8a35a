"""Waiting on the loop for work that an executor does."""

from __future__ import annotations

import asyncio
import weakref
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

WAKES_PER_TURN = 8


class _Bell:
    """Wakes a loop once for all the futures that end together, and their waiters a few in each turn.

    A call to the loop for each would keep it reading its wake-up socket for as long as threads go on writing to it.
    """

    def __init__(self) -> None:
        self._due: deque[asyncio.Event] = deque()
        self._rung = False

    def ring(self, loop: asyncio.AbstractEventLoop, done: asyncio.Event) -> None:
        """From any thread."""
        self._due.append(done)
        if not self._rung:
            self._rung = True
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(self._answer, loop)

    def _answer(self, loop: asyncio.AbstractEventLoop) -> None:
        self._rung = False  # first, so that what is added from here on rings again
        for _ in range(min(len(self._due), WAKES_PER_TURN)):
            self._due.popleft().set()
        if self._due and not self._rung:
            self._rung = True
            loop.call_soon(self._answer, loop)


_bells: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Bell] = weakref.WeakKeyDictionary()


async def finished(future: Future[Any]) -> None:
    """Unlike `asyncio.wrap_future`, this keeps a cancelled future apart from a cancelled task."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    bell = _bells.get(loop) or _bells.setdefault(loop, _Bell())
    future.add_done_callback(lambda _: bell.ring(loop, done))
    await done.wait()

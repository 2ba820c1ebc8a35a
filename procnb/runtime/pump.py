"""Getting a run's work onto its event loop, from any thread."""

from __future__ import annotations

import asyncio
import contextvars
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from procnb.runtime import loops
from procnb.runtime.trace import current


class Pump:
    """`drain` is what the loop calls after a `kick`. It does the chores, and starts steps unless a gate is shut."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None, drain: Callable[[], None]) -> None:
        self.loop = loop or loops.home()
        self.chores: deque[Callable[[], object]] = deque()
        self.gates: set[object] = set()
        self.kicked = self.draining = False
        self._drain = drain
        self._tasks: set[asyncio.Task[Any]] = set()
        # Every task of the run sees the context variables of the code that started it, but not that code's step.
        self.context = contextvars.copy_context()
        self.context.run(current.set, None)

    def kick(self) -> None:
        if not self.kicked:
            self.kicked = True
            self.loop.call_soon_threadsafe(self._drain, context=self.context.copy())

    def spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        task = self.loop.create_task(work, context=self.context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def shut_gate(self, until: Coroutine[Any, Any, Any]) -> None:
        """Start no step until that coroutine has ended."""

        async def gate() -> None:
            try:
                await until
            finally:
                self.gates.discard(until)
            self._drain()

        self.gates.add(until)
        self.spawn(gate())

    def move_home(self) -> None:
        """The loop has closed, and its tasks went with it."""
        self.loop, self.kicked = loops.home(), False
        self.gates.clear()

"""The asyncio task that a step runs in. A new task and a turn of the loop cost a fifth of a quick step.

So a step takes over the task of the one before it, if the loop has nothing else ready and that step left no mark on it.
"""

from __future__ import annotations

import asyncio
import contextvars
import sys
import time
import weakref
from operator import is_
from typing import Any

from procnb.runtime.step.attempt import Attempt

TURN = 0.002  # seconds after which a task takes no more steps, so that the loop looks at its timers and sockets


class StepTask:
    """Made inside the task, before its first step. `context` is the task's own, which began as a copy of `clean`."""

    __slots__ = ("_clean", "_context", "_marks", "_ready", "_until", "attempt")

    def __init__(self, first: Attempt, context: contextvars.Context, clean: contextvars.Context) -> None:
        self.attempt, self._context, self._clean = first, context, clean
        self._ready = getattr(asyncio.get_running_loop(), "_ready", True)  # a loop that does not tell counts as busy
        self._until = time.monotonic() + TURN
        self._marks = self._marks_now()

    def takes(self, attempt: Attempt) -> bool:
        """Pass the task from its attempt, which has ended, to this one, if that would run just as in a new task."""
        if self._ready or time.monotonic() > self._until or self._marks_now() != self._marks:
            return False
        context, clean = self._context, self._clean
        if len(context) != len(clean) or not all(map(is_, context.values(), clean.values())):
            return False
        attempt.task, self.attempt.task = self.attempt.task, None
        self.attempt = attempt
        return True

    def _marks_now(self) -> tuple[Any, ...]:
        """Whoever holds the task could cancel it or wait for it, and would then reach the wrong step."""
        task: Any = self.attempt.task
        return sys.getrefcount(task), weakref.getweakrefcount(task), task.cancelling(), task._callbacks

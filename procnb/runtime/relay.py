"""One task for several quick steps in a row: a new task and a turn of the loop cost a fifth of such a step."""

from __future__ import annotations

import contextvars
import time
from collections import deque
from operator import is_

from procnb.runtime.step.attempt import Attempt

TURN = 0.002  # seconds after which a task takes no more, so that the loop gets to its other work


class Relay:
    __slots__ = ("_task", "_until", "_values", "next")

    def __init__(self, first: Attempt, context: contextvars.Context) -> None:
        self.next: Attempt | None = first
        self._task, self._values, self._until = first.task, [*context.values()], time.monotonic() + TURN

    def offer(self, launches: deque[Attempt]) -> None:
        """Take the next attempt, if it could not tell this task from a new one."""
        task = self._task
        if time.monotonic() > self._until or launches[0].trace.status != "running" or self.next:
            return
        if not task or task.cancelling():
            return
        now = contextvars.copy_context()
        if len(now) == len(self._values) and all(map(is_, now.values(), self._values)):
            self.next = launches.popleft()
            self.next.task = task

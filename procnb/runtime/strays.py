"""Attempts that were given up, but whose code may still be running. A step must not overlap its own."""

from __future__ import annotations

import asyncio

from procnb.runtime.attempt import Attempt


class Strays(dict[tuple[str, int | None], Attempt]):
    """By step and map item. Used under the driver's lock."""

    def add(self, attempt: Attempt) -> None:
        self[attempt.trace.step, attempt.job.index] = attempt

    def before(self, attempt: Attempt) -> Attempt | None:
        """The stray that `attempt` has to outlast."""
        for key in [key for key, stray in self.items() if not stray.lingers]:
            del self[key]
        if stray := self.get((attempt.trace.step, attempt.job.index)):
            attempt.future = stray.future  # if this one is given up too, the next must still wait
        return stray

    def dying(self) -> list[asyncio.Task[None]]:
        return [stray.task for stray in self.values() if stray.task and not stray.task.done()]

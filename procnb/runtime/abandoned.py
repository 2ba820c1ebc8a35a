"""Attempts that were given up, but whose code may still be running. A step must not overlap its own."""

from __future__ import annotations

import asyncio

from procnb.runtime.step.attempt import Attempt


class AbandonedAttempts(list[Attempt]):
    """Used under the driver's lock."""

    def before(self, attempt: Attempt) -> list[Attempt]:
        """Those of the same step and map item, which `attempt` has to outlast."""
        self[:] = [stray for stray in self if stray.lingers]
        place = attempt.trace.step, attempt.job.index
        return [stray for stray in self if (stray.trace.step, stray.job.index) == place]

    def dying(self) -> list[asyncio.Task[None]]:
        return [task for stray in self if (task := stray.live_task)]

"""A driver whose commits and timers wait to be told, so that a replay can give them their recorded order."""

from __future__ import annotations

import asyncio
from typing import Any

from procnb.engine.commands import Command, SetTimer
from procnb.engine.messages import Outcome
from procnb.runtime.driver import Driver
from procnb.runtime.step.attempt import Attempt
from procnb.values import Tree


class Puppet(Driver):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.returned: dict[Attempt, Outcome | Tree] = {}
        self.changed = asyncio.Event()
        self.eager_wakers.add(self.changed.set)

    @property
    def at_work(self) -> list[Attempt]:
        """The attempts whose code is running, and not waiting for an answer."""
        active = list(self.attempts.active.values())
        return [attempt for attempt in active if attempt not in self.returned and attempt.job.phase == "running"]

    def commit(self, attempt: Attempt, result: Outcome | Tree = None) -> None:
        own = self.returned.pop(attempt)
        super()._finished(attempt, result or own)

    def fire(self, id: int) -> None:
        self._timer_fired(id, getattr(self.state.work[id], "due", 0))

    def _finished(self, attempt: Attempt, result: Outcome | Tree) -> None:
        if attempt.trace.ledger and attempt.trace.ledger.unanswered:
            super()._finished(attempt, result)
        elif attempt.trace.status == "running":
            self.returned[attempt] = result
        self.changed.set()

    def _carry_out(self, command: Command) -> None:
        if not isinstance(command, SetTimer):
            super()._carry_out(command)

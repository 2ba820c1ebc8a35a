"""What the runs of several threads have spent, and the one budget that they share."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Container
from dataclasses import dataclass

from procnb.runtime.calls.budget import Budget, BudgetSpent
from procnb.runtime.calls.kept import Record
from procnb.runtime.calls.usage import Usage, with_call
from procnb.timeline import access
from procnb.timeline.index import Index
from procnb.timeline.timeline import Timeline


@dataclass
class SharedBudget(Budget):
    """It also refuses every call once the work `is_stopped`, which lets those under way end first."""

    limit: float = math.inf
    is_stopped: bool = False

    def refusal(self) -> BudgetSpent | None:
        if self.is_stopped:
            return BudgetSpent("It was stopped before this call.")
        return super().refusal() if self.limit < math.inf else None

    def charge_earlier(self, timeline: Timeline, threads: Container[str]) -> None:
        """What those threads hold counts too. A model that had no price then may have one now."""
        for call in _model_calls(timeline, threads):
            self.charge(call)
        self.unpriced = None


def usage_of(timeline: Timeline, threads: Container[str], *, reused: bool = True) -> Usage:
    calls = (call for call in _model_calls(timeline, threads) if reused or not call.get("reused"))
    return functools.reduce(with_call, calls, Usage())


def threads_with_calls(timeline: Timeline) -> set[str]:
    timeline.flush()
    return {name for name, head in access.queue_of(timeline).store.heads().items() if Index.read(head).calls}


def _model_calls(timeline: Timeline, threads: Container[str]) -> list[Record]:
    store = access.queue_of(timeline).store
    with store.kept_open():
        names = sorted(name for name in threads_with_calls(timeline) if name in threads)
        calls = (json.loads(row.record) for name in names for row in store.calls(name))
        return [call for call in calls if call["kind"] == "model"]

"""The run of a library's agent or graph that some code is in: the handoffs so far, and the graph's task."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from procnb.runtime.calls.call import Call

current_run: ContextVar[AgentRun | None] = ContextVar("procnb_agent_run", default=None)


class Visit(NamedTuple):
    """Where in a graph some code runs."""

    node: str
    step: int
    task: str  # it is the same when the graph tries the node again, or resumes it
    attempt: Hashable


class Task(NamedTuple):
    id: str
    execution: Hashable


class AgentRun:
    """`is_resumed` says that a graph goes on from a checkpoint which this attempt did not make."""

    def __init__(self, where: Callable[[], Visit | None] = lambda: None, *, is_resumed: bool = False) -> None:
        self._where, self.outer = where, (outer := current_run.get())
        self.began_in: Visit | None = outer._where() if outer else None
        self.is_resumed: bool = is_resumed or bool(outer and outer.is_resumed)
        self._inherited, self._tasks_around = (outer.handoffs(), outer.tasks()) if outer else ((), ())
        self._made: dict[tuple[str, int] | None, tuple[Call, ...]] = {}

    def hand_over(self, records: tuple[Call, ...], to: tuple[str, int] | None = None) -> None:
        """`records` are the handoff's call and its twins. In a graph, it goes `to` a node in a step."""
        self._made[to] = records

    def handoffs(self) -> tuple[Call, ...]:
        """Those that are in force for the running code, the innermost first."""
        visit = self._where() if self._made else None
        return (*self._made.get((visit.node, visit.step) if visit else None, ()), *self._inherited)

    def tasks(self) -> tuple[Task, ...]:
        """Those that the running code is in, the innermost last."""
        visit = self._where()
        if visit is None or visit == self.began_in:
            return self._tasks_around
        return (*self._tasks_around, Task(visit.task, (self, visit.attempt)))

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = current_run.set(self)
        try:
            yield
        finally:
            current_run.reset(token)


def handoff_before(call: Call) -> Call | None:
    """A call inside a later tool has none, as it belongs to that tool."""
    run = current_run.get()
    found = (one for one in (run.handoffs() if run else ()) if one.ledger is call.ledger)
    return next((one for one in found if one.parents == call.parents), None)

"""Which handoff a call comes after. One holds only within the run of the agent or graph in which it was made."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from procnb.runtime.calls.call import Call

current_run: ContextVar[AgentRun | None] = ContextVar("procnb_agent_run", default=None)


class AgentRun:
    """One run of a library's agent. In a graph, `where` says which visit to a node the running code is in."""

    def __init__(self, where: Callable[[], Hashable] = lambda: None) -> None:
        self.where, self.outer = where, (outer := current_run.get())
        self.began_in = outer and outer.where()
        self._inherited = outer.handoffs() if outer else ()
        self._made: dict[Hashable, tuple[Call, ...]] = {}

    def hand_over(self, records: tuple[Call, ...], to: Hashable = None) -> None:
        """`records` are the handoff's call and its twins."""
        self._made[to] = records

    def handoffs(self) -> tuple[Call, ...]:
        """Those that are in force for the running code, the innermost first."""
        return (*(self._made.get(self.where(), ()) if self._made else ()), *self._inherited)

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

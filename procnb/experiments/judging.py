"""Calling a scorer or a simulated user. Its model calls are recorded apart from the run's, and reused."""

from __future__ import annotations

import contextvars
import copy
import inspect
import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from procnb import clock
from procnb.engine.spec import Callback
from procnb.errors import InvalidState
from procnb.experiments.reusing import RowPolicy, first_id
from procnb.experiments.spending import SharedBudget
from procnb.masking import masked
from procnb.runtime.calls import inheriting
from procnb.runtime.calls.budget import BudgetSpent
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.host import Host
from procnb.runtime.calls.kept import Interruption, Kept, Record
from procnb.runtime.calls.models import hooks
from procnb.runtime.calls.reuse import Decision
from procnb.runtime.calls.store import ThreadStore
from procnb.runtime.threads import finished, step_threads
from procnb.runtime.trace import Trace, current
from procnb.timeline import access
from procnb.timeline.branch_writer import BranchWriter
from procnb.timeline.thread import Thread


class Said(NamedTuple):
    """What a function returned or raised."""

    value: Any
    error: str | None
    cost: float | None  # what its model calls cost when they were made
    calls: list[str]  # their ids
    is_stuck: bool = False  # it raised at replies that it had got before, and so would raise for ever
    is_cut: bool = False  # the budget refused it a call


class Asking(NamedTuple):
    """Whose calls these are. It reuses those that were made under its `name` in the `earlier` epochs."""

    name: str
    epoch: str
    earlier: Collection[str]
    retry: int = 0  # if it is stuck, how many of its last replies to ask for again


class Judges:
    """Calls functions outside any run, and keeps their model calls in one thread."""

    def __init__(self, thread: Thread, calls: list[tuple[str, Record]], budget: SharedBudget) -> None:
        """`calls` are those stored so far, whole and each after its key. New ones are added to that list."""
        self._store, self._budget = _JudgeStore(thread, calls), budget
        hooks.install()
        inheriting.install()

    def learn(self, other: Judges) -> None:
        """Of the calls that another has made since this one's were read."""
        known = {record["id"] for _, record in self._store.calls}
        self._store.add([pair for pair in other._store.calls if pair[1]["id"] not in known])

    async def call(
        self, function: Callback, given: dict[str, Any], who: Asking, read: Callable[[Any], Any] = lambda one: one
    ) -> Said:
        """`read` makes the value of what it returns. This never raises for what either does."""
        said = await self._once(function, given, who, read, ())
        if said.is_stuck and who.retry:
            said = await self._once(function, given, who, read, said.calls[-who.retry :])
        return said

    async def _once(
        self,
        function: Callback,
        given: dict[str, Any],
        who: Asking,
        read: Callable[[Any], Any],
        avoided: Collection[str],
    ) -> Said:
        earlier = {f"{epoch}:{who.name}" for epoch in who.earlier}
        policy = _JudgePolicy(True, who.earlier, avoided, {}, self._budget)
        host = _JudgeHost(policy, self._store.seen_by(earlier), self._budget)
        trace = Trace(who.name, who.name, f"{who.epoch}:{who.name}", "", 1, {}, clock.now(), host=host)
        arguments, token = function.arguments(given, None), current.set(trace)
        try:
            if function.is_async:
                value = function.function(**arguments)
            else:
                future = step_threads(0).submit(contextvars.copy_context().run, function.function, **arguments)
                await finished(future)
                value = future.result()
            return host.said(read(await value if inspect.isawaitable(value) else value), None)
        except (Exception, Interruption) as error:
            said = host.said(None, masked(f"{type(error).__name__}: {error}"))
            is_own_fault = isinstance(error, Exception) and trace.ledger and not trace.ledger.blames_a_call(error)
            said = said._replace(is_cut=isinstance(error, BudgetSpent))
            return said._replace(is_stuck=bool(is_own_fault and host.usage.reused == host.usage.calls > 0))
        finally:
            current.reset(token)
            if trace.ledger:
                trace.ledger.close()


class _JudgePolicy(RowPolicy):
    def decide(self, call: Call) -> Decision:
        if call.record.get("once"):
            raise InvalidState("A scorer or a user= function cannot call a once-only tool. Call it from a step.")
        return super().decide(call)


class _JudgeHost(Host):
    def said(self, value: Any, error: str | None) -> Said:
        made = [one for calls in self.recent.values() for one in calls.values() if one["kind"] == "model"]
        costs: list[Any] = [one.get("saved" if one.get("reused") else "cost") for one in made]
        ids = [first_id(one) for one in sorted(made, key=lambda one: one["order"])]
        return Said(value, error, None if None in costs else math.fsum(costs), ids)


class _JudgeStore(ThreadStore):
    """It has all the thread's model calls at hand, and stores only those that were really made."""

    def __init__(self, thread: Thread, calls: list[tuple[str, Record]]) -> None:
        super().__init__(thread, BranchWriter(thread.name, access.queue_of(thread).encode, "judges"))
        self.calls, self._known, self._activations = calls, dict[str, list[Kept]](), set[str]()
        self._index(calls)

    def seen_by(self, activations: set[str]) -> _JudgeStore:
        """The same store, in which only their calls are found."""
        view = copy.copy(self)
        view._activations = activations
        return view

    def add(self, calls: list[tuple[str, Record]]) -> None:
        self.calls += calls
        self._index(calls)

    def _index(self, calls: Iterable[tuple[str, Record]]) -> None:
        for key, record in calls:
            if not record.get("reused"):
                self._known.setdefault(key, []).append(Kept(key, record))

    def put(self, key: str, record: Record) -> None:
        if record["kind"] == "model" and not record.get("reused"):
            super().put(key, record)
            self.add([(key, record)])

    def find(self, key: str, *, anywhere: bool = False) -> list[Kept]:
        return [one for one in self._known.get(key, ()) if one.outline["activation_id"] in self._activations]

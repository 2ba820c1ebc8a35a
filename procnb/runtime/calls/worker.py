"""The calls of an attempt in another process. It is sent those that it may reuse, and sends back those that it made."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from procnb.errors import InvalidState
from procnb.runtime.calls import inheriting
from procnb.runtime.calls.budget import Budget
from procnb.runtime.calls.host import Host
from procnb.runtime.calls.kept import Kept, Record
from procnb.runtime.calls.ledger import Ledger, ledger_of
from procnb.runtime.calls.models import hooks
from procnb.runtime.calls.store import ThreadStore
from procnb.runtime.calls.tools import oversight
from procnb.runtime.trace import Trace
from procnb.values import Tree


class SentStore:
    is_slow = False

    def __init__(self, known: list[Kept], prices: Mapping[str, tuple[float, float]]) -> None:
        self.prices: Mapping[str, tuple[float, float]] = dict(prices)
        self._known = known
        self.made: list[tuple[str, Record]] = []

    def put(self, key: str, record: Record) -> None:
        self.made.append((key, record))

    def find(self, key: str, *, anywhere: bool = False) -> list[Kept]:
        return [one for one in self._known if one.key == key]

    def by_id(self, ids: Sequence[str], thread: str = "") -> list[Kept]:
        return [one for one in self._known if one.outline["id"] in ids]

    def load(self, found: Sequence[Kept], *, requests: bool = True) -> list[Record]:
        return [one.outline for one in found]

    def firings(self) -> list[Kept]:
        raise InvalidState(
            "A tool with once=True cannot run in another process, where a crash would leave no trace of it. "
            "Call it from a step that has no executor=."
        )

    def needs_flush(self) -> bool:
        return False

    def flush(self) -> None:
        """The kernel stores them when the attempt has ended."""


class Baggage:
    """Made in the kernel: all that the attempt's calls need of their host."""

    def __init__(self, host: Host, store: ThreadStore, trace: Trace) -> None:
        policy, known = host.policy.for_worker(trace), []
        if host.continues or host.past or trace.carryover.epochs or policy.reuse or trace.attempt > 1:
            found = [
                one for one in store.everything(anywhere=bool(policy.reuse)) if one.outline.get("step") == trace.step
            ]
            known = [Kept(one.key, whole) for one, whole in zip(found, store.load(found), strict=True)]
        self._policy, self._store, self._budget = policy, SentStore(known, store.prices), _tightest(host)
        self._same = {name: getattr(host, name) for name in ("records_models", "request", "continues", "past")}
        self._same |= {"tallies": dict(host.tallies), "recent": {trace.id: dict(host.recent.get(trace.id, {}))}}

    def arrive(self) -> WorkerHost:
        """In the worker."""
        host = WorkerHost(self._policy, self._store, self._budget)
        vars(host).update(self._same)
        hooks.install()
        inheriting.install()
        oversight.adapt_libraries()
        return host


class WorkerHost(Host):
    store: SentStore
    failure: BaseException | None = None

    def ask(self, ledger: Ledger, key: str, pause: Tree) -> None:
        """The kernel puts the question."""

    def fail(self, trace: Trace, error: BaseException) -> None:
        self.failure = error

    def depart(self, trace: Trace) -> list[Tree]:
        """What `receive` takes."""
        if not trace.ledger:
            return [[], {}, {}]
        trace.ledger.close()
        return [self.store.made, trace.ledger.unanswered, trace.ledger.tallies()]


def receive(host: Host, trace: Trace, sent: list[Tree]) -> None:
    """In the kernel."""
    made, unanswered, tallies = sent
    for key, record in made:
        trace.calls.append(record["id"])
        host.keep(key, record | {"entry": trace.entry})
    if (unanswered or tallies) and (ledger := ledger_of(trace)):
        ledger.unanswered |= unanswered
        for base, count in tallies.items():
            ledger.mark(base, count - 1, True)


def _tightest(host: Host | None) -> Budget | None:
    budgets = []
    while host:
        budgets += [host.budget] if host.budget else []
        host = host.outer.host if host.outer else None
    return dataclasses.replace(min(budgets, key=lambda one: one.limit - one.spent)) if budgets else None

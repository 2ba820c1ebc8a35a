"""A run's calls: storing them, finding those that may be reused, and adding up what they cost."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from procnb.engine.state import State
from procnb.errors import FlowWarning, TimelineError
from procnb.runtime.calls.ledger import Call, Interruption, Ledger, Record, Shared, is_usable, may_reuse
from procnb.runtime.calls.storing import CallWriter
from procnb.runtime.calls.usage import Usage, dollars, with_call
from procnb.runtime.notes.subscribers import Subscribers
from procnb.runtime.options import Options
from procnb.runtime.recorder import Recorder
from procnb.runtime.trace import Trace
from procnb.timeline import access
from procnb.timeline.stores.base import CallRow
from procnb.values import Tree

_NOTED = (
    "kind",
    "tool",
    "provider",
    "model",
    "status",
    "reused",
    "duration_ms",
    "input_tokens",
    "output_tokens",
    "cost",
)


class BudgetSpent(Interruption):
    """The run's `max_cost` is used up."""


class Steering(NamedTuple):
    """What only the driver can do. Each may be called from any thread."""

    ask: Callable[[Ledger, str, Tree], Future[Tree] | None]
    withdraw: Callable[[Ledger, str], None]
    fail: Callable[[Trace, BaseException], None]
    warn: Callable[[Warning], None]


class RunBook:
    def __init__(
        self, state: State, recorder: Recorder, subscribers: Subscribers, options: Options, steering: Steering
    ) -> None:
        self.records_models, self.tallies = options.record_calls, state.tallies
        self.shared = Shared(access.settings_of(recorder.thread.timeline).prices, recorder.thread)
        self.usage = Usage()
        self.continues = False  # it goes on along a branch, whose earlier calls may be its own
        self._state, self._recorder, self._subscribers = state, recorder, subscribers
        self._options, self._steering, self._budget = options, steering, options.new_budget()
        self._recent: dict[str, dict[str, Record]] = {}  # by activation, until it commits; then by key
        self._stored: dict[str, list[CallRow]] | None = None  # the thread's, as they were when first needed
        self._writer, self._reading = CallWriter(recorder.queue, recorder.writer), threading.Lock()
        self._warned = False

    def find(self, call: Call) -> Record | None:
        options, ledger = self._options, call.ledger
        if options.reuse is False:
            return None
        recent = self._recent.get(ledger.trace.id, {}).get(call.key)
        if recent and may_reuse(recent, call):
            return recent
        if self.continues or ledger.carryover.epochs:
            rows = [(self._recorder.thread.name, row) for row in self._earlier().get(call.key, ())]
            if found := self._newest(rows, lambda record: may_reuse(record, call)):
                return found
        if call.kind == "model" and self._reuses_any and not ledger.carryover.model_round:
            self._flush_for_reading()
            return self._newest(self._recorder.queue.store.find_calls(call.key), self._fits)
        return None

    def candidates(self, trace: Trace) -> list[tuple[str, Record]]:
        """For a worker, which cannot look them up: the calls that this attempt might reuse, each after its key."""
        found = list(self._recent.get(trace.id, {}).items())
        store, own = self._recorder.queue.store, self._recorder.thread.name
        if self._options.reuse is False or not (self.continues or trace.carryover.epochs or self._reuses_any):
            return [] if self._options.reuse is False else found
        self._flush_for_reading()
        for thread in store.heads() if self._options.reuse else [own]:
            rows = [row for row in store.calls(thread) if json.loads(row.record)["step"] == trace.step]
            for row, record in zip(rows, self._recorder.queue.reader(thread).records(rows), strict=True):
                found.append((row.key, record | {"anywhere": self._reuses_any and self._fits(record)}))
        return sorted(found, key=lambda pair: pair[1]["started_at"])

    def recalls(self, call: Call) -> Record | None:
        """Only a replay knows a once-only call's end without looking at the thread."""
        return None

    def history(self, key: str) -> list[Record]:
        """All that this thread has stored under the key, by any run or kernel, oldest first."""
        queue, thread = self._recorder.queue, self._recorder.thread.name
        queue.flush(hurry=True)
        return queue.reader(thread).records([row for _, row in queue.store.find_calls(key, thread)])

    def file(self, call: Call) -> None:
        self.keep(call.key, call.record)

    def keep(self, key: str, record: Record) -> None:
        with self.shared.lock:
            if record["status"] == "done":
                self._recent.setdefault(record["activation_id"], {})[key] = record
            if record["kind"] == "model":
                self._count(record)
        if self._recorder.on or record.get("once"):
            self._writer.write(key, record)

    def forget(self, activation: str) -> None:
        """It is over, so no later attempt of this run will want its calls."""
        with self.shared.lock:
            self._recent.pop(activation, None)
            for key in [key for key, holder in self.shared.reserved.items() if holder == activation]:
                del self.shared.reserved[key]

    def needs_flush(self) -> bool:
        return self._recorder.durable and self._recorder.queue.waiting > 0

    def flush(self) -> None:
        with suppress(TimelineError):  # the call is kept and tried again, and the run's next wait says why
            self._recorder.queue.flush(hurry=True)

    def note(self, kind: str, call: Call) -> None:
        facts = {name: call.record[name] for name in _NOTED if name in call.record}
        self._subscribers.note_of(kind, call.ledger.trace, facts | {"key": call.key})

    def admit(self, call: Call) -> None:
        """Raises if the call must not be made."""
        if error := self.refusal():
            self._steering.fail(call.ledger.trace, error)
            raise error

    def reads_store(self, call: Call) -> bool:
        """Whether `find` may take long."""
        return self._recorder.queue.store.durable and bool(
            self.continues or call.ledger.carryover.epochs or self._reuses_any
        )

    def is_spent(self) -> bool:
        return self._budget is not None and self._budget.spent >= self._budget.limit

    def refusal(self) -> BudgetSpent | None:
        if self._budget is None or not self.is_spent():
            return None
        return BudgetSpent(
            f"Model calls have cost {dollars(self._budget.spent)}, and max_cost={self._budget.limit:g} allows no more. "
            f"To go on without paying for those again, {self._budget.remedy}."
        )

    def allowance(self) -> float | None:
        return None if self._budget is None else self._budget.limit - self._budget.spent

    def ask(self, ledger: Ledger, key: str, pause: Tree) -> Future[Tree] | None:
        return self._steering.ask(ledger, key, pause)

    def withdraw(self, ledger: Ledger, key: str) -> None:
        self._steering.withdraw(ledger, key)

    @property
    def _reuses_any(self) -> bool:
        return bool(self._options.reuse or self._options.reuse_epochs)

    def _fits(self, record: Record) -> bool:
        epoch = record["activation_id"].partition(":")[0]
        return is_usable(record) and bool(self._options.reuse or epoch in self._options.reuse_epochs)

    def _count(self, record: Record) -> None:
        self.usage = with_call(self.usage, record)
        if self._budget and record["status"] == "done":
            self._budget.spent += record.get("cost") or 0
            if record.get("cost") is None and not self._warned:
                self._warned = True
                message = (
                    f"The cost of a call to {record['model']!r} is unknown, so max_cost does not count it. Give its "
                    "price with Timeline(prices=...); for an OpenAI stream, also ask for include_usage."
                )
                self._steering.warn(FlowWarning(message))

    def _flush_for_reading(self) -> None:
        if self._recorder.queue.waiting:
            self.flush()

    def _earlier(self) -> dict[str, list[CallRow]]:
        with self._reading:
            if self._stored is None:
                self._flush_for_reading()
                stored: dict[str, list[CallRow]] = {}
                for row in self._recorder.queue.store.calls(self._recorder.thread.name):
                    stored.setdefault(row.key, []).append(row)
                self._stored = stored
            return self._stored

    def _newest(self, rows: Iterable[tuple[str, CallRow]], fits: Callable[[Record], bool]) -> Record | None:
        """One of this run's own thread comes before any other."""
        own = self._recorder.thread.name
        outlines: list[tuple[Any, ...]] = [(thread, row, json.loads(row.record)) for thread, row in rows]
        ranked = [
            (thread == own, record["started_at"], thread, row) for thread, row, record in outlines if fits(record)
        ]
        if not ranked:
            return None
        *_, thread, row = max(ranked)
        return self._recorder.queue.reader(thread).records([row])[0]

"""The calls of one attempt: which occurrence each is, and what becomes of it."""

from __future__ import annotations

import hashlib
import secrets
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from procnb import clock
from procnb.engine.work import Carryover
from procnb.runtime import tracing
from procnb.runtime.trace import Trace
from procnb.tracebacks import causes_of
from procnb.values import Tree

Record = dict[str, Tree]  # as docs/format.md describes a call
PATIENCE = 60.0  # seconds that a run which fails waits for the calls that are already paid for


class Interruption(BaseException):
    """Ends an attempt from inside a call. It is no `Exception`, since client libraries catch those and try again."""


class Book(Protocol):
    """Where an attempt's calls are looked up and kept: with its run, or in what was sent to a worker."""

    records_models: bool
    tallies: Mapping[str, int]

    def find(self, call: Call) -> Record | None: ...
    def file(self, call: Call) -> None: ...
    def flush(self) -> None: ...
    def needs_flush(self) -> bool: ...
    def note(self, kind: str, call: Call) -> None: ...
    def reads_store(self, call: Call) -> bool: ...
    def is_spent(self) -> bool: ...
    def admit(self, call: Call) -> None: ...
    def recalls(self, call: Call) -> Record | None: ...
    def history(self, key: str) -> list[Record]: ...
    def ask(self, ledger: Ledger, key: str, pause: Tree) -> Future[Tree] | None: ...
    def withdraw(self, ledger: Ledger, key: str) -> None: ...
    @property
    def shared(self) -> Shared: ...


@dataclass
class Shared:
    """What the attempts of one run have in common."""

    prices: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    place: object = None  # equal for the runs of one thread
    lock: threading.RLock = field(default_factory=threading.RLock)
    reserved: dict[str, str] = field(default_factory=dict)  # a once-only call's key, and the activation that has it
    in_flight: int = 0  # model calls that have no response yet


inside: ContextVar[tuple[Call, ...]] = ContextVar("procnb_tools", default=())  # the tool calls that are under way


class Call:
    """One model or tool call. `base` is a digest of what is asked, and `key` adds which occurrence of that it is."""

    def __init__(self, ledger: Ledger, kind: str, base: str, occurrence: int, facts: Record) -> None:
        trace, kept = ledger.trace, ledger.carryover
        self.ledger, self.kind, self.base, self.occurrence = ledger, kind, base, occurrence
        self.key = key_of(base, occurrence)
        self.scope = f"{trace.id.partition(':')[2]}~{kept.model_round if kind == 'model' else kept.tool_round}"
        self.inner: list[list[Any]] = []  # for a tool: the base and occurrence of each call and question inside it
        self.error: BaseException | None = None
        self.differences: Callable[[Record], list[str]] = lambda _: []  # for a tool: in what it sees, from a record's
        self.record: Record = {"kind": kind, "activation_id": trace.id, "attempt": trace.attempt, "step": trace.step}
        self.record |= {"scope": self.scope, "occurrence": occurrence, "started_at": clock.now(), **facts}
        self.span = tracing.begin(kind, self.record)
        ledger.open.add(self)
        ledger.book.note(f"{kind}_started", self)

    def drop(self) -> None:
        """It was never made."""
        self.ledger.open.discard(self)
        self.ledger.give_back(self.base, self.occurrence)

    def end(self, status: str, facts: Record, error: BaseException | None = None) -> None:
        """One that was given up when its attempt ended may still end well later, and is then filed again."""
        ledger = self.ledger
        ledger.awaited.discard(self)
        if self not in ledger.open:
            if status != "done":
                return
            facts = facts | {"late": True}
        ledger.open.discard(self)
        self.error = error
        took = clock.milliseconds(clock.now() - self.record["started_at"])
        self.record = self.record | facts | {"id": secrets.token_hex(8), "status": status, "duration_ms": took}
        ledger.settle(self)
        ledger.book.file(self)
        ledger.book.note(f"{self.kind}_finished", self)
        if self.span:
            self.span.end(self.record)
            self.span = None


def key_of(base: str, occurrence: int) -> str:
    return hashlib.sha256(f"{base} {occurrence}".encode()).hexdigest()[:32]


class Ledger:
    """Made when an attempt first calls or asks. Any of the step's threads and tasks may use it."""

    def __init__(self, book: Book, trace: Trace, carryover: Carryover) -> None:
        self.book, self.trace, self.carryover = book, trace, carryover
        self.open: set[Call] = set()
        self.awaited: set[Call] = set()  # model calls that are paid for, and so may outlast the attempt
        self.is_ending = False  # so it has had some, and is cancelled after the last
        self.answers = dict(carryover.answers)
        self.unanswered: dict[str, Tree] = {}  # questions that its code could not wait for, by key
        self.waiting: dict[str, Future[Tree]] = {}  # those that it does wait for
        self.once: set[str] = set()  # the keys of its once-only calls that are done
        self._taken: dict[str, set[int]] = {}
        self._counted: set[str] = set()  # the bases that go into the branch's tallies
        self._failed: list[Call] = []  # with no call begun, and done, since

    def take(self, base: str, *, counted: bool = True, is_free: Callable[[int], bool] = lambda _: True) -> int:
        """The first occurrence that neither the branch nor this attempt has used."""
        with self.book.shared.lock:
            taken, occurrence = self._taken.setdefault(base, set()), self.book.tallies.get(base, 0)
            while occurrence in taken or not is_free(occurrence):
                occurrence += 1
            self.mark(base, occurrence, counted)
        return occurrence

    def mark(self, base: str, occurrence: int, counted: bool) -> None:
        """A tool that is reused marks all that was inside it, so that what comes later is counted as it was before."""
        with self.book.shared.lock:
            self._taken.setdefault(base, set()).add(occurrence)
            self._counted |= {base} if counted else set()
            for tool in inside.get():
                tool.inner.append([base, occurrence, counted])

    def give_back(self, base: str, occurrence: int) -> None:
        with self.book.shared.lock:
            self._taken[base].discard(occurrence)

    def settle(self, call: Call) -> None:
        """A call that failed frees its occurrence for the client's own retry."""
        with self.book.shared.lock:
            self.trace.calls.append(call.record["id"])
            if call.record["status"] != "done":
                self.give_back(call.base, call.occurrence)
                self._failed.append(call)
                return
            began = call.record["started_at"]
            self._failed = [
                old
                for old in self._failed
                if old.key != call.key and old.record["started_at"] + old.record["duration_ms"] / 1000 > began
            ]

    def blames_a_call(self, error: BaseException) -> bool:
        """Whether the step raised because a call failed, and not at something that it got."""
        causes = causes_of(error)
        return any(call.kind == "model" or call.error is None or call.error in causes for call in self._failed)

    def tallies(self) -> dict[str, int]:
        counts = {base: max(self._taken[base]) + 1 for base in self._counted if self._taken[base]}
        return counts | dict.fromkeys(self.once, 1)

    def close(self, *, lets_calls_end: bool = False) -> None:
        under_way = list(self.open)
        for call in under_way:
            call.end("cut" if call.kind == "model" else "unfinished", {})
        self.awaited = {one for one in under_way if lets_calls_end and one.record["status"] == "cut"}
        self.is_ending = bool(self.awaited)
        for waiting in list(self.waiting.values()):
            if not waiting.done():
                waiting.set_exception(Interruption("The step ended while it waited for an answer."))


def ledger_of(trace: Trace | None) -> Ledger | None:
    """None outside a step of a run."""
    if trace is None or trace.book is None:
        return None
    if trace.ledger is None:
        with trace.book.shared.lock:
            trace.ledger = trace.ledger or Ledger(trace.book, trace, trace.carryover)
    ledger: Ledger = trace.ledger
    return ledger


def may_reuse(record: Record, call: Call) -> bool:
    """Whether it was made by an earlier attempt of the same work, and nothing has voided it since."""
    epochs = (call.ledger.trace.id.partition(":")[0], *call.ledger.carryover.epochs)
    same_work = record["scope"] == call.scope and record["activation_id"].partition(":")[0] in epochs
    same_code = record.get("source") == call.record.get("source")
    return same_work and same_code and is_usable(record) and not call.differences(record)


def is_usable(record: Record) -> bool:
    return bool(record["status"] == "done" and not record.get("incomplete"))

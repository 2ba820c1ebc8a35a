"""One call of a model or a tool, from its beginning to its record."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from procnb import clock
from procnb.runtime import tracing
from procnb.runtime.calls.agent_runs import handoff_before
from procnb.runtime.calls.kept import Record, key_of, work_of

if TYPE_CHECKING:
    from procnb.runtime.calls.ledger import Ledger
    from procnb.runtime.calls.reuse import Replace

inside: ContextVar[tuple[Call, ...]] = ContextVar("procnb_tools", default=())  # the tool calls that are under way
_PLACE = frozenset(
    [
        "kind",
        "id",
        "activation_id",
        "attempt",
        "attempt_key",
        "step",
        "item",
        "order",
        "entry",
        "heard",
        "scope",
        "occurrence",
        "parent",
        "under",
        "started_at",
        "ended",
        "duration_ms",
        "status",
        "late",
        "rewound",
        "rewrites",
        "passed_on",
    ]
)


def new_id() -> str:
    return secrets.token_hex(8)


class Call:
    """`base` is a digest of what is asked, and `key` adds which occurrence of that it is."""

    former_base: Callable[[], str] | None = None  # its base in format 2, if that was another
    takes_changes = False  # it is a chat request, whose model and settings can be changed
    refusal: Replace | None = None  # a person has refused it
    is_afresh = False  # a fork begins at it, so no other work's record may stand in for it
    is_under_way = False  # it is being sent or run, and no longer waits for a decision
    twin: Call | None = None  # see nesting.py
    holds_edit = False  # a call inside it was edited
    only_same_work = False  # its answer depends on state at the server

    def __init__(self, ledger: Ledger, kind: str, base: str, facts: Record, *, traced: bool = True) -> None:
        trace, kept = ledger.trace, ledger.carryover
        self.ledger, self.kind, self.base, self.occurrence = ledger, kind, base, ledger.take(base)
        self.key, self.id = key_of(base, self.occurrence), new_id()
        self.round = kept.model_round if kind == "model" else kept.tool_round
        self.scope = f"{work_of(trace.id)}~{self.round}"
        self.parents = ledger.tools_under_way()
        self.inner: list[list[Any]] = []  # for a tool: the base and occurrence of each call and question inside it
        self.children: list[str] = []  # for a tool: the ids of the calls inside it, at any depth
        self.asked: list[list[str]] = []  # for a tool: the key of each question inside it, and a digest of the answer
        self.fired: list[str] = []  # for a tool: the firings of once-only tools inside it
        self.error: BaseException | None = None
        self.record: Record = {"kind": kind, "id": self.id, **ledger.place(), "scope": self.scope}
        self.record |= {"occurrence": self.occurrence, "started_at": clock.now(), **facts}
        if self.parents:
            self.record["parent"] = self.parents[-1].id
        if handoff := handoff_before(self):
            self.record["under"] = handoff.key
        self.span = tracing.begin(kind, self.record) if traced else None
        ledger.open.add(self)
        ledger.host.note(f"{kind}_started", self)

    @property
    def name(self) -> str:
        return str(self.record.get("tool") or self.record.get("model"))

    def facts(self) -> Record:
        """Its record, without what says where it stands in its run."""
        return {name: value for name, value in self.record.items() if name not in _PLACE}

    def fits(self, record: Record) -> bool:
        """Whether a record with its key may stand for it."""
        return bool(record.get("changes", {}) == self.record.get("changes", {}))

    def is_told_the_same(self, record: Record) -> bool:
        """Whether the step's context and answers are to this call what they were to that one."""
        return True

    def charge(self, bill: Record) -> None:
        """Count it against the budget before it has ended."""
        self.ledger.host.charge(self.record | bill)
        if self.twin:
            self.twin.charge(bill)

    def mark_edited(self, how: str) -> None:
        self.record["edited"] = how
        for tool in self.parents:
            tool.holds_edit = True

    def is_asking(self) -> None:
        """Something inside it has put a question."""

    def drop(self) -> None:
        """It was never made."""
        self.ledger.open.discard(self)
        self.ledger.give_back(self)
        self.ledger.let_go(self)
        if self.twin:
            self.twin.drop()

    def end(self, status: str, facts: Record, error: BaseException | None = None) -> None:
        """One that was given up when its attempt ended may still end well later, and is then filed again."""
        ledger = self.ledger
        if self not in ledger.open:
            if status != "done":
                ledger.let_go(self)
                return
            facts = facts | {"late": True, "id": new_id()}
        ledger.open.discard(self)
        self.error = error
        took = clock.milliseconds(clock.now() - self.record["started_at"])
        self.record = self.record | facts | {"status": status, "duration_ms": took, "ended": ledger.tick()}
        ledger.settle(self)
        ledger.host.keep(self.key, self.record)
        ledger.let_go(self)
        ledger.host.note(f"{self.kind}_finished", self)
        if self.twin:
            self.twin.end(status, self.facts(), error)
        if self.span:
            self.span.end(self.record)
            self.span = None
        if self.kind == "model" and status == "done" and ledger.trace.guards.names:
            ledger.oversight.read(self.record)

"""What a fork of blame does with each call: keep it, make it afresh, or stop before a tool that may not run."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from procnb.errors import InvalidState
from procnb.experiments.blame.subject import Subject
from procnb.experiments.reusing import Stubs
from procnb.experiments.spending import SharedBudget
from procnb.masking import masked
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.kept import Interruption, Kept, Record, as_asked, epoch_of, work_of
from procnb.runtime.calls.past import Diverged, first_difference
from procnb.runtime.calls.reuse import (
    Decision,
    Policy,
    Replace,
    Reuse,
    ReuseOption,
    first_fitting,
    is_its_unused_record,
    is_portable,
    keys_of,
    stored_match,
)
from procnb.runtime.calls.tools.tool_call import ToolCall
from procnb.runtime.trace import NotRecorded
from procnb.values import Ref, Tree, thaw, walk


class NotLive(InvalidState):
    """A fork came to a tool call that has no recorded result, no stub and no leave to run."""


@dataclass(frozen=True)
class Tools:
    """What the run's tools gave, and what the user allows."""

    live: Collection[str]
    stubs: Stubs
    recorded: Mapping[str, list[Reuse]] = field(default_factory=dict)  # by key, in order
    last_results: Mapping[str, Tree] = field(default_factory=dict)  # by tool
    fired_in_format_2: Sequence[Reuse] = ()  # the keys of its once-only calls cannot be worked out from a call

    @classmethod
    def of(cls, subject: Subject, live: Collection[str], stubs: Stubs) -> Tools:
        recorded, tools = dict[str, list[Reuse]](), [one for one in subject.records if one["kind"] == "tool"]
        for one in tools:
            recorded.setdefault(one["key"], []).append(Reuse(one, subject.inside(one)))
        last = {one["tool"]: one.get("result") for one in tools if one["status"] == "done"}
        return cls(live, stubs, recorded, last, [Reuse(one) for one in tools if one.get("once") and "order" not in one])

    def can_stand_in(self, record: Record) -> bool:
        """A tool that changed its `self` or closure runs again if it is live, as it does in any fork."""
        if record["status"] != "done" and "exception" not in record:
            return False
        if not record.get("incomplete") or record.get("once") or record.get("edited"):
            return True
        values = walk([record.get(name) for name in ("result", "effects", "whole")], "")
        is_whole = not any(type(node) in (Ref, NotRecorded) for _, node in values)
        changed = record.get("changed", ())
        return is_whole and bool(changed) and "ctx" not in changed and record["tool"] not in self.live

    def skipped_changes(self) -> list[str]:
        """The tools whose changes to their `self` or closure no fork makes."""
        records = [one.record for found in self.recorded.values() for one in found]
        changing = [one for one in records if one.get("changed") and not one.get("once") and not one.get("edited")]
        return sorted({one["tool"] for one in changing if self.can_stand_in(one)})


class Guarded(Policy):
    """The rule for tools. It also holds in a user's fork of one of the forks."""

    def __init__(self, reuse: ReuseOption, tools: Tools, opened: Collection[str] = ()) -> None:
        """`opened` holds the ids of the tool calls that run again, since a model call inside them is made afresh."""
        super().__init__(reuse)
        self._tools, self._opened = tools, opened
        self.stubbed = [name for name, stub in tools.stubs.items() if stub]
        records = (one.record for found in tools.recorded.values() for one in found)
        self._changed = {name for record in records for name in record.get("changed", ())}

    def decide(self, call: Call) -> Decision:
        if call.kind == "model":
            return super().decide(call)
        tools, found = self._tools, self._recorded(call)
        if found and found.record["id"] in self._opened:
            return super().decide(call)
        is_once = call.record.get("once")
        if found and tools.can_stand_in(found.record) and (is_once or self._sees_the_same(call, found.record)):
            return found
        if stub := tools.stubs.get(call.name):
            return Replace("stub", stub)
        if is_once:
            result = tools.last_results.get(call.name)
            return Replace("stub", lambda **_: thaw(result))
        if call.name not in tools.live:
            _stop(call, NotLive(_needs_leave(call, was_made=found is not None)))
        return super().decide(call)

    def _sees_the_same(self, call: Call, record: Record) -> bool:
        """What tools change is left out, since those that get their recorded results change nothing."""
        holds_otherwise = isinstance(call, ToolCall) and call.holds_otherwise(record, self._changed)
        return call.is_told_the_same(record) and not holds_otherwise

    def earlier(self, call: Call, key: str) -> list[Record]:
        return [*(one.record for one in self._tools.recorded.get(key, ())), *super().earlier(call, key)]

    def must_decide(self, tool: str) -> bool:
        return True

    def for_a_fork(self, reuse: ReuseOption) -> Policy:
        return Guarded(reuse, self._tools)

    def _recorded(self, call: Call) -> Reuse | None:
        """Failures are given in turn, and the same attempt's come first."""
        ledger, found = call.ledger, [one for key in keys_of(call) for one in self._tools.recorded.get(key, ())]
        left = [one for one in found if one.record["status"] == "done" or one.record["id"] not in ledger.used]
        left += [
            one
            for one in self._tools.fired_in_format_2
            if work_of(one.record["activation_id"]) == work_of(ledger.trace.id)
            and is_its_unused_record(one.record, call)
        ]
        return min(left, key=lambda one: one.record["attempt"] != ledger.trace.attempt, default=None)


class Keeping(Guarded):
    """It keeps the model calls before `place`. Later ones it reuses only from this same fork's earlier runs."""

    def __init__(self, subject: Subject, tools: Tools, place: int, budget: SharedBudget, is_again: bool) -> None:
        fresh = [number for number in subject.suspects(tools.live) if number >= place]
        super().__init__(None, tools, {tool["id"] for number in fresh for tool in subject.around(number)})
        kept = [subject.records[number] for number in subject.replies() if number < place]
        self._kept = {(record["scope"], record["key"]): record for record in kept}
        # A rerun counts its rounds on from the run that it mends, so a fork from before it has other scopes.
        self._by_attempt = {(work_of(one["activation_id"]), one["attempt"], one["key"]): one for one in kept}
        self._keeps_all, self._budget, self._is_again = place == len(subject.records), budget, is_again

    def decide(self, call: Call) -> Decision:
        if call.kind == "tool":
            if self._budget.is_stopped:
                raise Interruption("Blame was stopped.")
            if self._keeps_all and not self._recorded(call):
                _stop(call, Diverged(f"Step {call.record['step']!r} calls {_signature(call)}, which the run did not."))
            return super().decide(call)
        attempt = work_of(call.ledger.trace.id), call.ledger.trace.attempt
        found = (self._kept.get((call.scope, key)) or self._by_attempt.get((*attempt, key)) for key in keys_of(call))
        kept = next(filter(None, found), None)
        if kept and (kept["status"] == "done" or (kept["status"] == "failed" and kept.get("http_status"))):
            return Reuse(kept)
        if self._keeps_all and not kept:
            _stop(call, Diverged(self._difference(call)))
        return super().decide(call)

    def is_slow(self, call: Call) -> bool:
        return call.ledger.host.store.is_slow and (self._is_again or self._keeps_all or super().is_slow(call))

    def same_work(self, call: Call) -> Reuse | None:
        ledger = call.ledger

        def is_own(record: Record) -> bool:
            is_here = record["scope"] == call.scope and epoch_of(record["activation_id"]) == epoch_of(ledger.trace.id)
            return is_here and not ledger.was_answered_otherwise(record)

        def was_made(record: Record) -> bool:
            return is_own(record) and is_portable(record) and not record.get("reused")

        recent = ledger.host.recent.get(ledger.trace.id, {}).get(call.key)
        found = first_fitting(call, [Kept(call.key, recent)], is_own) if recent else None
        return found or (stored_match(call, was_made, anywhere=False) if self._is_again else None)

    def _difference(self, call: Call) -> str:
        ledger, store = call.ledger, call.ledger.host.store
        left = [one for (scope, _), one in self._kept.items() if scope == call.scope and one["id"] not in ledger.used]
        for then in store.load(store.by_id([one["id"] for one in left[:1]])):
            return f"In step {call.record['step']!r}, {first_difference(as_asked(then), call.record)}."
        return f"Step {call.record['step']!r} makes a call to {call.name} that the run did not make."


def _stop(call: Call, error: BaseException) -> NoReturn:
    """No library catches this, and no retry repeats it."""
    call.ledger.host.fail(call.ledger.trace, error)
    raise Interruption(str(error))


def _signature(call: Call) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in thaw(call.record["arguments"]).items())
    return f"{call.name}({masked(arguments):.200})"


def _needs_leave(call: Call, was_made: bool) -> str:
    why = "whose recorded result cannot stand in for it" if was_made else "which the run did not call"
    return (
        f"A fork came to {_signature(call)}, {why}. Blame stopped before the tool ran. If it is safe to run, add "
        f"{call.name!r} to live=, as in live=[{call.name!r}]. Or else give it a stand-in, as in "
        f"stubs={{{call.name!r}: a_function}}."
    )

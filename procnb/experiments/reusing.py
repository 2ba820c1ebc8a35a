"""Which calls a row or a judge may reuse, and which tools are stood in for."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from procnb.builder.callbacks import check_callable
from procnb.errors import InvalidState, check_name
from procnb.experiments.spending import SharedBudget
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.kept import Interruption, Kept, Record, epoch_of
from procnb.runtime.calls.reuse import Decision, Policy, Replace, Reuse, ReuseOption, is_portable, stored_match
from procnb.runtime.calls.store import ThreadStore
from procnb.runtime.calls.tools.firings import by_value, whole_arguments
from procnb.timeline.branch_writer import BranchWriter
from procnb.timeline.thread import Thread
from procnb.values import digest

Stubs = Mapping[str, Callable[..., Any] | None]  # None lets the tool run


def checked_stubs(given: Any) -> Stubs:
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f"stubs must be a dict from a name to each one, not a {type(given).__name__}.")
    for name, stub in (given or {}).items():
        check_name(name, "A tool's name in stubs=")
        if stub is not None:
            check_callable(stub, f"The stub for {name!r}")
    return dict(given or {})


class StubPolicy(Policy):
    """A stub stands in for its tool, and does so in every fork of the run too."""

    def __init__(self, reuse: ReuseOption, stubs: Stubs) -> None:
        super().__init__(reuse)
        self._stubs, self.stubbed = stubs, [name for name, stub in stubs.items() if stub]

    def decide(self, call: Call) -> Decision:
        if call.kind == "tool":
            if stub := self._stubs.get(call.name):
                return Replace("stub", stub)
            if call.record.get("once") and call.name not in self._stubs:
                _check_no_near_miss(call.name, self._stubs)
        return super().decide(call)

    def must_decide(self, tool: str) -> bool:
        return bool(self._stubs.get(tool))

    def for_a_fork(self, reuse: ReuseOption) -> Policy:
        return StubPolicy(reuse, self._stubs)


class RowPolicy(StubPolicy):
    """A row reuses only what it got itself, in any of its `epochs`. So each variant and repeat is its own sample."""

    may_ask = False

    def __init__(
        self, reuse: ReuseOption, epochs: Collection[str], avoided: Collection[str], stubs: Stubs, budget: SharedBudget
    ) -> None:
        """`avoided` holds the ids of replies that are to be asked for again."""
        super().__init__(reuse if epochs else None, stubs)
        self._epochs, self._avoided, self._budget = epochs, avoided, budget

    def decide(self, call: Call) -> Decision:
        if call.kind == "tool" and self._budget.is_stopped:
            raise Interruption("The experiment was stopped.")
        return super().decide(call)

    def is_slow(self, call: Call) -> bool:
        return (call.kind == "model" or self.reuse == "all" or call.ledger.trace.attempt > 1) and super().is_slow(call)

    def once_key(self, call: Call) -> str:
        """A case has one thread, so this fires once for each case. A step's second equal call is another effect."""
        number = call.occurrence - call.ledger.repeated[call.base]
        return digest(by_value(whole_arguments(call.record)))[:16] + f" {number}" * bool(number)

    def any_work(self, call: Call) -> Reuse | None:
        """A step's retry, after it raised at a reply, gets only what that same retry got before."""
        if not self.reuse or call.only_same_work or (call.kind == "tool" and self.reuse != "all"):
            return None

        def is_own(record: Record) -> bool:
            is_of_round = not call.round or record["scope"].endswith(f"~{call.round}")
            return is_of_round and epoch_of(record["activation_id"]) in self._epochs and is_portable(record)

        found = stored_match(call, is_own, anywhere=True)
        used = [found.record, *(record for _, record in found.inner)] if found else []
        return None if any(first_id(record) in self._avoided for record in used) else found


def first_id(record: Record) -> str:
    """That of the call which was really made."""
    return str(record.get("reused_from") or record["id"])


def _check_no_near_miss(name: str, stubs: Stubs) -> None:
    for close in difflib.get_close_matches(name, [one for one in stubs if stubs[one]], 1, 0.8):
        raise InvalidState(
            f"{name} was about to fire, and stubs= names {close!r}. Mend that name. If they are two tools and "
            f"{name} is meant to fire, add {name!r}: None to stubs=."
        )


class CaseStore(ThreadStore):
    """For it, "anywhere" is the threads that hold the case's earlier calls."""

    def __init__(self, thread: Thread, branch: BranchWriter, *, keeps: bool, earlier: Sequence[Thread]) -> None:
        super().__init__(thread, branch, keeps=keeps)
        self._earlier = [ThreadStore(one, branch) for one in sorted(earlier, key=lambda one: one == thread)]

    def find(self, key: str, *, anywhere: bool = False) -> list[Kept]:
        return [one for store in self._earlier for one in store.find(key)] if anywhere else super().find(key)

    def everything(self, *, anywhere: bool = False) -> list[Kept]:
        others = [store for store in self._earlier if anywhere and store.thread != self.thread]
        return [*(one for store in others for one in store.everything()), *super().everything()]

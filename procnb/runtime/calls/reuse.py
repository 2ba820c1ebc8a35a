"""The policy: whether a call is made, reused or replaced."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from procnb.errors import InvalidState
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.kept import Kept, Record, epoch_of, is_usable, key_of
from procnb.runtime.calls.store import Store
from procnb.runtime.calls.waits import Waiting, doing
from procnb.runtime.trace import Trace

ReuseOption: TypeAlias = bool | Literal["all"] | None
ONCE_ONLY = "*"  # among the names of stubbed tools, it stands for every once-only one


@dataclass(frozen=True)
class Reuse:
    """An earlier call stands in for this one. `inner` holds the calls that were inside it, each after its key."""

    record: Record
    inner: Sequence[tuple[str, Record]] = ()
    rest: Callable[[], Waiting[None]] | None = None  # for a reply that broke off: it raises where the next part is read


@dataclass(frozen=True)
class Replace:
    """The call is not made, and gives `value`. For a stub, that is a function to call with the tool's arguments.

    For a redo, it is a function that is given the tool, ready to run. That is no edit.
    """

    how: Literal["result", "reply", "refusal", "stub", "redo"]
    value: Any
    form: str | None = None  # whether the tool gave a coroutine or a generator


Decision: TypeAlias = Reuse | Replace | None  # None: make it


class Policy:
    """The rules of docs/calls.md. A replay, an experiment and blame each have their own, derived from this."""

    may_ask = True  # whether a once-only tool that is in doubt asks, or fails

    def __init__(self, reuse: ReuseOption = None) -> None:
        self.reuse = reuse

    def decide(self, call: Call) -> Decision:
        """A once-only tool that is to be made must still pass its own rule."""
        if call.record.get("once"):
            return None
        return self.same_work(call) or self.any_work(call)

    def decided(self, call: Call) -> Waiting[Decision]:
        """A policy that holds calls back has its waits here."""
        return doing(lambda: self.decide(call), is_slow=self.is_slow(call))

    def is_slow(self, call: Call) -> bool:
        """Whether `decide` may read a database."""
        host = call.ledger.host
        may_load = call.kind == "tool" and call.key in host.recent.get(call.ledger.trace.id, ())
        return host.store.is_slow and (_goes_on(call) or bool(self.reuse) or may_load)

    def once_store(self, call: Call) -> Store:
        """Where the firings of a once-only tool are kept."""
        return call.ledger.host.store

    def once_key(self, call: Call) -> str | None:
        """A name for the effect of a once-only call that has no key of its own. One name fires once in its store."""
        return None

    def for_a_fork(self, reuse: ReuseOption) -> Policy | None:
        """The policy of a fork that a user makes of the run. None is the ordinary one."""
        return None

    def must_decide(self, tool: str) -> bool:
        """Whether the tool may not run without this policy's word, even in a run that has outlived its step."""
        return False

    def for_worker(self, trace: Trace) -> Policy:
        """The policy of an attempt in another process, to which it is pickled."""
        return self

    def earlier(self, call: Call, key: str) -> list[Record]:
        """Outlines of the records under a key that this policy might reuse."""
        host = call.ledger.host
        recent = host.recent.get(call.ledger.trace.id, {}).get(key)
        stored = host.store.find(key, anywhere=self.reuse == "all") if _goes_on(call) or self.reuse == "all" else []
        return [*(one.outline for one in stored), *([recent] if recent else [])]

    def same_work(self, call: Call) -> Reuse | None:
        """What an earlier attempt of this work got, if nothing has voided it since."""
        ledger = call.ledger
        epochs = (epoch_of(ledger.trace.id), *ledger.carryover.epochs)

        def is_own(record: Record) -> bool:
            is_this_works = record["scope"] == call.scope and epoch_of(record["activation_id"]) in epochs
            return is_this_works and not ledger.was_answered_otherwise(record)

        if self.reuse is False:
            return None
        recent = ledger.host.recent.get(ledger.trace.id, {}).get(call.key)
        if recent and (found := first_fitting(call, [Kept(call.key, recent)], is_own)):
            return found
        return stored_match(call, is_own, anywhere=False) if _goes_on(call) else None

    def any_work(self, call: Call) -> Reuse | None:
        """A match from anywhere in the timeline. A step that raised at what it got is not given the same again."""
        wanted = self.reuse == "all" or (self.reuse and call.kind == "model")
        if not wanted or call.round or call.only_same_work or call.is_afresh:
            return None
        return stored_match(call, is_portable, anywhere=True)


class WithoutStubs(Policy):
    """For an experiment's row or a fork of blame that was restored, and so has lost the stubs that it ran with."""

    def __init__(self, reuse: ReuseOption, stubbed: Sequence[str]) -> None:
        super().__init__(reuse)
        self._stubbed = stubbed

    def decide(self, call: Call) -> Decision:
        found = super().decide(call)
        is_stubbed = call.name in self._stubbed or (call.record.get("once") and ONCE_ONLY in self._stubbed)
        if found is None and call.kind == "tool" and is_stubbed:
            raise InvalidState(
                f"This run is from an experiment or a blame that stood in for {call.name}, so the real tool is not "
                "called. Fork trial.run(case, variant) or verdict.good, which have the stand-ins."
            )
        return found


def is_portable(record: Record) -> bool:
    """An edit belongs to its fork, and a once-only tool to its thread."""
    return record.get("edited") in (None, "request") and not record.get("inner_once") and not record.get("holds_edit")


def first_fitting(call: Call, found: Sequence[Kept], allows: Callable[[Record], bool]) -> Reuse | None:
    """Of records with the call's key, the last that may stand in for it."""
    for one in reversed(found):
        is_free = call.kind == "model" or one.outline["id"] not in call.ledger.used
        if is_free and is_usable(one.outline) and allows(one.outline) and call.fits(one.outline):
            return reuse_of(call.ledger.host.store, one)
    return None


def reuse_of(store: Store, kept: Kept) -> Reuse:
    [record] = store.load([kept], requests=False)
    return Reuse(record, inner_of(store, record, kept.thread))


def inner_of(store: Store, record: Record, thread: str = "") -> list[tuple[str, Record]]:
    inner = store.by_id(record["children"], thread) if record.get("children") else []
    return [(one.key, whole) for one, whole in zip(inner, store.load(inner), strict=True)]


def is_its_unused_record(record: Record, call: Call) -> bool:
    """Whether a tool's record has the call's name and arguments, and has stood for no other call of the attempt."""
    if record["tool"] != call.record.get("tool") or record["id"] in call.ledger.used:
        return False
    defaults = call.record.get("defaults", {})
    return bool(defaults | record["arguments"] == defaults | call.record["arguments"])


def former_key(call: Call) -> str | None:
    """The key that format 2 gave the call. That format's occurrences come before those that are counted since."""
    if call.former_base is None or (base := call.former_base()) == call.base:
        return None
    return key_of(base, call.ledger.host.tallies.get(base, 0) + call.ledger.count_taken(base) + call.occurrence)


def keys_of(call: Call) -> Iterator[str]:
    yield call.key
    if former := former_key(call):
        yield former


def stored_match(call: Call, allows: Callable[[Record], bool], *, anywhere: bool) -> Reuse | None:
    for key in keys_of(call):
        found = call.ledger.host.store.find(key, anywhere=anywhere)
        if reuse := first_fitting(
            call, [one for one in found if key == call.key or "order" not in one.outline], allows
        ):
            return reuse
    return None


def _goes_on(call: Call) -> bool:
    """Whether an earlier run may have begun this work."""
    return call.ledger.host.continues or bool(call.ledger.carryover.epochs)

"""A fork at a call: all that ended before that call is reused, and the call itself may be edited."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from typing import Any

from procnb.errors import RestoreError
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.kept import Interruption, Kept, Record, as_asked, ended_at, work_of
from procnb.runtime.calls.reuse import Decision, Replace, Reuse, former_key, inner_of, is_its_unused_record
from procnb.runtime.calls.store import ThreadStore
from procnb.runtime.calls.waits import Until, Waiting, doing, release
from procnb.runtime.trace import Trace
from procnb.values import MISSING, Tree, differences, thaw, thaw_for_step

GRACE = 5.0  # seconds that a new call waits for the fork to reach its own, which may in turn be waiting for it
_ADVICE = "Nothing was paid for. Undo the change, or fork at an earlier call."
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 160


class Diverged(Interruption):
    """Today's code does not reach the call of a fork in the way that the recorded run did."""


class Past:
    """`rewind` and `rewrites` are as docs/format.md describes them. With no `rewind`, only the rewrites are left."""

    def __init__(self, store: ThreadStore, rewind: Tree, rewrites: Sequence[Tree], pending: Collection[str]) -> None:
        self.rewrites, self._rewind = list(rewrites), rewind
        self._reached: Future[None] = Future()
        self._reached_by: set[str] = set()  # attempts
        self._before: dict[tuple[str, str], list[Record]] = {}  # by activation and key, in order
        self._own: dict[str, list[Record]] = {}
        self._after: set[str] = set()  # the keys of the attempt's calls that began only when the fork's had ended
        self._later: set[str] = set()  # the keys of the attempt's other calls
        self._around: set[str] = set()  # the keys of the tools that the call was inside
        self._is_in_a_lost_tool = False  # a tool around it has no record, since its kernel died
        self._is_of_format_2 = False
        self._fired: list[tuple[str, Record]] = []  # in that format, the attempt's once-only calls, each after its key
        if rewind is None:
            release(self._reached)
        else:
            self._read(store, pending)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_reached": self._reached.done()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _reached=Future())
        if state["_reached"]:
            release(self._reached)

    def decide(self, call: Call, otherwise: Callable[[Call], Waiting[Decision]]) -> Waiting[Decision]:
        ledger, rewind = call.ledger, self._rewind
        key = self._key_in_format_2(call) if self._is_of_format_2 else call.key
        if rewind and (record := self._take(call, key)):
            self._rewrite(call, record.get("rewrites", 0))
            if not (_can_be_repeated(record) and call.is_told_the_same(record)):
                return (yield from otherwise(call))
            is_slow = ledger.host.store.is_slow and "children" in record
            return Reuse(record, (yield from doing(lambda: inner_of(ledger.host.store, record), is_slow=is_slow)))
        is_there = bool(rewind) and work_of(ledger.trace.id) == rewind["work"]
        if is_there and call.record["attempt_key"] not in self._reached_by:
            if key == self._key:
                return (yield from self._reach(call, otherwise))
            if key not in self._later and not self._may_be_the_lost_tool(call):
                raise (yield from self._diverged(call))
        if not (is_there and (key in self._around or self._may_be_the_lost_tool(call))):
            is_reached = yield Until(self._reached, GRACE)
            if is_there and not is_reached and key in self._after:  # the step has passed the call by
                raise (yield from self._diverged(call))
        self._rewrite(call, len(self.rewrites))
        return (yield from otherwise(call))

    def _key_in_format_2(self, call: Call) -> str:
        if not call.record.get("once"):
            return former_key(call) or call.key
        alike = (key for key, then in self._fired if is_its_unused_record(then, call) and key not in call.ledger.fired)
        return next(alike, call.key)

    def _may_be_the_lost_tool(self, call: Call) -> bool:
        return self._is_in_a_lost_tool and call.kind == "tool" and call.key not in self._later

    def earlier(self, key: str) -> list[Record]:
        """The records under a key, of the attempt that the fork goes back into."""
        return self._own.get(key, [])

    def saw(self, record: Record) -> None:
        """The call may also be reached inside a tool that is skipped, or in a worker."""
        if self._rewind and record.get("rewound") == self._rewind["call"]:
            self._reached_by.add(record["attempt_key"])
            release(self._reached)

    def missed(self, trace: Trace) -> Diverged | None:
        """For an attempt that has returned."""
        if self._reached.done() or work_of(trace.id) != self._rewind["work"]:
            return None
        return Diverged(f"Step {trace.step!r} now ends before it makes {_named(self._target)}. {_ADVICE}")

    def _read(self, store: ThreadStore, pending: Collection[str]) -> None:
        calls = [one for one in store.everything() if one.outline["kind"] in ("model", "tool")]
        by_id = {one.outline["id"]: one for one in calls}
        if (found := by_id.get(self._rewind["call"])) is None:
            raise RestoreError("This run is a fork at a call of another thread. Restore it in that thread.")
        self._key, self._target = found.key, (target := found.outline)
        parent = target.get("parent")
        while parent in by_id:
            self._around.add(by_id[parent].key)
            parent = by_id[parent].outline.get("parent")
        own = [one for one in calls if _attempt(one.outline) == _attempt(target) and one is not found]
        self._is_in_a_lost_tool, self._is_of_format_2 = parent is not None, "order" not in target
        if self._is_of_format_2:  # it did not say which tool a call was in
            tools = [one for one in own if one.outline["kind"] == "tool"]
            self._around = {one.key for one in tools if one.outline["started_at"] <= target["started_at"]}
            self._is_in_a_lost_tool = True
            once = sorted((one for one in (*own, found) if one.outline.get("once")), key=lambda one: ended_at(one[1]))
            self._fired = [(one.key, record) for one, record in zip(once, store.load(once), strict=True)]
        for one in (*own, found):
            if "tool_call_id" in one.outline:
                self._own.setdefault(one.key, []).append(one.outline)
        past = [one for one in own if _ended_before(one.outline, target)]
        self._after = {one.key for one in own if _ended_before(target, one.outline)}
        self._later = {one.key for one in own}.difference(one.key for one in past)
        past += _of_other_steps(calls, target, pending)
        # The client's own tries at a request are not played again: its last answer is.
        answered = {one.key for one in past if one.outline["status"] == "done"} | {found.key}
        past = [
            one
            for one in past
            if one.outline["kind"] == "tool" or one.outline["status"] == "done" or one.key not in answered
        ]
        for one, record in zip(past, store.load(past, requests=False), strict=True):
            self._before.setdefault((work_of(record["activation_id"]), one.key), []).append(record)

    def _take(self, call: Call, key: str) -> Record | None:
        ledger = call.ledger
        work = work_of(ledger.trace.id)
        with ledger.host.lock:
            for record in self._before.get((work, key), ()):
                is_void = work != self._rewind["work"] and record["scope"] != call.scope
                if record["id"] not in ledger.used and not is_void:
                    ledger.used.add(record["id"])
                    return record
        return None

    def _reach(self, call: Call, otherwise: Callable[[Call], Waiting[Decision]]) -> Waiting[Decision]:
        rewind = self._rewind
        call.record["rewound"], call.is_afresh = rewind["call"], True
        self.saw(call.record)
        self._rewrite(call, len(self.rewrites))
        if rewind["how"] in ("result", "reply"):
            return Replace(
                rewind["how"], thaw_for_step(rewind["value"], f"the {rewind['how']}"), self._target.get("form")
            )
        return (yield from otherwise(call))

    def _rewrite(self, call: Call, count: int) -> None:
        """The first `count` of the rewrites are in force at this call."""
        if count:
            call.record["rewrites"] = count
        for one in self.rewrites[:count] if call.takes_changes else ():
            if (one["step"], one["model"]) == (call.record["step"], call.name):
                call.record["changes"] = call.record.get("changes", {}) | one["changes"]
                call.mark_edited("request")

    def _diverged(self, call: Call) -> Waiting[Diverged]:
        ledger, store = call.ledger, call.ledger.host.store
        left = [one for (work, _), found in self._before.items() if work == self._rewind["work"] for one in found]
        left = [one for one in (*left, self._target) if one["id"] not in ledger.used]
        alike = [one for one in left if (one["kind"], one.get("tool")) == (call.kind, call.record.get("tool"))]
        expected = min(alike or left, key=lambda one: one["started_at"])
        how = f"It makes {_named(call.record)} where the recorded run made {_named(expected)}."
        if alike:
            [then] = yield from doing(lambda: store.load(store.by_id([expected["id"]])), is_slow=store.is_slow)
            how = f"In {_named(expected)}, {first_difference(as_asked(then), call.record)}."
        error = Diverged(
            f"Step {ledger.trace.step!r} no longer reaches the call of this fork the same way. {how} {_ADVICE}"
        )
        ledger.host.fail(ledger.trace, error)
        return error


def _attempt(record: Record) -> object:
    """Format 2 did not tell apart two runs of one attempt."""
    return record.get("attempt_key") or (record["branch"], record["activation_id"], record["attempt"])


def _ended_before(record: Record, target: Record) -> bool:
    if "order" in target and _attempt(record) == _attempt(target):
        return bool(record["ended"] < target["order"])
    return bool(ended_at(record) <= target["started_at"] + 1e-4)  # a duration is rounded


def _of_other_steps(calls: list[Kept], target: Record, pending: Collection[str]) -> list[Kept]:
    """What the other activations that were under way had got by then, each in its latest attempt."""
    others = set(pending) - {work_of(target["activation_id"])}
    found = [
        one
        for one in calls
        if work_of(one.outline["activation_id"]) in others and one.outline["branch"] == target["branch"]
    ]
    found = [one for one in found if one.outline["status"] == "done" and _ended_before(one.outline, target)]
    latest = {one.outline["activation_id"]: _attempt(one.outline) for one in found}
    return [one for one in found if _attempt(one.outline) == latest[one.outline["activation_id"]]]


def _can_be_repeated(record: Record) -> bool:
    """A tool that changed its `self` or closure runs again, unless it must not."""
    if record["status"] == "failed":
        is_whole = record.get("unknown") or not record.get("incomplete")
        return bool(record.get("http_status") or ("exception" in record and is_whole))
    return record["status"] == "done" and bool(
        not record.get("incomplete") or record.get("once") or record.get("edited")
    )


def _named(record: Record) -> str:
    return f"a call of {record['tool']}" if record["kind"] == "tool" else f"a call to {record['model']}"


def first_difference(then: Record, now: Record) -> str:
    for part in ("url", "request", "arguments"):
        for path, _, *sides in differences(then.get(part), now.get(part), part):
            old, new = sides
            if type(old) is type(new) is str:
                start = max(
                    next(
                        (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new))
                    )
                    - 40,
                    0,
                )
                sides = [("…" if start else "") + side[start : start + 140] for side in sides]
            was, became = ("absent" if side is MISSING else _brief.repr(thaw(side)) for side in sides)
            return f"{path} was {was} and is now {became}"
    return "a header or the order of a schema's properties differs, or the same call is now made once more"

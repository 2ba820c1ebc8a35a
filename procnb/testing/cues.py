"""The recorded calls of one attempt: which of them a call in a replay is, and whether its turn has come."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from procnb.runtime.calls.call import Call
from procnb.runtime.calls.kept import Record, as_asked, ended_at, key_of
from procnb.runtime.calls.waits import Until, Waiting, release
from procnb.testing.differing import Comparer, Found, shown
from procnb.testing.recording import span_of
from procnb.values import Ref, Tree, walk

GRACE = 2.0  # seconds that a call waits for one that should come first, and may be on its way in another thread
NOT_RECORDED = "was not recorded."
SPACING = 0.02  # at most this long between the ends of overlapping calls, so that their callers go on in order


@dataclass(eq=False)
class Cue:
    record: Record
    is_taken: bool = False
    begun: Future[None] = field(default_factory=Future)
    ended: Future[None] = field(default_factory=Future)

    def pass_over(self) -> None:
        self.is_taken = True
        release(self.begun)
        release(self.ended)


class Cues:
    """For one run of an attempt. The calls inside a tool that does not run again are left out."""

    def __init__(self, records: Sequence[Record], comparer: Comparer, *, is_left_open: bool = False) -> None:
        """If it was left open at a question, the tools that it had not finished run as far as they got."""
        skipped = [one for one in records if one["kind"] == "tool" and not runs_again(one)]
        skipped = [one for one in skipped if not is_left_open or one["status"] != "unfinished" or one.get("once")]
        around, ids = {one["id"] for one in skipped}, set[str]()
        for one in records:
            if one.get("parent") in around or one.get("parent") in ids:
                ids.add(one["id"])
        keys = {key_of(*inner[:2]) for one in skipped if "order" not in one for inner in one.get("inner", ())}
        due = (one for one in records if one["id"] not in ids and one["key"] not in keys)
        self.all = [Cue(one) for one in due if one.get("edited") != "refusal"]  # an answer makes a refusal again
        self.over: Future[None] = Future()  # done when the attempt's code has ended
        self._comparer = comparer
        self._keeps_pace = True

    @property
    def left(self) -> list[Cue]:
        return [cue for cue in self.all if not cue.is_taken]

    def take(self, call: Call) -> Cue | str:
        """The record that the call is, or else how the call differs."""
        alike = [cue for cue in self.left if (cue.record["kind"], cue.record.get("tool")) == _sort_of(call)]
        alike.sort(key=lambda cue: cue.record.get("tool_call_id") != call.record.get("tool_call_id"))
        exact = next((cue for cue in alike if has_its_key(cue.record, call) and not self._found(cue, call)), None)
        compared = [(self._found(cue, call), cue) for cue in ([exact] if exact else alike)]
        if not compared:
            return NOT_RECORDED
        found, cue = min(compared, key=lambda pair: len(pair[0]))
        if found:
            return f"differs from the recorded one.\n{shown(found)}"
        if not exact and call.kind == "model" and "order" in cue.record and _is_worded_alike(cue.record, call):
            return "differs from the recorded one in a header, its query, or the order of a schema's properties."
        cue.is_taken = True
        return cue

    def _found(self, cue: Cue, call: Call) -> Found:
        """A key is made before secrets are masked, so it is believed before the values are."""
        record, step = cue.record, call.ledger.trace.step
        if not has_its_key(record, call):
            return self._comparer.between(_asked(record, record), _asked(call.record, record), step)
        sides = ({"arguments": one.get("defaults", {})} for one in (record, call.record))
        return self._comparer.between(next(sides), next(sides), step) if "order" in record else []

    def missing_before(self, cue: Cue) -> Waiting[Cue | None]:
        """Waits for the calls that had ended when this one began, and gives the first that does not come."""
        earlier = [one for one in self.all if not one.ended.done() and span_of(one.record)[1] < span_of(cue.record)[0]]
        yield from all_done([one.ended for one in earlier], GRACE)
        return next((one for one in earlier if not one.is_taken), None)

    def keep_pace(self, cue: Cue, answers: Iterable[Future[None]]) -> Waiting[None]:
        """Hold a call until all that happened during it has happened again. Code that goes another way is let go."""
        begin, end = span_of(cue.record)
        others = [one for one in self.all if one is not cue and span_of(one.record)[0] < end]
        sooner = [one for one in others if begin < span_of(one.record)[1] < end]
        awaited = [*(one.begun for one in others), *(one.ended for one in sooner), *answers]
        if self._keeps_pace:
            deadline = time.monotonic() + (limit := cue.record["duration_ms"] / 1000 + GRACE)
            if not (yield from all_done(awaited, limit)):
                self._keeps_pace = time.monotonic() < deadline  # plain code on a loop gives up at once
            elif sooner:
                gap = ended_at(cue.record) - max(ended_at(one.record) for one in sooner)
                yield Until(self.over, min(max(gap, 0.001), SPACING))

    def is_last(self, cue: Cue) -> bool:
        return all(span_of(one.record)[0] < span_of(cue.record)[1] for one in self.all)


def all_done(futures: Sequence[Future[None]], seconds: float) -> Waiting[bool]:
    deadline = time.monotonic() + seconds
    for future in futures:
        if not future.done() and not (yield Until(future, max(deadline - time.monotonic(), 0))):
            return False
    return True


def runs_again(record: Record) -> bool:
    """Whether a tool's record cannot stand for all that the tool did."""
    if record.get("once") or record.get("edited") or "order" not in record or not record.get("incomplete"):
        return False
    holds_an_object = any(type(node) is Ref for _, node in walk(record.get("result"), ""))
    return bool(record.get("changed")) or not (holds_an_object or "handoff" in record)


def has_its_key(record: Record, call: Call) -> bool:
    base = call.former_base() if call.former_base and "order" not in record else call.base
    return bool(record["key"] == key_of(base, record.get("occurrence", 0)))


def named(record: Record) -> str:
    return f"model call to {record['model']}" if record["kind"] == "model" else f"call of {record['tool']}"


def _sort_of(call: Call) -> tuple[str, str | None]:
    return call.kind, call.record.get("tool")


def _asked(record: Record, recorded: Record) -> dict[str, Tree]:
    """The host is left out, since tests often start their server on a new port."""
    record = as_asked(record)
    if record["kind"] == "model":
        return {"request": record["request"], "url": urlsplit(record["url"]).path.rstrip("/")}
    return {"arguments": (record.get("defaults", {}) if "order" in recorded else {}) | record["arguments"]}


def _is_worded_alike(record: Record, call: Call) -> bool:
    return all(as_asked(record)[part] == call.record[part] for part in ("url", "request"))

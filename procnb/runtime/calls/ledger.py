"""The calls and questions of one attempt: which occurrence each is, and in what order they came."""

from __future__ import annotations

import itertools
from collections import Counter
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from procnb.runtime.calls.call import Call, inside, new_id
from procnb.runtime.calls.kept import Interruption, Record, ended_at, key_of
from procnb.runtime.calls.tries import Try, try_now
from procnb.runtime.calls.waits import release
from procnb.runtime.trace import Trace, inherited
from procnb.tracebacks import causes_of
from procnb.values import Tree, digest

if TYPE_CHECKING:
    from procnb.runtime.calls.host import Host


class Ledger:
    """Made when an attempt first calls or asks. Any of the step's threads and tasks may use it."""

    def __init__(self, host: Host, trace: Trace) -> None:
        self.host, self.trace, self.carryover = host, trace, trace.carryover
        self.open: set[Call] = set()
        self.is_ending = False  # it was cancelled, and lives on only until its model calls have ended
        self.calls_ended: Future[None] = Future()  # done when they have
        self.answers = dict(trace.carryover.answers)
        self.heard: dict[str, str | None] = {}  # the answers that its code has had, as digests; None for procnb's own
        self.unanswered: dict[str, Tree] = {}  # questions that its code could not wait for, by key
        self.waiting: dict[str, Future[Tree]] = {}  # those that it does wait for
        self.fired: set[str] = set()  # the firings of once-only tools that it has made or been matched with
        self.fired_in: dict[str, Try] = {}  # where it last was matched with each
        self.raised: set[str] = set()  # those of them whose failure it has been given again, and not yet retried
        self.used: set[str] = set()  # the ids of the records that have stood in for its calls
        self.tool_keys: dict[str, str] = {}  # the id of the tool call that has each key
        self.repeated = Counter[str]()  # by base, its calls that only repeated a firing of its own
        self.approvals: list[Any] = []  # see tools/approval.py
        self.watches: set[Any] = set()  # see tools/ctx_watch.py
        self.oversight: Any = None  # see tools/oversight.py
        self.tick = itertools.count(1).__next__
        self._key = new_id()  # a restart runs an attempt again under the same id and number
        self._awaited: set[Call] = set()
        self._taken: dict[str, set[int]] = {}
        self._counted: set[str] = set()  # the bases that go into the branch's tallies
        self._failed: list[Call] = []  # with no call begun, and done, since

    def place(self) -> Record:
        """Where a call that begins now stands in its run."""
        trace = self.trace
        found: Record = {"activation_id": trace.id, "attempt": trace.attempt, "attempt_key": self._key}
        found |= {"step": trace.step, "item": trace.item, "order": self.tick(), "entry": self.host.last_entry()}
        return found | {"heard": list(self.heard)} if self.heard else found

    def tools_under_way(self) -> tuple[Call, ...]:
        """Those that the running code is inside. A run that was started in a tool is not."""
        return tuple(tool for tool in tools if tool.ledger is self) if (tools := inside.get()) else ()

    def take(self, base: str, *, counted: bool = True) -> int:
        """The first occurrence that neither the branch nor this attempt has used."""
        self.trace.show_reply()
        with self.host.lock:
            taken, occurrence = self._taken.setdefault(base, set()), self.host.tallies.get(base, 0)
            while occurrence in taken:
                occurrence += 1
            self.mark(base, occurrence, counted)
        if self.trace.voices:
            key = key_of(base, occurrence)
            self.trace.voices.go_on(key if counted or key in self.answers else None)
        return occurrence

    def mark(self, base: str, occurrence: int, counted: bool) -> None:
        """A tool that is reused marks all that was inside it, so that what comes later is counted as it was before."""
        with self.host.lock:
            self._taken.setdefault(base, set()).add(occurrence)
            if counted:
                self._counted.add(base)
            for tool in self.tools_under_way():
                tool.inner.append([base, occurrence, counted])

    def has_taken(self, base: str, occurrence: int) -> bool:
        return occurrence in self._taken.get(base, ())

    def count_taken(self, base: str) -> int:
        """How many occurrences this attempt has used, those inside its skipped tools among them."""
        return len(self._taken.get(base, ()))

    def give_back(self, call: Call) -> None:
        with self.host.lock:
            self._taken[call.base].discard(call.occurrence)
            if self.tool_keys.get(call.key) == call.id:
                del self.tool_keys[call.key]

    def hear(self, key: str, answer: str, *, is_own: bool = False) -> None:
        """Its code has had the answer with this digest. `is_own` marks a question that procnb put."""
        self.heard[key] = None if is_own else answer
        for tool in self.tools_under_way():
            tool.asked.append([key, answer])

    def answers_heard(self) -> dict[str, str]:
        return {key: digest(self.answers[key])[:16] for key in list(self.heard) if key in self.answers}

    def was_answered_otherwise(self, record: Record) -> bool:
        """Whether a tool call came after another answer than this attempt's, as in a fork at that question."""
        answers, before = self.answers, record.get("after", {})
        return any(key in answers and digest(answers[key])[:16] != then for key, then in before.items())

    def match(self, firing: str) -> None:
        """The firing is this branch's from now on."""
        self.fired.add(firing)
        self.fired_in[firing] = try_now()
        for tool in self.tools_under_way():
            tool.fired.append(firing)

    def settle(self, call: Call) -> None:
        """A call that failed frees its occurrence for the client's own retry."""
        with self.host.lock:
            self.list_call(call.record["id"], call.parents)
            if call.record["status"] != "done":
                self.give_back(call)
                self._failed.append(call)
            elif self._failed:
                began = call.record["started_at"]
                self._failed = [old for old in self._failed if old.key != call.key and ended_at(old.record) > began]

    def list_call(self, id: str, parents: tuple[Call, ...]) -> None:
        self.trace.calls.append(id)
        for tool in parents:
            tool.children.append(id)

    def let_go(self, call: Call) -> None:
        """The attempt need not live on for this call."""
        if call in self._awaited:
            self._awaited.discard(call)
            if not self._awaited:
                release(self.calls_ended)

    def wait_no_longer(self) -> None:
        release(self.calls_ended)

    def blames_a_call(self, error: BaseException) -> bool:
        """Whether the step raised because a call failed, and not at something that it got."""
        causes = causes_of(error)
        return any(call.kind == "model" or call.error is None or call.error in causes for call in self._failed)

    def tallies(self) -> dict[str, int]:
        counts = {base: max(self._taken[base]) + 1 for base in self._counted if self._taken[base]}
        return counts | dict.fromkeys(self.fired, 1)

    def close(self, *, lets_calls_end: bool = False) -> None:
        self.trace.show_reply()
        under_way = sorted(self.open, key=lambda call: -call.record["order"])
        for call in under_way:
            if call.is_under_way:
                call.end("cut" if call.kind == "model" else "unfinished", {})
            else:
                call.drop()
        self._awaited = {one for one in under_way if lets_calls_end and one.record.get("status") == "cut"}
        self.is_ending = bool(self._awaited)
        for waiting in list(self.waiting.values()):
            if not waiting.done():
                waiting.set_exception(Interruption("The step ended while it waited for an answer."))


def ledger_of(trace: Trace | None) -> Ledger | None:
    """None outside a step of a run. A thread that lives on after its step has returned is outside."""
    if trace is None or trace.host is None or (trace.status in ("done", "paused") and vars(inherited)):
        return None
    if trace.ledger is None:
        with trace.host.lock:
            trace.ledger = trace.ledger or Ledger(trace.host, trace)
    ledger: Ledger = trace.ledger
    return ledger

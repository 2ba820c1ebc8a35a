"""The policy of a replay: each call gets what its record holds, in its turn, and none is made."""

from __future__ import annotations

import builtins
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import NoReturn

from procnb import clock
from procnb.inspect.records import Answer
from procnb.runtime.calls.ask import Asking
from procnb.runtime.calls.call import Call, inside
from procnb.runtime.calls.kept import Interruption, Record, as_asked, ended_at, key_of, work_of
from procnb.runtime.calls.reuse import Decision, Policy, Replace, Reuse
from procnb.runtime.calls.tools.once import is_about_a_repeat
from procnb.runtime.calls.tools.redoing import Redo
from procnb.runtime.calls.tools.tool_call import ToolCall
from procnb.runtime.calls.tools.tool_use import OF_THE_RUN
from procnb.runtime.calls.waits import Until, Waiting, release
from procnb.runtime.trace import Trace, current
from procnb.testing import cues
from procnb.testing.cues import Cue, Cues, all_done, has_its_key, named, runs_again
from procnb.testing.differing import Comparer
from procnb.testing.offline import Fence
from procnb.testing.recording import Asked, Recording, Try

_AS_IT_DID = {"x-should-retry": "", "retry-after-ms": "1"}  # the client decides whether to try again, and is quick


def try_of(trace: Trace) -> Try:
    return work_of(trace.id), trace.attempt


class Prompter(Policy):
    """Any thread may call it. `wake` tells the player that something has happened."""

    def __init__(self, recording: Recording, comparer: Comparer, allow: list[str], wake: Callable[[], None]) -> None:
        super().__init__()
        self.difference: str | None = None
        self.differed_at = float("inf")
        self.fence = Fence(allow, self._on_request)
        self.next_edit: int | None = None  # its place; work that is unfinished there begins again
        self.given = {id(one): Future[None]() for _, one in recording.inputs}  # each is done once it is given
        self.latest: dict[Try, Cues] = {}
        self.not_done: dict[str, str] = {}  # by tool, what it changed in the recording and could not change now
        self._recording, self._comparer, self._wake = recording, comparer, wake
        self._cues: dict[Trace, Cues] = {}
        self._redone: dict[Call, Redo] = {}
        self._let_go: list[Call] = []  # with no record, since each may turn out to need none
        self._lock = threading.RLock()
        self._unasked: set[tuple[str, str]] = set()
        for record in (one for records in recording.calls.values() for one in records if not runs_again(one)):
            self._skip_questions_in(record)
        self._answers = [(place, one) for place, one in recording.inputs if isinstance(one, Answer) and one.key]

    def differs(self, text: str) -> None:
        if not self.difference:
            self.difference, self.differed_at = text, clock.now()
        self._wake()

    def is_unasked(self, step: str, key: str | None, reason: object) -> bool:
        """A tool that is skipped asks nothing, since its recorded result stands for its questions too."""
        return key is not None and ((step, key) in self._unasked or is_about_a_repeat(str(reason)))

    def cues_of(self, trace: Trace) -> Cues:
        with self._lock:
            if trace not in self._cues:
                records = self._recording.calls.get(try_of(trace), ())
                found = Cues(records, self._comparer, is_left_open=bool(self._left_open(trace)))
                self._cues[trace] = self.latest[try_of(trace)] = found
            return self._cues[trace]

    def is_before_an_edit(self, trace: Trace) -> bool:
        then = self._recording.commits.get(try_of(trace))
        return self.next_edit is not None and (then is None or then.place >= self.next_edit)

    def close(self) -> None:
        for one in list(self._cues.values()):
            release(one.over)
        for call in self._let_go:
            if call.record.get("status") in ("done", "failed") and call.record.get("format") != "unread":
                self.differs(f"In step {call.record['step']!r}, a {named(call.record)} was not recorded.")

    def earlier(self, call: Call, key: str) -> list[Record]:
        """None is needed, since a call's cue goes by the model's id for it."""
        return []

    def must_decide(self, tool: str) -> bool:
        return True

    def is_slow(self, call: Call) -> bool:
        return False

    def decided(self, call: Call) -> Waiting[Decision]:
        trace = call.ledger.trace
        if self.is_before_an_edit(trace):
            return self._for_now(call)
        script = self.cues_of(trace)
        with self._lock:
            cue = script.take(call)
        is_unfinished = cue.record["status"] == "unfinished" if isinstance(cue, Cue) else cue == cues.NOT_RECORDED
        if call.kind == "tool" and is_unfinished and self._left_open(trace) and not self._was_unseen(call):
            yield from self._up_to_its_question(call, cue)
            return None
        if isinstance(cue, str):
            self._unrecorded(call, cue)
            return None
        is_redone = False
        try:
            yield from self._in_turn(call, script, cue)
            release(cue.begun)
            self._wake()
            if isinstance(call, ToolCall) and runs_again(cue.record):
                is_redone, self._redone[call] = True, Redo(call, cue.record, lambda redo: self._ran(redo, script, cue))
                return Replace("redo", self._redone[call])
            return (yield from self._played(call, script, cue))
        finally:
            if not is_redone:
                cue.pass_over()

    # Calls with no record

    def _for_now(self, call: Call) -> Decision:
        """Its attempt will begin again after the edit, and is compared then."""
        for record in reversed(self._recording.any_calls):
            if has_its_key(record, call):
                return Reuse(record)
        raise Interruption("A replay makes no real call.")

    def _was_unseen(self, call: Call) -> bool:
        return isinstance(call, ToolCall) and call.use.is_adapted and not self._recording.has_library_tools

    def _left_open(self, trace: Trace) -> list[Asked]:
        then = self._recording.commits.get(try_of(trace))
        is_unfinished = then is None or then.activation.status == "cancelled"
        return self._recording.left_open(trace.step, trace.item) if is_unfinished else []

    def _up_to_its_question(self, call: Call, cue: Cue | str) -> Waiting[None]:
        """The recording may have ended at a question inside this tool, or about it. If so, it never returns."""
        trace = call.ledger.trace
        if isinstance(cue, Cue):
            cue.pass_over()
        if not call.record.get("once"):
            self._let_go.append(call)
            return
        has_begun = any(has_its_key(mark, call) for mark in self._recording.marks)
        now = {"arguments": call.record.get("defaults", {}) | call.record["arguments"]}
        for pause in (one.pause for one in reversed(self._left_open(trace))):
            if is_about_a_repeat(str(pause["reason"])):
                then = {"arguments": pause["data"].get("now", now["arguments"])}
                is_its = pause["data"].get("tool") == call.name and not self._comparer.between(then, now, trace.step)
            else:
                is_its = has_begun
            if is_its:
                yield Asking(pause)
                raise Interruption("A replay makes no real call.")
        self._stop(f"In step {trace.step!r}, a {named(call.record)} {cues.NOT_RECORDED}")

    def _unrecorded(self, call: Call, how: str) -> None:
        """It raises, unless the call may be made."""
        if isinstance(call, ToolCall) and self._was_unseen(call) and (call.wraps or not call.use.once):
            call.wraps = None  # it runs, and a function with `@tool` inside it is a call of its own
            return
        if call.kind == "model" and self.fence.allows(url := call.record["url"]):
            known = (as_asked(one) for one in self._recording.any_calls if not one.get("incomplete"))
            if all(one.get("url") != url for one in known):
                self._let_go.append(call)
                return
        if not self._is_past_the_recording(call.ledger.trace):
            self.differs(f"In step {call.record['step']!r}, a {named(call.record)} {how}")
        raise Interruption("A replay makes no real call.")

    def _is_past_the_recording(self, trace: Trace) -> bool:
        """Whether the recorded attempt did not get this far. The player speaks for one that it lacks."""
        then = self._recording.commits.get(try_of(trace))
        if (
            then is None
            and self._recording.last.status == "paused"
            and trace.step in self._recording.last.steps_at_work
        ):
            return False
        return (then is None or then.was_cut_off) and not self.cues_of(trace).left

    def _on_request(self, request: str) -> None:
        """The fence has stopped it."""
        trace = current.get()
        while trace and trace.host and trace.host.policy is not self:  # a run that a step has started
            trace = trace.host.outer
        if redo := next((self._redone[call] for call in reversed(inside.get()) if call in self._redone), None):
            redo.obstacle = f"it sends {request}"
        elif not (trace and (self.is_before_an_edit(trace) or self._is_unknown(trace))):
            self.differs(
                f"{f'Step {trace.step!r}' if trace else 'The flow'} sends {request}, which was not recorded. Make "
                "the request inside a @tool and record again, or name its host in allow=."
            )

    def _is_unknown(self, trace: Trace) -> bool:
        return try_of(trace) not in self._recording.commits and self._is_past_the_recording(trace)

    # Calls in their order

    def _in_turn(self, call: Call, script: Cues, cue: Cue) -> Waiting[None]:
        record, step = cue.record, call.ledger.trace.step
        answers = self._answers_in(call.ledger.trace)
        before = [(at, one) for at, one in answers if _had_heard(record, one, at)]
        if not record.get("once"):  # it may be beside the question, and only have come later
            yield from all_done([self.given[id(one)] for _, one in before], cues.GRACE)
        for _, answer in before:
            if not self.given[id(answer)].done():
                self._stop(f"In step {step!r}, the {named(record)} now comes before {answer.reason!r} is answered.")
        for _, answer in answers if "order" in record else ():
            if answer.key in call.record.get("heard", ()) and answer.key not in record.get("heard", ()):
                self._stop(f"In step {step!r}, the {named(record)} now comes after {answer.reason!r} is answered.")
        if missing := (yield from script.missing_before(cue)):
            self._stop(f"In step {step!r}, the {named(missing.record)} no longer comes before the {named(record)}.")

    def _answers_in(self, trace: Trace) -> list[tuple[float, Answer]]:
        """The recorded answers to this attempt's own questions, each after its time."""
        commits, then = self._recording.commits, self._recording.commits.get(try_of(trace))
        end = then.place if then and then.activation.status != "cancelled" else float("inf")
        own = [
            (place, one)
            for place, one in self._answers
            if (one.step, one.item) == (trace.step, trace.item) and place < end
            if not self.is_unasked(one.step, one.key, one.reason)
        ]
        earlier = (
            one.place
            for (work, _), one in (commits.items() if own else ())
            if (one.activation.step, one.activation.item) == (trace.step, trace.item)
            if work != work_of(trace.id) and one.place < end and one.activation.status != "cancelled"
        )
        begin = max(earlier, default=-1)
        return [(one.at or self._recording.times[place], one) for place, one in own if place > begin]

    def awaits_calls(self, trace: Trace, answer: Answer) -> bool:
        """Whether some call that began before this answer was heard is still to come."""
        waiting = [cue.record for cue in self.cues_of(trace).all if not cue.begun.done() and "order" in cue.record]
        return not self.is_before_an_edit(trace) and any(answer.key not in one.get("heard", ()) for one in waiting)

    def _played(self, call: Call, script: Cues, cue: Cue) -> Waiting[Decision]:
        record, trace = cue.record, call.ledger.trace
        is_given_up = record["status"] in ("cut", "unfinished") and "error" not in record
        if is_given_up and "http_status" not in record:
            yield from self._until_given_up(trace, script, cue)
        if not (is_given_up or record.get("reused")):
            during = (one for at, one in self._answers_in(trace) if record["started_at"] < at < ended_at(record))
            yield from script.keep_pace(cue, [self.given[id(one)] for one in during])
        if call.kind == "tool":
            if isinstance(call, ToolCall) and record.get("once"):
                self._check_what_it_holds(call, record)
            if record.get("changed") and record.get("once"):
                self._could_not(record, "a once-only tool never runs in a replay")
            return Reuse(record)
        if record.get("incomplete"):  # its reply is not stored, so it is a request like any other
            return None
        if "http_status" not in record:
            raise _error_of(record, call)

        def rest() -> Waiting[None]:
            if "error" in record:
                raise _error_of(record, call)
            yield from self._until_given_up(trace, script, cue)

        if record["status"] == "failed":
            record = record | {"headers": record.get("headers", {}) | _AS_IT_DID}
        is_broken = "error" in record or record.get("left") or (is_given_up and not record.get("response"))
        return Reuse(record, rest=rest if is_broken else None)

    def _check_what_it_holds(self, call: ToolCall, record: Record) -> None:
        """Whose refund it is may be in a once-only tool's `self`, closure or `deps`, of which only digests are kept."""
        changed = {name for one in self._recording.any_calls for name in one.get("changed", ())}
        of_the_run = {name for name in record.get("holds", ()) if name.startswith(OF_THE_RUN)}  # its calls show that
        for name in call.holds_otherwise(record, {*changed, *of_the_run, "config.thread_id"}):
            path = name if name.partition(".")[0] == "self" else f"holds.{name}"
            if self._comparer.between({path: 0}, {path: 1}, record["step"]):
                self._stop(f"In step {record['step']!r}, the {named(record)} now has another {path}.")

    def _until_given_up(self, trace: Trace, script: Cues, cue: Cue) -> Waiting[None]:
        """The step stopped waiting for this call, as at a timeout of its own. It has as long again to do so."""
        then = self._recording.commits.get(try_of(trace))
        if (then is None or then.was_cut_off) and script.is_last(cue):
            raise Interruption("The recorded attempt ended here.")
        began = min(script.all[0].record["started_at"], then.activation.started_at if then else float("inf"))
        if not (yield Until(script.over, ended_at(cue.record) - began + cues.GRACE)):
            self._stop(f"Step {trace.step!r} gave up its {named(cue.record)} in the recording, and now waits for more.")
        raise Interruption("The step has ended.")

    def _stop(self, difference: str) -> NoReturn:
        self.differs(difference)
        raise Interruption("The replay differs from its recording.")

    # Tools that run again

    def _ran(self, redo: Redo, script: Cues, cue: Cue) -> None:
        release(cue.ended)
        if redo.obstacle:
            self._could_not(cue.record, redo.obstacle)
            self._skip_questions_in(cue.record)
            for one in script.left:
                if one.record["id"] in cue.record.get("children", ()):
                    one.pass_over()

    def _could_not(self, record: Record, why: str) -> None:
        changed = ", ".join(record.get("changed", ()))
        self.not_done[record["tool"]] = f"{f'changed {changed}' if changed else 'ran'} in the recording, but {why}"

    def _skip_questions_in(self, record: Record) -> None:
        self._unasked |= {(record["step"], key_of(*inner[:2])) for inner in record.get("inner", ())}


def _had_heard(record: Record, answer: Answer, at: float) -> bool:
    if "order" in record:
        return answer.key in record.get("heard", ())
    return not record.get("reused") and at < record["started_at"]  # format 2 has only the clock


def _error_of(record: Record, call: Call) -> BaseException:
    """What the HTTP library raised. Format 2 has only the name of its class."""
    name, raised = record.get("error", ""), record.get("raised", {})
    module, message = sys.modules.get(raised.get("module") or getattr(call, "library", "")), raised.get("message", "")
    kind = getattr(module, name, None) or getattr(builtins, name, None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        return ConnectionError(message)
    with suppress(Exception):
        if str(error := kind(message)) == message:
            return error
    parts = {"__module__": kind.__module__, "__init__": Exception.__init__, "__str__": Exception.__str__}
    made: BaseException = type(name, (kind,), parts)(message)
    return made

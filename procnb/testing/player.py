"""Driving a replay: giving it the recorded inputs, and letting its steps commit in their recorded order."""

from __future__ import annotations

import asyncio
import dataclasses
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from procnb.builder.process import built, current_code
from procnb.builder.runnable import Runnable
from procnb.engine.snapshot.loading import Edits
from procnb.engine.snapshot.reading import RunState
from procnb.engine.spec import Flow
from procnb.engine.work import Ask, Job, Timer
from procnb.inspect.records import Answer, Emission
from procnb.runtime.calls.waits import release
from procnb.runtime.options import Options
from procnb.runtime.puppet import Puppet
from procnb.runtime.run import Run
from procnb.runtime.start.forks import fork_point
from procnb.runtime.start.launch import launch
from procnb.runtime.start.point import StartPoint
from procnb.runtime.start.starts import start_point
from procnb.runtime.step.attempt import Attempt
from procnb.testing import cues
from procnb.testing.differing import Comparer
from procnb.testing.prompter import Prompter, try_of
from procnb.testing.recording import Commit, Input, Recording, TimerFired
from procnb.testing.verdict import Verdict, is_same_question
from procnb.values import MISSING, thaw

_NEVER = float("inf")


class Player:
    def __init__(
        self, flow: Runnable, recording: Recording, ignore: list[str], allow: list[str], resources: Any, timeout: float
    ) -> None:
        self._recording, self._comparer, self._timeout = recording, Comparer(ignore), timeout
        self._prompter = Prompter(recording, self._comparer, allow, self._wake)
        self._flow, self._code = _in_this_process(built(flow)), current_code(flow)
        self._options = Options(resources, max_activations=None, policy=self._prompter, logs_failure=False)
        self._inputs = list(recording.inputs)
        self._began: dict[Attempt, float] = {}  # when each began, or last had an answer
        self._is_patient = True  # the grace since the last move has not run out

    async def play(self) -> tuple[Run, str | None]:
        """The new run, and how it differs."""
        prompter, first = self._prompter, self._recording.first
        prompter.fence.put_up()
        sent = {event.name: event.data for event in self._recording.start}
        data = thaw(sent["start"]) if "start" in sent else MISSING
        states = {path: tree for path, tree in first.states.items() if tree is not None and self._was_given(path)}
        self._launch(start_point(self._flow, data, Edits(first.context, states)))
        try:
            while not prompter.difference and not self._driver.state.ended and await self._go_on():
                await asyncio.sleep(0)
            difference = self._difference()
        except BaseException:
            self._stop()
            raise
        if difference or self._run.status == "running":
            self._stop()
        prompter.close()
        with suppress(TimeoutError):  # a step that hangs may not let itself be cancelled
            await asyncio.wait_for(self._settled(), cues.GRACE if difference else self._timeout)
        return self._run, difference or prompter.difference

    async def _settled(self) -> None:
        await self._run

    def _stop(self) -> None:
        if not self._driver.state.ended:
            self._run.stop()
        self._prompter.close()

    def _was_given(self, path: str) -> bool:
        """A step's first state comes from today's code, unless `states=` gave it."""
        return path in self._recording.first.info.given_states and path in dict(self._flow.walk())

    def _launch(self, point: StartPoint) -> None:
        self._prompter.next_edit = next((place for place, one in self._inputs if isinstance(one, Edits)), None)
        driver: Any = launch(point, self._flow, self._options, make_driver=Puppet)
        self._driver: Puppet = driver
        self._run = Run(driver, self._code)

    # Waiting

    def _wake(self) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self._driver.pump.loop.call_soon_threadsafe(self._driver.changed.set)

    async def _changed(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._driver.changed.wait(), seconds)
        return self._driver.changed.is_set()

    async def _go_on(self) -> bool:
        """Whether there may be more to do."""
        driver = self._driver
        driver.changed.clear()
        for attempt in driver.returned:
            release(self._prompter.cues_of(attempt.trace).over)
        if busy := [*driver.at_work, *self._giving_up_questions()]:
            attempt = min(busy, key=self._deadline)
            if not await self._changed(self._deadline(attempt) - time.monotonic()):
                self._give_up(attempt)
            return True
        if self._move():
            self._is_patient = True
            return True
        if not (self._is_patient and self._expects_more()):
            return False
        self._is_patient = await self._changed(cues.GRACE)
        return True

    def _giving_up_questions(self) -> Iterator[Attempt]:
        """Attempts that wait only at questions which they withdrew in the recording, as at a timeout of their own."""
        driver, recording = self._driver, self._recording
        for attempt in list(driver.attempts.active.values()) if driver.state.pauses else ():
            then, asks = self._then(attempt), driver.state.asks_of(attempt.job)
            if asks and then and then.activation.status != "cancelled" and attempt not in driver.returned:
                own = [one for one in recording.questions if one.step == attempt.trace.step and one.place < then.place]
                withdrawn = {one.key for one in own if recording.is_unanswered(one)}
                if all(one.due is None and one.key in withdrawn for one in asks):
                    yield attempt

    def _expects_more(self) -> bool:
        """A step that is asking may have other tasks, which are still on their way to a call or a question."""
        asking = [one for one in self._driver.attempts.active.values() if one not in self._driver.returned]
        is_short = len(self._recording.last.questions) > len(self._driver.state.pauses)
        due = (not cue.ended.done() for one in asking for cue in self._prompter.cues_of(one.trace).all)
        return bool(asking) and (bool(self._inputs) or is_short or any(due))

    def _deadline(self, attempt: Attempt) -> float:
        then, began = self._then(attempt), self._began.setdefault(attempt, time.monotonic())
        took = then.activation.duration_ms / 1000 if then else 0
        if not self._is_cut_off(attempt):
            return began + took + self._timeout
        return began + took + (self._timeout if self._prompter.cues_of(attempt.trace).left else min(took, cues.GRACE))

    def _is_cut_off(self, attempt: Attempt) -> bool:
        then = self._then(attempt)
        return then is not None and then.was_cut_off and not self._asks_later(attempt)

    def _asks_later(self, attempt: Attempt) -> bool:
        """Whether the recorded attempt got to a question. This one must then be given the time to get there."""
        then, step = self._then(attempt), attempt.trace.step
        began = then.activation.started_at if then else 0
        return any(one.step == step and self._recording.times[one.place] > began for one in self._recording.questions)

    def _give_up(self, attempt: Attempt) -> None:
        if (then := self._then(attempt)) and then.was_cut_off:
            self._driver.returned[attempt] = attempt.timed_out()
        else:
            self._prompter.differs(
                f"Step {attempt.trace.step!r} is still running, {self._timeout:g} s after it ended in the recording. "
                "It may be waiting for an object whose event loop is not running. If it is only slow, raise timeout=."
            )

    # Moving

    def _move(self) -> bool:
        """Do whatever came first in the recording, of the things that can be done now."""
        driver = self._driver
        for work in driver.state.work.values():
            if isinstance(work, Job) and work.phase == "backoff":
                driver.fire(work.id)
                return True
        waiting = [attempt for attempt in driver.returned if attempt in driver.attempts.active.values()]
        attempt = min(waiting, key=self._place, default=None)
        place = self._place(attempt) if attempt else _NEVER
        if self._give_next(place):
            # Answers that were given together arrive together.
            while self._inputs and _is_about_an_ask(self._inputs[0][1]) and self._give_next(place):
                pass
            return True
        if self._inputs and self._inputs[0][0] <= place and self._is_patient and self._expects_more():
            return False
        if attempt and place != _NEVER:
            then = self._then(attempt)
            timed_out = bool(then and then.has_timed_out)
            attempt.trace.own_fault &= not timed_out
            driver.commit(attempt, attempt.timed_out() if timed_out else None)
            return True
        if self._inputs and isinstance(self._inputs[0][1], TimerFired):
            del self._inputs[0]
            return True
        return False

    def _give_next(self, before: float) -> bool:
        if not self._inputs or self._inputs[0][0] > before:
            return False
        place, given = self._inputs.pop(0)
        if self._is_unasked(given) or self._give(given):
            release(self._prompter.given[id(given)])
            return True
        self._inputs.insert(0, (place, given))
        return False

    def _is_unasked(self, given: Input) -> bool:
        return isinstance(given, Answer) and self._prompter.is_unasked(given.step, given.key, given.reason)

    def _place(self, attempt: Attempt) -> float:
        then = self._then(attempt)
        return _NEVER if then is None or then.activation.status == "cancelled" else then.place

    def _then(self, attempt: Attempt) -> Commit | None:
        return self._recording.commits.get(try_of(attempt.trace))

    def _give(self, given: Input) -> bool:
        run, driver = self._run, self._driver
        if isinstance(given, Edits):
            tree, at = driver.now()
            tree = RunState(tree).taken_up().tree
            run.stop()
            self._launch(fork_point(run.thread, tree, at, "edited", given))
            return True
        if isinstance(given, Emission):
            return given.name in driver.state.root.flow.externals and run.send(given.name, thaw(given.data))
        if isinstance(given, Answer):
            return self._answer(given)
        pending = [work for work in driver.state.work.values() if work.node.path == given.step]
        due = [(work.due, work.id) for work in pending if isinstance(work, (Timer, Job, Ask)) and work.due is not None]
        if due:
            driver.fire(min(due)[1])
        return bool(due)

    def _answer(self, given: Answer) -> bool:
        driver = self._driver
        asked = [one for one in self._recording.questions if (one.step, one.key) == (given.step, given.key)]
        open_now = zip(self._run.pauses, sorted(driver.state.pauses.values(), key=lambda one: one.id), strict=True)
        for pause, work in sorted(open_now, key=lambda pair: getattr(pair[1], "key", None) != given.key):
            item = work.job.index if isinstance(work, Ask) else work.index
            if (
                work.node.path != given.step
                or given.item not in (item, None)
                or isinstance(work, Ask) != bool(given.key)
            ):
                continue
            if isinstance(work, Ask):
                if work.key != given.key and not any(
                    is_same_question(one, work.key, work.pause, self._comparer) for one in asked
                ):
                    continue
                if attempt := driver.attempts.active.get(work.job.id):
                    if self._is_patient and self._prompter.awaits_calls(attempt.trace, given):
                        return False
                    self._began.pop(attempt, None)
            try:
                self._run.resume(thaw(given.answer), pause=pause)
            except ValueError as error:
                self._prompter.differs(f"Step {given.step!r} no longer takes its recorded answer. {error}")
            return True
        return False

    # Judging

    def _difference(self) -> str | None:
        prompter, run = self._prompter, self._run
        verdict = Verdict(self._recording, Recording(run), prompter, self._comparer)
        explanation = f"{run.explain()}\n{run.error.traceback if run.error else ''}".strip()
        found = verdict.so_far() or prompter.difference or self._new_step() or self._missed_input(explanation)
        if found := found or verdict.at_the_end(explanation):
            notes = (f"The tool {tool} {what}, which may be the cause." for tool, what in prompter.not_done.items())
            return "\n".join([found, *notes])
        return None

    def _new_step(self) -> str | None:
        """A run that ended early leaves its unfinished work in its last entry."""
        unfinished = self._recording.last.steps_at_work
        for attempt in self._driver.attempts.active.values() if not self._driver.state.ended else ():
            if self._then(attempt) is None and attempt.trace.step not in unfinished:
                return f"Step {attempt.trace.step!r} runs where it did not in the recording."
        return None

    def _missed_input(self, explanation: str) -> str | None:
        missed = next((given for _, given in self._inputs if not self._is_unasked(given)), None)
        if isinstance(missed, Emission):
            return f"The recording sends {missed.name!r}, which the replay does not take. {explanation}"
        if isinstance(missed, Answer):
            return f"Step {missed.step!r} did not ask what was answered in the recording. {explanation}"
        return None


def _is_about_an_ask(given: Input) -> bool:
    return isinstance(given, Answer) and given.key is not None


def _in_this_process(flow: Flow) -> Flow:
    """With no executors, and no timeouts: the recording says which attempts timed out."""
    plain: dict[str, Any] = {"executor": None, "timeout": None}
    steps = {
        name: dataclasses.replace(s, child=s.child and _in_this_process(s.child), **plain)
        for name, s in flow.steps.items()
    }
    return dataclasses.replace(flow, steps=steps)

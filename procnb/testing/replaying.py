"""Running today's code against a recorded run, offline."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import dataclasses
import os
from collections.abc import Callable, Iterable
from typing import Any

from procnb.builder.process import built, current_code
from procnb.builder.runnable import Runnable
from procnb.engine.snapshot.loading import Edits
from procnb.engine.snapshot.reading import RunState
from procnb.engine.spec import Flow
from procnb.engine.work import Ask, Job, Timer
from procnb.inspect.records import Activation, Answer, Emission
from procnb.inspect.stored import StoredThread
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.kept import Interruption, Record, as_asked, key_of
from procnb.runtime.calls.reuse import Policy, Reuse
from procnb.runtime.calls.tools.once import is_about_a_repeat
from procnb.runtime.options import Options
from procnb.runtime.puppet import Puppet
from procnb.runtime.run import Run, driver_of
from procnb.runtime.start.forks import fork_point
from procnb.runtime.start.launch import launch
from procnb.runtime.start.point import StartPoint
from procnb.runtime.start.starts import start_point
from procnb.runtime.step.attempt import Attempt
from procnb.testing.differing import found_between, shown
from procnb.testing.recording import Input, Recording, TimerFired
from procnb.timeline.thread import Thread
from procnb.values import MISSING, child_path, thaw


def replay(
    flow: Runnable, source: Run | Thread | str | os.PathLike[str], *, ignore: Iterable[str] = (), resources: Any = None
) -> Run:
    """Run the flow from the start, with the recorded sends, answers, model calls and tool results.

    Returns the new run if its result and context match, and else raises `AssertionError` at the first difference.
    `ignore` names paths that may differ, such as "context.started_at" or "request.messages[0].content".
    """
    if resources is None and isinstance(source, Run):
        resources = driver_of(source).options.resources
    player = _Player(flow, Recording(source), [ignore] if isinstance(ignore, str) else list(ignore), resources)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:  # the caller's thread may be running a loop
        run = pool.submit(contextvars.copy_context().run, _on_a_new_loop, player).result()
    if player.difference:
        raise AssertionError(player.difference)
    return run


def _on_a_new_loop(player: _Player) -> Run:
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(player.play())


def _in_this_process(flow: Flow) -> Flow:
    """With no executors, and no timeouts: the recording says which attempts timed out."""
    plain: dict[str, Any] = {"executor": None, "timeout": None}
    steps = {
        name: dataclasses.replace(s, child=s.child and _in_this_process(s.child), **plain)
        for name, s in flow.steps.items()
    }
    return dataclasses.replace(flow, steps=steps)


class _Recorded(Policy):
    def __init__(self, find: Callable[[Call], Record]) -> None:
        super().__init__()
        self._find = find

    def decide(self, call: Call) -> Reuse:
        return Reuse(self._find(call))


class _Player:
    def __init__(self, flow: Runnable, recording: Recording, ignore: list[str], resources: Any) -> None:
        self.difference: str | None = None
        self._recording, self._ignore, self._code = recording, ignore, current_code(flow)
        self._flow, self._options = _in_this_process(built(flow)), Options(resources, policy=_Recorded(self._find))
        self._inputs = list(recording.inputs)
        self._used: set[str] = set()
        self._within_tools = {key_of(*inner[:2]) for _, call in recording.calls for inner in call.get("inner", ())}

    async def play(self) -> Run:
        first, sent = self._recording.first, {event.name: event.data for event in self._recording.start}
        data = thaw(sent["start"]) if "start" in sent else MISSING
        states = {path: tree for path, tree in first.states.items() if tree is not None and self._was_given(path)}
        self._launch(start_point(self._flow, data, Edits(first.context, states)))
        while not self.difference and not self._driver.state.ended:
            self._driver.changed.clear()
            if self._driver.is_busy:
                await self._driver.changed.wait()
            elif not self._move():
                break
            await asyncio.sleep(0)
        self.difference = self.difference or self._last_difference()
        if self.difference or self._run.status == "running":
            self._run.stop()
        return await self._run

    def _was_given(self, path: str) -> bool:
        """A step's first state comes from today's code, unless `states=` gave it."""
        return path in self._recording.first.info.given_states and path in dict(self._flow.walk())

    def _launch(self, point: StartPoint) -> None:
        driver: Any = launch(point, self._flow, self._options, make_driver=Puppet)
        self._driver: Puppet = driver
        self._run = Run(driver, self._code)

    def _move(self) -> bool:
        """Do whatever came first in the recording, of the things that can be done now."""
        driver = self._driver
        for work in driver.state.work.values():
            if isinstance(work, Job) and work.phase == "backoff":
                driver.fire(work.id)
                return True
        waiting = [attempt for attempt in driver.returned if attempt in driver.attempts.active.values()]
        attempt = min(waiting, key=self._place, default=None)
        if (
            self._inputs
            and (attempt is None or self._inputs[0][0] <= self._place(attempt))
            and (self._is_answered(self._inputs[0][1]) or self._give(self._inputs[0][1]))
        ):
            del self._inputs[0]
            return True
        then = attempt and self._then(attempt.trace.id, attempt.trace.attempt)
        if attempt is None and self._inputs and isinstance(self._inputs[0][1], TimerFired):
            del self._inputs[0]
            return True
        if attempt is None or (then and then.status == "cancelled" and self._recording.last.status != "completed"):
            return False
        timed_out = then and then.error and then.error.type == "TimeoutError" and "timeout=" in str(then.error.reason)
        attempt.trace.own_fault &= not timed_out
        driver.commit(attempt, attempt.timed_out() if timed_out else None)
        return True

    def _is_answered(self, given: Input) -> bool:
        """A tool that is replayed asks nothing, since its recorded result stands for its questions too."""
        return isinstance(given, Answer) and (given.key in self._within_tools or is_about_a_repeat(str(given.reason)))

    def _place(self, attempt: Attempt) -> float:
        """An attempt that the recording lacks, as of a new step, commits at once."""
        place, then = self._recording.attempts.get(
            (attempt.trace.id.partition(":")[2], attempt.trace.attempt), (-1, None)
        )
        return float("inf") if then and then.status == "cancelled" else place

    def _then(self, id: str, attempt: int) -> Activation | None:
        return self._recording.attempts.get((id.partition(":")[2], attempt), (0, None))[1]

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
        pending = [work for work in driver.state.work.values() if work.node.path == given.step]
        if not isinstance(given, Answer):
            due = [
                (work.due, work.id) for work in pending if isinstance(work, (Timer, Job, Ask)) and work.due is not None
            ]
            if due:
                driver.fire(min(due)[1])
            return bool(due)
        for pause, work in zip(run.pauses, sorted(driver.state.pauses.values(), key=lambda work: work.id), strict=True):
            item, key = (work.job.index, work.key) if isinstance(work, Ask) else (work.index, None)
            if work in pending and given.item in (item, None) and given.key == key:
                run.resume(thaw(given.answer), pause=pause)
                return True
        return False

    def _find(self, call: Call) -> Record:
        trace, part = call.ledger.trace, "request" if call.kind == "model" else "arguments"
        matches = [record for key, record in self._recording.calls if key == call.key and _can_be_repeated(record)]
        if not matches:
            alike = [(key, record) for key, record in self._recording.calls if _stands_in_the_same_place(record, call)]
            alike = [(key, record) for key, record in alike if key not in self._used]
            compared = [
                (found_between(as_asked(one)[part], call.record[part], part, self._ignore), key, one)
                for key, one in alike
            ]
            closest = min(compared, key=lambda found: (found[2]["scope"] != call.scope, len(found[0])), default=None)
            if closest and not closest[0] and _can_be_repeated(closest[2]):
                self._used.add(closest[1])
                return closest[2]
            then = self._then(trace.id, trace.attempt)
            if not (then and (then.status == "cancelled" or (then.error and then.error.type == "TimeoutError"))):
                what = (
                    f"model call to {call.record['model']}"
                    if call.kind == "model"
                    else f"call of {call.record['tool']}"
                )
                how = (
                    f"differs from the recorded one.\n{shown(closest[0])}"
                    if closest and closest[0]
                    else "was not recorded."
                )
                self.difference = self.difference or f"In step {trace.step!r}, a {what} {how}"
            raise Interruption("A replay makes no real call.")
        self._used.add(call.key)
        # A retry may have asked again, so the same attempt comes first. A client's own retry ends in its last reply.
        last = max(reversed(matches), key=lambda one: (one["attempt"] == trace.attempt, one["status"] == "done"))
        if call.kind == "model" or "attempt_key" not in last:
            return last
        # A tool's failures are played in turn, since a model may have been told of each.
        tries = (one for one in matches if one.get("attempt_key") == last["attempt_key"])
        return next((one for one in tries if one["id"] not in call.ledger.used), last)

    def _last_difference(self) -> str | None:
        then, now = self._recording.last, RunState(self._driver.now()[0])
        missed = next((given for _, given in self._inputs if not self._is_answered(given)), None)
        if isinstance(missed, (Answer, Emission)) and now.status != "failed":
            if isinstance(missed, Emission):
                return f"The recording sends {missed.name!r}, which the replay does not take. {self._run.explain()}"
            return f"Step {missed.step!r} did not ask what was answered in the recording. {self._run.explain()}"
        was_cut_off = then.status in ("stopped", "running") and now.status != "failed"
        if not was_cut_off and (then.status, _kind_of_error(then)) != (now.status, _kind_of_error(now)):
            error = self._run.error
            return (
                f"The recorded run was {then.status}. {self._run.explain()}\n{error.traceback if error else ''}".strip()
            )
        found = found_between(then.context, now.context, "context", self._ignore)
        if then.status == "completed":
            found += found_between(then.result, now.result, "result", self._ignore)
        if found:
            return f"{self._blame(found[0][0])}\n{shown(found)}"
        return None if was_cut_off else self._other_reply() or self._missing_call()

    def _activations(self) -> list[Activation]:
        self._run.thread.timeline.flush()
        return [one for _, record in StoredThread(self._run.thread).records() for one in record.activations]

    def _other_reply(self) -> str | None:
        """A flow that takes messages has no one result. What each of its last steps returns stands for that."""
        flow = self._flow
        sides = [one for _, one in self._recording.attempts.values()], self._activations()
        for name in (name for name, step in flow.steps.items() if flow.externals and step.done not in flow.routes):
            replies = ([one.result for one in side if (one.step, one.status) == (name, "done")] for side in sides)
            for then, now in zip(*replies, strict=False):
                if found := found_between(then, now, "result", self._ignore):
                    return f"Step {name!r} returns another value than in the recording.\n{shown(found)}"
        return None

    def _missing_call(self) -> str | None:
        made = self._used | self._within_tools
        for key, call in self._recording.calls:
            is_due = call.get("once") and call["status"] == "done" and call["id"] in self._recording.own_calls
            if is_due and key not in made:
                return f"Step {call['step']!r} did not call {call['tool']}, as it did in the recording."
        return None

    def _blame(self, path: str) -> str:
        done = self._activations()
        for one in done:
            then = self._then(one.id, one.attempt)
            if path.startswith("result") and then and found_between(then.result, one.result, "result", self._ignore):
                return f"The result differs, and step {one.step!r} is the first to return another value."
        writers = [one for one in done if any(path.startswith(child_path("context", key)) for key in one.writes)]
        who = f"step {(writers or done)[-1].step!r} was the last to change it" if writers or done else "no step ran"
        return f"The {path.partition('.')[0].partition('[')[0]} differs from the recording, and {who}."


def _can_be_repeated(record: Record) -> bool:
    return bool(
        record["status"] == "done"
        or (record["status"] == "failed" and (record.get("http_status") or "exception" in record))
    )


def _stands_in_the_same_place(record: Record, call: Call) -> bool:
    return all(record.get(name) == call.record.get(name) for name in ("kind", "step", "tool"))


def _kind_of_error(state: RunState) -> tuple[str | None, str] | None:
    return (state.error.step, state.error.type) if state.error else None

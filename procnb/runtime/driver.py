"""The driver: it feeds the machine, and carries out its commands.

Stimuli come from any thread and change the state at once, under one lock. What has to happen on the loop (tasks,
timers, callbacks) is queued, and `_drain` does it there, in order.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any

from procnb import clock
from procnb.engine.commands import Answered, Command, Dropped, Emitted, Ended, Made, SetTimer, Start, Warn
from procnb.engine.machine import Machine
from procnb.engine.messages import Outcome, failure_of
from procnb.engine.snapshot.public import Snapshot
from procnb.engine.state import Status
from procnb.runtime import tracing
from procnb.runtime.attempts import Attempts
from procnb.runtime.lifecycle import Lifecycle
from procnb.runtime.notes.subscribers import Subscribers
from procnb.runtime.options import Options
from procnb.runtime.pump import Pump
from procnb.runtime.recorder import Recorder
from procnb.runtime.step.attempt import Attempt
from procnb.runtime.timers import Timers
from procnb.values import Ref, Tree

live: dict[Driver, None] = {}  # also what keeps a run going when nobody holds its handle


class Driver:
    def __init__(
        self, machine: Machine, recorder: Recorder, options: Options, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        from procnb.runtime.run_host import RunHost  # the pipeline and its hooks are loaded for the first run

        self.machine, self.state, self.recorder, self.options = machine, machine.state, recorder, options
        self.status: Status = "running"
        self.handle: Any = None  # its Run
        self.lock = threading.RLock()
        self.eager_wakers: set[Callable[[], None]] = set()  # called after every transition
        self.pump = Pump(loop, self._drain)
        self.subscribers = Subscribers(self.state.root.flow.name, self.pump)
        self.lifecycle = Lifecycle(self.state, recorder, self.pump, self.subscribers, self.lock)
        self.attempts = Attempts(self.state, options.resources, self.pump, self.subscribers)
        self.attempts.finished, self.attempts.cancelled = self._finished, self._cancelled
        self.calls = self.attempts.host = RunHost(self)
        self._timers = Timers(self._timer_fired, self.fail, options.timeout)

    def now(self) -> tuple[Tree, str | None]:
        """The snapshot tree of this moment, and the id of the last entry."""
        with self.lock:
            reason = "quiescent" if self.status == "running" else self.status
            return self.recorder.whole(self.status, reason, None), self.recorder.writer.last_id

    def begin(self, commands: list[Command], reason: str | None, was: Status, edited: list[str] | None = None) -> None:
        """Take up the first commands. `was` is the status so far; with no `reason` the state is saved already."""
        with self.lock:
            live[self], self.status = None, was
            if reason is None:
                self.recorder.skip_start()
            self.apply(commands, reason, edited=edited)
        self.kick()

    def apply(
        self, commands: list[Command], reason: str | None, step: str | None = None, edited: list[str] | None = None
    ) -> None:
        """Take in one transition, under the lock. The caller then kicks, or drains if it is on the loop."""
        recorder, subscribers, state, started = self.recorder, self.subscribers, self.state, 0
        trace, is_heard = None, subscribers.listening or subscribers.log.wanted
        if tracing.tracer and self.attempts.run_span is None and commands:
            facts = {"name": state.root.flow.name, "thread": recorder.thread.name, "branch": recorder.writer.branch}
            self.attempts.run_span = tracing.begin("run", facts)
        for command in commands:
            if type(command) is Start:
                started += 1
                self.attempts.prepare(command.job)
            elif type(command) is Ended:
                if trace := self.attempts.close(command):
                    if recorder.on:
                        recorder.activation(trace)
                    subscribers.attempt_ended(trace, command)
            elif type(command) is Emitted:
                if recorder.on:
                    recorder.event(command)
                if is_heard:
                    source = command.source
                    subscribers.note("event", command, trace if trace and trace.step == source else None, source)
            else:
                self._carry_out(command)
        was, status = self.status, self.machine.status
        self.status, self.lifecycle.running = status, status == "running"
        self.lifecycle.transitions += 1
        more = started > 0 or (state.held and bool(state.ready) and not state.ended and not state.blockers)
        quiet = reason == "step_done" and len(self.attempts.active) == started and more
        if recorder.on:
            recorder.checkpoint(reason, step, was, status, quiet, edited)
        if status != was:
            subscribers.note("status", status)
            if status == "failed" and self.options.logs_failure:
                self.pump.chores.append(partial(subscribers.failed, state.error))
        if self.options.on_quiescent and (quiet or (status == "paused" != was and state.pauses)):
            snapshot = Snapshot(recorder.whole(status, "quiescent" if quiet else status, step))
            self.pump.chores.append(partial(self._call_hook, self.options.on_quiescent, snapshot))

    def end(self, status: Status, failure: Tree = None) -> None:
        """End the run from outside, under the lock."""
        if not self.state.ended:
            self.apply(self.machine.end(status, failure), None)

    def fail(self, error: BaseException) -> None:
        """On the loop."""
        with self.lock:
            self.end("failed", failure_of(None, error))
        self._drain()

    def give_way(self) -> None:
        """Stop, and leave the branch as it stands: for another process that answered first, or for an experiment."""
        self.recorder.on = False
        self.lifecycle.skip_on_terminate()
        self.end("stopped")
        self.kick()

    def warn_of_refs(self, who: str, parts: Mapping[str, Tree]) -> None:
        self.pump.chores += [partial(self._warn, warning) for warning in self.recorder.unsaved(who, parts)]

    def kick(self) -> None:
        """Have the loop drain soon. From any thread."""
        with self.lock:
            if self.pump.loop.is_closed():  # the `asyncio.run` that started this run has returned
                self.pump.move_home()
                self.lifecycle.settling = False
                self.pump.chores += [self._timers.arm, partial(self._timers.count_time, False)]
                if not self.attempts.start_again():
                    self.end("stopped")
        self.pump.kick()

    def _carry_out(self, command: Command) -> None:
        if isinstance(command, SetTimer):
            self.pump.chores.append(partial(self._timers.set, command.id, command.due))
        elif isinstance(command, Answered):
            self.calls.answered(command)
        elif isinstance(command, Dropped):
            self.recorder.dropped(command)
        elif isinstance(command, Made) and Ref.made:
            self.warn_of_refs(f"Step {command.node.drawn_as!r}", {command.path: command.data})
        elif isinstance(command, Warn):
            self.warn_soon(command.warning)

    def _drain(self) -> None:
        pump, subscribers, attempts = self.pump, self.subscribers, self.attempts
        pump.kicked = False
        if pump.draining:  # a callback ran the loop from inside itself
            return
        pump.draining = True
        try:
            while True:
                pump.kicked = False
                subscribers.deliver()
                if pump.chores:
                    pump.chores.popleft()()
                elif not ((attempts.unstarted or attempts.held_back) and self._launch() and subscribers.listening):
                    break
        finally:
            pump.draining = False
        if self.status != "running" or self.state.phases["asking"]:
            attempts.watch_loop()
        if self.options.timeout is not None:
            self._timers.count_time(self.status == "running")
        if self.status != "running" and not self.lifecycle.settling and not self.lifecycle.settled:
            pump.spawn(self._settle())
        if self.eager_wakers:
            for wake in list(self.eager_wakers):
                wake()

    def _launch(self) -> bool:
        if self.pump.gates or (self.subscribers.log.readers and self.subscribers.log.is_backed_up()):
            return False
        with self.lock:
            if self.recorder.durable and not self.lifecycle.saver.lets_steps_start():
                return False
            if self.recorder.writer.superseded:
                self.give_way()
            self.attempts.start_all()
        return True

    def _settle(self) -> Coroutine[Any, Any, None]:
        def settled() -> None:
            self.subscribers.log.settled()
            if span := self.attempts.run_span:
                self.attempts.run_span = None
                span.end({"status": self.status, "error": self.state.error and self.state.error["type"]})
            if self.state.ended:
                self._timers.clear()
                live.pop(self, None)

        self.lifecycle.settling = True
        return self.lifecycle.settle(self.attempts.abandoned, self.options.resources, settled)

    def _finished(self, attempt: Attempt, result: Outcome | Tree) -> None:
        job, trace = attempt.job, attempt.trace
        with self.lock:
            if self.attempts.active.get(job.id) is not attempt:
                pass
            elif trace.ledger and trace.ledger.unanswered:
                self.calls.suspend(attempt)
            elif attempt.interruption:
                self.calls.fail(trace, attempt.interruption)
            elif (past := self.calls.past) and type(result) is Outcome and (missed := past.missed(trace)):
                self.calls.fail(trace, missed)
            else:
                if type(result) is Outcome and Ref.made != attempt.refs:
                    who, parts = f"Step {trace.drawn_as!r}", result.parts()
                    if self.options.strict and (error := next(self.recorder.unsaved(who, parts, again=True), None)):
                        result = failure_of(trace.step, error, trace.inputs)
                    self.warn_of_refs(who, parts)
                if type(result) is Outcome:
                    commands = self.machine.commit(job, result, attempt.returned_at or clock.now())
                    self.apply(commands, "step_done", trace.step)
                else:
                    tallies = trace.ledger.tallies() if trace.ledger else None
                    commands = self.machine.fail(job, result, clock.now(), own_fault=trace.own_fault, tallies=tallies)
                    self.apply(commands, None if self.state.ended == "failed" else "step_done", trace.step)
        self._drain()

    async def _cancelled(self, attempt: Attempt) -> None:
        with self.lock:
            if self.attempts.active.get(attempt.job.id) is not attempt:
                return
            attempt.returned_at = clock.now()
            if attempt.job.live:  # not cancelled by us, so its loop is shutting down
                self.calls.suspend(attempt)
            else:
                self.end("stopped")
        self.kick()
        if not self.lifecycle.settling:
            await self._settle()  # here, since that loop waits for no new task

    def _timer_fired(self, id: int, due: float) -> None:
        with self.lock:
            work = self.state.work.get(id)
            if self.state.ended or work is None or getattr(work, "due", None) != due:
                return
            phase = getattr(work, "phase", None)
            self.recorder.exclusive |= phase == "paused"
            self.apply(self.machine.timer(id), None if phase == "backoff" else "input", work.node.path)
        self._drain()

    def warn_soon(self, warning: Warning) -> None:
        self.pump.chores.append(partial(self._warn, warning))

    def _warn(self, warning: Warning) -> None:
        try:
            self.subscribers.warn(warning)
        except Warning:
            self.subscribers.failed(failure_of(None, warning))
            self.fail(warning)

    def _call_hook(self, hook: Callable[[Snapshot], Any], snapshot: Snapshot) -> None:
        if rest := self.subscribers.call("on_quiescent", hook, snapshot):
            self.pump.shut_gate(rest)

"""The driver: it feeds the machine, carries out its commands, and owns every task of a run.

Stimuli come from any thread and change the state at once, under one lock. What has to happen on the loop (tasks,
timers, callbacks) is queued, and `_drain` does it there, in order and outside the lock.
"""

from __future__ import annotations

import asyncio
import contextvars
import sys
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from procnb import clock
from procnb.engine.commands import Command, Dropped, Emitted, Ended, Made, SetTimer, Start, Warn
from procnb.engine.machine import Machine
from procnb.engine.messages import Outcome, failure_of
from procnb.engine.routing import failure_spreads
from procnb.engine.snapshot.public import Snapshot
from procnb.errors import InvalidState, TimelineError
from procnb.runtime import lifecycle, loops
from procnb.runtime.abandoned import AbandonedAttempts
from procnb.runtime.collector import Respite, sweep
from procnb.runtime.options import Options
from procnb.runtime.recorder import Recorder
from procnb.runtime.relay import Relay
from procnb.runtime.step.attempt import Attempt
from procnb.runtime.step.output import capture_prints
from procnb.runtime.step.trace import Trace, current
from procnb.runtime.subscribers import Subscribers
from procnb.runtime.timers import Timers
from procnb.values import Ref, Tree

CROWD = 20  # of more attempts than this, those that end wait in line
COMMITS_PER_TURN = 8  # from that line, in a turn of the loop
live: dict[Driver, None] = {}  # also what keeps a run going when nobody holds its handle


class Driver:
    # On Python 3.11, an object with this many attributes is slower to use without slots.
    __slots__ = (
        *("attempts", "subscribers", "draining", "eager_wakers", "handle", "lock", "loop", "machine", "options"),
        *("recorder", "state", "status", "unterminated", "wakers", "write_error", "_chores", "_context", "_gates"),
        *("_kicked", "_launches", "_line", "_relay", "_respite", "_settled_at", "_settling", "_strays", "_tasks"),
        *("depth", "_timers", "_transitions", "_turn_booked"),
    )

    def __init__(
        self, machine: Machine, recorder: Recorder, options: Options, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self.machine, self.state, self.recorder, self.options = machine, machine.state, recorder, options
        self.loop = loop or loops.home()
        self.lock = threading.RLock()
        self.subscribers = Subscribers(self.state.root.flow.name, self._spawn)
        self.handle: Any = None  # its Run
        self.status = "running"
        self.attempts: dict[int, Attempt] = {}
        self.wakers: set[Callable[[], None]] = set()
        self.eager_wakers: set[Callable[[], None]] = set()
        self.write_error: str | None = None
        self.draining = False
        self.unterminated = lifecycle.to_terminate(self.state)
        self._timers = Timers(self._timer_fired, self._time_is_up, options.timeout)
        self._context = contextvars.copy_context()
        self._context.run(current.set, None)
        self.depth = outer.depth + 1 if (outer := current.get()) else 0
        self._chores: deque[Callable[[], object]] = deque()
        self._launches: deque[Attempt] = deque()
        self._strays = AbandonedAttempts()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._relay: Relay | None = None  # of the task whose attempt is being committed
        self._line: deque[tuple[Attempt, Outcome | Tree]] = deque()  # ended, and not yet committed
        self._gates: set[object] = set()  # while any is shut, nothing is launched
        self._kicked = self._settling = self._turn_booked = False
        self._transitions, self._settled_at = 0, -1
        self._respite = Respite(self.state.last_id, self._spawn)

    @property
    def settled(self) -> bool:
        return self._settled_at == self._transitions

    def now(self) -> tuple[Tree, str | None]:
        """The snapshot tree of this moment, and the id of the last entry."""
        with self.lock:
            reason = "quiescent" if self.status == "running" else self.status
            return self.recorder.whole(self.status, reason, None), self.recorder.writer.last_id

    def begin(self, commands: list[Command], reason: str | None, was: str, edited: list[str] | None = None) -> None:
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
        recorder, subscribers, started = self.recorder, self.subscribers, 0
        for command in commands:
            if type(command) is Start:
                started += 1
                self._prepare(command)
            elif type(command) is Ended:
                self._ended(command)
            elif type(command) is Emitted:
                if recorder.on:
                    recorder.event(command)
                subscribers.note("event", command.source, command)
            else:
                self._other(command)
        was, status = self.status, self.machine.status
        self._transitions += 1
        self.status = status
        quiet = reason == "step_done" and len(self.attempts) == started and (started > 0 or self._more_is_ready())
        if recorder.on:
            recorder.checkpoint(reason, step, was, status, quiet, edited)
        if status != was:
            subscribers.note("status", None, status)
            if status == "failed":
                self._chores.append(partial(subscribers.failed, self.state.error))
        if self.options.on_quiescent and (quiet or (status == "paused" != was and self.state.pauses)):
            snapshot = Snapshot(recorder.whole(status, "quiescent" if quiet else status, step))
            self._chores.append(partial(self._call_hook, snapshot))

    def end(self, status: str, failure: Tree = None) -> None:
        """End the run from outside, under the lock. What has returned by now is committed first."""
        self._commit_line(len(self._line))
        if not self.state.ended:
            self.apply(self.machine.end(status, failure), None)

    def claim_answer(self) -> None:
        """Store the answer that was just given, under the lock, so that no step starts if another was first."""
        if self.recorder.durable:
            with suppress(TimelineError):  # no step starts until it is stored, and the run's next wait says why
                self.recorder.queue.flush(hurry=True)
            if error := self._give_way():
                raise error

    def _give_way(self) -> InvalidState | None:
        """End a run whose answer was refused. Nothing that it does from here on is recorded."""
        if not self.recorder.writer.superseded or self.state.ended:
            return None
        error = InvalidState(
            f"Another process has gone on from this pause on branch {self.recorder.writer.branch!r}, so this answer "
            "was not taken. Restore the thread to see what happened. To give another answer, fork at the pause."
        )
        self.recorder.on, self.unterminated = False, iter(())
        self.subscribers.notices.append(str(error))
        self.end("stopped")
        self.kick()
        return error

    def warn_of_refs(self, who: str, parts: Mapping[str, Tree]) -> None:
        self._chores += [partial(self._warn, warning) for warning in self.recorder.unsaved(who, parts)]

    def kick(self) -> None:
        """Have the loop drain soon. From any thread."""
        if self.loop.is_closed():
            with self.lock:
                if self.loop.is_closed():
                    self._move_home()
        if not self._kicked:
            self._kicked = True
            self.loop.call_soon_threadsafe(self._drain, context=self._context.copy())

    def _move_home(self) -> None:
        """The `asyncio.run` that started this run has returned, and the run's tasks and timers went with its loop."""
        self.loop = loops.home()
        self._kicked = self._settling = self._turn_booked = False
        self._gates.clear()
        self._chores += [self._timers.arm, partial(self._timers.count_time, False)]
        lost = [attempt for attempt in self.attempts.values() if attempt.task and attempt.returned_at is None]
        if any(attempt.trace.ctx for attempt in lost):  # a step's code was cut off
            self.end("stopped")
            return
        for attempt in reversed(lost):
            attempt.task = None
            self._launches.appendleft(attempt)

    def _more_is_ready(self) -> bool:
        state = self.state
        return state.backlog or (state.held and bool(state.ready) and not state.ended and not state.blockers)

    def _prepare(self, command: Start) -> None:
        context = self.state.context
        attempt = Attempt(command.job, context.view(), context.reducers, self.options.resources, self.recorder.epoch)
        attempt.trace.tell, attempt.trace.depth = self._text_written, self.depth
        self.attempts[command.job.id] = attempt
        self._launches.append(attempt)

    def _ended(self, ended: Ended) -> None:
        node, now = ended.node, clock.now()
        if ended.job is None:  # a guard or a transform raised
            visit = f"{node.scope.key}{node.spec.name}.{node.visits + 1}"
            trace = Trace(node.path, node.drawn_as, f"{self.recorder.epoch}:{visit}", visit, 1, {}, now)
            trace.inputs = ended.failure["inputs"]
        else:
            attempt = self.attempts.pop(ended.job.id)
            trace = attempt.trace
            if attempt.returned_at is not None:
                now = attempt.returned_at
            elif attempt.task is not None:
                self._strays.append(attempt)
                self._chores.append(attempt.cancel)
            elif ended.status == "cancelled":  # it never began
                trace.status = "cancelled"
                return
        trace.status, trace.result, trace.failure = ended.status, ended.result, ended.failure
        trace.duration_ms, trace.ctx = clock.milliseconds(now - trace.started_at), None
        if self.recorder.on:
            self.recorder.activation(trace)
        if trace.output or trace.stream or trace.failure:
            self.subscribers.recent.append(trace)
        if self.subscribers.listening:
            self.subscribers.note_end(ended)

    def _other(self, command: Command) -> None:
        if isinstance(command, SetTimer):
            self._chores.append(partial(self._timers.set, command.id, command.due))
        elif isinstance(command, Dropped):
            if self.recorder.on:
                self.recorder.dropped(command)
        elif isinstance(command, Made):
            if Ref.made:
                self.warn_of_refs(f"Step {command.node.drawn_as!r}", {command.path: command.data})
        elif isinstance(command, Warn):
            self._chores.append(partial(self._warn, command.warning))

    def _drain(self) -> None:
        if self.draining:  # a callback ran the loop from inside itself
            self._kicked = False
            return
        self.draining = True
        try:
            while True:
                self._kicked = False
                self.subscribers.deliver()
                if self._chores:
                    self._chores.popleft()()
                elif not (self._launches and self._launch()):
                    break
        finally:
            self.draining = False
        if not self._turn_booked and self._turn_is_due():
            self._turn_booked = True
            self.loop.call_soon(self._take_turn)
        self.state.report_events = self.recorder.on or self.subscribers.listening
        if self.options.timeout is not None:
            self._timers.count_time(self.status == "running")
        if self.status == "running":
            if self.state.last_id > self._respite.due_at or self.state.backlog or self.recorder.large:
                self._respite.begin()
        elif not self._settling and not self.settled:
            self._settling = True
            self._spawn(self._settle())
        if self.eager_wakers:
            for wake in list(self.eager_wakers):
                wake()

    def _launch(self) -> bool:
        """Start the attempts that wait, unless a gate is shut. Returns whether subscribers have more to hear."""
        recorder = self.recorder
        if self._gates:
            return False
        if recorder.unflushed and recorder.urgent:
            with self.lock:
                recorder.unflushed = not recorder.queue.flush_if_quick(recorder.writer)
        if recorder.unflushed and (recorder.urgent or recorder.queue.behind):
            self._shut_gate(self._save_first())
            return False
        if recorder.large:
            self._shut_gate(lifecycle.encode(recorder.large))
            return False
        capture_prints()
        with self.lock:
            if recorder.writer.superseded:
                self._give_way()
            if recorder.unflushed and recorder.urgent:  # it came from another thread just now, which also kicks
                return False
            recorder.urgent = recorder.sync
            if self._relay and len(self.attempts) == len(self._launches) == 1 and not self.subscribers.listening:
                self._relay.offer(self._launches)
            while self._launches:
                attempt = self._launches.popleft()
                if attempt.trace.status == "running":
                    attempt.task = self.loop.create_task(self._work(attempt), context=self._context.copy())
                    if self.subscribers.listening:
                        self.subscribers.note("started", attempt.trace.step, attempt.trace.inputs)
        return self.subscribers.listening

    async def _work(self, attempt: Attempt) -> None:
        relay = Relay(attempt, self._context)
        while relay.next:
            attempt, relay.next = relay.next, None
            try:
                if self._strays:
                    await self._outlast_strays(attempt)
                holders = sys.getrefcount(attempt.task)
                result = await attempt.run(self._attempt_timed_out)
            except asyncio.CancelledError:
                await self._cancelled(attempt)
                return
            attempt.returned_at = clock.now()
            # A step that kept hold of its task, perhaps to cancel it later, must not reach the next step by it.
            self._relay = relay if sys.getrefcount(attempt.task) == holders else None
            try:
                self._finish(attempt, result)
            finally:
                self._relay = None

    async def _cancelled(self, attempt: Attempt) -> None:
        with self.lock:
            if self.attempts.get(attempt.job.id) is not attempt:
                return
            attempt.returned_at = clock.now()
            self.end("stopped")  # not cancelled by us, so its loop is shutting down
        self.kick()
        if not self._settling:
            self._settling = True
            await self._settle()  # here, since that loop waits for no new task

    async def _outlast_strays(self, attempt: Attempt) -> None:
        with self.lock:
            strays = self._strays.before(attempt)
        for stray in strays:
            await stray.gone()

    def _attempt_timed_out(self, attempt: Attempt) -> None:
        self._finish(attempt, attempt.timed_out())

    def _finish(self, attempt: Attempt, result: Outcome | Tree) -> None:
        with self.lock:
            if self._line or self.state.backlog or len(self.attempts) > CROWD:
                self._line.append((attempt, result))
                if attempt.returned_at is not None:  # thousands may wait, and the collector walks all that they hold
                    attempt.task = attempt.future = attempt.trace.ctx = attempt.trace.tell = None
                if type(result) is not Outcome and failure_spreads(attempt.job):
                    self._commit_line(len(self._line))  # what it cancels should not begin
            else:
                self._commit(attempt, result)
        self._drain()

    def _turn_is_due(self) -> bool:
        """Behind a shut gate, launches must not pile up, since they all begin in the turn that it opens."""
        return not self._launches if self.state.backlog else bool(self._line) and len(self._launches) < CROWD

    def _take_turn(self) -> None:
        """A little of a wide fan-out's work. All start before any commits, just as when there are only a few."""
        self._turn_booked = False
        with self.lock:
            if not self.state.backlog:
                self._commit_line(COMMITS_PER_TURN)
            elif not self._launches:
                self.apply(self.machine.proceed(), None)
            if self.recorder.on or self.subscribers.watchers:
                self.recorder.journal.catch_up()
        sweep()
        self._drain()

    def _commit_line(self, count: int) -> None:
        for _ in range(count):
            if self._line:
                self._commit(*self._line.popleft())

    def _commit(self, attempt: Attempt, result: Outcome | Tree) -> None:
        job, step = attempt.job, attempt.trace.step
        if self.attempts.get(job.id) is not attempt:
            return
        if type(result) is Outcome and Ref.made != attempt.refs:
            result = self._checked_for_refs(attempt, result)
        if type(result) is Outcome:
            self.apply(self.machine.commit(job, result, clock.now()), "step_done", step)
        else:
            commands = self.machine.fail(job, result, clock.now())
            self.apply(commands, None if self.state.ended == "failed" else "step_done", step)

    def _checked_for_refs(self, attempt: Attempt, outcome: Outcome) -> Outcome | Tree:
        who, parts = f"Step {attempt.trace.drawn_as!r}", outcome.parts()
        if self.options.strict:
            for warning in self.recorder.unsaved(who, parts, again=True):
                return failure_of(attempt.trace.step, warning, attempt.trace.inputs)
        self.warn_of_refs(who, parts)
        return outcome

    def _fail(self, error: BaseException) -> None:
        with self.lock:
            self.end("failed", failure_of(None, error))
        self._drain()

    def _timer_fired(self, id: int, due: float) -> None:
        with self.lock:
            work = self.state.work.get(id)
            if self.state.ended or work is None or getattr(work, "due", None) != due:
                return
            retry = getattr(work, "phase", None) == "backoff"
            if getattr(work, "phase", None) == "paused":
                self.recorder.exclusive = True
            self.apply(self.machine.timer(id), None if retry else "input", work.node.path)
        self._drain()

    def _time_is_up(self) -> None:
        error = TimeoutError(f"The run worked for longer than timeout={self.options.timeout:g} s. Give it more time.")
        if self.status == "running":
            self._fail(error)

    def _text_written(self, trace: Trace, kind: str, text: str) -> bool:
        if self.subscribers.listening:
            self.subscribers.note(kind, trace.step, text)
            self.kick()
        else:
            self.subscribers.watchers.notify()
        return len(self.subscribers.shows_prints) > 0

    def _warn(self, warning: Warning) -> None:
        try:
            self.subscribers.warn(warning)
        except Warning:
            self.subscribers.failed(failure_of(None, warning))
            self._fail(warning)

    def _call_hook(self, snapshot: Snapshot) -> None:
        assert self.options.on_quiescent
        if rest := self.subscribers.call("on_quiescent", self.options.on_quiescent, snapshot):
            self._shut_gate(rest)

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = self.loop.create_task(work, context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _shut_gate(self, until: Coroutine[Any, Any, Any]) -> None:
        async def gate() -> None:
            try:
                await until
            finally:
                self._gates.discard(until)
                self.recorder.large = None  # or a stream of large entries would keep every step from starting
            self._drain()

        self._gates.add(until)
        self._spawn(gate())

    async def _save_first(self) -> None:
        while True:
            self.write_error = await lifecycle.flush(self.recorder, hurry=self.recorder.urgent)
            if not self.write_error or self.state.ended or not (self.recorder.urgent or self.recorder.queue.behind):
                self.write_error = None
                return
            self._wake()
            await asyncio.sleep(1)

    async def _settle(self) -> None:
        try:
            while True:
                with self.lock:  # a control on another thread must not come between these reads
                    if self.status == "running" or self.settled:
                        break
                    mark, ended, dying = self._transitions, self.state.ended, self._strays.dying()
                if dying:
                    await asyncio.wait(dying, timeout=lifecycle.GRACE)
                if ended:
                    self._timers.clear()
                    await lifecycle.terminate(self.unterminated, self.state, self.subscribers, self.options.resources)
                if self.recorder.unflushed and self.recorder.durable:
                    self.write_error = await lifecycle.flush(self.recorder)
                if self._gates and not self.state.ended:
                    return  # an async hook is still at work, and drains when it is done
                with self.lock:
                    self.recorder.large = None
                    self._respite.end(self.state.last_id)
                    self._settled_at = mark
        finally:
            self._settling = False
        if self.state.ended and self.settled:
            live.pop(self, None)
        self._wake()

    def _wake(self) -> None:
        for wake in list(self.wakers):
            wake()
        self.subscribers.watchers.notify()

"""A run's attempts in flight: each is prepared under the lock, started on the loop, and handed back when it ends."""

from __future__ import annotations

import asyncio
import contextvars
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from procnb import clock
from procnb.engine.commands import Ended
from procnb.engine.messages import Outcome
from procnb.engine.state import State
from procnb.engine.work import Job
from procnb.runtime import tracing
from procnb.runtime.notes.subscribers import Subscribers
from procnb.runtime.pump import Pump
from procnb.runtime.step.attempt import Attempt
from procnb.runtime.step.output import capture_prints
from procnb.runtime.step_task import StepTask
from procnb.runtime.trace import Trace, current
from procnb.values import Tree

if TYPE_CHECKING:
    from procnb.runtime.calls.host import Host
    from procnb.runtime.calls.ledger import Ledger


class AbandonedAttempts(list[Attempt]):
    """Attempts that were given up, but whose code may still be running. A step must not overlap its own."""

    def before(self, attempt: Attempt) -> list[Attempt]:
        """Those of the same step and map item, which `attempt` has to outlast."""
        self[:] = [old for old in self if old.lingers]
        return [old for old in self if (old.trace.step, old.job.index) == (attempt.trace.step, attempt.job.index)]

    async def calls_ended(self) -> None:
        for old in list(self):
            await old.calls_ended()

    def dying(self) -> list[asyncio.Task[None]]:
        return [task for old in self if (task := old.live_task)]


class Attempts:
    """Its methods are called under the driver's lock."""

    host: Host  # the driver sets these
    finished: Callable[[Attempt, Outcome | Tree], None]
    cancelled: Callable[[Attempt], Coroutine[Any, Any, None]]

    def __init__(self, state: State, resources: Any, pump: Pump, subscribers: Subscribers) -> None:
        self.active: dict[int, Attempt] = {}  # by job
        self.unstarted: deque[Attempt] = deque()
        self.held_back: deque[Callable[[], None]] = deque()  # answers, which wait for the store as a new step does
        self.abandoned = AbandonedAttempts()
        self._sentinel: asyncio.Task[Any] | None = None
        self._spare: StepTask | None = None  # while its step is being committed
        self.run_span: tracing.Span | None = None
        self._state, self._resources, self._pump, self._subscribers = state, resources, pump, subscribers
        self._depth = outer.depth + 1 if (outer := current.get()) else 0

    def prepare(self, job: Job) -> None:
        context = self._state.context
        attempt = self.active[job.id] = Attempt(
            job, context.view(), context.reducers, self._resources, self._state.epoch
        )
        attempt.trace.tell, attempt.trace.depth, attempt.trace.host = self._text_written, self._depth, self.host
        self.unstarted.append(attempt)

    def when_stored(self, go_on: Callable[[], None]) -> None:
        self.held_back.append(go_on)

    def loop_is_ending(self) -> bool:
        """`asyncio.run` cancels every task as it ends, and nothing else cancels this one."""
        return self._sentinel is not None and self._sentinel.cancelling() > 0

    def watch_loop(self) -> None:
        """On the loop, while some step is asking."""
        asking = self._state.phases["asking"] and any(attempt.job.live for attempt in self.active.values())
        if asking and (self._sentinel is None or self._sentinel.done()):
            self._sentinel = self._pump.loop.create_task(asyncio.Event().wait())
        elif not asking and self._sentinel:
            self._sentinel.cancel()
            self._sentinel = None

    def start_all(self) -> None:
        capture_prints()
        while self.held_back:
            self.held_back.popleft()()
        while self.unstarted:
            attempt = self.unstarted.popleft()
            if attempt.trace.status == "running":
                trace, spare, self._spare = attempt.trace, self._spare, None
                loop = trace.loop = self._pump.loop
                earlier = self.abandoned.before(attempt) if self.abandoned else []
                if spare is None or self.abandoned or not spare.takes(attempt):
                    context = self._pump.context.copy()
                    attempt.task = loop.create_task(self._work(attempt, earlier, context), context=context)
                self._subscribers.note("started", trace.inputs, trace)
                if tracing.tracer:
                    facts = {
                        "step": trace.step,
                        "activation_id": trace.id,
                        "attempt": trace.attempt,
                        "item": trace.item,
                    }
                    trace.span = tracing.begin("step", facts, self.run_span)

    def close(self, ended: Ended) -> Trace | None:
        """The finished trace of an attempt that is over, or None if it never began."""
        if ended.job is None:  # a guard or a transform raised
            node, now = ended.node, clock.now()
            id, inputs = f"{self._state.epoch}:{node.next_visit}", ended.failure["inputs"]
            trace = Trace(node.path, node.drawn_as, id, node.next_visit, 1, inputs, now)
        else:
            attempt = self.active.pop(ended.job.id)
            trace = attempt.trace
            if attempt.returned_at is not None:
                now = attempt.returned_at
            elif attempt.task is not None:
                now = clock.now()
                self.abandoned.append(attempt)
                self._pump.chores.append(partial(self._cancel, attempt))
            elif ended.status != "cancelled":
                now = clock.now()
            else:
                trace.status = "cancelled"
                return None
        if trace.ledger:
            self._close_calls(trace, ended.status)
        if trace.span:
            trace.span.end({"status": ended.status, "error": ended.failure and ended.failure["type"]})
        trace.status, trace.result, trace.failure = ended.status, ended.result, ended.failure
        trace.duration_ms, trace.ctx = clock.milliseconds(now - trace.started_at), None
        return trace

    def _close_calls(self, trace: Trace, status: str) -> None:
        # A call that is cut off because another step has failed would be paid for again when that is mended.
        error, is_stopped = self._state.error, self._state.ended == "stopped"
        trace.ledger.close(
            lets_calls_end=status == "cancelled" and not is_stopped and not (error and not error["step"])
        )
        if status in ("done", "paused", "failed"):
            self.host.forget(trace.id)

    def _cancel(self, attempt: Attempt) -> None:
        if attempt.trace.ledger and attempt.trace.ledger.is_ending:
            self._pump.spawn(attempt.cancel_after_calls())
        else:
            attempt.cancel()

    def of_ledger(self, ledger: Ledger) -> Attempt | None:
        return next((attempt for attempt in self.active.values() if attempt.trace is ledger.trace), None)

    def start_again(self) -> bool:
        """After the loop has closed: queue the attempts that it never got to. False if it cut off a step's code."""
        lost = [attempt for attempt in self.active.values() if attempt.task and attempt.returned_at is None]
        if any(attempt.trace.ctx for attempt in lost):
            return False
        for attempt in reversed(lost):
            attempt.task = None
            self.unstarted.appendleft(attempt)
        return True

    async def _work(self, attempt: Attempt, earlier: list[Attempt], context: contextvars.Context) -> None:
        """Run the attempt, and then each one that `start_all` gives to this task."""
        task = StepTask(attempt, context, self._pump.context)
        while True:
            try:
                while earlier:
                    await earlier.pop().gone()
                result = await attempt.run(self._timed_out)
            except asyncio.CancelledError:
                await self.cancelled(attempt)
                return
            attempt.returned_at, self._spare = clock.now(), task
            try:
                self.finished(attempt, result)
            finally:
                self._spare = None
            if task.attempt is attempt or task.attempt.trace.status != "running":  # a subscriber may have stopped it
                return
            attempt = task.attempt

    def _timed_out(self, attempt: Attempt) -> None:
        self.finished(attempt, attempt.timed_out())

    def _text_written(self, trace: Trace, kind: str, text: str) -> bool:
        self._subscribers.note_of(kind, trace, text)
        return len(self._subscribers.shows_prints) > 0

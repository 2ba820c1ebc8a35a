"""One attempt at one activation: where it runs, and for how long."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from types import CoroutineType
from typing import Any

from procnb import clock
from procnb.engine.messages import Outcome, failure_of
from procnb.engine.spec import Callback
from procnb.engine.work import Job
from procnb.errors import InvalidState
from procnb.runtime.step.ctx import Ctx, Seed, outcome_of
from procnb.runtime.step.invoking import call, call_to_the_end, is_own_fault, too_slow
from procnb.runtime.threads import Threads, finished, step_threads
from procnb.runtime.trace import PATIENCE, Trace, current
from procnb.tracebacks import reason_of
from procnb.values import MISSING, Ref, Tree

# A cluster's client takes a while over each submit and cancel, so a thread does those for the loop, in order.
_couriers: weakref.WeakKeyDictionary[Executor, Threads] = weakref.WeakKeyDictionary()


class Attempt:
    """Made under the driver's lock, from the state as it is then. The rest happens on the loop."""

    def __init__(self, job: Job, view: Any, reducers: Any, resources: Any, epoch: str) -> None:
        node, spec = job.node, job.node.spec
        self.job, self.resources = job, resources
        self.seed = Seed(view, reducers, MISSING if spec.map else node.state, spec.config, job.inputs)
        self.callback: Callback | None = spec.on_activate
        visit = node.next_visit
        id = f"{epoch}:{visit}" if job.index is None else f"{epoch}:{visit}[{job.index}]"
        self.trace = trace = Trace(node.path, node.drawn_as, id, visit, job.attempt, job.inputs, clock.now())
        trace.took, trace.item, trace.carryover = job.origin.events, job.index, job.carryover
        trace.guards, trace.map_inputs = spec.guards, job.batch and job.batch.inputs
        if job.pause is not None:
            self.callback, self.seed.pause = spec.on_resume, (job.id, job.resumes - 1, node.path, job.pause, job.index)
            trace.id, trace.answer = f"{id}+{job.resumes}", job.answer
        if self.callback:
            trace.source = self.callback.source
        self.refs = Ref.made
        self.task: asyncio.Task[None] | None = None
        self.returned_at: float | None = None  # from then on, the task is no longer its own
        self.future: Future[Any] | None = None  # work that cancelling the task does not end
        self.timer: asyncio.TimerHandle | None = None
        self.interruption: BaseException | None = None  # what ended it from inside a call, in a worker

    async def run(self, on_timeout: Callable[[Attempt], None]) -> Outcome | Tree:
        """The outcome, or a frozen `StepFailure`. It raises only when its task is cancelled."""
        spec, trace, callback = self.job.node.spec, self.trace, self.callback
        if callback is None:
            return Outcome("done", trace.answer, [], [])
        trace.started_at = clock.now()
        ctx = trace.ctx = Ctx(self.seed, self.resources, trace)
        current.set(trace)
        if trace.span:
            trace.span.enter()  # no other step gets the task's changed context, so there is nothing to undo
        try:
            if spec.executor is None and (callback.is_async or spec.inline):
                if spec.timeout is not None:
                    self._start_timer(on_timeout)
                returned, ended = call(callback, ctx, trace.answer), None
            elif spec.executor is None or isinstance(spec.executor, ThreadPoolExecutor):
                returned, raised, ended = await self._in_thread(callback, ctx, on_timeout)
                if raised is not None:
                    return self._failure(raised)
            else:
                from procnb.runtime.step import remote

                request = remote.Request(self.job, callback, self.seed, self.resources, trace)
                reply = await self._in_worker(spec.executor, request)
                self.trace.own_fault, self.interruption = reply.own_fault, reply.interruption
                return remote.receive(reply, trace)
            if type(returned) is CoroutineType or inspect.isawaitable(returned):
                returned, ended = await returned, None
            if spec.timeout is not None and (ended or clock.now()) - trace.started_at - self._waited > spec.timeout:
                return self.timed_out()  # the loop was held, so its timer could not fire
            return outcome_of(ctx, returned)
        except GeneratorExit:
            raise
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and self.task and self.task.cancelling():
                raise
            return self._failure(error)
        finally:
            current.set(None)
            if self.timer:
                self.timer.cancel()

    async def _in_thread(self, callback: Callback, ctx: Ctx, on_timeout: Callable[[Attempt], None]) -> Any:
        """What it returned, what it raised, and when it ended, which a busy loop hears of late."""
        loop, trace, spec = asyncio.get_running_loop(), self.trace, self.job.node.spec

        def unless_ended(_: Attempt) -> None:
            if not future.done() or (not future.cancelled() and inspect.isawaitable(future.result()[0])):
                on_timeout(self)

        def work() -> tuple[Any, BaseException | None, float]:
            trace.started_at = clock.now()  # time in the pool's queue is not working time
            try:
                if spec.timeout is not None:
                    loop.call_soon_threadsafe(self._start_timer, unless_ended)
                if spec.executor is None:
                    return call(callback, ctx, trace.answer), None, clock.now()
                return call_to_the_end(callback, ctx, trace.answer, spec.timeout), None, clock.now()
            except BaseException as error:  # a coroutine cannot pass StopIteration on
                return None, error, clock.now()

        future = self.future = _submit(spec.executor or step_threads(trace.depth), contextvars.copy_context().run, work)
        return await _result(future)

    async def _in_worker(self, executor: Executor, request: object) -> Any:
        from concurrent.futures import ProcessPoolExecutor

        from procnb.runtime.step import remote

        if isinstance(executor, ProcessPoolExecutor):  # its submit is quick, and may fork, which a thread should not
            self.future = _submit(executor, remote.run_step, request)
            return await _result(self.future)
        if executor not in _couriers:
            _couriers[executor] = Threads(1, "procnb-courier")
        sent = _couriers[executor].submit(_submit, executor, remote.run_step, request)
        try:
            self.future = future = await _result(sent)
            await finished(future)
        except asyncio.CancelledError:
            if not sent.cancelled():
                await finished(_couriers[executor].submit(lambda: sent.result().cancel()))
            raise
        return _outcome(future)

    def _failure(self, error: BaseException) -> Tree:
        self.trace.own_fault = is_own_fault(self.trace, error)
        return failure_of(self.trace.step, error, self.trace.inputs)

    def set_asking(self, asking: bool) -> None:
        """Time spent waiting for a person is not working time."""
        if asking != (self._asking_since is not None):
            self.trace.waits += (clock.now(),)

    @property
    def _asking_since(self) -> float | None:
        waits = self.trace.waits
        return waits[-1] if len(waits) % 2 else None

    @property
    def _waited(self) -> float:
        """Seconds, in the waits that are over."""
        waits = self.trace.waits
        return sum(end - start for start, end in zip(waits[::2], waits[1::2], strict=False))

    def _start_timer(self, on_timeout: Callable[[Attempt], None]) -> None:
        timeout = self.job.node.spec.timeout or 0
        worked = (self._asking_since or clock.now()) - self.trace.started_at - self._waited

        def check() -> None:
            if self._asking_since or self._waited != waited:
                self._start_timer(on_timeout)
            else:
                on_timeout(self)

        waited = self._waited
        self.timer = asyncio.get_running_loop().call_later(
            max(timeout - worked, 0.05 if self._asking_since else 0), check
        )

    def timed_out(self) -> Tree:
        return failure_of(self.trace.step, too_slow(self.job.node.spec.timeout or 0), self.trace.inputs)

    @property
    def live_task(self) -> asyncio.Task[None] | None:
        task = self.task
        return None if task is None or task.done() or task.get_loop().is_closed() else task

    @property
    def lingers(self) -> bool:
        """Whether its code may still be running."""
        return self.live_task is not None or (self.future is not None and not self.future.done())

    def cancel(self) -> None:
        if task := self.live_task:
            task.cancel()

    async def calls_ended(self) -> None:
        """Wait for the model calls that were under way when it was given up."""
        ledger = self.trace.ledger
        if ledger and ledger.is_ending and self.lingers:
            ends = [asyncio.ensure_future(one) for one in (finished(ledger.calls_ended), self.gone())]
            try:
                await asyncio.wait(ends, timeout=PATIENCE, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for end in ends:
                    end.cancel()

    async def cancel_after_calls(self) -> None:
        await self.calls_ended()
        self.trace.ledger.wait_no_longer()
        self.cancel()

    async def gone(self) -> None:
        """Wait until its code has really ended."""
        if task := self.live_task:
            await asyncio.wait([task])
        if self.future and not self.future.done():
            await finished(self.future)


_REPLACE = "Make a new executor, run the step's cell again, and call run.rerun()."


def _submit(executor: Executor, function: Callable[..., Any], argument: Any) -> Future[Any]:
    try:
        return executor.submit(function, argument)
    except Exception as error:
        raise InvalidState(f"The step's executor takes no work ({reason_of(error)}). {_REPLACE}") from None


async def _result(future: Future[Any]) -> Any:
    """It always gives up a turn, so that items which start together are all in flight, and share their parcels."""
    try:
        await finished(future)
    except asyncio.CancelledError:
        future.cancel()
        raise
    return _outcome(future)


def _outcome(future: Future[Any]) -> Any:
    if future.cancelled():
        raise InvalidState(f"The step's executor cancelled it, as it does when it is shut down. {_REPLACE}")
    return future.result()

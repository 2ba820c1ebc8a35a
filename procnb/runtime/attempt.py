"""One attempt at one activation: where it runs, and for how long."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import inspect
from collections.abc import Callable
from typing import Any

from procnb import clock
from procnb.engine.messages import Outcome, failure_of
from procnb.engine.spec import Callback
from procnb.engine.work import Job
from procnb.runtime import remote
from procnb.runtime.calling import call
from procnb.runtime.ctx import Ctx, Seed
from procnb.runtime.trace import Trace, current
from procnb.values import MISSING, Ref, Tree

# Plain steps mostly wait on a network, so the pool is sized for a wide fan-out and not for the cores.
MAX_THREADS = 256
_threads = concurrent.futures.ThreadPoolExecutor(MAX_THREADS, "procnb-step")


class Attempt:
    """Made under the driver's lock, from the state as it is then. The rest happens on the loop."""

    __slots__ = ("callback", "future", "job", "refs", "resources", "seed", "task", "timer", "trace")

    def __init__(self, job: Job, view: Any, reducers: Any, resources: Any, epoch: str) -> None:
        node, spec = job.node, job.node.spec
        self.job, self.resources = job, resources
        self.seed = Seed(view, reducers, MISSING if spec.map else node.state, spec.config, job.inputs)
        self.callback: Callback | None = spec.on_activate
        visit = job.visit
        id = f"{epoch}:{visit}" if job.index is None else f"{epoch}:{visit}[{job.index}]"
        self.trace = trace = Trace(node.path, node.drawn_as, id, visit, job.attempt, job.inputs, clock.now())
        if job.pause is not None:
            self.callback, self.seed.pause = spec.on_resume, (job.id, job.resumes - 1, node.path, job.pause)
            trace.id, trace.answer = f"{id}+{job.resumes}", job.answer
        if self.callback:
            trace.source = self.callback.source
        self.refs = Ref.made
        self.task: asyncio.Task[None] | None = None
        self.future: concurrent.futures.Future[Any] | None = None  # work that cancelling the task does not end
        self.timer: asyncio.TimerHandle | None = None

    async def run(self, on_timeout: Callable[[Attempt], None]) -> Outcome | Tree:
        """The outcome, or a frozen `StepFailure`. It raises only when its task is cancelled."""
        spec, trace, callback = self.job.node.spec, self.trace, self.callback
        if callback is None:
            return Outcome("done", trace.answer, [], [])
        trace.started_at = clock.now()
        ctx = trace.ctx = Ctx(self.seed, self.resources, trace)
        current.set(trace)
        try:
            if spec.executor is None and (callback.is_async or spec.inline):
                if spec.timeout is not None:
                    self._start_timer(on_timeout)
                returned = call(callback, ctx, trace.answer)
            elif spec.executor is None or isinstance(spec.executor, concurrent.futures.ThreadPoolExecutor):
                returned, raised = await self._in_thread(spec.executor or _threads, callback, ctx, on_timeout)
                if raised is not None:
                    return failure_of(trace.step, raised, trace.inputs)
            else:
                self._start_timer(on_timeout)
                self.future = spec.executor.submit(
                    remote.work, *remote.request(callback, self.seed, ctx.resources, trace)
                )
                return remote.receive(await asyncio.wrap_future(self.future), trace)
            if callback.is_async or inspect.isawaitable(returned):
                returned = await returned
            if spec.timeout is not None and clock.now() - trace.started_at > spec.timeout:
                return self.timed_out()  # it never let the loop run, so its timer could not fire
            return ctx._outcome(returned)
        except GeneratorExit:
            raise
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and self.task and self.task.cancelling():
                raise
            return failure_of(trace.step, error, trace.inputs)
        finally:
            current.set(None)
            if self.timer:
                self.timer.cancel()

    async def _in_thread(
        self, pool: concurrent.futures.Executor, callback: Callback, ctx: Ctx, on_timeout: Callable[[Attempt], None]
    ) -> Any:
        loop, trace = asyncio.get_running_loop(), self.trace

        def work() -> tuple[Any, BaseException | None]:
            trace.started_at = clock.now()  # time in the pool's queue is not working time
            if self.job.node.spec.timeout is not None:
                loop.call_soon_threadsafe(self._start_timer, on_timeout)
            try:
                return call(callback, ctx, trace.answer), None
            except BaseException as error:  # a future cannot carry StopIteration
                return None, error

        self.future = pool.submit(contextvars.copy_context().run, work)
        return await asyncio.wrap_future(self.future)

    def _start_timer(self, on_timeout: Callable[[Attempt], None]) -> None:
        if (timeout := self.job.node.spec.timeout) is not None:
            self.timer = asyncio.get_running_loop().call_later(timeout, on_timeout, self)

    def timed_out(self) -> Tree:
        message = f"It took longer than timeout={self.job.node.spec.timeout:g} s. Raise the timeout, or add retries=."
        return failure_of(self.trace.step, TimeoutError(message), self.trace.inputs)

    @property
    def lingers(self) -> bool:
        """Whether its code may still be running."""
        return any(part is not None and not part.done() for part in (self.task, self.future))

    async def gone(self) -> None:
        """Wait until its code has really ended."""
        if self.task:
            await asyncio.wait([self.task])
        if self.future and not self.future.done():
            await asyncio.wait([asyncio.wrap_future(self.future)])

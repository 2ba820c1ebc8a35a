"""A thread or a pool's job that a step starts belongs to that step, as its tasks do. Elsewhere this only passes on."""

from __future__ import annotations

import asyncio
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import wrapt

from procnb.runtime.calls.call import inside
from procnb.runtime.calls.jobs import Job, as_part_of, jobs_now
from procnb.runtime.calls.waits import release
from procnb.runtime.trace import current, inherited


def _as_part_of_the_step(function: Callable[..., Any]) -> Callable[..., Any]:
    trace, tools, jobs = current.get(), inside.get(), jobs_now()

    def run(*args: Any, **kwargs: Any) -> Any:
        tokens = current.set(trace), inside.set(tools)
        try:
            with as_part_of(jobs):
                return function(*args, **kwargs)
        finally:
            current.reset(tokens[0])
            inside.reset(tokens[1])

    return run


@functools.cache
def install() -> None:
    plain_start: Any = threading.Thread.start

    @functools.wraps(plain_start)
    def start(self: Any) -> None:
        if current.get() is not None and not self.name.startswith("procnb-"):
            run = _as_part_of_the_step(self.run)

            def run_once() -> None:
                del self.run  # so that the thread's object does not keep the step
                inherited.is_so = True
                run()

            self.run = run_once
        plain_start(self)

    threading.Thread.start = start  # type: ignore[method-assign]
    _take_jobs(ThreadPoolExecutor, "submit", "fn")
    _watch_jobs(asyncio.BaseEventLoop)
    wrapt.register_post_import_hook(_hook_thread_pool, "multiprocessing.pool")


def _watch_jobs(loops: Any) -> None:
    plain = loops.run_in_executor

    @functools.wraps(plain)
    def run_in_executor(self: Any, executor: Any, func: Any, *args: Any) -> Any:
        if current.get() is None:
            return plain(self, executor, func, *args)
        job = Job(Future(), lambda: self._default_executor if executor is None else None)
        with as_part_of((*jobs_now(), job)):  # which the pool's `submit` passes on
            future = plain(self, executor, func, *args)
        future.add_done_callback(lambda future: release(job.given_up) if future.cancelled() else None)
        return future

    loops.run_in_executor = run_in_executor


def _hook_thread_pool(module: Any) -> None:
    for method in ("apply_async", "_map_async", "imap", "imap_unordered"):
        _take_jobs(module.ThreadPool, method, "func")
    module.ThreadPool.__init__ = _outside_any_step(module.ThreadPool.__init__)


def _take_jobs(pool: Any, method: str, parameter: str) -> None:
    plain = _outside_any_step(getattr(pool, method))

    @functools.wraps(plain)
    def take(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if current.get() is not None and args:
            args = _as_part_of_the_step(args[0]), *args[1:]
        elif current.get() is not None and parameter in kwargs:
            kwargs[parameter] = _as_part_of_the_step(kwargs[parameter])
        return plain(self, *args, **kwargs)

    setattr(pool, method, take)


def _outside_any_step(method: Callable[..., Any]) -> Callable[..., Any]:
    """The threads that a pool starts outlive the step, so only its jobs belong to one."""

    @functools.wraps(method)
    def outside(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        token = current.set(None)
        try:
            return method(self, *args, **kwargs)
        finally:
            current.reset(token)

    return outside

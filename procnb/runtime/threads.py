"""The threads that plain steps run on, and waiting for them on the loop."""

from __future__ import annotations

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

_IDLE_SECONDS = 10


class Threads(Executor):
    """A pool of daemon threads. The standard pool is joined at exit, so one hung step would keep Python alive."""

    def __init__(self, limit: int, name: str) -> None:
        self._limit, self._name = limit, name
        self._begin()

    def _begin(self) -> None:
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._lock = threading.Lock()
        self._idle: list[threading.Lock] = []  # each one's thread waits for it to be released
        self._count = 0
        self._pid = os.getpid()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._pid != os.getpid():  # threads do not survive a fork
            self._begin()
        future: Future[Any] = Future()
        with self._lock:
            self._jobs.append((future, partial(function, *args, **kwargs)))
            if grows := not self._idle and self._count < self._limit:
                self._count += 1
            elif self._idle:
                self._idle.pop().release()
        if grows:
            try:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
            except BaseException as error:
                with self._lock:
                    self._count -= 1
                if not isinstance(error, RuntimeError):
                    raise
                self._work(None)  # Python is ending, or has no threads, so the caller does the work
        return future

    @contextmanager
    def one_more(self) -> Iterator[None]:
        """For a thread that is about to wait for a person, and so should not count against the limit."""
        with self._lock:
            self._limit += 1
        self.submit(int)  # which calls a thread to the jobs that are queued
        try:
            yield
        finally:
            with self._lock:
                self._limit -= 1

    def _serve(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        while True:
            self._work(bell)
            while not bell.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    if bell in self._idle:  # or else it has just been called
                        self._idle.remove(bell)
                        self._count -= 1
                        return

    def _work(self, bell: threading.Lock | None) -> None:
        """The thread counts as idle before it reports, so that the next step of a chain uses the same one."""
        report: Callable[[], None] | None = None
        while True:
            with self._lock:
                job = self._jobs.popleft() if self._jobs else None
                if job is None and bell:
                    self._idle.append(bell)
            if report:
                report()
            if job is None:
                return
            report = _run(*job)


def _run(future: Future[Any], job: Callable[[], Any]) -> Callable[[], None] | None:
    """Returns the call that tells the future."""
    if not future.set_running_or_notify_cancel():
        return None
    try:
        return partial(future.set_result, job())
    except BaseException as error:
        return partial(future.set_exception, error)


async def finished(future: Future[Any]) -> None:
    """Unlike `asyncio.wrap_future`, this keeps a cancelled future apart from a cancelled task."""
    loop = asyncio.get_running_loop()
    waiter = loop.create_future()

    def release() -> None:
        if not waiter.done():
            waiter.set_result(None)

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(release)

    future.add_done_callback(wake)
    await waiter


@cache
def step_threads(depth: int) -> Threads:
    """Plain steps mostly wait on a network, so the pool is sized for a wide fan-out and not for the cores.

    Runs that are started inside a step have a pool of their own, since the steps that wait for them may fill theirs.
    """
    return Threads(256, "procnb-step")

"""The threads that plain steps run on."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import cache, partial
from typing import Any

STINT = 0.002  # seconds after which a thread takes no more jobs until it is called again
_IDLE_SECONDS = 10
_Job = tuple[Future[Any], Callable[[], Any]]


class Threads(Executor):
    """A pool of daemon threads. The standard pool is joined at exit, so one hung step would keep Python alive.

    Only one thread at a time is called to the queue, and once it has a job it calls the next. Jobs that wait let go of
    the GIL, so they fan out as fast as it is free. Short jobs that compute end before many have begun, and so the
    event loop does not queue for the GIL behind hundreds of them.
    """

    def __init__(self, limit: int, name: str) -> None:
        self._limit, self._name = limit, name
        self._begin()

    def _begin(self) -> None:
        self._jobs: deque[_Job] = deque()
        self._lock = threading.Lock()  # never held for long, or the loop would wait for a holder that waits for the GIL
        self._idle: list[threading.Lock] = []  # each one's thread waits for it to be released
        self._called = False  # a thread is on its way to the queue
        self._count = 0
        self._pid = os.getpid()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._pid != os.getpid():  # threads do not survive a fork
            self._begin()
        future: Future[Any] = Future()
        self._jobs.append(job := (future, partial(function, *args, **kwargs)))
        if not self._call_one():
            self._do_without_a_thread(job)
        return future

    def _do_without_a_thread(self, own: _Job) -> None:
        """The caller does its own job, and others only if there is no thread to come to them."""
        with self._lock:
            if waits := own in self._jobs:
                self._jobs.remove(own)
        if waits:
            _run(*own)()
        while not self._count and (job := self._take()):
            _run(*job)()

    def _call_one(self) -> bool:
        """Returns False if a new thread was needed and did not start, as from Python 3.12 once the main one ends."""
        grows = False
        try:
            with self._lock:
                if self._jobs and not self._called and (self._idle or self._count < self._limit):
                    self._called, grows = True, not self._idle
                    self._count += grows
                    if not grows:
                        self._idle.pop().release()
            if grows:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        except BaseException as error:  # also an interrupt, or nobody would be called again
            with self._lock:
                self._count, self._called = self._count - grows, False
            if isinstance(error, RuntimeError):
                return False
            raise
        return True

    def _take(self) -> _Job | None:
        with self._lock:
            return self._jobs.popleft() if self._jobs else None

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

    def _work(self, bell: threading.Lock) -> None:
        until, report = time.monotonic() + STINT, _nothing
        job, self._called = self._take(), False
        self._call_one()
        while job:
            report()
            report = _run(*job)
            job = self._take() if time.monotonic() < until else None
        with self._lock:  # before the result is known, so that the next step of a chain reuses this thread
            self._idle.append(bell)
        report()
        self._call_one()


def _nothing() -> object:
    return None


def _run(future: Future[Any], job: Callable[[], Any]) -> Callable[[], object]:
    """Returns the call that tells the future."""
    if not future.set_running_or_notify_cancel():
        return _nothing
    try:
        return partial(future.set_result, job())
    except BaseException as error:
        return partial(future.set_exception, error)


@cache
def step_threads(depth: int) -> Threads:
    """Plain steps mostly wait on a network, so the pool is sized for a wide fan-out and not for the cores.

    Runs that are started inside a step have a pool of their own, since the steps that wait for them may fill theirs.
    """
    return Threads(256, "procnb-step")

"""The threads that plain steps run on."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

_IDLE_SECONDS = 10


class Threads(Executor):
    """A pool of daemon threads. The standard pool is joined at exit, so one hung step would keep Python alive."""

    def __init__(self, limit: int, name: str) -> None:
        self._limit, self._name = limit, name
        self._begin()

    def _begin(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._lock = threading.Lock()  # for sums alone, or the loop would wait for a holder that waits for the GIL
        self._count = self._spare = 0  # spare: idle threads, less the jobs that wait for one
        self._pid = os.getpid()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._pid != os.getpid():  # threads do not survive a fork
            self._begin()
        future: Future[Any] = Future()
        job = partial(function, *args, **kwargs)
        with self._lock:
            grows = self._spare <= 0 and self._count < self._limit
            self._count += grows
            self._spare += grows - 1
        if grows:
            try:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
            except RuntimeError:  # Python 3.12 starts none once the main thread has ended
                with self._lock:
                    self._count -= 1
                _run(future, job)()
                return future
        self._jobs.put((future, job))
        return future

    def _serve(self) -> None:
        while self._do_one():
            pass

    def _do_one(self) -> bool:
        try:
            future, job = self._jobs.get(timeout=_IDLE_SECONDS)
        except Empty:
            with self._lock:
                leaves = self._spare > 0  # or else a job is on its way
                self._count -= leaves
                self._spare -= leaves
            return not leaves
        report = _run(future, job)
        with self._lock:  # before the result is known, so that the next step of a chain reuses this thread
            self._spare += 1
        report()
        return True


def _run(future: Future[Any], job: Callable[[], Any]) -> Callable[[], object]:
    """Returns the call that tells the future."""
    if not future.set_running_or_notify_cancel():
        return tuple
    try:
        return partial(future.set_result, job())
    except BaseException as error:
        return partial(future.set_exception, error)


# Plain steps mostly wait on a network, so the pool is sized for a wide fan-out and not for the cores.
step_threads = Threads(256, "procnb-step")

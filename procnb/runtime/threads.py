"""The threads that plain steps run on."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

_IDLE_SECONDS = 10


class Threads(Executor):
    """A pool of daemon threads. The standard pool is joined at exit, so one hung step would keep Python alive."""

    def __init__(self, limit: int, name: str) -> None:
        self._limit, self._name = limit, name
        self._begin()

    def _begin(self) -> None:
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._queued = threading.Condition()
        self._count = self._idle = 0
        self._pid = os.getpid()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._pid != os.getpid():  # threads do not survive a fork
            self._begin()
        future: Future[Any] = Future()
        job, alone = partial(function, *args, **kwargs), False
        with self._queued:
            if len(self._jobs) >= self._idle and self._count < self._limit:
                try:
                    threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                except RuntimeError:  # Python 3.12 starts none once the main thread has ended
                    alone = True
                else:
                    self._count += 1
                    self._idle += 1
            if not alone:
                self._jobs.append((future, job))
                self._queued.notify()
        if alone:
            _run(future, job)()
        return future

    def _serve(self) -> None:
        while self._do_one():
            pass

    def _do_one(self) -> bool:
        with self._queued:
            found = self._queued.wait_for(lambda: self._jobs, _IDLE_SECONDS)
            self._idle -= 1
            if not found:
                self._count -= 1
                return False
            future, job = self._jobs.popleft()
        report = _run(future, job)
        with self._queued:  # before the result is known, so that the next step of a chain reuses this thread
            self._idle += 1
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

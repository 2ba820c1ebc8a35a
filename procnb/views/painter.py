"""Threads that redraw views, so that neither rendering nor a slow store holds up the kernel's loop."""

from __future__ import annotations

import asyncio
import logging
import sys
import threading
import time
from collections import deque
from collections.abc import Callable

_log = logging.getLogger("procnb")
HAS_THREADS = sys.platform != "emscripten"  # in Pyodide, the event loop does the painting
REST = 12  # after a job, the thread rests this many times as long as the job worked, to leave the GIL to the run
LONGEST_REST = 2.0  # seconds


class Painter:
    """Runs each job that is asked for at most once an `interval`, and always once more after the last request."""

    def __init__(self, name: str, interval: float) -> None:
        self._name, self._interval = name, interval
        self._due: dict[Callable[[], None], None] = {}
        self._urgent: deque[Callable[[], None]] = deque()
        self._woken = threading.Event()
        self._hurried = threading.Event()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def soon(self, job: Callable[[], None]) -> None:
        if job not in self._due:
            with self._lock:
                self._due[job] = None
                self._wake()

    def now(self, job: Callable[[], None]) -> None:
        """For a click: it waits for no interval, and nor does the redraw after it."""
        with self._lock:
            self._urgent.append(job)
            self._hurried.set()
            self._wake()

    def _wake(self) -> None:
        is_awake = self._woken.is_set()
        self._woken.set()
        if not HAS_THREADS:
            if not is_awake or self._urgent:
                asyncio.get_event_loop().call_later(0 if self._urgent else self._interval, self._paint)
        elif self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._work, name=self._name, daemon=True)
            self._thread.start()

    def _work(self) -> None:
        while self._woken.wait():
            began = time.thread_time()
            self._paint()
            self._hurried.wait(min(LONGEST_REST, max(self._interval, REST * (time.thread_time() - began))))

    def _paint(self) -> None:
        self._woken.clear()
        self._hurried.clear()
        while self._urgent:
            self._do(self._urgent.popleft())
        with self._lock:
            due, self._due = self._due, {}
        while due:
            self._do(due.popitem()[0])

    @staticmethod
    def _do(job: Callable[[], None]) -> None:
        try:
            job()
        except Exception:
            _log.exception("A view could not be redrawn.")


live = Painter("procnb-views", 0.05)
stored = Painter("procnb-history", 0.3)

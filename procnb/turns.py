"""While a run is busy, the threads that write and draw take turns.

The loop lets go of the GIL at each of its turns, and gets it back only after 5 ms for each other thread at work.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

busy: set[object] = set()  # a token for each busy run
_GLANCE = 0.05  # seconds between looks at whether to go on waiting
_turn = threading.Lock()


@contextmanager
def turn(patience: float, hurried: Callable[[], bool] = lambda: False) -> Iterator[None]:
    """After `patience` seconds the caller goes ahead anyway, since the holder may be waiting for a store."""
    lock, taken, deadline = _turn, False, time.monotonic() + patience
    while busy and not taken and not hurried() and time.monotonic() < deadline:
        taken = lock.acquire(timeout=_GLANCE)
    try:
        yield
    finally:
        if taken:
            lock.release()


def _after_fork() -> None:
    global _turn
    _turn = threading.Lock()


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_after_fork)

"""Making Python's full garbage collections rare while a run is busy.

A full collection walks every object in the kernel and stops every thread for that long. Thousands of attempts in
flight would set off one after another, and nearly all that they hold is freed without one. Young objects are still
collected as usual.
"""

from __future__ import annotations

import gc
import threading

BUSY = 200  # activations, delivered values and timers since the run last settled
RARITY = 200  # middle collections to a full one. Python's is 10, and a map of 10,000 items makes up to 90

_lock = threading.RLock()
_busy: set[object] = set()
_usual = 0


def put_off(run: object) -> None:
    global _usual
    with _lock:
        if not _busy:
            young, middle, _usual = gc.get_threshold()
            gc.set_threshold(young, middle, max(_usual, RARITY))
        _busy.add(run)


def allow(run: object) -> None:
    """After the last busy run the threshold is as it was, unless somebody else has set it since."""
    with _lock:
        young, middle, old = gc.get_threshold()
        if _busy == {run} and old == RARITY:
            gc.set_threshold(young, middle, _usual)
        _busy.discard(run)

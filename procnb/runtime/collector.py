"""Keeping Python's garbage collections short while a run is busy.

A full collection walks every object in the kernel and stops every thread for that long. Thousands of attempts in
flight would set off one after another, and nearly all that they hold is freed without one.

Python collects young objects when those made outnumber those freed. While a wide map frees as many as it makes, they
pile up unseen, and the next collection walks them all. So they are also collected by the clock.
"""

from __future__ import annotations

import asyncio
import gc
import os
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any

from procnb.turns import busy

BUSY = 200  # activations, delivered values and timers since the run last settled
RARITY = 500  # middle collections to a full one. Python's is 10, and the sweeps alone make 20 a second
SWEEP_EVERY = 0.05  # seconds

_lock = threading.RLock()
_usual = 0
_swept_at = 0.0


class Respite:
    """One run's share in this. A task holds it, so that it also ends if the run's loop does. Used on the loop."""

    def __init__(self, last_id: int, spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]) -> None:
        self.due_at = last_id + BUSY
        self._spawn = spawn
        self._task: asyncio.Task[None] | None = None

    def begin(self) -> None:
        if self._task is None or self._task.get_loop().is_closed():
            _allow(self._task)
            self._task = self._spawn(_hold())

    def end(self, last_id: int) -> None:
        self.due_at = last_id + BUSY
        task, self._task = self._task, None
        if task:
            _allow(task)
            if not task.get_loop().is_closed():
                task.cancel()


def sweep() -> None:
    """Collect the young objects if that is due, unless the user has turned the collector off."""
    global _swept_at
    if busy and time.monotonic() - _swept_at > SWEEP_EVERY and gc.isenabled() and gc.get_threshold()[0]:
        gc.collect(1)
        _swept_at = time.monotonic()


async def _hold() -> None:
    task = asyncio.current_task()
    _put_off(task)
    try:
        await asyncio.Future()
    finally:
        _allow(task)


def _put_off(holder: object) -> None:
    global _usual
    with _lock:
        if not busy:
            young, middle, _usual = gc.get_threshold()
            gc.set_threshold(young, middle, max(_usual, RARITY))
        busy.add(holder)


def _allow(holder: object) -> None:
    """After the last busy run the threshold is as it was, unless somebody else has set it since."""
    with _lock:
        young, middle, old = gc.get_threshold()
        if busy == {holder} and old == RARITY:
            gc.set_threshold(young, middle, _usual)
        busy.discard(holder)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for holder in list(busy):
        _allow(holder)


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_after_fork)

"""Which event loop a run lives on, and how to block on it."""

from __future__ import annotations

import asyncio
import importlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_background: tuple[int, asyncio.AbstractEventLoop] | None = None
_lock = threading.Lock()
_warned = False


def running() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


def home() -> asyncio.AbstractEventLoop:
    """The caller's loop, which in a notebook is the kernel's; else the one background loop."""
    return running() or background()


def background() -> asyncio.AbstractEventLoop:
    global _background
    with _lock:
        if _background is None or _background[0] != os.getpid():
            _background = os.getpid(), asyncio.new_event_loop()
            threading.Thread(target=_serve, args=_background[1:], name="procnb-loop", daemon=True).start()
        return _background[1]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets these out of any task that a step starts, after handing them to whoever awaits that task.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def unattended(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether nobody runs this loop, as after `run_until_complete`, or an `asyncio.run` that nest-asyncio patched."""
    return not loop.is_running() and not (_background and loop is _background[1])


@contextmanager
def interruptible(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """ipykernel queues an interrupt of `await` without waking the loop, so a quiet one must wake by itself."""
    timer: asyncio.TimerHandle | None = None

    def tick() -> None:
        nonlocal timer
        timer = loop.call_later(0.1, tick)

    if _kernel_takes_interrupts():
        tick()
    try:
        yield
    finally:
        if timer:
            timer.cancel()


@contextmanager
def later_interrupts(heard: Callable[[], None]) -> Iterator[None]:
    """ipykernel cancels an `await` at the first interrupt, and ignores the rest. This hears them, on the loop."""
    if not (_kernel_takes_interrupts() and threading.current_thread() is threading.main_thread()):
        yield
        return
    loop = asyncio.get_running_loop()
    before = signal.signal(signal.SIGINT, ours := lambda *_: loop.call_soon_threadsafe(heard))
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is ours:  # else the cell has ended, and the kernel has set its own
            signal.signal(signal.SIGINT, before)


def _kernel_takes_interrupts() -> bool:
    return str(getattr(signal.getsignal(signal.SIGINT), "__module__", "")).startswith("ipykernel.")


def nested_wait(loop: asyncio.AbstractEventLoop, waiting: Coroutine[Any, Any, None]) -> None:
    """Run the loop, from inside itself, until `waiting` ends."""
    _allow_nesting(loop)
    ahead = len(loop._ready)  # type: ignore[attr-defined]
    task = loop.create_task(waiting)
    interrupted = False

    def interrupt(*_: object) -> None:
        # Raising here would land in whichever step is running. A second interrupt does, to free a stuck loop.
        nonlocal interrupted
        if interrupted:
            raise KeyboardInterrupt
        interrupted = True
        loop.call_soon_threadsafe(task.cancel)

    main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGINT, interrupt) if main else None
    try:
        loop.run_until_complete(task)
    except asyncio.CancelledError:
        if not interrupted:
            raise
    finally:
        task.cancel()
        # The pass of the loop that is calling us may predate the patch, and then pops as many callbacks as it counted.
        for _ in range(ahead):
            loop.call_soon(int)
        if before is not None:
            signal.signal(signal.SIGINT, before)
    if interrupted:
        raise KeyboardInterrupt


def _allow_nesting(loop: asyncio.AbstractEventLoop) -> None:
    """nest-asyncio loses queued cells on ipykernel 7 and breaks Python 3.14; ipykernel 6 brings and applies it."""
    global _warned
    kernel = getattr(sys.modules.get("ipykernel"), "version_info", (7,))
    safe = "nest_asyncio" if kernel[0] < 7 and sys.version_info < (3, 14) else "nest_asyncio2"
    patched_by = type(loop).run_until_complete.__module__
    if patched_by == "nest_asyncio" != safe and not _warned:
        _warned = True
        message = (
            "nest_asyncio.apply() was called here, and with it a blocking wait can lose the cells queued behind it. "
            "Use `await run`, or restart the kernel and drop that call or use nest_asyncio2."
        )
        warnings.warn_explicit(message, RuntimeWarning, "<procnb>", 1)
    if not patched_by.startswith("nest_asyncio"):
        importlib.import_module(safe).apply(loop)

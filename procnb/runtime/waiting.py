"""Waiting for a run, from a coroutine, from another thread, or from inside its own loop."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

from procnb.errors import InvalidState, check_number
from procnb.runtime import loops
from procnb.runtime.driver import Driver
from procnb.runtime.notes.note import Note, opened
from procnb.runtime.trace import current

_GOES_ON = "The run goes on. To end it, call run.stop(); procnb.runs() lists the live runs."


def _check(driver: Driver, timeout: float | None, for_room: bool = False) -> None:
    check_number(timeout, "timeout", optional=True)
    trace = current.get()
    if trace and not for_room and any(attempt.trace is trace for attempt in list(driver.attempts.active.values())):
        raise InvalidState("A step cannot wait for its own run, which waits for the step. Return a Pause instead.")
    driver.kick()


def _timed_out(timeout: float | None) -> TimeoutError:
    return TimeoutError(f"The wait ended after {timeout:g} s. {_GOES_ON}")


async def until(driver: Driver, ready: Callable[[], bool], timeout: float | None, *, for_room: bool = False) -> None:
    """`ready` is asked when the run settles; with `for_room`, after every transition."""
    _check(driver, timeout, for_room)
    loop, woken = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # the waiter's loop is closed
            loop.call_soon_threadsafe(woken.set)

    deadline = None if timeout is None else loop.time() + timeout
    timer = None if deadline is None else loop.call_at(deadline, woken.set)
    driver.lifecycle.wakers.add(wake)
    if for_room:
        driver.eager_wakers.add(wake)
    try:
        while not ready():
            if deadline is not None and loop.time() >= deadline:
                raise _timed_out(timeout)
            with loops.interruptible(loop):
                await woken.wait()
            woken.clear()
            if timer and deadline is not None and deadline - loop.time() < 1e-3:  # timers may fire a tick early
                deadline = loop.time()
    except asyncio.CancelledError as error:
        error.add_note(f"The wait was interrupted. {_GOES_ON}")
        raise
    finally:
        driver.lifecycle.wakers.discard(wake)
        driver.eager_wakers.discard(wake)
        if timer:
            timer.cancel()


async def notes(driver: Driver) -> AsyncGenerator[Note, None]:
    log = driver.subscribers.log
    _check(driver, None)
    with driver.lock:
        reader = log.open(driver.lifecycle.settled)
    try:
        while True:
            was_backed_up = log.is_backed_up()
            if kept := log.next(reader):
                if was_backed_up and not log.is_backed_up():
                    driver.kick()
                yield opened(kept)
            elif reader.until is not None or driver.lifecycle.saver.error:
                return
            else:
                await until(
                    driver, lambda: log.has_news(reader) or bool(driver.lifecycle.saver.error), None, for_room=True
                )
    finally:
        log.close(reader)
        driver.kick()


def block_until(driver: Driver, ready: Callable[[], bool], timeout: float | None) -> None:
    _check(driver, timeout)
    try:
        if ready():
            return
        if loops.running() is None and loops.unattended(driver.pump.loop):
            driver.pump.loop.run_until_complete(until(driver, ready, timeout))
        elif loops.running() is not driver.pump.loop:
            _on_another_thread(driver, ready, timeout)
        elif driver.pump.draining:
            raise InvalidState("A subscriber or on_quiescent hook cannot wait for the run that is calling it.")
        else:
            loops.nested_wait(driver.pump.loop, until(driver, ready, timeout))
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"The wait was interrupted. {_GOES_ON}") from None


def _on_another_thread(driver: Driver, ready: Callable[[], bool], timeout: float | None) -> None:
    woken = threading.Event()
    deadline = None if timeout is None else time.monotonic() + timeout
    driver.lifecycle.wakers.add(woken.set)
    try:
        while not ready():
            if not woken.wait(None if deadline is None else min(deadline - time.monotonic(), threading.TIMEOUT_MAX)):
                raise _timed_out(timeout)
            woken.clear()
    finally:
        driver.lifecycle.wakers.discard(woken.set)

"""Many runs at work, so many at a time: waiting for them, and stopping them."""

from __future__ import annotations

import asyncio
import contextvars
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from procnb.runtime import loops
from procnb.runtime.driver import Driver
from procnb.runtime.run import Run, driver_of


class Limiter:
    """Its tasks live on one loop. One that waits for a person gives up its place, and counts as settled.

    The first `stop` asks the work to end once its calls under way have. The second cancels it.
    """

    def __init__(self, places: int, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.loop = loop or loops.home()
        self.stops = 0
        self.on_stop: Callable[[], None] = lambda: None  # called on the loop
        self.on_quiet: Callable[[], None] = lambda: None
        self._places = asyncio.Semaphore(places)
        self._tasks: set[asyncio.Task[None]] = set()
        self._away: dict[Place, Callable[[], bool]] = {}  # each tells whether its wait is over
        self._unstarted: set[object] = set()
        self._wakers: set[Callable[[], None]] = set()

    @property
    def is_quiet(self) -> bool:
        if self.loop.is_closed():
            return True
        away = list(self._away.values())
        return not self._unstarted and len(self._tasks) == len(away) and not any(is_over() for is_over in away)

    @property
    def is_over(self) -> bool:
        return self.is_quiet and (self.loop.is_closed() or not self._tasks)

    def start(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """From any thread."""

        def begin() -> None:
            self.spawn(work())
            self._unstarted.discard(begin)

        self._unstarted.add(begin)
        self.loop.call_soon_threadsafe(begin, context=contextvars.copy_context())

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    async def place(self) -> Place:
        await self._places.acquire()
        return Place(self)

    def stop(self) -> None:
        """From any thread."""
        self.stops += 1
        if loops.running() is self.loop or loops.unattended(self.loop):
            self._stop()
        else:
            self.loop.call_soon_threadsafe(self._stop)

    def _stop(self) -> None:
        if not self.loop.is_closed():
            self.on_stop()
            for task in self._tasks if self.stops > 1 else ():
                task.cancel()

    def wait(self, timeout: float | None = None) -> None:
        """Block until it is quiet. An interrupt stops it. A timeout does not."""
        if loops.running() is self.loop or (loops.unattended(self.loop) and not self.is_quiet):
            self._wait_on_loop(timeout)
            return
        try:
            self._block(timeout)
        except KeyboardInterrupt:
            self.stop()
            try:
                self._block(None)
            except KeyboardInterrupt:
                self.stop()
            raise

    def _wait_on_loop(self, timeout: float | None) -> None:
        try:
            loops.nested_wait(self.loop, self.quiet(timeout))
        except KeyboardInterrupt:
            if not self.is_quiet:  # the second interrupt, which ends the wait from outside
                self.stop()
            raise

    def _block(self, timeout: float | None) -> None:
        woken, began = threading.Event(), time.monotonic()
        self._wakers.add(woken.set)
        try:
            while not self.is_quiet:
                if not woken.wait(None if timeout is None else max(0, began + timeout - time.monotonic())):
                    raise _late(timeout)
                woken.clear()
        finally:
            self._wakers.discard(woken.set)

    async def quiet(self, timeout: float | None = None) -> None:
        """`wait`, for a coroutine. Being cancelled counts as an interrupt."""
        try:
            async with asyncio.timeout(timeout):
                await self.until_quiet()
        except TimeoutError:
            raise _late(timeout) from None
        except asyncio.CancelledError:
            self.stop()
            try:
                with loops.later_interrupts(self.stop):
                    await self.until_quiet()
            except asyncio.CancelledError:
                self.stop()
            raise

    async def until_quiet(self) -> None:
        """On any loop. Cancelling this stops nothing."""
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the waiter's loop is closed
                loop.call_soon_threadsafe(woken.set)

        self._wakers.add(wake)
        try:
            while not self.is_quiet:
                with loops.interruptible(loop):
                    await woken.wait()
                woken.clear()
        finally:
            self._wakers.discard(wake)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if len(self._tasks) - 1 == len(self._away):
            self.on_quiet()  # first, so that no waiter sees the work end before this has
        self._tasks.discard(task)
        self._wake()

    def _wake(self) -> None:
        for wake in list(self._wakers) if len(self._tasks) == len(self._away) else ():
            wake()


class Place:
    """One task's share of `max_concurrency`."""

    def __init__(self, limiter: Limiter) -> None:
        self._limiter, self._is_held = limiter, True

    @property
    def is_stopped(self) -> bool:
        return self._limiter.stops > 0

    def leave(self) -> None:
        if self._is_held:
            self._is_held = False
            self._limiter._places.release()

    async def away(self, waiting: Awaitable[Any], is_over: Callable[[], bool]) -> None:
        """Wait for something that may take a person, and then for a place again."""
        limiter = self._limiter
        self.leave()
        if len(limiter._tasks) == len(limiter._away) + 1 and not is_over():
            limiter.on_quiet()
        limiter._away[self] = is_over
        limiter._wake()
        try:
            await waiting
        finally:
            del limiter._away[self]
        await limiter._places.acquire()
        self._is_held = True


def _late(timeout: float | None) -> TimeoutError:
    return TimeoutError(f"It is still at work after {timeout:g} s. Wait again, or call stop().")


def wind_down(run: Run, at_once: bool) -> None:
    """Stop a run once its calls under way have ended. Its `SharedBudget` keeps it from making more. On its loop."""
    driver = driver_of(run)

    def look(*_: object) -> None:
        with driver.lock:
            attempts = list(driver.attempts.active.values())
            is_calling = any(
                (one.trace.ledger and one.trace.ledger.open) or one.job.node.spec.executor for one in attempts
            )
            if run.status in ("paused", "idle") and (run.pauses or not run.held):
                driver.give_way()  # its question stays open in the timeline
            elif (at_once or not is_calling or run.status != "running") and not driver.state.ended:
                run.stop()

    look()
    if not driver.state.ended:
        run.hold()
        run.subscribe(look)
        driver.eager_wakers.add(look)


async def until(driver: Driver, ready: Callable[[], bool]) -> None:
    """On the run's own loop. Unlike `await run`, it does not wait for the store."""
    woken = asyncio.get_running_loop().create_future()

    def wake() -> None:
        if not woken.done() and ready():
            woken.set_result(None)

    driver.eager_wakers.add(wake)
    try:
        wake()
        await woken
    finally:
        driver.eager_wakers.discard(wake)

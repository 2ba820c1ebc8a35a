"""What a call may have to wait for.

The pipeline is written once, as generators that yield each wait. `blocking` drives one for plain code, and `awaiting`
for a coroutine.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from procnb.runtime.threads import Threads, finished

_T = TypeVar("_T")
_threads = Threads(32, "procnb-calls")


class Wait(Awaitable[Any], Protocol):
    def wait(self) -> Any: ...


Waiting: TypeAlias = Generator[Wait, Any, _T]


@dataclass
class Slow:
    """Work that reads or writes a database, and so must stay off an event loop."""

    work: Callable[[], Any]

    def wait(self) -> Any:
        return self.work()

    def __await__(self) -> Generator[Any, None, Any]:
        return without_blocking(self.work).__await__()


@dataclass
class Until:
    """Gives whether the future was done in time. Plain code on a loop does not wait: the future may need the loop."""

    future: concurrent.futures.Future[Any]
    seconds: float | None = None

    def wait(self) -> bool:
        if asyncio._get_running_loop() is None:
            concurrent.futures.wait([self.future], self.seconds)
        return self.future.done()

    def __await__(self) -> Generator[Any, None, bool]:
        return self._awaited().__await__()

    async def _awaited(self) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(self.seconds):
                await finished(self.future)
        return self.future.done()


async def without_blocking(work: Callable[[], _T]) -> _T:
    if (loop := asyncio._get_running_loop()) is None:  # another library's loop, such as Trio's
        return work()
    return await loop.run_in_executor(_threads, contextvars.copy_context().run, work)


def doing(work: Callable[[], _T], *, is_slow: bool) -> Waiting[_T]:
    done: _T = (yield Slow(work)) if is_slow else work()
    return done


def release(future: concurrent.futures.Future[None]) -> None:
    with suppress(concurrent.futures.InvalidStateError):
        future.set_result(None)


def blocking(waiting: Waiting[_T]) -> _T:
    try:
        wait = next(waiting)
        while True:
            try:
                got = wait.wait()
            except BaseException as error:
                wait = waiting.throw(error)
            else:
                wait = waiting.send(got)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def awaiting(waiting: Waiting[_T]) -> _T:
    try:
        wait = next(waiting)
        while True:
            try:
                got = await wait
            except BaseException as error:
                wait = waiting.throw(error)
            else:
                wait = waiting.send(got)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]

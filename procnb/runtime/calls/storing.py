"""Waiting until a call is on disk, without holding up an event loop."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable
from typing import TypeVar

from procnb.runtime.calls.ledger import Book
from procnb.runtime.step.threads import Threads

_T = TypeVar("_T")
_threads = Threads(32, "procnb-calls")


async def without_blocking(work: Callable[[], _T]) -> _T:
    if (loop := asyncio._get_running_loop()) is None:  # another library's loop, such as Trio's
        return work()
    return await loop.run_in_executor(_threads, contextvars.copy_context().run, work)


def stored(book: Book) -> None:
    if book.needs_flush():
        book.flush()


async def stored_async(book: Book) -> None:
    if book.needs_flush():
        await without_blocking(book.flush)

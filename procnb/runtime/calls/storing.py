"""Writing a call, and waiting until it is on disk without holding up an event loop."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Callable
from typing import TypeVar

from procnb.runtime.calls.ledger import Book, Record
from procnb.runtime.threads import Threads
from procnb.timeline.branch_writer import BranchWriter
from procnb.timeline.committing import PendingCall
from procnb.timeline.packing import Packer
from procnb.timeline.write_queue import WriteQueue

SMALLEST_PART = 600  # characters; each request of a chat repeats all earlier messages, so even short ones are shared
_VALUES = ("request", "response", "arguments", "result", "effects", "exception", "events", "values")
_T = TypeVar("_T")
_threads = Threads(32, "procnb-calls")


class CallWriter:
    def __init__(self, queue: WriteQueue, branch: BranchWriter) -> None:
        self._queue, self._branch = queue, branch
        self._packer, self._lock = Packer(queue.encode, SMALLEST_PART), threading.Lock()

    def write(self, key: str, record: Record) -> None:
        with self._lock:
            values = {name: self._packer.pack(record[name]) for name in _VALUES if name in record}
            text = self._packer.encode({"branch": self._branch.branch} | record | values)
            self._queue.submit(PendingCall(self._branch, record["id"], key, text, self._packer.parts_in(text)))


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

"""What procnb's other packages may use of a timeline, a thread and an entry, beyond what users see of them."""

from __future__ import annotations

from procnb.timeline.entry import Entry
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Row
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline
from procnb.timeline.write_queue import WriteQueue
from procnb.values import Tree


def queue_of(owner: Thread | Timeline) -> WriteQueue:
    """Its `reader(name)` sees only what is stored already, and never waits for a write."""
    return owner._queue


def reader_of(thread: Thread) -> Reader:
    """A reader that sees every entry made so far. It flushes first, and refuses a closed timeline."""
    return thread._reader()


def lineage_rows(reader: Reader, entry_id: str) -> list[Row]:
    """The entry's ancestors and the entry itself, oldest first."""
    return Thread._lineage(reader, entry_id)


def tree_of_entry(entry: Entry) -> Tree:
    return entry._tree


def thread_of_entry(entry: Entry) -> Thread:
    thread: Thread = entry._home
    return thread


def is_sync(timeline: Timeline) -> bool:
    """Whether each entry must be stored before the next step starts."""
    return timeline._sync


def keep_last_of(timeline: Timeline) -> int | None:
    return timeline._keep_last


def is_closed(timeline: Timeline) -> bool:
    return timeline._closed

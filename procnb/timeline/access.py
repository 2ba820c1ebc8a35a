"""What procnb's other packages may use of a timeline, a thread and an entry, beyond what users see of them."""

from __future__ import annotations

from procnb.timeline.entry import Entry
from procnb.timeline.reader import Reader
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Settings, Timeline
from procnb.timeline.write_queue import WriteQueue
from procnb.values import Tree


def queue_of(owner: Thread | Timeline) -> WriteQueue:
    """Its `reader(name)` sees only what is stored already, and never waits for a write."""
    return owner._queue


def reader_of(thread: Thread) -> Reader:
    """A reader that sees every entry made so far. It flushes first, and refuses a closed timeline."""
    return thread._reader()


def settings_of(timeline: Timeline) -> Settings:
    return timeline._settings


def opened(entry: Entry) -> tuple[Thread, Tree]:
    return entry._home, entry._tree

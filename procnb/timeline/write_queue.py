"""A store with the entries and calls that wait to be written to it. All timelines of one place share one."""

from __future__ import annotations

import atexit
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from procnb.errors import TimelineError
from procnb.masking import known
from procnb.timeline import pruning, stores
from procnb.timeline.branch_writer import BranchWriter, PendingEntry
from procnb.timeline.committing import Committer, PendingCall
from procnb.timeline.index import BranchState, Index, free_name
from procnb.timeline.packing import Packer
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Edit, Row, Store, if_free
from procnb.timeline.stores.duckdb_exit import gate
from procnb.values import Ref, Tree, encoder
from procnb.watching import Watchers

BATCH_DELAY = 0.25  # seconds that an entry waits for others
RETRY_DELAY = 1.0
# Past either of these, runs wait for the store. A busy event loop would otherwise starve the writing thread.
MAX_PENDING = 5000
MAX_AGE = 0.6
PRUNE_EVERY = 500  # entries; a prune after each hurried write would cost more than the write

_shared: weakref.WeakValueDictionary[str, WriteQueue] = weakref.WeakValueDictionary()
_owing: set[WriteQueue] = set()  # those with something left to write or erase, which must live until they have
_all: weakref.WeakSet[WriteQueue] = weakref.WeakSet()
_log = logging.getLogger("procnb")


def queue_at(location: str | os.PathLike[str] | None) -> WriteQueue:
    key, store = stores.locate(location)
    queue = WriteQueue(store) if key is None else _shared.setdefault(key, WriteQueue(store))
    queue.store.open()
    return queue


class WriteQueue:
    """A durable store is written to by a thread of its own. One in memory is, whenever somebody is about to read."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.pins: dict[str, Ref] = {}
        self.encode = encoder() if store.durable else encoder(partial(_pin, self.pins))
        self.trouble: str | None = None  # why the last write failed
        self.watchers = Watchers()
        self.write_lock = threading.RLock()
        self._committer = Committer(store, self.pins, self.encode)
        self._pending: list[PendingEntry | PendingCall] = []
        self._oldest = 0.0
        self._opening: weakref.WeakSet[BranchWriter] = weakref.WeakSet()
        self._hurried: Callable[[], BranchWriter | None] = lambda: None  # wrote the last entry that could not wait
        self._queue_lock = threading.Lock()
        self._writer: threading.Thread | None = None
        self._all_written = threading.Event()  # a full flush has left the writing thread nothing to do
        self._awaiting_a_turn: list[Future[None]] = []
        self._submitted = self._unpruned = 0
        self._covered = {True: 0, False: 0}  # how many were submitted before the last flush, by `hurry`
        self._overgrown: dict[tuple[str, str], int] = {}  # keep_last, by thread and branch
        self._unerased = False  # the file still holds the text of removed rows
        if store.durable:
            _all.add(self)

    def reader(self, thread: str) -> Reader:
        return Reader(self.store, thread, self.pins)

    def open_branch(
        self, thread: str, wanted: str, parent_id: str | None, *, takes_over: bool, is_new: bool = False
    ) -> BranchWriter:
        """A writer for a new branch, under a name that neither the store nor another writer here has.

        `is_new` says that the thread or the branch is known to be new, so the store need not be asked.
        """
        with nullcontext() if is_new else self.write_lock:
            taken = set() if is_new else {*self._committer.index(thread).lines}
            with self._queue_lock:
                if not is_new:
                    taken |= {one.branch or "" for one in self._opening if one.opens and one.thread == thread}
                writer = BranchWriter(thread, self.encode, free_name(wanted, taken), parent_id, True, takes_over)
                self._opening.add(writer)
        return writer

    def continue_branch(self, thread: str, line: BranchState) -> BranchWriter:
        return BranchWriter(thread, self.encode, line.name, line.tip and line.tip.id)

    def submit(self, pending: PendingEntry | PendingCall) -> None:
        known.look()  # a variable may be gone by the time that this is written
        if not ((holds_back := pending.writer.holds_back) and holds_back(pending)):
            self.enqueue(pending)

    def enqueue(self, pending: PendingEntry | PendingCall) -> None:
        with self._queue_lock:
            if is_first := not self._pending:
                self._oldest = time.monotonic()
                self._all_written.clear()
            self._pending.append(pending)
            self._submitted += 1
            if self.store.durable and self._writer is None:
                _owing.add(self)
                self._writer = threading.Thread(target=self._write_in_background, name="procnb-writer", daemon=True)
                with suppress(RuntimeError):  # Python is ending, and `_finish_at_exit` does its work
                    self._writer.start()
        if not self.store.durable and len(self._pending) >= PRUNE_EVERY:
            self.flush()
        elif not self.store.durable and is_first:
            self.watchers.notify()

    @property
    def waiting(self) -> int:
        return len(self._pending)

    @property
    def behind(self) -> bool:
        """Whether runs should start nothing more until a flush."""
        if not self.store.durable or not self._pending:
            return False
        return len(self._pending) >= MAX_PENDING or (not self.trouble and time.monotonic() - self._oldest > MAX_AGE)

    def flush(self, *, hurry: bool = False) -> None:
        """Write what waits. If that fails, it is kept, and a later flush writes each entry once."""
        asked = self._submitted
        with self.write_lock:
            if self._pending and asked <= self._covered[hurry]:
                return  # another flush did its work while it waited, and what is pending came later
            began, covers = time.monotonic(), self._submitted
            try:
                self._write(self._pending[:], hurry)
                if not hurry or self._unpruned >= PRUNE_EVERY:
                    self._prune()
                if not hurry:
                    self.store.rest()
            except TimelineError as error:
                kept = "1 entry is" if self.waiting == 1 else f"{self.waiting} entries are"
                state = f"{kept} kept in memory" if self.waiting else "No entry is lost"
                self.trouble = f"{error} {state}; timeline.flush() tries again."
                self.watchers.notify()
                raise TimelineError(self.trouble) from None
            self._oldest = max(self._oldest, began)
            self._covered |= {True: covers, hurry: covers}
            if self.trouble:
                self.trouble = None
                self.watchers.notify()
            with self._queue_lock:
                if not hurry and covers == self._submitted:
                    self._all_written.set()

    def next_turn(self) -> Future[None]:
        """Done when the writing thread has tried again, or has nothing left to write."""
        turn: Future[None] = Future()
        turn.set_running_or_notify_cancel()  # so that a waiter who gives up does not cancel it
        with self._queue_lock:
            if self._writer is None:
                turn.set_result(None)
            else:
                self._awaiting_a_turn.append(turn)
        return turn

    def flush_if_quick(self, writer: BranchWriter) -> bool:
        """For an event loop: write the writer's next entry now, if it waits for no lock, read or prune.

        Handing it to a thread and back would add a third to a step with durability="sync".
        """
        with if_free(self.write_lock) as free, self.store.at_hand() as at_hand:
            alone = [pending.writer for pending in self._pending[:3]] == [writer] and writer is self._hurried()
            if free and at_hand and alone and not self.trouble and self._unpruned < PRUNE_EVERY:
                with suppress(TimelineError):  # the caller's flush will try again, and report it
                    self._write(self._pending[:1], hurry=True)
                    return True
        return False

    def change(self, thread: str, edit: Callable[[Index], Edit | None]) -> None:
        with self.write_lock:
            self._committer.change(thread, edit)
        self.watchers.notify()

    def remove(self, thread: str, choose: Callable[[Reader, Index], Sequence[Row]]) -> int:
        """Remove the rows that `choose` returns, and return their number."""
        reader, doomed = self.reader(thread), list[Row]()

        def edit(index: Index) -> Edit | None:
            doomed[:] = choose(reader, index)
            return pruning.remove(reader, index, doomed, Packer(self.encode)) if doomed else None

        self.change(thread, edit)
        if doomed and self.store.is_file:
            self._unerased = True
            _owing.add(self)
        return len(doomed)

    def compact(self) -> None:
        with self.write_lock:
            self.store.compact()
            self._unerased = False

    def finish(self) -> None:
        """Leave the store as its owner would expect to find it."""
        self.flush()
        if self._unerased and os.path.exists(self.store.name):
            self.compact()
        self._release()

    def _release(self) -> None:
        if self._writer is None and not self._unerased:
            _owing.discard(self)

    def _write(self, batch: list[PendingEntry | PendingCall], hurry: bool) -> None:
        if not batch:
            return
        written: set[str] = set()
        try:
            for pending, row in self._committer.write(batch, hurry):
                written.add(pending.id)
                writer = pending.writer
                if row and writer.keep_last:
                    self._overgrown[writer.thread, row.branch] = writer.keep_last
                    self._unpruned += 1
        finally:
            with self._queue_lock:
                self._pending = [pending for pending in self._pending if pending.id not in written]
        if hurry:
            self._hurried = weakref.ref(batch[-1].writer)
        self.watchers.notify()

    def _prune(self) -> None:
        for (thread, branch), keep_last in list(self._overgrown.items()):
            self.remove(thread, partial(pruning.surplus, keep_last=keep_last, branches=[branch]))
            del self._overgrown[thread, branch]
        self._unpruned = 0

    def _write_in_background(self) -> None:
        while True:
            seen, trouble = self._submitted, self.trouble
            if not self._all_written.wait(RETRY_DELAY if trouble else BATCH_DELAY):
                self._write_what_is_due(seen, trouble)
            with self._queue_lock:
                while self._awaiting_a_turn:
                    self._awaiting_a_turn.pop().set_result(None)
                if self._all_written.is_set() or (not self._pending and seen == self._submitted):
                    self._writer = None
                    self._release()
                    return

    def _write_what_is_due(self, seen: int, trouble: str | None) -> None:
        try:
            # While a run with durability="sync" is busy, it writes for itself, and must keep its hold.
            if seen == self._submitted or (self._pending and time.monotonic() - self._oldest > BATCH_DELAY / 2):
                self.flush()
        except TimelineError as error:
            # DuckDB's own exit hook can fail a write that is under way. `_finish_at_exit` repeats it, or says so.
            if not trouble and threading.main_thread().is_alive():
                _log.error("%s", error)


@atexit.register
def _finish_at_exit() -> None:
    for queue in list(_all):
        queue.write_lock.acquire()  # first, and for good: a writer that the seal stopped would hold it
    gate.seal()
    for queue in list(_owing):
        try:
            queue.finish()
        except TimelineError as error:
            lost = "these entries are lost" if queue.waiting else "removed entries are still in the file"
            _log.error("Python is exiting, and %s: %s", lost, error)


def _forget_in_child() -> None:
    """A forked process opens its own connections, and leaves the waiting entries to its parent."""
    for queue in _owing:
        queue._pending, queue._writer, queue._unerased = [], None, False
    _owing.clear()
    _shared.clear()
    _all.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)


def _pin(pins: dict[str, Ref], ref: Ref) -> dict[str, Any]:
    """An in-memory timeline holds on to the object itself."""
    token = f"{id(ref.target):x}"
    pins[token] = ref
    described: dict[str, Tree] = ref.describe()
    return described | {"pin": token}

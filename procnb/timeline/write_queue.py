"""A store with the entries that wait to be written to it. All timelines of one place in a kernel share one."""

from __future__ import annotations

import atexit
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from procnb.errors import NotFound, TimelineError
from procnb.timeline import pruning, stores
from procnb.timeline.branch_writer import BranchWriter, PendingEntry, place
from procnb.timeline.index import BranchState, Index, free_name
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Commit, Head, Row, Store, if_free
from procnb.timeline.stores.duckdb_exit import gate
from procnb.values import Ref, Tree, encoder
from procnb.watching import Watchers

BATCH_DELAY = 0.25  # seconds that an entry waits for others
RETRY_DELAY = 1.0
# Past either of these, runs wait for the store. A busy event loop would otherwise starve the writing thread.
MAX_PENDING = 5000
MAX_AGE = 0.6
PRUNE_EVERY = 500  # entries; a prune after each hurried write would cost more than the write

Edit = tuple[Sequence[Row], Sequence[int], Mapping[str, str]]  # rows to add, seqs to remove, texts
_shared: weakref.WeakValueDictionary[str, WriteQueue] = weakref.WeakValueDictionary()
_busy: set[WriteQueue] = set()  # those whose writer is at work
_all: weakref.WeakSet[WriteQueue] = weakref.WeakSet()
_log = logging.getLogger("procnb")


def queue_at(location: str | os.PathLike[str] | None) -> WriteQueue:
    key, store = stores.locate(location)
    queue = WriteQueue(store) if key is None else _shared.setdefault(key, WriteQueue(store))
    queue.store.open()
    return queue


class WriteQueue:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.pins: dict[str, Ref] = {}
        self.encode = encoder() if store.durable else encoder(partial(_pin, self.pins))
        self.trouble: str | None = None  # why the last write failed
        self.commits = 0
        self.watchers = Watchers()
        self._pending: list[PendingEntry] = []
        self._oldest = 0.0
        self._doubted: set[str] = set()  # threads whose last commit raised, and so may or may not be stored
        self._heads: dict[str, Head | None] = {}  # as last seen: a guess, which the store checks
        self._opening: weakref.WeakSet[BranchWriter] = weakref.WeakSet()
        self._hurried: Callable[[], BranchWriter | None] = lambda: (
            None
        )  # the writer of the last entry that could not wait
        self._queue_lock = threading.Lock()
        self.write_lock = threading.RLock()
        self._writer: threading.Thread | None = None
        self._submitted = 0
        self._overgrown: dict[tuple[str, str], int] = {}  # keep_last, by thread and branch
        self._unpruned = 0
        _all.add(self)

    def reader(self, thread: str) -> Reader:
        return Reader(self.store, thread, self.pins)

    def open_branch(self, thread: str, wanted: str, parent_id: str | None, *, takes_over: bool) -> BranchWriter:
        """A writer for a new branch, under a name that neither the store nor another writer here has."""
        with self.write_lock:
            self._heads[thread] = head = self.store.heads(thread).get(thread)
            taken = {*Index.read(head).lines}
            taken |= {writer.branch or "" for writer in self._opening if writer.opens and writer.thread == thread}
            name = free_name(wanted, taken)
            writer = BranchWriter(thread, self.encode, self.pins, name, parent_id, opens=True, takes_over=takes_over)
            self._opening.add(writer)
        return writer

    def continue_branch(self, thread: str, line: BranchState) -> BranchWriter:
        return BranchWriter(thread, self.encode, self.pins, line.name, line.tip and line.tip.id)

    def submit(self, draft: PendingEntry) -> None:
        with self._queue_lock:
            if not self._pending:
                self._oldest = time.monotonic()
            self._pending.append(draft)
            self._submitted += 1
            if self._writer is None or not self._writer.is_alive():
                _busy.add(self)
                self._writer = threading.Thread(target=self._write_in_background, name="procnb-writer", daemon=True)
                with suppress(RuntimeError):  # Python is ending, and `_write_at_exit` does its work
                    self._writer.start()

    @property
    def waiting(self) -> int:
        return len(self._pending)

    @property
    def behind(self) -> bool:
        """Whether runs should start nothing more until a flush."""
        if len(self._pending) >= MAX_PENDING:
            return True
        return bool(self._pending) and not self.trouble and time.monotonic() - self._oldest > MAX_AGE

    def flush(self, *, hurry: bool = False) -> None:
        """Write what waits. If that fails, it is kept, and a later flush writes each entry once."""
        with self.write_lock:
            by_thread: dict[str, list[PendingEntry]] = {}
            began = time.monotonic()
            for draft in self._pending[:]:
                by_thread.setdefault(draft.writer.thread, []).append(draft)
            try:
                for thread, drafts in by_thread.items():
                    self._write(thread, drafts, hurry)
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
            if self.trouble:
                self.trouble = None
                self.watchers.notify()

    def flush_if_quick(self, writer: BranchWriter) -> bool:
        """For an event loop: write the writer's next entry now, if it waits for no lock, read or prune.

        Handing it to a thread and back would add a third to a step with durability="sync".
        """
        with if_free(self.write_lock) as free, self.store.at_hand() as at_hand:
            alone = [draft.writer for draft in self._pending[:3]] == [writer] and writer is self._hurried()
            plain = writer.thread not in self._doubted and self._unpruned < PRUNE_EVERY
            if free and at_hand and alone and plain:
                with suppress(TimelineError):  # the caller's flush will try again, and report it
                    self._write(writer.thread, self._pending[:1], hurry=True)
                    return True
        return False

    def change(
        self, thread: str, edit: Callable[[Index], Edit | None], *, guess: bool = False, hurry: bool = False
    ) -> None:
        """Commit what `edit` does to the index, and the rows it returns. If another kernel was first, ask it again.

        An edit that commits whatever it finds may `guess` that the index is as this kernel left it, and save a read.
        """
        with self.write_lock:
            if not guess or thread not in self._heads:
                self._heads[thread] = self.store.heads(thread).get(thread)
            while True:
                index = Index.read(self._heads.pop(thread))
                try:
                    made = edit(index)
                except NotFound:  # it may have read rows that are newer than the index
                    self._heads[thread] = head = self.store.heads(thread).get(thread)
                    if (head and head.rev) == index.rev:
                        raise
                    continue
                if made is None:
                    return
                commit = Commit(thread, index.rev, index.written(), *made)
                if self.store.commit(commit, hurry=hurry):
                    break
                self._heads[thread] = self.store.heads(thread).get(thread)
            self._heads[thread] = commit.head
            self.commits += 1
        self.watchers.notify()

    def remove(self, thread: str, choose: Callable[[Reader, Index], Sequence[Row]]) -> int:
        """Remove the rows that `choose` returns, and return their number."""
        reader, doomed = self.reader(thread), list[Row]()

        def edit(index: Index) -> Edit | None:
            doomed[:] = choose(reader, index)
            return (*pruning.remove(reader, index, doomed, self.encode), {}) if doomed else None

        self.change(thread, edit)
        return len(doomed)

    def _write(self, thread: str, drafts: list[PendingEntry], hurry: bool) -> None:
        reader = self.reader(thread)
        if thread in self._doubted:
            drafts = self._not_yet_stored(reader, drafts)
        placed: dict[str, Row] = {}

        def edit(index: Index) -> Edit | None:
            placed.clear()
            placed.update(place(index, drafts, reader.find))
            texts = {key: text for draft in drafts for key, text in draft.texts.items()}
            return (list(placed.values()), (), texts) if placed else None

        self._doubted.add(thread)
        self.change(thread, edit, guess=True, hurry=hurry)
        self._done([(draft, placed.get(draft.id)) for draft in drafts])
        self._doubted.discard(thread)
        if hurry and drafts:
            self._hurried = weakref.ref(drafts[-1].writer)

    def _prune(self) -> None:
        for (thread, branch), keep_last in list(self._overgrown.items()):
            self.remove(thread, partial(pruning.surplus, keep_last=keep_last, branches=[branch]))
            del self._overgrown[thread, branch]
        self._unpruned = 0

    def _not_yet_stored(self, reader: Reader, drafts: list[PendingEntry]) -> list[PendingEntry]:
        ids = [draft.id for draft in drafts]
        stored = {row.id: row for i in range(0, len(ids), 500) for row in reader.rows(ids=ids[i : i + 500])}
        self._done([(draft, stored[draft.id]) for draft in drafts if draft.id in stored])
        return [draft for draft in drafts if draft.id not in stored]

    def _done(self, written: list[tuple[PendingEntry, Row | None]]) -> None:
        for draft, row in written:
            if row is None:
                draft.writer.superseded = True
                continue
            draft.writer.stored(row)
            if draft.writer.keep_last:
                self._overgrown[draft.writer.thread, row.branch] = draft.writer.keep_last
                self._unpruned += 1
        ids = {draft.id for draft, _ in written}
        with self._queue_lock:
            self._pending = [draft for draft in self._pending if draft.id not in ids]

    def _write_in_background(self) -> None:
        while True:
            seen, trouble = self._submitted, self.trouble
            time.sleep(RETRY_DELAY if trouble else BATCH_DELAY)
            try:
                # While a run with durability="sync" is busy, it writes for itself, and must keep its hold.
                if seen == self._submitted or (self._pending and time.monotonic() - self._oldest > BATCH_DELAY / 2):
                    self.flush()
            except TimelineError as error:
                # DuckDB's own exit hook can fail a write that is under way. `_write_at_exit` repeats it, or says so.
                if not trouble and threading.main_thread().is_alive():
                    _log.error("%s", error)
            with self._queue_lock:
                if not self._pending and seen == self._submitted:
                    _busy.discard(self)
                    self._writer = None
                    return


@atexit.register
def _write_at_exit() -> None:
    queues = list(_all)
    for queue in queues:
        queue.write_lock.acquire()  # first, and for good: a writer that the seal stopped would hold it
    gate.seal()
    for queue in queues:
        try:
            if queue.store.durable and queue in _busy:
                queue.flush()
        except TimelineError as error:
            _log.error("Python is exiting, and these entries are lost: %s", error)


def _forget_in_child() -> None:
    """A forked process opens its own connections, and leaves the waiting entries to its parent."""
    for queue in _busy:
        queue._pending = []
    _busy.clear()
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

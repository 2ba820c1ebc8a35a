"""A thread: one tree of entries, with a current branch and a position."""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from procnb import clock
from procnb.display import Displayable
from procnb.errors import InvalidState, NotFound, check_name, check_number
from procnb.timeline import exporting, pruning, tables
from procnb.timeline.branch_writer import BranchWriter, Label
from procnb.timeline.entry import Branch, Entry
from procnb.timeline.index import BranchState, EntryRef, Index, ref_of
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import LAST, Edit, Row, Span
from procnb.timeline.unsaved import warn_of_refs
from procnb.timeline.write_queue import WriteQueue
from procnb.values import MISSING, Ref, Tree, changes, freeze, loads, readable, refreeze

if TYPE_CHECKING:
    import pandas as pd

    from procnb.inspect.branch_calls import Calls
    from procnb.timeline.timeline import Timeline


class Thread(Displayable):
    """The entries under one name in a timeline. Its methods take an entry as an `Entry` or as its id."""

    def __init__(self, timeline: Timeline, name: str) -> None:
        self.timeline = timeline
        self.name = check_name(name, "A thread's name")
        self._queue: WriteQueue = timeline._queue
        self._saver: tuple[BranchWriter, Tree] | None = None  # with the tree that it saved last

    def __repr__(self) -> str:
        return f"<Thread {self.name!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Thread) and (self._queue, self.name) == (other._queue, other.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def save(self, data: Any, *, meta: Mapping[str, Any] | None = None) -> Entry:
        """Save `data` as a child of the position. Behind a branch's head, this opens a new branch."""
        queue = self.timeline._usable()
        if meta is not None and not isinstance(meta, Mapping):
            raise TypeError(f"meta must be a dict, not {meta!r}.")
        refs = Ref.made
        tree, meta_tree = refreeze(self._saver[1] if self._saver else MISSING, data), freeze(dict(meta or {}))
        if Ref.made != refs:
            warn_of_refs({"data": tree, "meta": meta_tree}, queue.store.durable)
        with queue.write_lock:
            writer, last = self._saver or (BranchWriter(self.name, queue.encode), MISSING)
            writer.keep_last, self._saver = self.timeline._settings.keep_last, (writer, tree)
            label = Label(meta=queue.encode(meta_tree))
            queue.submit(writer.draft(changes(last, tree, []), lambda: tree, clock.now(), label, None))
            queue.flush()
            assert writer.row
            return self._entry(writer.row, lambda: tree)

    def load(self, entry: Entry | str) -> Entry:
        """The entry with its data. It moves no cursor."""
        return self._entries(lambda reader: [reader.row(entry_id(entry))])[0]

    def latest(self) -> Entry | Any:  # not `| None`, which would make a type checker flag `latest().data`
        """The current branch's head, or its fork point while it is empty. None in an empty thread."""
        return self._at(lambda index: index.latest)

    @property
    def position(self) -> Entry | Any:
        """Where the next `save` or `flow.restore(thread)` goes on from."""
        return self._at(lambda index: index.position)

    @property
    def current_branch(self) -> str:
        """The name of the branch that the position moves along."""
        return self._reader().index().current

    def entries(self, branch: str | None = None, limit: int | None = None) -> list[Entry]:
        """The entries of one branch, or of all, oldest first. `limit` keeps the newest."""
        return self._entries(lambda reader: self._rows(reader, branch, limit))

    def lineage(self, entry: Entry | str) -> list[Entry]:
        """The entry's ancestors and the entry itself, oldest first."""
        return self._entries(lambda reader: reader.lineage(entry_id(entry)))

    def history(self, branch: str | None = None, limit: int | None = None) -> pd.DataFrame:
        """`entries` as a DataFrame, without their data."""
        return tables.history(self._rows(self._reader(), branch, limit))

    def calls(self, branch: str | None = None) -> Calls:
        """The model and tool calls of a branch, by default the current one, in the order in which they began."""
        from procnb.inspect.branch_calls import calls_up_to

        index = self._reader().index()
        tip = index.line(branch or index.current).tip
        return calls_up_to(self, branch or index.current, tip and tip.id)

    def go_back(self, n: int = 1) -> Entry | None:
        """Move the position `n` entries towards the root, and return the entry there."""
        check_number(n, "n", whole=True)

        def move(reader: Reader, index: Index) -> None:
            behind = index.lineage(index.position)
            for row in reader.rows(spans=behind, newest_first=True, limit=min(n + 1, LAST))[-1:]:
                index.position = ref_of(row)

        return self._move(move)

    def go_forward(self, n: int = 1) -> Entry | None:
        """Move the position `n` entries towards the current branch's head, and return the entry there."""
        check_number(n, "n", whole=True)

        def move(reader: Reader, index: Index) -> None:
            after = index.position.seq + 1 if index.position else 0
            ahead = [span._replace(first=after) for span in index.lineage(index.latest)]
            for row in reader.rows(spans=ahead, limit=min(n, LAST))[-1:]:
                index.position = ref_of(row)

        return self._move(move)

    def goto(self, entry: Entry | str) -> Entry:
        """Move the position to an entry, and make its branch the current one."""

        def move(reader: Reader, index: Index) -> None:
            index.position = ref_of(reader.row(entry_id(entry)))
            index.current = index.position.branch

        found = self._move(move)
        assert found
        return found

    def switch_branch(self, name: str) -> Entry | None:
        """Make a branch current, and move to its head, or to its fork point if it is empty."""

        def move(reader: Reader, index: Index) -> None:
            index.position, index.current = index.line(name).tip, name

        return self._move(move)

    def create_branch(self, name: str, at: Entry | str | None = None) -> Branch:
        """Make an empty branch at an entry, by default the position. It does not switch to it."""
        name = check_name(name, "A branch's name")
        reader, made = self._reader(), BranchState(name)

        def edit(index: Index) -> Edit:
            if name in index.lines:
                raise ValueError(f"The branch {name!r} exists. Choose another name, or use switch_branch({name!r}).")
            made.fork = index.position if at is None else ref_of(reader.row(entry_id(at)))
            index.lines[name] = made
            return Edit()

        self._queue.change(self.name, edit)
        return _branch(made)

    def branches(self) -> list[Branch]:
        """Every branch, oldest first."""
        return [_branch(line) for line in self._reader().index().lines.values()]

    def diff(self, a: Entry | str, b: Entry | str) -> pd.DataFrame:
        """What differs between two entries: `path`, `change` (added, removed or changed), `before` and `after`."""
        return tables.diff(readable(self.load(a)._tree), readable(self.load(b)._tree))

    def prune(self, keep_last: int = 10) -> int:
        """Remove all but the newest entries of each branch, and return how many went.

        The position, the heads and the fork points stay. What is removed is gone from a file once it is closed.
        """
        check_number(keep_last, "keep_last", whole=True)
        self._reader()
        return self._queue.remove(self.name, lambda r, index: pruning.surplus(r, index, keep_last, index.lines))

    def delete(self, entry: Entry | str) -> None:
        """Remove one entry. Its children, and any cursor or branch that pointed to it, pass to its parent."""
        self._reader()
        self._queue.remove(self.name, lambda reader, _: [reader.row(entry_id(entry))])

    def export_jsonl(self, path: str | os.PathLike[str]) -> Path:
        """Write the thread to a file that `timeline.import_jsonl` reads. This is the safe way to hand it on.

        Keys and passwords in it are masked, and a line in the log says how many.
        """
        target = self._target(path, "jsonl")
        with self._queue.write_lock:
            exporting.export(self._reader(), target)
        return target

    def export_html(self, path: str | os.PathLike[str]) -> Path:
        """Write the thread as one page that opens in a browser, with no kernel or network. Secrets are masked."""
        from procnb.views.page import export

        export(self, target := self._target(path, "html"))
        return target

    def _target(self, path: str | os.PathLike[str], ending: str) -> Path:
        target = Path(path).expanduser()
        if os.path.realpath(target) == self._queue.store.name:
            raise InvalidState(
                f"{target} is the timeline itself. Export to another path, such as {self.name}.{ending}."
            )
        return target

    def _reader(self) -> Reader:
        """A reader that sees every entry made so far."""
        self.timeline.flush()
        return self._queue.reader(self.name)

    @staticmethod
    def _rows(reader: Reader, branch: str | None, limit: int | None) -> list[Row]:
        check_number(limit, "limit", whole=True, optional=True)
        if branch is not None and branch != (index := reader.index()).current:
            index.line(branch)
        spans = None if branch is None else [Span(branch)]
        return reader.rows(spans=spans, newest_first=True, limit=limit and min(limit, LAST))[::-1]

    def _move(self, move: Callable[[Reader, Index], None]) -> Entry | None:
        reader, landed = self._reader(), list[EntryRef | None]()

        def edit(index: Index) -> Edit | None:
            before = index.position, index.current
            move(reader, index)
            landed.append(index.position)
            return None if before == (index.position, index.current) else Edit()

        self._queue.change(self.name, edit)
        try:
            return None if landed[-1] is None else self.load(landed[-1].id)
        except NotFound:  # a run has moved on and pruned it
            return self.position

    def _at(self, cursor: Callable[[Index], EntryRef | None]) -> Entry | None:
        found = self._entries(lambda reader: [reader.marked(mark)] if (mark := cursor(reader.index())) else [])
        return found[0] if found else None

    def _entries(self, choose: Callable[[Reader], Sequence[Row]]) -> list[Entry]:
        def read() -> list[Entry]:
            links = reader.links(rows := choose(reader))
            return [self._entry(row, partial(reader.replayed, *links[row.id], row.id)) for row in rows]

        with self._queue.write_lock:
            reader = self._reader()
            return reader.steadily(read)

    def _entry(self, row: Row, load: Callable[[], Tree]) -> Entry:
        at, meta = dt.datetime.fromtimestamp(row.created_at, dt.UTC), loads(row.meta, self._queue.pins)
        return Entry(row.id, self.name, row.parent_id, row.version, row.branch, at, meta, load, self)


def entry_id(entry: Entry | str) -> str:
    if not isinstance(entry, (Entry, str)):
        raise TypeError(f"An entry is given as an Entry or its id, not {entry!r}. thread.history() lists the ids.")
    return entry.id if isinstance(entry, Entry) else entry


def _branch(line: BranchState) -> Branch:
    return Branch(line.name, line.fork and line.fork.id, line.head and line.head.id)

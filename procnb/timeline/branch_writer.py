"""One writer's entries, and how they find their place on a thread that others write to as well."""

from __future__ import annotations

import hashlib
import os
import random
from collections.abc import Callable
from typing import NamedTuple

from procnb.timeline.chain import NewChain
from procnb.timeline.index import BranchState, EntryRef, Index, free_name, ref_of
from procnb.timeline.stores.base import Row
from procnb.values import Change, Ref, Tree


class Label(NamedTuple):
    """What a history table shows of an entry."""

    reason: str | None = None
    step: str | None = None
    status: str | None = None
    outcome: str | None = None
    duration_ms: float | None = None
    changed: str = "[]"
    meta: str = "{}"


class PendingEntry(NamedTuple):
    writer: BranchWriter
    id: str
    parent_id: str | None
    created_at: float
    label: Label
    record: str | None
    chain: NewChain
    link: int
    texts: dict[str, str]
    exclusive: bool = False  # it is refused, where another would go to a new branch


class BranchWriter:
    """With `branch=None` it saves at the thread's position, wherever that then is."""

    def __init__(
        self,
        thread: str,
        encode: Callable[[Tree], str],
        pins: dict[str, Ref],
        branch: str | None = None,
        parent_id: str | None = None,
        *,
        opens: bool = False,
        takes_over: bool = False,
    ) -> None:
        self.thread, self.branch, self.last_id, self.encode = thread, branch, parent_id, encode
        self.opens = opens  # its branch is not stored yet
        self.takes_over = takes_over  # its first entry makes its branch the current one
        self.superseded = False  # an exclusive entry was refused, and so is all that follows it
        self._diverted = False  # it lost its branch to another writer, and has run no step since
        self.keep_last: int | None = None
        self.row: Row | None = None  # the last one stored
        self._pins = pins
        self._chain: NewChain | None = None
        self._hashes: dict[str, str] = {}
        self._new_texts: dict[str, str] = {}
        self._ids, self._pid = random.Random(), os.getpid()

    @property
    def fresh(self) -> bool:
        """Whether it has yet to write."""
        return self._chain is None

    def attach(self, text: str) -> str:
        """Store a text once, with the next entry, and return its hash."""
        key = self._hashes.get(text)
        if key is None:
            key = self._hashes[text] = hashlib.sha256(text.encode()).hexdigest()[:16]
            self._new_texts[key] = text
        return key

    def draft(
        self, changes: list[Change], whole: Callable[[], Tree], at: float, label: Label, record: Tree
    ) -> PendingEntry:
        if self._chain is None or self._chain.is_full:
            self._chain = NewChain(self.encode(whole()), self._pins)
        else:
            self._chain.add(self.encode(changes))
        if self._pid != os.getpid():  # a forked process would repeat its parent's ids
            self._ids, self._pid = random.Random(), os.getpid()
        id, parent_id = f"{self._ids.getrandbits(64):016x}", self.last_id
        texts, self._new_texts, self.last_id = self._new_texts, {}, id
        link = len(self._chain.texts) - 1
        return PendingEntry(self, id, parent_id, at, label, record and self.encode(record), self._chain, link, texts)

    def stored(self, row: Row) -> None:
        self._diverted = row.outcome is None and (self._diverted or (not self.opens and row.branch != self.branch))
        self.row, self.opens, self.takes_over = row, False, False
        if self.branch is not None:
            self.branch = row.branch


def place(index: Index, drafts: list[PendingEntry], find: Callable[[str], EntryRef | None]) -> dict[str, Row]:
    """Give each draft a seq and a branch, and move the index on. History is never overwritten or interleaved:
    a draft whose parent is no longer its branch's head opens a new branch, or is left out if it is exclusive."""
    rows: dict[str, Row] = {}
    lines: dict[BranchWriter, BranchState] = {}
    refused: set[BranchWriter] = set()
    for draft in drafts:
        writer, first = draft.writer, draft.writer not in lines
        if writer.superseded or writer in refused:
            continue
        if writer.branch is None:
            name, parent_id = index.current, index.position and index.position.id
        else:
            name, parent_id = writer.branch if first else lines[writer].name, draft.parent_id
        line = index.lines.get(name)
        if first and line and writer.branch and writer.row and (line.tip.seq if line.tip else 0) < writer.row.seq:
            parent_id = line.tip and line.tip.id  # its last entry was deleted, and nobody has written since
        if line and line.tip and writer.branch and parent_id and line.last_run_entry == parent_id:
            parent_id = line.tip.id  # what `thread.save` added does not end a run's turn on its branch
        is_taken = line is not None and not (first and writer.opens) and (line.tip and line.tip.id) != parent_id
        if draft.exclusive and (is_taken or (first and writer._diverted)):
            refused.add(writer)
            continue
        if line is None or (first and writer.opens) or is_taken:
            fork = None if parent_id is None else ref_of(rows[parent_id]) if parent_id in rows else find(parent_id)
            line = BranchState(free_name(name, index.lines), fork)
            index.lines[line.name] = line
        if writer.branch is None or (first and writer.takes_over):
            index.current = line.name
        lines[writer], parent = line, line.tip
        index.seq += 1
        data = draft.chain.texts[draft.link]
        if not draft.link or line.head is None or line.head.id != draft.parent_id:
            line.base = index.seq
            data = writer.encode(draft.chain.tree(draft.link)) if draft.link else data
        version = parent.version + 1 if parent else 1
        start = index.seq, draft.id, parent and parent.id, line.name, version, draft.created_at, line.base
        rows[draft.id] = Row._make((*start, *draft.label, data, draft.record))
        line.head = EntryRef(draft.id, line.name, index.seq, version)
        line.count += 1
        line.last_run_entry = None if writer.branch else line.last_run_entry or (parent and parent.id)
        if line.name == index.current:
            index.position = line.head
    return rows

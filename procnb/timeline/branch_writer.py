"""One writer's entries, and how they find their place on a thread that others write to as well."""

from __future__ import annotations

import hashlib
import os
import random
from collections.abc import Callable
from typing import Any, NamedTuple

from procnb.timeline.chain import NewChain
from procnb.timeline.index import BranchState, EntryRef, Index, free_name, ref_of
from procnb.timeline.packing import Packer, Part
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Row
from procnb.values import Change, Tree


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
    parts: list[Part]
    exclusive: bool = False  # it is refused, where another would go to a new branch


class BranchWriter:
    """With `branch=None` it saves at the thread's position, wherever that then is."""

    def __init__(
        self,
        thread: str,
        encode: Callable[[Tree], str],
        branch: str | None = None,
        parent_id: str | None = None,
        opens: bool = False,
        takes_over: bool = False,
    ) -> None:
        self.thread, self.branch, self.last_id = thread, branch, parent_id
        self.packer = Packer(encode)
        self.opens = opens  # its branch is not stored yet
        self.takes_over = takes_over  # its first entry makes its branch the current one
        self.superseded = False  # an exclusive entry was refused, and so is all that follows it
        self._diverted = False  # it lost its branch to another writer, and has run no step since
        self.holds_back: Callable[[Any], bool] | None = None  # sees each entry and call, and may keep it from the store
        self.keep_last: int | None = None
        self.row: Row | None = None  # the last one stored
        self.chain: NewChain | None = None
        self._hashes: dict[str, str] = {}
        self._new_texts: dict[str, str] = {}
        self._ids, self._pid = random.Random(), os.getpid()

    @property
    def fresh(self) -> bool:
        """Whether it has yet to write."""
        return self.chain is None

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
        """The values in `record` have been through `packer.pack` already."""
        packer, chain, made = self.packer, self.chain, self.packer.made
        if chain is None or chain.room <= 0:
            chain = self.chain = NewChain(*packer.pack_whole(whole()))
        else:
            for change in changes:
                if len(change) > 2 and type(change[2]) in (str, list, dict):
                    change[2] = packer.pack(change[2])
            chain.texts.append(packer.encode(changes))
            chain.room -= len(chain.texts[-1]) + packer.made - made
        record = record and packer.encode(record)
        parts = packer.parts_in(chain.texts[-1], record)
        chain.parts += parts
        id, parent_id = self.new_id(), self.last_id
        texts, self._new_texts, self.last_id = self._new_texts, {}, id
        return PendingEntry(self, id, parent_id, at, label, record, chain, len(chain.texts) - 1, texts, parts)

    def new_id(self) -> str:
        if self._pid != os.getpid():  # a forked process would repeat its parent's ids
            self._ids, self._pid = random.Random(), os.getpid()
        return f"{self._ids.getrandbits(64):016x}"

    def stored(self, row: Row) -> None:
        self._diverted = row.outcome is None and (self._diverted or (not self.opens and row.branch != self.branch))
        self.row, self.opens, self.takes_over = row, False, False
        if self.branch is not None:
            self.branch = row.branch


def place(index: Index, drafts: list[PendingEntry], reader: Reader, packer: Packer) -> dict[str, Row]:
    """Give each draft a seq and a branch, and move the index on. History is never overwritten or interleaved:
    a draft whose parent is no longer its branch's head opens a new branch, or is left out if it is exclusive.

    A draft that then needs a keyframe gets one from `packer`.
    """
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
            fork = (
                None if parent_id is None else ref_of(rows[parent_id]) if parent_id in rows else reader.find(parent_id)
            )
            line = BranchState(free_name(name, index.lines), fork)
            index.lines[line.name] = line
        if writer.branch is None or (first and writer.takes_over):
            index.current = line.name
        lines[writer], parent = line, line.tip
        index.seq += 1
        data = draft.chain.texts[draft.link]
        if not draft.link or line.head is None or line.head.id != draft.parent_id:
            line.base = index.seq
            data = packer.pack_whole(draft.chain.tree(draft.link, reader.pins))[0] if draft.link else data
        version = parent.version + 1 if parent else 1
        start = index.seq, draft.id, parent and parent.id, line.name, version, draft.created_at, line.base
        rows[draft.id] = Row._make((*start, *draft.label, data, draft.record))
        line.head = EntryRef(draft.id, line.name, index.seq, version)
        line.count += 1
        line.last_run_entry = None if writer.branch else line.last_run_entry or (parent and parent.id)
        if line.name == index.current:
            index.position = line.head
    return rows

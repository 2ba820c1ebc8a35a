"""A thread's branches and cursors: one small document, so that opening a thread reads none of its entries."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from procnb.errors import NotFound, TimelineError, hint
from procnb.masking import Mark
from procnb.timeline.stores.base import Head, Row, Span


class EntryRef(NamedTuple):
    """Where an entry is."""

    id: str
    branch: str
    seq: int
    version: int


def ref_of(row: Row) -> EntryRef:
    return EntryRef(row.id, row.branch, row.seq, row.version)


@dataclass
class BranchState:
    """A branch. Its rows, in order of seq, are each the parent of the next, and the first is a keyframe."""

    name: str
    fork: EntryRef | None = None
    head: EntryRef | None = None
    base: int = 0  # the head's
    count: int = 0
    last_run_entry: str | None = None  # its id, if `thread.save` has added to the branch since

    @property
    def tip(self) -> EntryRef | None:
        return self.head or self.fork


@dataclass
class Index:
    rev: str | None = None
    seq: int = 0
    current: str = "main"
    position: EntryRef | None = None
    lines: dict[str, BranchState] = field(default_factory=dict)
    calls: int = 0  # how many are stored
    removals: str | None = None  # a token that is new when the thread is made, and whenever rows are removed
    secrets: set[Mark] = field(default_factory=set)  # of those that its data holds

    @classmethod
    def read(cls, head: Head | None) -> Index:
        if head is None:
            return cls(removals=secrets.token_hex(4))
        try:
            saved = json.loads(head.state)
            each = [
                BranchState(b["name"], _ref(b["fork"]), _ref(b["head"]), b["base"], b["count"], b.get("last_run_entry"))
                for b in saved["branches"]
            ]
            cursors = saved["seq"], saved["current"], _ref(saved["position"])
            marks = set(map(Mark._make, saved.get("secrets", ())))
            lines = {b.name: b for b in each}
            return cls(head.rev, *cursors, lines, saved.get("calls", 0), saved.get("removals"), marks)
        except (ValueError, LookupError, TypeError) as error:
            raise TimelineError(f"A thread's index is damaged ({error!r}). Use a backup or an export.") from None

    def written(self) -> Head:
        branches = [vars(line) for line in self.lines.values()]
        saved = {"seq": self.seq, "current": self.current, "position": self.position, "branches": branches}
        saved |= {"calls": self.calls, "removals": self.removals}
        if self.secrets:
            saved["secrets"] = sorted(self.secrets)
        return Head(secrets.token_hex(8), json.dumps(saved, ensure_ascii=False, separators=(",", ":")))

    def line(self, name: str) -> BranchState:
        if name not in self.lines:
            raise NotFound(f"There is no branch {name!r}. {hint(name, self.lines, 'branches')}")
        return self.lines[name]

    @property
    def latest(self) -> EntryRef | None:
        return self.lines[self.current].tip if self.current in self.lines else None

    def lineage(self, entry: EntryRef | None) -> list[Span]:
        """The entry and its ancestors, nearest first, as one range for each branch."""
        spans: list[Span] = []
        while entry is not None:
            if spans and entry.seq >= spans[-1].last:
                raise TimelineError(f"Branch {entry.branch!r} is damaged: it forks from itself. Use a backup.")
            spans.append(Span(entry.branch, 0, entry.seq))
            entry = self.lines[entry.branch].fork
        return spans


def _ref(saved: list[object] | None) -> EntryRef | None:
    return None if saved is None else EntryRef._make(saved)


def free_name(wanted: str, taken: Container[str]) -> str:
    """`wanted`, or else `wanted-2`, `wanted-3` and so on. After `main-2` comes `main-3`."""
    if wanted not in taken:
        return wanted
    stem = re.sub(r"-\d+$", "", wanted)
    stem, number = stem if stem in taken else wanted, 2
    while f"{stem}-{number}" in taken:
        number += 1
    return f"{stem}-{number}"

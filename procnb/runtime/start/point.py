"""`StartPoint`: where a run begins."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from procnb.engine.snapshot.loading import Edits
from procnb.engine.snapshot.reading import RunInfo
from procnb.timeline.index import BranchState
from procnb.timeline.thread import Thread
from procnb.values import Tree


@dataclass(frozen=True)
class NewBranch:
    name: str  # it gets a suffix if it is taken
    parent: str | None = None  # the entry that it descends from
    is_current: bool = True  # whether it becomes the thread's current branch
    is_unused: bool = False  # the name is known to be free, which saves reading the thread


@dataclass(frozen=True)
class StartPoint:
    """Plain data. Making one reads the timeline at most; `launch` does the rest."""

    thread: Thread
    branch: NewBranch | BranchState  # the one to open, or the one to go on along
    info: RunInfo
    snapshot: Tree = None  # None for a first start. Its pending work says which earlier calls it may reuse
    events: Mapping[str, Tree] = field(default_factory=dict)  # what a first start sends
    edits: Edits = field(default_factory=Edits)
    keeps_hold: bool = True  # whether a snapshot that the debugger held gives a run that is held
    takes_over: bool = False  # whether it stops this kernel's run on the branch, and has that run's state instead
    is_over: bool = False  # the run only shows how the snapshot ended: it runs and records nothing


def new_epoch() -> str:
    return secrets.token_hex(6)

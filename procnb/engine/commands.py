"""What a transition asks the driver to do, or tells it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from procnb.engine.work import Job, Node
from procnb.values import Tree


@dataclass(slots=True)
class Start:
    job: Job


@dataclass(slots=True)
class Ended:
    """An attempt is over; if it was `cancelled` it must be stopped. No `job` means a guard or transform raised."""

    node: Node
    job: Job | None
    status: str  # done, paused, retrying, failed or cancelled
    result: Tree = None
    failure: Tree = None


@dataclass(slots=True)
class Answered:
    """Hand an answer to the code that is waiting for it."""

    job: Job
    key: str
    answer: Tree


@dataclass(slots=True)
class SetTimer:
    """Call `Machine.timer(id)` at wall-clock time `due`. None cancels that call."""

    id: int
    due: float | None


@dataclass(slots=True)
class Emitted:
    id: str
    name: str
    data: Tree
    source: str | None
    type: Any


@dataclass(slots=True)
class Dropped:
    step: str
    slot: str
    data: Tree
    why: str


@dataclass(slots=True)
class Made:
    """A step's transform, reducer or init made a value, which the driver has not seen. `path` is where it went."""

    node: Node
    path: str
    data: Tree


@dataclass(slots=True)
class Warn:
    warning: Warning


Command: TypeAlias = Start | Ended | Answered | SetTimer | Emitted | Dropped | Made | Warn

"""The machine's nouns: where steps live, and the pieces of work that can be pending."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from procnb.engine.origins import Origin
from procnb.engine.spec import Flow, StepSpec
from procnb.values import MISSING, Tree


@dataclass(eq=False, slots=True)
class Scope:
    """The root process, a sub-process, or one item's instance of a mapped sub-process."""

    flow: Flow
    owner: Node | None = None
    item: Job | None = None
    prefix: str = ""
    key: str = ""  # like `prefix`, but different for each visit to a map
    depth: int = 0
    instance: Scope | None = None  # the nearest mapped instance, which may be this scope
    nodes: dict[str, Node] = field(default_factory=dict)
    live: int = 0  # in an instance: queued steps and pending work other than waiting values
    activations: int = 0

    @property
    def drawn_prefix(self) -> str:
        return f"{self.owner.drawn_as}/" if self.owner else ""

    def walk(self) -> Iterator[Node]:
        for node in self.nodes.values():
            yield node
            for inner in node.inner:
                yield from inner.walk()


@dataclass(eq=False, slots=True)
class Node:
    """A step in a scope."""

    spec: StepSpec
    scope: Scope
    path: str  # each[0]/fry
    drawn_as: str  # each/fry
    state: Tree = None
    count: int = 0
    visits: int = 0
    failed: bool = False
    inner: list[Scope] = field(default_factory=list)
    busy: Job | Batch | None = None
    queued: bool = False
    work: dict[int, Work] = field(default_factory=dict)
    # Slot queues by `join_on` key (None without one), the keys that have every required slot, and kept slots.
    groups: dict[Hashable, dict[str, deque[Value]]] = field(default_factory=dict)
    full: dict[Hashable, None] = field(default_factory=dict)
    kept: dict[str, Value] = field(default_factory=dict)
    unmatched: int = 0  # the values up to this id are known to make no round among themselves

    @property
    def next_visit(self) -> str:
        """Names the visit that is under way, or comes next. Items of one map share it."""
        return f"{self.scope.key}{self.spec.name}.{self.visits + 1}"


class Carryover(NamedTuple):
    """What an attempt may take over from earlier ones. It may use the calls of those that had the same round."""

    model_round: int = 0
    tool_round: int = 0
    epochs: tuple[str, ...] = ()  # besides its own: those of the branches whose work it has taken up
    answers: Mapping[str, Tree] = {}  # to its `ask`s, by their keys


@dataclass(eq=False, slots=True)
class Work:
    node: Node
    origin: Origin
    id: int = field(default=0, kw_only=True)
    saved: bool = field(default=False, kw_only=True)  # the journal holds it


@dataclass(eq=False, slots=True)
class Value(Work):
    """A value in a slot."""

    slot: str
    data: Tree
    sent: bool = False  # it counts against the inbox
    rejected: bool = False
    taken: bool = False  # a kept value that an activation has seen
    key: Hashable = None


@dataclass(eq=False, slots=True)
class Job(Work):
    """One activation, from taking its inputs until its last resume."""

    inputs: Tree
    batch: Batch | None = None
    index: int | None = None
    phase: Literal["ready", "running", "backoff", "paused", "asking", "instance"] = "ready"
    attempt: int = 1
    pause: Tree = None  # open, or being answered
    answer: Tree = MISSING  # for an instance: its output
    resumes: int = 0
    due: float | None = None
    since: int = 0  # the context's tick when it began
    cleared: bool = False  # it is past its breakpoint
    carryover: Carryover = field(default=Carryover())
    live: bool = False  # while it is asking: its code is still there, waiting for the answer

    @property
    def name(self) -> str:
        """The id of its next attempt, without the epoch."""
        return activation_name(self.node.next_visit, self.index, 0 if self.pause is None else self.resumes)


def activation_name(visit: str, index: int | None, resumes: int) -> str:
    return visit + ("" if index is None else f"[{index}]") + (f"+{resumes}" if resumes else "")


@dataclass(eq=False, slots=True)
class Batch(Work):
    """One visit to a mapped step."""

    inputs: Tree
    items: list[Tree] = field(default_factory=list)
    todo: deque[int] = field(default_factory=deque)
    results: dict[int, Tree] = field(default_factory=dict)
    unsaved: list[int] = field(default_factory=list)
    jobs: dict[int, Job] = field(default_factory=dict)
    asking: int = 0  # paused or asking items, which do not count towards max_concurrency
    abandoned: bool = False
    queued: bool = False
    cleared: bool = False
    carryover: Carryover = field(default=Carryover())  # for the items that it starts


@dataclass(eq=False, slots=True)
class Ask(Work):
    """A question that a job has put from inside its code."""

    job: Job
    key: str
    pause: Tree
    due: float | None
    phase = "paused"
    resumes = 0


@dataclass(eq=False, slots=True)
class Timer(Work):
    """An event that `node` emitted with a delay."""

    event: str
    data: Tree
    type: str
    due: float


@dataclass(eq=False, slots=True)
class Undelivered(Work):
    """An event whose transform or `join_on` raised and failed the run. A restore delivers it again."""

    slot: str
    event: str
    source: str | None
    data: Tree

"""What happened between an entry and its parent. The values in these records are frozen."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from procnb.engine.snapshot.reading import RunState
from procnb.engine.snapshot.shape import Shape
from procnb.runtime.voices import Said
from procnb.timeline.stores.base import Row
from procnb.values import MISSING, Tree, same

_T = TypeVar("_T")


@dataclass(frozen=True)
class CallRecord:
    """A call of a model or a tool."""

    status: str
    started_at: float
    duration_ms: float | None = None
    kind: str = "tool"
    id: str = ""
    key: str = ""
    branch: str = ""
    step: str = ""
    activation_id: str = ""
    attempt: int = 1
    reused: bool = False
    order: int = 0  # when it began, among the calls of its attempt
    parent: str | None = None  # the id of the tool call that it was made in
    under: str | None = None  # the key of the handoff to the agent that made it
    entry: str | None = None  # the id of the last entry before it began
    reused_from: str | None = None  # the id of the record that it stood in for
    attempt_key: str = ""  # tells apart the runs of one attempt, as before and after a restart
    edited: str | None = None  # result, reply, request, refusal or stub
    rewound: str | None = None  # the id of the call that a fork made it in place of
    late: bool = False
    once: bool = False
    decided_at: float = 0.0  # when a person had said whether it is a repeat
    error: Tree = MISSING

    tool: str = ""
    arguments: Tree = None
    proposed: Tree = MISSING  # the model's arguments, if a person edited them
    result: Tree = MISSING
    tool_call_id: str | None = None  # the model's id for it
    handoff: str | None = None  # the agent that takes over
    inner: Tree = ()  # the base and occurrence of each call and question inside it

    model: str | None = None
    request: Tree = None
    changes: Tree = None  # that a fork or a variant made to the request
    response: Tree = None
    format: str | None = None
    encoding: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    saved: float | None = 0.0

    @property
    def name(self) -> str:
        return self.tool or self.model or "model"

    @property
    def label(self) -> str:
        return label_of(self.step, item_of(self.activation_id))

    @property
    def work(self) -> str:
        return work_of(self.activation_id)

    @property
    def began_at(self) -> float:
        """After any question about it."""
        return max(self.started_at, self.decided_at)

    @property
    def took_ms(self) -> float | None:
        """From then on."""
        return self.duration_ms and max(0.0, self.duration_ms - (self.began_at - self.started_at) * 1000)

    @property
    def ended_at(self) -> float:
        return self.started_at + (self.duration_ms or 0) / 1000


@dataclass(frozen=True)
class Failure:
    type: str
    reason: Tree
    traceback: Tree


@dataclass(frozen=True)
class Activation:
    """One attempt at a step."""

    step: str
    id: str
    attempt: int
    status: str
    started_at: float
    duration_ms: float
    inputs: dict[str, Tree]
    answer: Tree = MISSING
    result: Tree = MISSING  # if it paused, the pause
    error: Failure | None = None
    output: str = ""
    stream: str = ""
    own_stream: Sequence[Said] | None = None  # the step's messages in that
    partial: bool = False
    waits: Sequence[float] = ()  # the start and end of each wait for an answer, in turn
    tools: tuple[CallRecord, ...] = ()
    source: str | None = None  # the hash of its code
    took: Sequence[str] = ()  # the ids of the events that gave it its inputs
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    extends: Sequence[str] = ()  # the keys that it added to, with no look at them
    visit: str = ""
    calls: Sequence[str] = ()  # their ids; format 1 has `tools` instead

    @property
    def item(self) -> int | None:
        """Its place in a map."""
        return item_of(self.id)

    @property
    def label(self) -> str:
        return label_of(self.step, self.item)

    @property
    def ended_at(self) -> float:
        return self.started_at + self.duration_ms / 1000

    @property
    def waited(self) -> list[tuple[float, float]]:
        """From when to when it waited for answers."""
        edges = [min(at, self.ended_at) for at in (*self.waits, self.ended_at)]
        return list(zip(edges[::2], edges[1::2], strict=False))

    @property
    def only_passes_on(self) -> bool:
        """Whether it took the answer to a pause, and had no code to give it to."""
        return self.answer is not MISSING and self.source is None and same(self.answer, self.result)


def label_of(step: str, item: int | None) -> str:
    return step if item is None else f"{step}[{item}]"


def work_of(activation_id: str) -> str:
    """What an activation is called on every branch that takes it up."""
    return activation_id.partition(":")[2]


def item_of(activation_id: str) -> int | None:
    found = re.search(r"\[(\d+)\](\+\d+)?$", activation_id)
    return int(found[1]) if found else None


@dataclass(frozen=True)
class Emission:
    name: str
    data: Tree
    source: str | None
    type: str
    id: str | None = None  # format 1 gave none
    at: float | None = None  # when it was sent from outside


VERDICTS = {"approval": ("Run", "Refuse"), "repeat": ("Skip it", "Run it")}  # for True, and for False


@dataclass(frozen=True)
class Answer:
    step: str
    answer: Tree
    item: int | None = None
    key: str | None = None  # this and the reason are those of an `ask`
    reason: Tree = None
    at: float | None = None
    about: str | None = None  # the kind of procnb's own question about a tool call

    @property
    def shown(self) -> Tree:
        """In the words of the button that gives it, where True or False would not say what was chosen."""
        if self.about in VERDICTS and type(self.answer) is bool:
            return VERDICTS[self.about][not self.answer]
        return self.answer


@dataclass(frozen=True)
class DroppedValue:
    step: str
    slot: str
    data: Tree
    why: str


@dataclass(frozen=True)
class Record:
    activations: list[Activation]
    events: list[Emission]
    answers: list[Answer]
    dropped: list[DroppedValue]


@dataclass(frozen=True)
class LoadedEntry:
    row: Row
    tree: Tree
    before: Tree  # its parent's tree, or MISSING
    record: Record
    state: RunState | None  # None for an entry that `thread.save` made
    shape: Shape | None


def _typed(kind: Callable[..., _T], saved: Mapping[str, Any]) -> _T:
    """Keys that a later release added are passed over."""
    return kind(**{field.name: saved[field.name] for field in fields(kind) if field.name in saved})  # type: ignore[arg-type]


def call_from(saved: Mapping[str, Any]) -> CallRecord:
    return _typed(CallRecord, saved)


def activation_from(saved: Mapping[str, Any]) -> Activation:
    error = _typed(Failure, saved["error"]) if "error" in saved else None
    tools = tuple(map(call_from, saved.get("tools", ())))
    return _typed(Activation, {**saved, "error": error, "tools": tools})


def record_from(saved: Mapping[str, Any]) -> Record:
    return Record(
        [activation_from(one) for one in saved.get("activations", ())],
        [_typed(Emission, one) for one in saved.get("events", ())],
        [_typed(Answer, one) for one in saved.get("answers", ())],
        [_typed(DroppedValue, one) for one in saved.get("dropped", ())],
    )

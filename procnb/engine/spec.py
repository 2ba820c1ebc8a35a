"""A compiled flow: what the machine reads and never changes."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from procnb.values import MISSING, Tree


@dataclass(frozen=True)
class Callback:
    """A user's function, with what it asks for by name."""

    function: Callable[..., Any]
    names: tuple[str, ...]  # every named parameter but `ctx`
    required: tuple[str, ...]  # those without a default
    takes_ctx: bool
    takes_any: bool  # it has **kwargs
    is_async: bool
    source: str

    def arguments(self, inputs: Mapping[str, Any], ctx: object) -> dict[str, Any]:
        found = dict(inputs) if self.takes_any else {name: inputs[name] for name in self.names if name in inputs}
        if self.takes_ctx:
            found["ctx"] = ctx
        return found


@dataclass(frozen=True)
class Binding:
    event: str
    step: str
    slot: str
    source: str | None = None
    transform: Callable[[Any], Any] | None = None
    external: bool = False

    @property
    def way(self) -> str:
        """Its name as a way out of a fork."""
        return f"{self.step}.{self.slot}"


@dataclass(frozen=True)
class Guards:
    """A step's `once=` and `approve=`."""

    once: Mapping[str, Callable[..., Any] | None] = field(default_factory=dict)  # each tool's key function
    approve: tuple[str, ...] = ()
    names: frozenset[str] = field(init=False)  # of the tools in either

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", frozenset((*self.once, *self.approve)))


@dataclass(frozen=True)
class StepSpec:
    """A step, or a sub-process if it has a `child`."""

    name: str
    slots: tuple[str, ...]
    required: tuple[str, ...]
    on_activate: Callback | None = None
    can_activate: Callback | None = None
    on_resume: Callback | None = None
    on_terminate: Callback | None = None
    init: Callback | None = None
    state: Tree = MISSING
    config: Tree = field(default_factory=dict)
    declared: tuple[str, ...] | None = None  # its `emits=`
    emits: tuple[str, ...] = ()  # those, or else what its source shows: for drawing and checking, never for running
    emits_more: bool = False  # it may emit names that reading its code does not show
    keep: tuple[str, ...] = ()
    join_on: Callable[[Any], Any] | None = None
    pair: str | None = None  # "round" or "oldest"
    map: str | None = None
    max_concurrency: int | None = None
    errors: str = "raise"  # or "collect": a map's failed item gives its failure as its result
    retries: int = 0
    backoff: float = 0.5
    timeout: float | None = None
    inline: bool = False
    executor: Any = None
    guards: Guards = field(default=Guards())
    child: Flow | None = None
    output: str | None = None

    @cached_property
    def done(self) -> str:
        return f"{self.name}.done"

    @cached_property
    def failed(self) -> str:
        return f"{self.name}.failed"

    @cached_property
    def guard_version(self) -> str | None:
        """Changes when the guard's code does."""
        return hashlib.sha256(self.can_activate.source.encode()).hexdigest()[:8] if self.can_activate else None

    @cached_property
    def is_join(self) -> bool:
        """Whether it takes values from several queues, with no key to pair them by."""
        return (
            self.join_on is None
            and len(set(self.slots).difference(self.keep)) > 1
            and not (self.child and not self.map)
        )

    @cached_property
    def plain_slot(self) -> str | None:
        """Its one slot, if it takes the values there as they come: none is kept, and no guard is asked."""
        return self.slots[0] if len(self.slots) == 1 and not self.keep and not self.can_activate else None

    @property
    def may_emit_any(self) -> bool:
        """Whether it takes `ctx`, and no `emits=` says what it does with it."""
        if self.child:
            return any(step.may_emit_any for step in self.child.steps.values())
        return self.declared is None and self.takes_ctx

    @cached_property
    def takes_ctx(self) -> bool:
        return any(hook and hook.takes_ctx for hook in (self.on_activate, self.on_resume))

    @cached_property
    def pairs_by_round(self) -> bool:
        return self.is_join and self.pair != "oldest"

    @property
    def main_slot(self) -> str | None:
        """The slot that a binding means when it names none."""
        choices = self.required or self.slots
        return choices[0] if len(choices) == 1 else None


@dataclass(frozen=True)
class Fault:
    step: str | None
    message: str


@dataclass(frozen=True)
class Flow:
    """Steps and bindings. One with `faults` can be drawn but not run."""

    name: str
    steps: Mapping[str, StepSpec]
    bindings: tuple[Binding, ...]
    initial: Mapping[str, Tree] = field(default_factory=dict)
    handler: str | None = None
    reducers: Mapping[str, Callable[[Any, Any], Any]] = field(default_factory=dict)
    faults: tuple[Fault, ...] = ()
    mismatches: tuple[Fault, ...] = ()  # bindings whose annotations disagree; they are faults only under `strict`

    @cached_property
    def routes(self) -> dict[str, list[Binding]]:
        routes: dict[str, list[Binding]] = {}
        for binding in self.bindings:
            routes.setdefault(binding.event, []).append(binding)
        return routes

    @cached_property
    def externals(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(binding.event for binding in self.bindings if binding.external))

    @cached_property
    def emitters(self) -> dict[str, list[str]]:
        """For each event, the steps that are known to emit it."""
        found: dict[str, list[str]] = {}
        for step in self.steps.values():
            ends = (step.failed,) if step.child and not step.output else (step.done, step.failed)
            for event in dict.fromkeys((*ends, *step.emits)):
                found.setdefault(event, []).append(step.name)
        return found

    @cached_property
    def stateful(self) -> list[str]:
        """The paths of the steps that are given a first state."""
        return [path for path, step in self.walk() if step.init or step.state is not MISSING]

    @cached_property
    def has_joins(self) -> bool:
        """Whether some step, at any depth, is a join. If none is, nobody need remember the forks."""
        return any(step.is_join for _, step in self.walk())

    @cached_property
    def binds_named_events(self) -> bool:
        """Whether anything, at any depth, waits for an event other than "start", a `.done` or a `.failed`."""
        events = [*self.routes, *filter(None, (step.output for step in self.steps.values()))]
        own = any(event != "start" and not event.endswith((".done", ".failed")) for event in events)
        return own or any(step.child.binds_named_events for step in self.steps.values() if step.child)

    @cached_property
    def can_leave_values(self) -> bool:
        """Whether a run may end while a value still waits in a slot."""
        return any(len(step.slots) > 1 or step.can_activate for _, step in self.walk())

    def fed_by(self, name: str) -> list[tuple[str, str]]:
        """The steps and slots that a step's success can lead to, at any distance, as far as its code shows."""
        found: dict[tuple[str, str], None] = {}
        pending, seen = [self.steps[name]], {name}
        while pending:
            step = pending.pop()
            unnamed = [event for event in self.routes if event not in self.emitters] if step.emits_more else []
            for event in (step.done, *step.emits, *unnamed):
                for binding in self.routes.get(event, ()):
                    found[binding.step, binding.slot] = None
                    if binding.step not in seen:
                        seen.add(binding.step)
                        pending.append(self.steps[binding.step])
        return list(found)

    def walk(self, prefix: str = "") -> Iterator[tuple[str, StepSpec]]:
        """Every step at every depth, with its path."""
        for step in self.steps.values():
            yield prefix + step.name, step
            if step.child:
                yield from step.child.walk(f"{prefix}{step.name}/")

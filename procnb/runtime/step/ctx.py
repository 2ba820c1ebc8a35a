"""`ctx`: all that a step can see and do besides taking inputs and returning a value."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from procnb.engine.context import Log, Reducers
from procnb.engine.messages import EventType, Outcome, Pause, Terminate, freeze_event, frozen_pause
from procnb.engine.snapshot.public import OpenPause, open_pause
from procnb.engine.state import State
from procnb.engine.work import Node
from procnb.errors import InvalidState, check_name, check_number
from procnb.runtime.step.context_view import ContextView
from procnb.runtime.trace import Trace
from procnb.values import MISSING, Tree, refreeze, thaw, thaw_for_step


@dataclass(slots=True)
class Seed:
    """What a ctx starts from, all of it frozen."""

    view: Mapping[str, Tree | Log]
    reducers: Reducers
    state: Tree  # MISSING in a mapped step
    config: Tree
    inputs: Tree
    pause: tuple[int, int, str, Tree, int | None] | None = None  # the arguments of `open_pause`


class Ctx(ContextView):
    """A mapping over the shared context, as it was when the activation began, plus this activation's writes.

    Its events, state and context writes commit together when the step returns, and none of them if it raises.
    """

    __slots__ = ("_config", "_events", "_inputs", "_seed", "_state", "_trace", "resources")

    def __init__(self, seed: Seed, resources: Any, trace: Trace | None) -> None:
        """With no trace it is read-only."""
        ContextView.__init__(self, seed.view, seed.reducers)
        self.resources = resources
        self._seed, self._trace = seed, trace
        if trace:
            trace.reads = self._read
        self._state = self._config = self._inputs = MISSING
        self._events: list[tuple[str, Tree, EventType, float | None]] = []

    def __repr__(self) -> str:
        return f"<ctx with keys {list(self)}>"

    @property
    def state(self) -> Any:
        """The step's private state, to change in place or assign."""
        if self._state is MISSING:
            self._check_has_state()
            self._state = thaw_for_step(self._seed.state, "ctx.state")
        return self._state

    @state.setter
    def state(self, value: Any) -> None:
        self._check_writable()
        self._check_has_state()
        self._state = value

    @property
    def config(self) -> Any:
        """A copy of the step's `config`."""
        if self._config is MISSING:
            self._config = thaw(self._seed.config)
        return self._config

    @property
    def inputs(self) -> dict[str, Any]:
        """The slots' values."""
        if self._inputs is MISSING:
            self._inputs = {slot: thaw_for_step(tree, slot) for slot, tree in self._seed.inputs.items()}
        inputs: dict[str, Any] = self._inputs
        return inputs

    @property
    def pause(self) -> OpenPause | Any:  # not `| None`, or a type checker would flag every `ctx.pause.data`
        """In `on_resume`, the pause that is being answered. Anywhere else, None."""
        return self._seed.pause and open_pause(*self._seed.pause)

    @property
    def activation_id(self) -> str | None:
        """An idempotency key: the same across retries and restores, new for each map item, resume, fork and rerun."""
        return self._trace.id if self._trace else None

    @property
    def attempt(self) -> int:
        """Which try this is, from 1."""
        return self._trace.attempt if self._trace else 1

    def emit(self, name: str, data: Any = None, *, internal: bool = False, delay: float | None = None) -> None:
        """Send an event when the step commits, or `delay` seconds later. An internal one stays in its process."""
        self._check_writable()
        if delay is not None:
            check_number(delay, "delay")
        if type(name) is not str or not name.isidentifier():
            name = check_name(name, "An event's name")
        tree = None if data is None else self._freeze_event(data)
        self._events.append((name, tree, "internal" if internal else "public", delay))

    def stream(self, text: str) -> None:
        """Show text at once. If the step then fails or is cancelled, the text is kept and marked partial."""
        self._check_writable()
        if not isinstance(text, str):
            raise TypeError(f"ctx.stream takes text, not {text!r}. For a chunk that may be None, pass `chunk or ''`.")
        if text and self._trace:
            self._trace.stream_own(text)

    def _check_writable(self) -> None:
        if self._trace is None:
            raise TypeError("ctx is read-only in can_activate and on_terminate. Make the change in the step itself.")

    def _check_has_state(self) -> None:
        if self._seed.state is MISSING:
            raise InvalidState("A mapped step has no private state. Return the value, or use ctx.append or ctx.merge.")

    def _freeze_event(self, data: Any) -> Tree:
        """An input that is passed on stays the same tree, so that storing it again costs nothing."""
        if self._inputs is not MISSING:
            for slot, value in self._inputs.items():
                if value is data:
                    return freeze_event(data, self._seed.inputs.get(slot, MISSING))
        return freeze_event(data)

    def _outcome(self, returned: Any) -> Outcome:
        state = MISSING if self._state is MISSING else refreeze(self._seed.state, self._state)
        writes = self._writes() if self._live or self._frozen or self._appended else []
        if self._trace:
            self._trace.writes = writes
        if returned is None:
            return Outcome("done", None, self._events, writes, state)
        if isinstance(returned, Pause):
            return Outcome("paused", frozen_pause(returned), self._events, writes, state)
        if isinstance(returned, Terminate):
            return Outcome("terminated", self._freeze_event(returned.value), self._events, writes, state)
        if returned is Pause or returned is Terminate:
            raise TypeError(f"The step returned the class {returned.__name__}. Call it: {returned.__name__}(...).")
        return Outcome("done", self._freeze_event(returned), self._events, writes, state)


def read_only_ctx(state: State, node: Node, inputs: Tree, resources: Any) -> Ctx:
    """For a guard or an `on_terminate`."""
    own = MISSING if node.spec.map else node.state
    return Ctx(Seed(state.context.view(), state.context.reducers, own, node.spec.config, inputs), resources, None)


def outcome_of(ctx: Ctx, returned: Any) -> Outcome:
    """All that the step wants to commit."""
    outcome = ctx._outcome(returned)
    if ctx._trace and ctx._trace.ledger:
        outcome.tallies = ctx._trace.ledger.tallies()
    return outcome

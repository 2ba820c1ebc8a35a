"""Running one step alone, for its tests."""

from __future__ import annotations

import concurrent.futures
import contextvars
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from procnb import clock
from procnb.builder.step import alone
from procnb.engine.context import Context, tree_of
from procnb.engine.messages import Event
from procnb.engine.state import first_state
from procnb.errors import hint
from procnb.runtime.options import edits_of
from procnb.runtime.step.ctx import Ctx, Seed, outcome_of
from procnb.runtime.step.invoking import call_to_the_end
from procnb.runtime.trace import Trace, current
from procnb.values import MISSING, freeze, thaw


@dataclass(frozen=True)
class Called:
    """What a step did. `events` are those that it emitted itself; `state` and `context` are as it left them."""

    returned: Any
    events: list[Event]
    state: Any
    context: dict[str, Any]


def call(
    step: Callable[..., Any],
    inputs: Mapping[str, Any],
    *,
    state: Any = MISSING,
    context: Mapping[str, Any] | None = None,
    resources: Any = None,
) -> Called:
    """Run a `Step` or a plain function once, sync or async, with no guard, retry or timeout. Its error is raised.

    `state` defaults to the step's first state. A mapped step takes one item.
    """
    spec, reducers = alone(step)
    if not isinstance(inputs, Mapping):
        raise TypeError(f"inputs is a dict from slot to value, such as {{{spec.slots[0]!r}: {inputs!r}}}.")
    for slot in inputs.keys() - set(spec.slots):
        raise TypeError(f"Step {spec.name!r} has no slot {slot!r}. {hint(slot, spec.slots, 'slots')}")
    shared = Context(reducers)
    shared.fill(edits_of(context, None).context)
    first = MISSING if spec.map else first_state(spec) if state is MISSING else freeze(state)
    frozen = {slot: freeze(value) for slot, value in inputs.items()}
    trace = Trace(spec.name, spec.name, f"test:{spec.name}.1", f"{spec.name}.1", 1, frozen, clock.now())
    seed = Seed(shared.view(), shared.reducers, first, spec.config, frozen)
    ctx = trace.ctx = Ctx(seed, {} if resources is None else resources, trace)

    def work() -> Any:
        current.set(trace)
        assert spec.on_activate
        return call_to_the_end(spec.on_activate, ctx, MISSING)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:  # the caller's thread may be running a loop
        returned = pool.submit(contextvars.copy_context().run, work).result()
    outcome = outcome_of(ctx, returned)
    shared.commit(outcome.writes, spec.name, shared.tick)
    last = first if outcome.state is MISSING else outcome.state
    return Called(
        returned,
        [Event(name, thaw(data), spec.name, kind) for name, data, kind, _ in outcome.events],
        None if last is MISSING else thaw(last),
        {key: thaw(tree_of(held)) for key, held in shared.held.items()},
    )

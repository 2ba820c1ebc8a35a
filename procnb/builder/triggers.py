"""What `on=` and `external=` accept."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from procnb.builder.step import AnyStep, Step
from procnb.errors import check_name


@dataclass(frozen=True)
class AnyOf:
    events: tuple[str, ...]


Trigger: TypeAlias = str | AnyStep | AnyOf
On: TypeAlias = Trigger | Mapping[str, Trigger] | None


def any_of(*events: Trigger) -> AnyOf:
    """Alternatives for `on=`: each of these events activates the step by itself."""
    if not events:
        raise ValueError("any_of needs at least one event, as in any_of('start', 'again').")
    return AnyOf(tuple(name for event in events for name in event_names(event)))


def event_names(trigger: object) -> tuple[str, ...]:
    if isinstance(trigger, AnyOf):
        return trigger.events
    if isinstance(trigger, Step):
        return (f"{trigger.name}.done",)
    if isinstance(trigger, (list, tuple, set)):
        raise TypeError(
            "A list of events could mean either of two things. For alternatives, write any_of(a, b). "
            "For a join that waits for both, write a dict from slot to event: {'x': a, 'y': b}."
        )
    if callable(trigger):
        name = getattr(trigger, "__name__", "step")
        raise TypeError(
            f"{name} is a plain function, not a Step. Decorate it with @flow.step; or, if it was added with "
            f"add_step, write '{name}.done'."
        )
    return (check_name(trigger, "An event's name"),)


def slots_and_events(on: On) -> list[tuple[str, str]]:
    """Each slot with an event for it. An empty slot stands for the step's only required one."""
    if isinstance(on, Mapping):
        return [(check_name(slot, "A slot's name"), name) for slot, one in on.items() for name in event_names(one)]
    return [] if on is None else [("", name) for name in event_names(on)]


def step_name(step: object) -> str:
    return step.name if isinstance(step, Step) else check_name(step, "A step that is not given as a Step")

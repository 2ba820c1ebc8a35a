"""Where a piece of work came from, which is how a join tells one round of values from another.

A *fork* is a place where work divides: an event with several bindings, or a step that emits several events. Each
piece of work remembers its latest pass through each fork. Two values belong to different rounds if they took
different ways out of one fork, on different passes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Pass(NamedTuple):
    """One pass through a fork. Ids rise with time."""

    id: int
    taken: tuple[str, ...]  # the ways out that this work descends from
    offered: tuple[str, ...]  # all that the pass went down


class Origin(NamedTuple):
    # Which delivery to each enclosing sub-process it descends from, outermost first.
    # `Terminate` in a sub-process uses it to spare later deliveries.
    wave: tuple[int, ...] = ()
    forks: Mapping[str, Pass] = {}
    events: tuple[str, ...] = ()  # the id of a value's event; for an activation, those of the values that it took

    @property
    def has_parted(self) -> bool:
        return any(len(one.offered) > 1 for one in self.forks.values())

    def through(self, fork: str, id: int, way: str, offered: tuple[str, ...]) -> Origin:
        return Origin(self.wave, {**self.forks, fork: Pass(id, (way,), offered)}, self.events)

    def entering(self, delivery: int) -> Origin:
        return Origin((*self.wave, delivery), self.forks, self.events)

    def at_depth(self, depth: int) -> Origin:
        return Origin(self.wave[:depth], self.forks, self.events)


def joined(origins: list[Origin], rounds: Iterable[Origin]) -> Origin:
    """The origin of an activation that took values from `origins`. Those among `rounds` are new to its step."""
    if len(origins) == 1:
        return origins[0]
    forks: dict[str, Pass] = {}
    for origin in rounds:
        for fork, new in origin.forks.items():
            old = forks.get(fork)
            if old is None or old.id < new.id:
                forks[fork] = new
            elif old.id == new.id:
                forks[fork] = new._replace(taken=tuple(sorted({*old.taken, *new.taken})))
    events = tuple(event for origin in origins for event in origin.events)
    return Origin(max(origin.wave for origin in origins), forks, events)


def event_fork(prefix: str, event: str, source: str | None = None) -> str:
    """Names the fork at an event's bindings: those open to any step, or all that one `source` reaches."""
    return f"{prefix}:{event}" if source is None else f"{prefix}{source}/::{event}"


def rival_forks(a: Origin, b: Origin, *, strictly: bool = False) -> list[str]:
    """The forks that put two values in different rounds. With none, they may pair."""
    shared = [(fork, ours, b.forks[fork]) for fork, ours in a.forks.items() if fork in b.forks]
    # In a loop, a pass from before the two last parted is only a memory of an earlier round.
    parted = max((ours.id for _, ours, theirs in shared if ours.id == theirs.id), default=0)
    return [
        fork
        for fork, ours, theirs in shared
        if ours.id != theirs.id and min(ours.id, theirs.id) > parted and _are_rivals(ours, theirs, strictly)
    ]


def _are_rivals(a: Pass, b: Pass, strictly: bool) -> bool:
    """Whether one stands where the other's true partner would.

    A step that sends each input only one way gives no value a true partner, so its passes differ only `strictly`.
    """
    a_ways, b_ways = set(a.taken), set(b.taken)
    if not a_ways.isdisjoint(b_ways):
        return False
    return strictly or not (a_ways.isdisjoint(b.offered) and b_ways.isdisjoint(a.offered))

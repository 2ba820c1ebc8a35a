"""Which of the values that wait at a join belong together: those of one round, or the oldest."""

from __future__ import annotations

from collections import deque
from itertools import combinations
from operator import itemgetter

from procnb.engine.cycles import forks_on_loops
from procnb.engine.origins import rival_forks
from procnb.engine.state import State
from procnb.engine.work import Node, Value
from procnb.errors import FlowWarning
from procnb.tracebacks import glimpse
from procnb.values import thaw

HOW_TO_PAIR = "Give it pair='oldest' to pair them in order of arrival, or pair='round' if they are meant to wait."
_oldest = itemgetter(0)


class UnclearPairing(Exception):
    """On a loop, rounds and order of arrival pair the values differently, and the step does not say which it means."""

    def __init__(self, node: Node, oldest: list[Value], by_round: list[Value] | None) -> None:
        super().__init__(
            f"The join {node.path!r} is fed from a loop, and its values can be paired in two ways. "
            f"Oldest first, it takes {_shown(oldest)}. "
            f"By round, it {f'takes {_shown(by_round)}' if by_round else 'leaves those waiting for other partners'}. "
            "Give the step pair='oldest' or pair='round', and call run.rerun() to go on from here."
        )
        self.values = oldest


def _shown(values: list[Value]) -> str:
    ordered = sorted(values, key=lambda value: value.node.spec.slots.index(value.slot))
    return f"({', '.join(f'{value.slot}={glimpse(thaw(value.data))}' for value in ordered)})"


def partners(state: State, node: Node, group: dict[str, deque[Value]]) -> list[Value] | None:
    """The values to take next: at most one from each slot, and one from every required slot."""
    oldest = list(map(_oldest, group.values()))
    if len(oldest) < 2 or not node.spec.pairs_by_round:
        return oldest
    rivals = [fork for a, b in combinations(oldest, 2) for fork in _rivals(a, b)]
    if not rivals:
        return oldest
    found = _one_round(node, group)
    if node.spec.pair is None:
        if not forks_on_loops(state, node).isdisjoint(rivals):
            raise UnclearPairing(node, oldest, found)
        if found is None:
            message = f"The join {node.path!r} has a value in each slot, but they come from different rounds."
            state.warn(("rounds", node.drawn_as), FlowWarning(f"{message} {HOW_TO_PAIR}"))
    return found


def first_after(queue: deque[Value], id: int) -> Value | None:
    return next((value for value in queue if value.id > id), None)


def _one_round(node: Node, group: dict[str, deque[Value]]) -> list[Value] | None:
    while fresh := list(filter(None, (first_after(queue, node.unmatched) for queue in group.values()))):
        first = min(fresh, key=lambda value: value.id)
        others = sorted(group.keys() - {first.slot}, key=lambda slot: (slot not in node.spec.required, slot))
        if found := _completed([first], [group[slot] for slot in others]):
            return found
        node.unmatched = first.id
    return None


def _completed(chosen: list[Value], queues: list[deque[Value]]) -> list[Value] | None:
    if not queues:
        return chosen
    for value in queues[0]:
        fits = not any(_rivals(value, other) for other in chosen)
        if fits and (found := _completed([*chosen, value], queues[1:])):
            return found
    return None if queues[0][0].slot in chosen[0].node.spec.required else _completed(chosen, queues[1:])


def _rivals(a: Value, b: Value) -> list[str]:
    return rival_forks(a.origin, b.origin, strictly=a.node.spec.pair == "round")

"""Slot queues: putting values in, asking the guard, and taking them out."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping

from procnb.engine.commands import Dropped
from procnb.engine.origins import Origin, joined
from procnb.engine.pairing import first_after, partners
from procnb.engine.state import State
from procnb.engine.work import Node, Value
from procnb.values import Tree, digest, freeze, thaw


class GuardError(Exception):
    """A guard raised `error` when it was shown `values`."""

    def __init__(self, error: BaseException, values: list[Value]) -> None:
        self.error, self.values = error, values


def put(state: State, value: Value) -> None:
    """Queue a value. Raises what `join_on` raises, and then changes nothing."""
    node = value.node
    if value.slot in node.spec.keep:
        if old := node.kept.get(value.slot):
            drop(state, old, "replaced by a newer kept value")
        node.kept[value.slot] = value
    else:
        if node.spec.join_on:
            value.key = _hashable(node.spec.join_on(thaw(value.data)))
        if value.key not in node.groups:
            node.groups[value.key] = {}
        group = node.groups[value.key]
        if value.slot in group:
            group[value.slot].append(value)
        else:
            group[value.slot] = deque((value,))
            _check_full(node, value.key)
    state.add(value)
    state.wake(node)


def _hashable(key: object) -> Hashable:
    """A stand-in that is equal wherever the keys are."""
    if isinstance(key, Mapping):
        return Mapping, frozenset((name, _hashable(item)) for name, item in key.items())
    if isinstance(key, (list, tuple)):
        return isinstance(key, list), tuple(map(_hashable, key))
    if isinstance(key, set):
        return frozenset(key)
    if not isinstance(key, Hashable) or (key is not None and type(key).__hash__ is object.__hash__):
        return digest(freeze(key))  # each slot's value is a copy, so identity would match nothing
    return key


def _check_full(node: Node, key: Hashable) -> None:
    group = node.groups[key]
    for slot in node.spec.required:
        if slot not in group and slot not in node.spec.keep:
            node.full.pop(key, None)
            return
    node.full[key] = None


def remove(state: State, value: Value) -> None:
    node = value.node
    state.remove(value)
    if value.slot in node.spec.keep:
        del node.kept[value.slot]
        return
    group = node.groups[value.key]
    group[value.slot].remove(value)
    if not group[value.slot]:
        del group[value.slot]
        if group:
            _check_full(node, value.key)
        else:
            del node.groups[value.key]
            node.full.pop(value.key, None)


def drop(state: State, value: Value, why: str) -> None:
    remove(state, value)
    if not value.taken:
        state.commands.append(Dropped(value.node.path, value.slot, value.data, why))


def take(state: State, values: list[Value]) -> None:
    for value in values:
        if value.slot not in value.node.spec.keep:
            remove(state, value)
        elif not value.taken:
            state.inbox -= value.sent
            value.taken, value.sent, value.rejected = True, False, False
            state.dirty_work[value.id] = value


def inputs_of(values: list[Value]) -> Tree:
    inputs = {}
    for value in values:  # on Python 3.11, a comprehension costs a call
        inputs[value.slot] = value.data
    return inputs


def choose(state: State, node: Node) -> list[Value] | None:
    """The values that the step's next activation would take, if it can have one now.

    Raises GuardError or UnclearPairing.
    """
    spec = node.spec
    if only := spec.plain_slot:
        for key in node.full:
            return [node.groups[key][only][0]]
        return None
    if spec.keep and any(slot in spec.keep and slot not in node.kept for slot in spec.required):
        return None
    for key in list(node.full) if spec.can_activate else node.full:
        if values := _offer(state, node, node.groups[key]):
            return values
    if node.kept and not node.full and all(slot in spec.keep for slot in spec.required):
        return _offer(state, node, {})
    return None


def origin_of(values: list[Value]) -> Origin:
    if len(values) == 1:
        return values[0].origin
    return joined([value.origin for value in values], (value.origin for value in values if not value.taken))


def _offer(state: State, node: Node, group: dict[str, deque[Value]]) -> list[Value] | None:
    while (queued := partners(state, node, group)) is not None:
        if not node.kept and node.spec.can_activate is None:
            return queued
        values = [*queued, *node.kept.values()]
        if any(not (value.rejected or value.taken) for value in values):
            if node.spec.can_activate is None or _guard_agrees(state, node, values):
                return values
            for value in values:
                value.rejected = not value.taken
                state.dirty_work[value.id] = value
        # Replace one at a time, in order of arrival, as if each value had come just now.
        followed = {later.id: value for value in queued if (later := first_after(group[value.slot], value.id))}
        if not followed:
            return None
        drop(state, followed[min(followed)], "rejected by the guard, then replaced")
    return None


def _guard_agrees(state: State, node: Node, values: list[Value]) -> bool:
    guard = node.spec.can_activate
    assert guard
    inputs = inputs_of(values)
    try:
        shown = dict.fromkeys(guard.required) | thaw(inputs)
        return bool(guard.function(**guard.arguments(shown, state.rules.guard_ctx(state, node, inputs))))
    except BaseException as error:
        raise GuardError(error, values) from None

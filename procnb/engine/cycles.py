"""Which fan-outs lie on a loop, going by the bindings, each `emits=`, and what the run has emitted so far."""

from __future__ import annotations

from collections.abc import Iterator

from procnb.engine.origins import event_fork
from procnb.engine.spec import Flow
from procnb.engine.state import State
from procnb.engine.work import Node


def known_events(state: State, flow: Flow, prefix: str) -> dict[str, set[str]]:
    """For each step of one process, the events that it is known to emit. Its source has no say in this."""
    found = {name: {step.done, *(step.declared or ())} for name, step in flow.steps.items()}
    for path, event in state.emitted:
        if path.startswith(prefix) and (name := path.removeprefix(prefix)) in found:
            found[name].add(event)
    return found


def forks_on_loops(state: State, join: Node) -> frozenset[str]:
    """An instance of a mapped sub-process is made afresh, so a loop around it is none to a join inside it."""
    scope = join.scope.instance or state.root
    prefix = scope.drawn_prefix
    if prefix not in state.looping:
        state.looping[prefix] = frozenset(_forks(state, scope.flow, prefix, enclosed=False))
    return state.looping[prefix]


def _forks(state: State, flow: Flow, prefix: str, *, enclosed: bool) -> Iterator[str]:
    """`enclosed` says that the whole process lies on a loop."""
    events = known_events(state, flow, prefix)
    leads_to = {name: set(_listeners(flow, name, events[name])) for name in flow.steps}
    if enclosed:
        yield from (event_fork(prefix, event) for event in flow.routes)
    for name, step in flow.steps.items():
        looping = enclosed or _comes_back(name, leads_to)
        if looping:
            yield prefix + name
            yield from (event_fork(prefix, event, source) for event in events[name] for source in (None, name))
        if step.child:
            yield from _forks(state, step.child, f"{prefix}{name}/", enclosed=looping)


def _listeners(flow: Flow, name: str, events: set[str]) -> Iterator[str]:
    for event in events:
        bound = [binding.step for binding in flow.routes.get(event, ()) if binding.source in (None, name)]
        yield from bound
        if not bound and flow.handler and event == flow.steps[name].failed:
            yield flow.handler


def _comes_back(name: str, leads_to: dict[str, set[str]]) -> bool:
    reached, pending = set(leads_to[name]), list(leads_to[name])
    while pending and name not in reached:
        new = leads_to[pending.pop()] - reached
        reached |= new
        pending += new
    return name in reached

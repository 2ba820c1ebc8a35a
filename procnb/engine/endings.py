"""What it means when nothing is running or ready: the run waits, has completed, or is stuck."""

from __future__ import annotations

from procnb.engine.explain import half_filled, leftovers, waiting_values
from procnb.engine.messages import failure_of
from procnb.engine.state import State
from procnb.engine.work import Node, Scope
from procnb.errors import FlowWarning
from procnb.values import same


def come_to_rest(state: State) -> None:
    state.advances = 0
    if state.phases["backoff"] or state.pauses or state.timers:
        return
    if state.closed_by is not None:
        state.end("completed")
    elif state.root.flow.externals:
        while state.handled:
            _warn_of_starved_joins(state, state.handled.popitem()[0])
    else:
        _end(state)


def _end(state: State) -> None:
    left = [value for node in state.nodes.values() if node.work for value in waiting_values(node)]
    # A value is no sign of trouble if its step has run, and the flow gave an answer after the value had arrived.
    stuck = any(not value.node.visits or value.id > state.ending.at for value in left)
    if stuck and not _a_last_step_ran(state, state.root):
        _fail(state, "The run ended before any of its last steps ran.", "If that is a right ending, return Terminate.")
    elif state.rules.strict and any(half_filled(value.node) for value in left):
        _fail(state, "The run has strict=True, and ended with a join half filled.", "")
    else:
        if any(state.ending.event in value.origin.events or same(value.data, state.result) for value in left):
            state.result = state.ending.value
        state.end("completed")


def _fail(state: State, what: str, advice: str) -> None:
    state.end("failed")
    state.error = failure_of(None, RuntimeError(" ".join([what, *leftovers(state), advice]).rstrip()))


def _a_last_step_ran(state: State, scope: Scope) -> bool:
    """A last step is one whose events nothing binds."""
    for node in scope.nodes.values():
        emitted = [node.spec.done, *node.spec.emits, *(event for step, event in state.edges if step == node.drawn_as)]
        if not any(event in scope.flow.routes for event in emitted):
            inside = node.spec.child and not node.spec.output
            if any(_a_last_step_ran(state, inner) for inner in node.inner) if inside else _has_run(node):
                return True
    return False


def _has_run(node: Node) -> bool:
    return node.count > 0 or (node.visits > 0 and not node.failed)  # a map of no items counts too


def _warn_of_starved_joins(state: State, failed: Node) -> None:
    """Values that were sent one by one have no round in common, so nothing keeps them from pairing wrongly."""
    for name, slot in failed.scope.flow.fed_by(failed.spec.name):
        node = failed.scope.nodes[name]
        roundless = any(not value.origin.forks for value in waiting_values(node))
        if roundless and not node.spec.join_on and slot in half_filled(node):
            message = (
                f"Step {failed.path!r} failed and left the join {node.path!r} half-filled, so later values may pair "
                "with the wrong partner. Give the join a join_on=, or have the handler emit a stand-in."
            )
            state.warn(("join", node.drawn_as), FlowWarning(message))

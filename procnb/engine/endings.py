"""What it means when nothing is running or ready: the run waits, has completed, or is stuck."""

from __future__ import annotations

from procnb.engine.cycles import known_events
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
    # If nobody is known to send what is missing, a step that could have, and gave no answer, may be the one.
    in_doubt = not state.ending.at and any(_lacks_a_sender(state, node) for node in {value.node for value in left})
    if stuck and not _a_last_step_ran(state, state.root, in_doubt):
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


def _a_last_step_ran(state: State, scope: Scope, in_doubt: bool) -> bool:
    """A last step is one whose events nothing binds."""
    events = known_events(state, scope.flow, scope.drawn_prefix)
    for name, node in scope.nodes.items():
        if any(event in scope.flow.routes for event in events[name] - {node.spec.failed}):
            continue
        if node.spec.child and not node.spec.output:
            if any(_a_last_step_ran(state, inner, in_doubt) for inner in node.inner):
                return True
        elif _has_run(node) and not (in_doubt and node.spec.may_emit_any):
            return True
    return False


def _lacks_a_sender(state: State, waiting: Node) -> bool:
    """Whether what the step waits for depends on an event that no step has emitted, or lists in its `emits=`."""
    pending = [(waiting, slot) for slot in half_filled(waiting) or waiting.spec.slots]
    for node, slot in pending:
        flow, owner = node.scope.flow, node.scope.owner
        events = known_events(state, flow, node.scope.drawn_prefix)
        for binding in (one for one in flow.bindings if (one.step, one.slot) == (node.spec.name, slot)):
            senders = [
                step
                for name, step in node.scope.nodes.items()
                if binding.source in (None, name) and binding.event in (*events[name], step.spec.failed)
            ]
            before = [(step, one) for step in senders for one in step.spec.required]
            if owner and binding.event in owner.spec.required:
                before.append((owner, binding.event))
            elif not senders and binding.event not in ("start", *flow.initial):
                return True
            pending += [place for place in before if place not in pending]
    return False


def _has_run(node: Node) -> bool:
    return node.count > 0 or (node.visits > 0 and not node.failed)  # a map of no items counts too


def _warn_of_starved_joins(state: State, failed: Node) -> None:
    """Values that were sent one by one have no round in common, so nothing keeps them from pairing wrongly."""
    for name, slot in failed.scope.flow.fed_by(failed.spec.name):
        node = failed.scope.nodes[name]
        roundless = any(not value.origin.has_parted for value in waiting_values(node))
        if roundless and not node.spec.join_on and slot in half_filled(node):
            message = (
                f"Step {failed.path!r} failed and left the join {node.path!r} half-filled, so later values may pair "
                "with the wrong partner. Give the join a join_on=, or have the handler emit a stand-in."
            )
            state.warn(("join", node.drawn_as), FlowWarning(message))

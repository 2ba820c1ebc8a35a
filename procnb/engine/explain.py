"""Who waits for what, in words."""

from __future__ import annotations

from procnb.engine.pairing import HOW_TO_PAIR
from procnb.engine.state import State
from procnb.engine.work import Ask, Batch, Job, Node, Timer, Value
from procnb.values import thaw


def waiting_values(node: Node) -> list[Value]:
    return [work for work in node.work.values() if isinstance(work, Value) and not work.taken]


def half_filled(node: Node) -> list[str]:
    """The required slots that some waiting value has no partner in."""
    if _mixes_rounds(node):
        return [slot for slot in node.spec.required if slot not in node.kept]
    groups = list(node.groups.values()) or ([{}] if any(not value.taken for value in node.kept.values()) else [])
    return [slot for slot in node.spec.required if slot not in node.kept and any(slot not in g for g in groups)]


def _mixes_rounds(node: Node) -> bool:
    values = [value for value in waiting_values(node) if value.slot not in node.spec.keep]
    return bool(node.full) and all(value.id <= node.unmatched for value in values)


def leftovers(state: State) -> list[str]:
    """A sentence for each step that has values in its slots."""
    return [line for node in state.nodes.values() for line in _waiting(state, node)]


def explain(state: State, status: str, now: float) -> str:
    lines = [f"The run is {status}."]
    if failure := str(thaw(state.error)) if state.error else "":
        lines.append(failure)
    if state.held and not state.ended:
        upcoming = next((f" before {w.node.path!r}" for w in state.ready if not isinstance(w, Node)), "")
        lines.append(f"It is held{upcoming}: call run.advance() or run.release().")
    for node in state.nodes.values():
        lines += _pending(state, node, now) + [line for line in _waiting(state, node) if line not in failure]
    if state.root.flow.externals and not state.ended and state.closed_by is None:
        lines.append(f"It is open for {_names(state.root.flow.externals)}: call run.send(name, data).")
    return "\n".join(lines)


def _names(names: tuple[str, ...] | list[str]) -> str:
    return ", ".join(map(repr, names))


def _pending(state: State, node: Node, now: float) -> list[str]:
    lines = []
    for work in node.work.values():
        if isinstance(work, Batch):
            lines.append(f"{node.path!r} has finished {len(work.results)} of {len(work.items)} items.")
        elif state.ended:
            if work is node.busy:
                lines.append(f"{node.path!r} did not finish; a fork or restore takes it up.")
        elif isinstance(work, Timer):
            lines.append(f"{node.path!r} emits {work.event!r} in {max(0, work.due - now):.1f} s.")
        elif isinstance(work, (Job, Ask)) and work.phase == "paused":
            lines.append(f"{node.path!r} waits for an answer to {thaw(work.pause['reason'])!r}: call run.resume(...).")
        elif isinstance(work, Job) and work.phase == "backoff":
            lines.append(f"{node.path!r} makes attempt {work.attempt} in {max(0, (work.due or 0) - now):.1f} s.")
        elif isinstance(work, Job) and not work.batch and work.phase != "asking":
            lines.append(f"{node.path!r} is {work.phase}.")
    return lines


def _waiting(state: State, node: Node) -> list[str]:
    values = waiting_values(node)
    if not values:
        return []
    has = f"{node.path!r} has {_names(list(dict.fromkeys(value.slot for value in values)))}"
    if _mixes_rounds(node):
        advice = "" if node.spec.pair else f" {HOW_TO_PAIR}"
        return [f"The join {has}, but they come from different rounds, and none has its partner.{advice}"]
    if missing := half_filled(node):
        bound = [binding for binding in node.scope.flow.bindings if binding.step == node.spec.name]
        wants = [f"{slot!r} (from {' or '.join(repr(b.event) for b in bound if b.slot == slot)})" for slot in missing]
        pairing = " with an equal join_on key" if node.spec.join_on else ""
        verb = "never got" if state.ended else "waits for"
        return [f"The join {has} but {verb} {' and '.join(wants)}{pairing}."]
    if any(value.rejected for value in values):
        return [f"{has}, but its guard said no; it is asked again when another value comes."]
    return [f"{has} queued ({len(values)} in all)."]

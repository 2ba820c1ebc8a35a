"""Faults in a flow's wiring, found before it runs."""

from __future__ import annotations

from collections.abc import Iterator

from procnb.engine.spec import Binding, Fault, Flow, StepSpec
from procnb.errors import hint


def faults_of(flow: Flow) -> list[Fault]:
    faults = [] if flow.steps else [Fault(None, "It has no steps. Add one with @flow.step(on='start').")]
    bound = {(binding.step, binding.slot) for binding in flow.bindings}
    misbound = set()
    for binding in flow.bindings:
        for message in _target_faults(flow, binding):
            misbound.add(binding.step)
            faults.append(Fault(binding.step, message))
        faults += [Fault(binding.step, message) for message in _event_faults(flow, binding)]
    if flow.handler is not None:
        handler = flow.steps.get(flow.handler)
        if handler is None:
            message = f"The error handler {flow.handler!r} is not a step. {hint(flow.handler, flow.steps, 'steps')}"
            faults.append(Fault(None, message))
        elif handler.main_slot is None:
            message = f"The error handler {handler.name!r} must have one required slot, for the StepFailure."
            faults.append(Fault(handler.name, message))
            misbound.add(handler.name)
        else:
            bound.add((handler.name, handler.main_slot))
    for step in flow.steps.values():
        faults += [Fault(step.name, message) for message in _step_faults(step)]
        for slot in () if step.name in misbound else step.required:
            if (step.name, slot) not in bound:
                message = (
                    f"Nothing is bound to slot {slot!r} of step {step.name!r}. Bind it with on= or "
                    f"flow.on_event(event, {step.name!r}, {slot!r}), or give the parameter a default."
                )
                faults.append(Fault(step.name, message))
    return faults


def _target_faults(flow: Flow, binding: Binding) -> Iterator[str]:
    step, start = flow.steps.get(binding.step), f"{binding.event!r} is bound to"
    if step is None:
        yield f"{start} {binding.step!r}, which is not a step. {hint(binding.step, flow.steps, 'steps')}"
    elif not binding.slot:
        example = ", ".join(f"{slot!r}: ..." for slot in step.slots)
        yield f"{start} step {step.name!r}, which has several slots. Say which: on={{{example}}}, or slot=."
    elif binding.slot not in step.slots:
        nearest = hint(binding.slot, step.slots, "slots")
        yield f"{start} slot {binding.slot!r}, which step {step.name!r} lacks. {nearest}"


def _event_faults(flow: Flow, binding: Binding) -> Iterator[str]:
    event, start = binding.event, f"Step {binding.step!r} is bound to {binding.event!r}"
    if binding.source is not None and binding.source not in flow.steps:
        yield f"{start} from {binding.source!r}, which is not a step. {hint(binding.source, flow.steps, 'steps')}"
    if event in flow.emitters or event in flow.initial or event in flow.externals or event == "start":
        return
    name, dot, ending = event.rpartition(".")
    if event in flow.steps and event != binding.step:
        yield f"{start}, a step's name, but nothing emits that. Did you mean '{event}.done'? If not, declare emits=."
    elif event == binding.step and not any(step.emits_more for step in flow.steps.values()):
        yield f"{start}, its own name, but nothing emits that. Did you mean '{event}.done'?"
    elif name in flow.steps and ending == "done":
        yield f"{start}, but that sub-process has no output. Give add_process an output=."
    elif name in flow.steps and not flow.steps[name].emits_more:
        yield f"{start}, which nothing emits. {hint(event, (f'{name}.done', f'{name}.failed'), 'choices')}"
    elif dot and ending in ("done", "failed"):
        yield f"{start}, but {name!r} is not a step. {hint(name, flow.steps, 'steps')}"


def _step_faults(step: StepSpec) -> Iterator[str]:
    start = f"Step {step.name!r}"
    if step.name == "$" or any(mark in step.name for mark in "./") or step.name.endswith("]"):
        yield f"{start}: a name may not hold '.' or '/', end in ']', or be '$'. Pass another with name=."
    named = [("keep", slot) for slot in step.keep] + ([("map", step.map)] if step.map else [])
    named += [("can_activate", slot) for slot in (step.can_activate.required if step.can_activate else ())]
    for option, slot in named:
        if slot not in step.slots:
            yield f"{start}: {option} names {slot!r}, which is not one of its slots. {hint(slot, step.slots, 'slots')}"
    if step.child:
        yield from (f"In sub-process {step.name!r}: {fault.message}" for fault in step.child.faults)
        if step.map and not step.output:
            yield f"{start} is a mapped sub-process, so it needs an output= for each item's result."
        known = step.child.emitters
        if step.output and step.output not in known and not any(s.emits_more for s in step.child.steps.values()):
            yield f"{start}: nothing in it emits the output {step.output!r}. {hint(step.output, known, 'events')}"


def unreachable(flow: Flow, entries: list[str] | None = None, prefix: str = "") -> Iterator[str]:
    """A warning for each step that no event can reach, as far as reading the code shows."""
    pending = ["start", *flow.initial, *flow.externals] if entries is None else list(entries)
    fired: set[str] = set()
    filled: dict[str, set[str]] = {}
    reached: set[str] = set()

    def reach(step: StepSpec) -> None:
        if step.name not in reached:
            reached.add(step.name)
            pending.extend((step.done, step.failed, *(flow.routes if step.emits_more else step.emits)))

    if flow.handler:
        reach(flow.steps[flow.handler])
    while pending:
        event = pending.pop()
        for binding in () if event in fired else flow.routes.get(event, ()):
            filled.setdefault(binding.step, set()).add(binding.slot)
            reach(flow.steps[binding.step])
        fired.add(event)
    for step in flow.steps.values():
        if step.name not in reached:
            events = [binding.event for binding in flow.bindings if binding.step == step.name]
            why = f"nothing that runs emits {events[0]!r}. {hint(events[0], fired, 'events')}" if events else ""
            yield f"Step {prefix + step.name!r} can never run: {why or 'no event is bound to it.'}"
        elif step.child:
            slots = [*filled.get(step.name, ()), *([step.main_slot or ""] if flow.handler == step.name else [])]
            yield from unreachable(step.child, slots, f"{prefix}{step.name}/")

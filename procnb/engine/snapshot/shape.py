"""A flow's graph as plain data, which is saved with a run so that it can be drawn with no flow code loaded."""

from __future__ import annotations

from typing import Any

from procnb.engine.spec import Flow

Shape = dict[str, Any]


def shape_of(flow: Flow) -> Shape:
    faults: dict[str | None, list[str]] = {}
    for fault in flow.faults:
        faults.setdefault(fault.step, []).append(fault.message)
    steps = [
        {
            "name": step.name,
            "slots": list(step.slots),
            "required": list(step.required),
            "keep": list(step.keep),
            "map": step.map,
            "guard": step.can_activate is not None,
            "retries": step.retries,
            "output": step.output,
            "emits": list(step.emits),
            "child": step.child and shape_of(step.child),
            "faults": faults.get(step.name, []),
            "mismatches": [one.message for one in flow.mismatches if one.step == step.name],
        }
        for step in flow.steps.values()
    ]
    bindings = [
        {
            "event": binding.event,
            "step": binding.step,
            "slot": binding.slot,
            "from": [name for name in flow.emitters.get(binding.event, ()) if binding.source in (None, name)],
            "source": binding.source,
        }
        for binding in flow.bindings
    ]
    return {
        "name": flow.name,
        "steps": steps,
        "bindings": bindings,
        "initial": list(dict.fromkeys(["start", *flow.initial])),
        "externals": list(flow.externals),
        "handler": flow.handler,
        "faults": [fault.message for fault in flow.faults],
        "mismatches": [one.message for one in flow.mismatches],
    }

"""From the builder's parts to a `Flow`, faults and all."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from procnb.builder.callbacks import is_async
from procnb.builder.step import AnyStep, Step
from procnb.builder.wiring import mismatches
from procnb.engine.spec import Binding, Fault, Flow, StepSpec
from procnb.engine.validation import faults_of
from procnb.values import Tree


@dataclass(frozen=True)
class SubProcess:
    name: str
    flow: Callable[[], Flow]  # the child as it is now
    output: str | None
    map: bool | str
    max_concurrency: int | None
    errors: str
    pair: str | None


def default_slot(part: AnyStep | SubProcess | None) -> str:
    """The slot of a binding that names none, or "" if that is not clear."""
    if isinstance(part, Step):
        return part._compile()[0].main_slot or ""
    return "start" if part else ""


def assemble(
    name: str,
    parts: Mapping[str, AnyStep | SubProcess],
    bindings: Iterable[Binding],
    initial: Mapping[str, Tree],
    handler: str | None,
    reducers: Mapping[str, Callable[[Any, Any], Any]],
) -> Flow:
    resolved: dict[tuple[str, str | None, str, str], Binding] = {}
    bound: dict[str, dict[str, None]] = {}
    for binding in bindings:
        slot = binding.slot or default_slot(parts.get(binding.step))
        resolved[binding.event, binding.source, binding.step, slot] = dataclasses.replace(binding, slot=slot)
        bound.setdefault(binding.step, {})[slot] = None
    steps: dict[str, StepSpec] = {}
    faults = [
        Fault(b.step, f"The transform from {b.event!r} to step {b.step!r} is async. Make it a plain def, or a step.")
        for b in resolved.values()
        if b.transform and is_async(b.transform)
    ]
    for key, part in parts.items():
        steps[key], found = part._compile() if isinstance(part, Step) else _sub_process(part, bound.get(key, {}))
        faults += [Fault(key, message) for message in found]
    flow = Flow(name, steps, tuple(resolved.values()), dict(initial), handler, dict(reducers))
    return dataclasses.replace(flow, faults=(*faults, *faults_of(flow)), mismatches=tuple(mismatches(flow)))


def _sub_process(part: SubProcess, bound: Iterable[str]) -> tuple[StepSpec, list[str]]:
    child, faults = part.flow(), []
    required = tuple(slot for slot in bound if slot in child.routes) or ("start",)
    mapped = part.map if isinstance(part.map, str) else None
    if part.map is True:
        mapped = "start" if "start" in required else required[0]
        if "start" not in required and len(required) > 1:
            faults.append(f"Sub-process {part.name!r}: say which slot holds the list, as in map={mapped!r}.")
    if part.max_concurrency and not mapped:
        faults.append(f"Sub-process {part.name!r}: max_concurrency limits a map's items. Add map=True.")
    if part.errors == "collect" and not mapped:
        faults.append(f"Sub-process {part.name!r}: errors='collect' is for a map's items. Add map=True.")
    if part.pair and not mapped:
        faults.append(f"Sub-process {part.name!r}: only a mapped one pairs its inputs. Give pair= to the join inside.")
    inner = child.steps.values()
    spec = StepSpec(
        part.name,
        tuple(child.routes),
        required,
        declared=tuple(dict.fromkeys(event for step in inner for event in step.declared or ())),
        emits=tuple(dict.fromkeys(event for step in inner for event in step.emits)),
        emits_more=any(step.emits_more for step in inner),
        pair=part.pair,
        map=mapped,
        max_concurrency=part.max_concurrency,
        errors=part.errors,
        child=child,
        output=part.output,
    )
    return spec, faults

"""Checking bindings against annotations. Only a sure mismatch counts: a type that is unknown or might fit passes."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Iterator
from typing import Any

from procnb.builder.callbacks import annotation_of
from procnb.engine.messages import Pause, StepFailure, Terminate
from procnb.engine.spec import Fault, Flow, StepSpec

_WIDER: dict[type, tuple[type, ...]] = {float: (int,), complex: (int, float)}


def mismatches(flow: Flow) -> Iterator[Fault]:
    for binding in flow.bindings:
        name, _, ending = binding.event.rpartition(".")
        source, target = flow.steps.get(name), flow.steps.get(binding.step)
        if not (source and target and target.on_activate) or binding.transform or ending not in ("done", "failed"):
            continue
        wanted = annotation_of(target.on_activate.function, binding.slot)
        if wanted is Any:
            continue
        given = _returned(source) if ending == "done" else [StepFailure]
        choices = [_list_of(wanted), tuple] if target.map == binding.slot else _choices(wanted)
        if given and not any(_may_fit(one, choice) for one in given for choice in choices):
            yield Fault(
                target.name,
                f"{binding.event!r} carries {' | '.join(map(_name, given))}, but slot {binding.slot!r} of step "
                f"{target.name!r} takes {_name(choices[0] if target.map == binding.slot else wanted)}. "
                "Mend an annotation, or convert the value with transform= on flow.on_event.",
            )
    for step in flow.steps.values():
        for inner in step.child.mismatches if step.child else ():
            yield Fault(step.name, f"In sub-process {step.name!r}: {inner.message}")


def _returned(step: StepSpec) -> list[Any]:
    """What its `.done` may carry. With no `on_resume`, that includes the answer to a pause."""
    found = [annotation_of(hook.function, "return") for hook in (step.on_activate, step.on_resume) if hook]
    choices = [one for annotation in found or [Any] for one in _choices(annotation) if one is not Terminate]
    choices = [Any if one is Pause else one for one in choices if one is not Pause or not step.on_resume]
    choices += [StepFailure] if step.errors == "collect" else []
    return list(map(_list_of, choices)) if step.map else choices


def _list_of(item: Any) -> Any:
    return types.GenericAlias(list, (item,))


def _choices(annotation: Any) -> list[Any]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return [one for argument in arguments for one in _choices(argument)]
    return list(map(type, arguments)) if origin is typing.Literal else [annotation]


def _may_fit(given: Any, wanted: Any) -> bool:
    a, b = (dict if typing.is_typeddict(one) else typing.get_origin(one) or one for one in (given, wanted))
    if Any in (a, b) or not (isinstance(a, type) and isinstance(b, type)) or inspect.isabstract(a):
        return True
    if a is b and a in (list, set, frozenset, dict):
        pairs = zip(typing.get_args(given), typing.get_args(wanted), strict=False)
        return all(any(_may_fit(x, y) for x in _choices(ours) for y in _choices(theirs)) for ours, theirs in pairs)
    try:  # a class whose cell was run again is another class of the same name
        return issubclass(a, (b, *_WIDER.get(b, ()))) or issubclass(b, a) or a.__qualname__ == b.__qualname__
    except TypeError:  # a Protocol
        return True


def _name(annotation: Any) -> str:
    return "None" if annotation is type(None) else inspect.formatannotation(annotation).replace("__main__.", "")

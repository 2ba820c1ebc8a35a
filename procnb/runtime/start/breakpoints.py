"""The steps that a breakpoint stands for."""

from __future__ import annotations

from collections.abc import Iterable

from procnb.engine.snapshot.loading import drawn_as
from procnb.engine.spec import Flow
from procnb.errors import hint


def breakpoint_steps(flow: Flow, names: Iterable[str]) -> set[str]:
    """The paths that those names stand for. A breakpoint on a sub-process is one on the steps that it begins with."""
    steps, found = dict(flow.walk()), set()
    for name in map(drawn_as, names):
        if name not in steps:
            raise ValueError(f"There is no step {name!r} to break at. {hint(name, steps, 'steps')}")
        if child := steps[name].child:
            first = [f"{name}/{b.step}" for b in child.bindings if b.event in steps[name].required]
            found |= breakpoint_steps(flow, first)
        else:
            found.add(name)
    return found

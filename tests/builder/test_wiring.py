"""Bindings are checked against annotations, and only a sure mismatch counts."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypedDict

import pytest

from procnb import BuildError, FlowWarning, Pause, Process, Terminate


class Row(TypedDict):
    n: int


class Sized(Protocol):
    def size(self): ...


def wired(returns, takes, first=None, **second):
    def make(): ...
    def use(n): ...

    make.__annotations__, use.__annotations__ = {"return": returns}, {"n": takes}
    flow = Process("wired").add_step("make", make, **first or {}).add_step("use", use, **second)
    return flow.on_event("start", "make").on_event("make.done", "use")


@pytest.mark.parametrize(
    ("returns", "takes"),
    [
        (str, int),
        ("str", "int"),
        (float, int),
        (None, str),
        (str | Terminate, int | None),
        (list[str], list[int]),
        (Row, list),
        (Literal["a"], int),
    ],
)
def test_a_sure_mismatch_warns_is_drawn_and_is_a_fault_under_strict(returns, takes):
    flow = wired(returns, takes)
    with pytest.warns(FlowWarning, match="'make.done' carries .* slot 'n' of step 'use' takes"):
        flow.build()
    assert "⚠ types" in flow.graph().source
    with pytest.raises(BuildError, match="carries"):
        flow.start(strict=True)


@pytest.mark.parametrize(
    ("returns", "takes"),
    [
        (int, float),
        (bool, int),
        (object, int),
        (Any, int),
        ("Unknown", int),
        (str | int, int),
        (str | Pause, bool),
        (Sequence[int], list[int]),
        (Row, dict[str, int]),
        (str, Sized),
    ],
)
def test_what_may_fit_passes(returns, takes):
    assert wired(returns, takes).build()


def test_maps_and_transforms_change_what_is_carried():
    assert wired(list[int], int, map=True).build()
    assert wired(int, list[int], {"map": True}).build()
    assert wired(str, int).on_event("make.done", "use", transform=int).build()
    with pytest.warns(FlowWarning, match=r"carries list\[str\].*takes list\[int\]"):
        wired(list[str], int, map=True).build()

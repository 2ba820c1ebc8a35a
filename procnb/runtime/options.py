"""The options of a run, checked once. A fork inherits them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

from procnb.engine.snapshot.loading import Edits
from procnb.engine.snapshot.public import Snapshot
from procnb.errors import check_name, check_number, hint
from procnb.runtime.calls.budget import Budget
from procnb.runtime.calls.reuse import Policy, ReuseOption
from procnb.runtime.calls.store import ThreadStore
from procnb.values import Tree, freeze

Checkpoint = Literal["step", "quiescent", "settled", "off"]
_POLICIES = get_args(Checkpoint)


class Named(Protocol):
    """A `Step`, which this package knows only by its name."""

    name: str


@dataclass
class Options:
    resources: Any = None
    checkpoint: Checkpoint = "step"
    on_quiescent: Callable[[Snapshot], Any] | None = None
    timeout: float | None = None
    max_activations: int | None = 10_000
    max_concurrency: int | None = None
    strict: bool = False
    record_calls: bool = True
    reuse: ReuseOption = None
    max_cost: float | None = None
    # Experiments, replays and blame set these. A fork keeps only `request`, the changes to every chat request.
    request: Mapping[str, Tree] = field(default_factory=dict)
    policy: Policy | None = None
    store: Callable[..., ThreadStore] = ThreadStore
    budget: Budget | None = None
    logs_failure: bool = True

    def __post_init__(self) -> None:
        if self.checkpoint not in _POLICIES:
            raise ValueError(
                f"There is no checkpoint={self.checkpoint!r}. {hint(self.checkpoint, _POLICIES, 'choices')}"
            )
        if self.on_quiescent is not None and not callable(self.on_quiescent):
            raise TypeError(f"on_quiescent must be a function that takes a Snapshot, not {self.on_quiescent!r}.")
        check_number(self.timeout, "timeout", optional=True)
        check_number(self.max_activations, "max_activations", least=1, whole=True, optional=True)
        check_number(self.max_concurrency, "max_concurrency", least=1, whole=True, optional=True)
        if self.resources is None:
            self.resources = {}
        if self.reuse not in (None, True, False, "all"):
            raise TypeError(f"reuse must be True, False, 'all' or None, not {self.reuse!r}.")
        check_cost(self.max_cost)

    def new_budget(self) -> Budget | None:
        return self.budget or (None if self.max_cost is None else Budget(self.max_cost))

    def for_a_fork(self, reuse: ReuseOption, max_cost: float | None) -> Options:
        limit = self.max_cost if max_cost is None else max_cost
        policy = self.policy and self.policy.for_a_fork(reuse)
        return dataclasses.replace(
            self, reuse=reuse, max_cost=limit, policy=policy, store=ThreadStore, budget=None, logs_failure=True
        )


def check_cost(cost: object) -> None:
    if cost is not None and (type(cost) not in (int, float) or not cost >= 0):  # type: ignore[operator]
        raise ValueError(f"max_cost must be a number of US dollars, at least 0, or None; got {cost!r}.")


def check_key(key: object) -> str:
    if type(key) is str and key.isidentifier():
        return key
    if key == "$":
        raise ValueError("'$' is reserved, and cannot be a context key. Choose another.")
    return check_name(key, "A context key")


def edits_of(context: Mapping[str, Any] | None, states: Mapping[Any, Any] | None) -> Edits:
    for name, given in (("context", context), ("states", states)):
        if given is not None and not isinstance(given, Mapping):
            raise TypeError(f"{name} must be a dict, not a {type(given).__name__}.")
    return Edits(
        {check_key(key): freeze(value) for key, value in (context or {}).items()},
        {getattr(step, "name", step): freeze(value) for step, value in (states or {}).items()},
    )

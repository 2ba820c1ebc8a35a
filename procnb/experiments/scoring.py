"""What a scorer may take and return."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from procnb.builder.callbacks import callback
from procnb.engine.spec import Callback
from procnb.errors import check_name
from procnb.masking import masked


@dataclass(frozen=True)
class Score:
    """What a scorer returns to say why. `value` is a bool, a number, or None for "does not apply"."""

    value: bool | float | None
    reason: str | None = None


class Mark(NamedTuple):
    """One score of one row, as it is stored. With no value and no error, the score does not apply."""

    value: float | None
    is_bool: bool = False
    reason: str | None = None
    error: str | None = None


def checked(function: Callable[..., Any], what: str, names: tuple[str, ...] = ("result", "case", "run")) -> Callback:
    found = callback(function, what)
    for unknown in [name for name in found.required if name not in names] + ["ctx"] * found.takes_ctx:
        raise TypeError(f"{what} takes {unknown!r}. It may name {', '.join(names[:-1])} and {names[-1]}.")
    return found


def marks_of(scorer: str, returned: Any) -> dict[str, Mark]:
    """By the name of each score: a dict's keys, or else the scorer's."""
    if isinstance(returned, Mapping):
        return {check_name(name, "A score's name"): mark_of(one) for name, one in returned.items()}
    return {scorer: mark_of(returned)}


def mark_of(given: Any) -> Mark:
    value: Any = given.value if isinstance(given, Score) else given
    reason = given.reason if isinstance(given, Score) else None
    reason = None if reason is None else masked(str(reason).encode(errors="backslashreplace").decode())
    value = value.item() if getattr(value, "ndim", None) == 0 else value  # numpy's own bool and numbers
    if value is None:
        return Mark(None, reason=reason)
    is_bool = type(value) is bool
    if not isinstance(value, numbers.Number) or not math.isfinite(number := float(value)):  # type: ignore[arg-type]
        raise TypeError(
            f"A score must be a bool or a finite number, not {value!r:.80}. To give a reason, use "
            'Score(value, reason=...). None stands for "does not apply".'
        )
    return Mark(number, is_bool, reason)

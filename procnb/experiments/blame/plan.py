"""What a blame was asked to do, checked before anything runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from procnb.engine.spec import Callback
from procnb.errors import check_name, check_number
from procnb.experiments.cases import Case
from procnb.experiments.reusing import Stubs, checked_stubs
from procnb.experiments.scoring import checked, mark_of
from procnb.runtime.options import check_cost


@dataclass(frozen=True)
class OfRow:
    """What an experiment adds, for one of its rows."""

    case: Case
    variant: str
    has_turns: bool
    score: str | None  # the one to read, if the scorer gives several


@dataclass(frozen=True)
class Plan:
    scorer: Callback
    live: frozenset[str]
    stubs: Stubs
    answers: Any
    max_forks: int
    max_cost: float | None
    max_concurrency: int
    row: OfRow | None

    @property
    def known(self) -> dict[str, Any]:
        """What a scorer or a function for `answers=` may name, if it is of a row."""
        return {"case": self.row.case, "variant": self.row.variant} if self.row else {}

    def yes_or_no(self, returned: Any) -> bool:
        if isinstance(returned, Mapping) and self.row and self.row.score in returned:
            returned = returned[self.row.score]
        if isinstance(returned, Mapping) or not (mark := mark_of(returned)).is_bool:
            raise TypeError(f"It must give True or False, not {returned!r:.80}. For a number, compare it with a limit.")
        return bool(mark.value)


def plan_of(given: Mapping[str, Any], row: OfRow | None) -> Plan:
    """`given` holds the arguments of `run.blame`."""
    scorer = checked(given["scorer"], "The scorer", ("result", "case", "run") if row else ("result", "run"))
    live, stubs = given["live"], checked_stubs(given["stubs"])
    if not isinstance(live, Iterable):
        raise TypeError(f"live must be a list of tools' names, as in live=['search']; not {live!r}.")
    names = {check_name(name, "A tool's name in live=") for name in ([live] if isinstance(live, str) else live)}
    for name in ("max_forks", "max_concurrency"):
        check_number(given[name], name, least=1, whole=True)
    check_cost(given["max_cost"])
    names |= {name for name, stub in stubs.items() if stub is None}
    names -= {name for name, stub in stubs.items() if stub}
    limits = {name: given[name] for name in ("max_forks", "max_cost", "max_concurrency")}
    return Plan(scorer, frozenset(names), stubs, given["answers"], row=row, **limits)

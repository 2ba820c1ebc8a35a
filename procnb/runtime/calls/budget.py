"""How much more a run's model calls may cost."""

from __future__ import annotations

from dataclasses import dataclass

from procnb.runtime.calls.kept import Interruption, Record
from procnb.runtime.calls.usage import dollars


class BudgetSpent(Interruption):
    """The run's `max_cost` is used up, or can no longer be kept."""


@dataclass
class Budget:
    """An experiment's runs share one."""

    limit: float
    spent: float = 0.0
    remedy: str = "call run.rerun(max_cost=...)"
    unpriced: str | None = None  # a model that was called and has no price

    def charge(self, record: Record) -> None:
        """A call whose cost is unknown is charged its estimate."""
        cost = record.get("cost")
        self.spent += (record.get("estimate") or 0) if cost is None else cost
        if record.get("unpriced") and not record.get("reused"):
            self.unpriced = record["model"]

    def refusal(self) -> BudgetSpent | None:
        """The reason why no more calls may be made, if there is one."""
        if self.spent >= self.limit:
            return BudgetSpent(
                f"Model calls have cost {dollars(self.spent)}, and max_cost={self.limit:g} allows no more. "
                f"To go on without paying for those again, {self.remedy}."
            )
        if self.unpriced is not None:
            return BudgetSpent(
                f"The model {self.unpriced!r} has no price, so max_cost={self.limit:g} cannot be kept. Give its "
                f"dollars for a million tokens in and out, as in Timeline(prices={{{self.unpriced!r}: (2.5, 10)}}). "
                "For a free model, give (0, 0)."
            )
        return None

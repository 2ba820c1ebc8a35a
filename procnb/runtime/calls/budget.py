"""How much more a run's model calls may cost."""

from __future__ import annotations

from dataclasses import dataclass, field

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
    unpriced: Record | None = None  # a call that has no price
    _cut: dict[object, float] = field(default_factory=dict)  # what those that may yet end were charged

    def charge(self, record: Record) -> None:
        """A call whose cost is unknown is charged its estimate."""
        cost, call = record.get("cost"), (record.get("attempt_key"), record.get("order"))
        charged = (record.get("estimate") or 0) if cost is None else cost
        self.spent += charged - self._cut.pop(call, 0)
        if record["status"] == "cut":
            self._cut[call] = charged
        if record.get("unpriced") and not record.get("reused"):
            self.unpriced = {name: record[name] for name in ("model", "format", "url")}

    def refusal(self) -> BudgetSpent | None:
        """The reason why no more calls may be made, if there is one."""
        if self.spent >= self.limit:
            return BudgetSpent(
                f"Model calls have cost {dollars(self.spent)}, and max_cost={self.limit:g} allows no more. "
                f"To go on without paying for those again, {self.remedy}."
            )
        if self.unpriced is None:
            return None
        if (model := self.unpriced["model"]) is None or self.unpriced["format"] == "unread":
            return BudgetSpent(
                f"procnb cannot price a POST to {self.unpriced['url']}, so max_cost={self.limit:g} cannot be kept. "
                "Make that request outside this run, or run with no max_cost."
            )
        return BudgetSpent(
            f"The model {model!r} has no price for this call, so max_cost={self.limit:g} cannot be kept. Give its "
            f"dollars for a million tokens in and out, as in Timeline(prices={{{model!r}: (2.5, 10)}}). "
            "For a free model, give (0, 0)."
        )

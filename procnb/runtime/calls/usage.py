"""What a run's model calls have cost, and how much more they may."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Usage:
    """Totals of model calls. `calls` and the tokens include the reused calls, which cost nothing.

    Costs are in US dollars, and `saved` is what the reused calls cost when they were made. A total is None if it is
    unknown for any call.
    """

    calls: int = 0
    reused: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cost: float | None = 0.0
    saved: float | None = 0.0

    def __str__(self) -> str:
        words = [f"{self.calls:,} model call{'s' * (self.calls != 1)}", dollars(self.cost) if self.calls else ""]
        if self.reused:
            words.append(f"{self.reused:,} reused" + ("" if self.saved is None else f", saving {dollars(self.saved)}"))
        return ", ".join(filter(None, words))


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:,.2f}" if cost >= 0.1 or not cost else "$" + f"{float(f'{cost:.2g}'):.10f}".rstrip("0")


def with_call(usage: Usage, call: Mapping[str, Any]) -> Usage:
    """A call that failed or was cut is counted, and adds nothing else. If it then ends `late`, it counts once."""
    names = ("input_tokens", "output_tokens", "cost", "saved")
    given = {"saved": 0.0, **call} if call["status"] == "done" else dict.fromkeys(names, 0)
    pairs = ((getattr(usage, name), given.get(name)) for name in names)
    totals: list[Any] = [None if total is None or more is None else total + more for total, more in pairs]
    return Usage(usage.calls + (not call.get("late")), usage.reused + bool(call.get("reused")), *totals)


@dataclass
class Budget:
    """An experiment's runs share one."""

    limit: float
    spent: float = 0.0
    remedy: str = "call run.rerun(max_cost=...)"

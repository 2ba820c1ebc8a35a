"""How well two scores agree, such as a judge's and a person's."""

from __future__ import annotations

import html
import math
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

from procnb.experiments import statistics
from procnb.experiments.results import Sheet
from procnb.values import thaw

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Agreement:
    """Over the `rows` that have both scores: the `share` on which they are equal, with its 95 % interval.

    `kappa` is Cohen's: 1 is full agreement, and 0 is what chance would give. `gap` is the mean distance between them.
    """

    a: str
    b: str
    rows: int
    share: float
    low: float
    high: float
    kappa: float
    gap: float
    differences: pd.DataFrame

    def __str__(self) -> str:
        if not self.rows:
            return f"No row has both {self.a!r} and {self.b!r}."
        spread = "" if math.isnan(self.low) else f" (95 %: {self.low:.0%} to {self.high:.0%})"
        kappa = "" if math.isnan(self.kappa) else f" Kappa is {self.kappa:.2f}."
        agreed = self.rows - len(self.differences)
        return (
            f"{self.a!r} and {self.b!r} agree on {agreed:,} of {self.rows:,} rows, or {self.share:.0%}{spread}.{kappa}"
        )

    def __repr__(self) -> str:
        return f"{self}\n{self.differences}" if len(self.differences) else str(self)

    def _repr_html_(self) -> str:
        listed = self.differences.to_html(max_rows=60, notebook=True) if len(self.differences) else ""
        return f"<p>{html.escape(str(self))}</p>{listed}"


def agreement(sheet: Sheet, a: str, b: str) -> Agreement:
    import pandas as pd

    pairs, differing, by_case = list[tuple[float, float]](), [], dict[int, list[bool]]()
    for cell, marks in sheet.marks.items():
        if a in marks and b in marks and (x := marks[a].value) is not None and (y := marks[b].value) is not None:
            pairs.append((x, y))
            by_case.setdefault(cell.case, []).append(math.isclose(x, y))
            if not math.isclose(x, y):
                given, result = thaw(sheet.manifest.values[cell.case]["input"]), thaw(sheet.outcomes[cell].result)
                differing.append((*cell, given, result, x, y, marks[a].reason, marks[b].reason))
    columns = ["case", "variant", "repeat", "input", "result", a, b, f"{a}_reason", f"{b}_reason"]
    listed, size = pd.DataFrame(differing, columns=columns), len(pairs)
    if not size:
        return Agreement(a, b, 0, math.nan, math.nan, math.nan, math.nan, math.nan, listed)
    share = 1 - len(differing) / size
    ours, theirs = (Counter(side) for side in zip(*pairs, strict=True))
    chance = sum(count * theirs[value] for value, count in ours.items()) / size**2
    kappa = (share - chance) / (1 - chance) if chance < 1 else math.nan
    _, low, high = statistics.mean([fmean(each) for each in by_case.values()], True)  # rows of one case are alike
    gap = fmean(abs(x - y) for x, y in pairs)
    return Agreement(a, b, size, share, min(low, share), max(high, share), kappa, gap, listed)

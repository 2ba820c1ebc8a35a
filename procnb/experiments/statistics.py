"""Means, differences and their 95 % intervals. A case is the unit, so its repeats are averaged first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from procnb.experiments.experiment_log import Log

FEWEST = 5  # cases for an interval
FEW = 15  # below this, an interval is rough


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Scores(NamedTuple):
    """Of one scorer. A case counts for a variant once all of its repeats have ended."""

    by_variant: dict[str, dict[int, float]]
    is_bool: bool
    repeats: int


def scores_of(log: Log, scorer: str) -> Scores:
    """A row whose run or scorer failed gets the worst score: zero, or the lowest of all if that is lower."""
    manifest, is_bool = log.manifest, True
    seen: dict[tuple[str, int], list[float | None]] = {}
    for cell in manifest.cells():
        score = log.scores(cell).get(scorer)
        if score or log.outcome(cell).status in ("failed", "stopped"):
            seen.setdefault((cell.variant, cell.case), []).append(score.value if score else None)
            is_bool &= not score or score.value is None or score.is_bool
    worst = min([0.0, *(value for values in seen.values() for value in values if value is not None)])
    found: dict[str, dict[int, float]] = {name: {} for name in manifest.variants}
    for (variant, case), values in seen.items():
        if len(values) == manifest.repeats:
            found[variant][case] = fmean(worst if value is None else value for value in values)
    return Scores(found, is_bool, manifest.repeats)


def mean(values: Sequence[float], is_bool: bool, repeats: int) -> Estimate:
    """For yes and no, two of each are added, as Agresti and Coull do; their weight falls as repeats are averaged."""
    return _estimate(values, [(0.0, 2 / repeats), (1.0, 2 / repeats)] if is_bool else [], 0.0 if is_bool else None)


def difference(values: Sequence[float], is_bool: bool, repeats: int) -> Estimate:
    """Paired. For yes and no, a plain t interval is far too narrow when few cases differ, so half a case of each
    kind is added, as Agresti and Min do."""
    added = [(-1 / repeats, 0.5), (0.0, 1.0), (1 / repeats, 0.5)] if is_bool else []
    return _estimate(values, added, -1.0 if is_bool else None)


def _estimate(values: Sequence[float], added: list[tuple[float, float]], least: float | None) -> Estimate:
    from scipy import stats

    value = fmean(values) if values else math.nan
    if len(values) < FEWEST:
        return Estimate(value, math.nan, math.nan)
    weighted = [*((one, 1.0) for one in values), *added]
    size = sum(weight for _, weight in weighted)
    centre = sum(one * weight for one, weight in weighted) / size
    variance = sum(weight * (one - centre) ** 2 for one, weight in weighted) / (size - (not added))
    reach = float(stats.t.ppf(0.975, size - 1)) * math.sqrt(variance / size)
    low, high = min(value, centre - reach), max(value, centre + reach)
    return Estimate(value, low, high) if least is None else Estimate(value, max(least, low), min(1.0, high))


def caution(cases: int) -> str:
    if cases < FEWEST:
        return f"Too few cases ({cases}) for an interval. Use {FEW} or more."
    return f"Too few cases ({cases}) to rely on. Use {FEW} or more." if cases < FEW else ""

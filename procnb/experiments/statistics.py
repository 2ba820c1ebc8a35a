"""Means, paired differences and their 95 % intervals. A case is the unit, so its repeats are averaged first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

FEWEST = 5  # cases for an interval
FEW = 15  # below this, an interval is rough


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def mean(values: Sequence[float], is_binary: bool) -> Estimate:
    """For yes and no, two cases of each are added, as Agresti and Coull do."""
    return _estimate(values, [0.0, 0.0, 1.0, 1.0] if is_binary else [])


def difference(values: Sequence[float], is_binary: bool) -> Estimate:
    """Paired. For yes and no, one win and one loss are added, as Bonett and Price do."""
    return _estimate(values, [-1.0, 1.0] if is_binary else [])


def share(passes: int, tries: int) -> Estimate:
    """Wilson's interval, which holds up for a few tries too."""
    value, pull = passes / tries, 1.96**2 / tries
    centre, reach = value + pull / 2, math.sqrt(pull * value * (1 - value) + pull**2 / 4)
    low, high = (centre - reach) / (1 + pull), (centre + reach) / (1 + pull)
    return Estimate(value, low if passes else 0.0, high if passes < tries else 1.0)


def _estimate(values: Sequence[float], added: list[float]) -> Estimate:
    """What is added keeps the interval wide enough when nearly all cases agree. Its ends are the scale's."""
    value = fmean(values) if values else math.nan
    if len(values) < FEWEST or _are_equal(padded := [*values, *added]):
        return Estimate(value, math.nan, math.nan)
    from scipy.special import stdtrit

    size, centre = len(padded), fmean(padded)
    variance = math.fsum((one - centre) ** 2 for one in padded) / (size - 1)
    reach = float(stdtrit(size - 1, 0.975)) * math.sqrt(variance / size)
    low, high = min(value, centre - reach), max(value, centre + reach)
    return Estimate(value, max(added[0], low), min(added[-1], high)) if added else Estimate(value, low, high)


def _are_equal(values: Sequence[float]) -> bool:
    return math.isclose(min(values), max(values))


def caution(values: Sequence[float], is_binary: bool) -> str:
    """Why their interval is missing or rough, if it is."""
    if len(values) < FEWEST:
        return f"Too few cases ({len(values)}) for an interval. Use {FEW} or more."
    if not is_binary and _are_equal(values):
        return f"All {len(values):,} cases gave {values[0]:.3g}, so there is no spread to make an interval from."
    return f"Too few cases ({len(values)}) to rely on. Use {FEW} or more." if len(values) < FEW else ""

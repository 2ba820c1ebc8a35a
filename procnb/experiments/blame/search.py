"""A noisy binary search for the call after which a run can no longer succeed. It runs nothing itself.

At place k, the first k calls are kept. Each explanation is a shape over the places, between a high rate and a low
one: a drop at one call, a slope over many, or low all along. Forks update their odds by Bayes' rule.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

SURE = 0.9  # the probability at which a call is named, and that its range holds
SURE_OF_NONE = 0.95  # the same, for saying that no one call is to blame
MOST_AT_ONCE = 8
_HIGH = (0.15, 0.25, 0.4, 0.55, 0.7, 0.85, 0.97)
_LOW = {0.003: 0.45, 0.04: 0.35, 0.1: 0.15, 0.2: 0.05}
_RATES = [(high, low, odds) for high in _HIGH for low, odds in _LOW.items() if high > 3 * low]
_NARROWEST = 5  # calls in a slope

Shape = Literal["drop", "slope", "low"]
Array = np.ndarray[Any, np.dtype[Any]]


class Finding(NamedTuple):
    """`shape` is None while the evidence settles nothing. `between` is None if the chance may never have been high."""

    shape: Shape | None
    between: tuple[int, int] | None
    probability: float


class Search:
    def __init__(self, calls: int) -> None:
        self.calls = calls
        self.forks, self.passes = [0] * calls, [0] * calls  # by place
        shapes = _shapes(calls)
        self._heights = np.array([heights for _, heights, _ in shapes])
        self._falls = np.maximum(0, -np.diff(self._heights))
        self._is_slope = np.array([shape == "slope" for shape, _, _ in shapes])
        self._high, self._low, odds = map(np.array, zip(*_RATES, strict=True))
        self._odds = np.outer([prior for *_, prior in shapes], odds / odds.sum())

    def add(self, place: int, has_passed: bool) -> None:
        self.forks[place] += 1
        self.passes[place] += has_passed
        rates = self._low + np.outer(self._heights[:, place], self._high - self._low)
        odds = self._odds * (rates if has_passed else 1 - rates)
        self._odds = odds / odds.sum()

    def next_places(self, count: int) -> list[int]:
        """Those whose forks, taken together, are expected to tell most about the shape."""
        weights = self._odds.sum(axis=1)
        likely = weights > 1e-6
        odds, weights = self._odds[likely], weights[likely]
        high, low = (odds @ rates / weights for rates in (self._high, self._low))
        rates = low[:, None] + (high - low)[:, None] * self._heights[likely, :-1]
        noise = weights @ (_surprise(rates) + _surprise(1 - rates))
        outcomes, places = weights[None, :], []  # for each way that the forks so far may end, the odds of each shape
        for _ in range(min(count, MOST_AT_ONCE)):
            passing = outcomes @ rates
            spread = (_surprise(passing) + _surprise(outcomes.sum(axis=1)[:, None] - passing)).sum(axis=0)
            places.append(place := int(np.argmax((spread - noise).round(9))))
            outcomes = np.concatenate([outcomes * rates[:, place], outcomes * (1 - rates[:, place])])
        return places

    def finding(self) -> Finding:
        weights = self._odds.sum(axis=1)
        slope, low = float(weights[self._is_slope].sum()), float(weights[-1])
        if low >= SURE_OF_NONE:
            return Finding("low", None, low)
        drops = weights[: self.calls] + weights[self.calls : 2 * self.calls]
        call = int(np.argmax(drops))
        fails_after = call == self.calls - 1 or self.forks[call + 1] > self.passes[call + 1]
        if drops[call] >= SURE and self.passes[call] and fails_after:
            return Finding("drop", (call, call), float(drops[call]))
        falls = weights @ self._falls
        between = _narrowest_range(falls / falls.sum()) if any(self.passes) and low < 0.5 else None
        return Finding("slope", between, slope) if slope >= SURE and between else Finding(None, between, 0.0)


def _shapes(calls: int) -> list[tuple[Shape, Array, float]]:
    """Each with its height at every place, from 0 to 1, and its prior. The drops come first, and "low" last."""
    places = np.arange(calls + 1)
    level = [(places <= call) * 1.0 for call in range(calls)]
    # Each risk that a run survives raises its chance, until the call that dooms it.
    rising = [heights * 0.2 ** np.maximum(0, (call - places) / max(call, 4)) for call, heights in enumerate(level)]
    slopes, width = list[tuple[Array, float]](), _NARROWEST
    while width < 1.5 * calls and calls >= _NARROWEST:
        wide = min(width, calls)
        starts = np.unique(np.linspace(0, calls - wide, 1 + 3 * (calls - wide + 2) // wide).round())
        slopes += [(np.clip((start + wide - places) / wide, 0, 1), wide / len(starts)) for start in starts]
        width = width * 3 // 2
    total = sum(share for _, share in slopes)
    shapes: list[tuple[Shape, Array, float]] = [("drop", heights, 0.55 / calls) for heights in level]
    shapes += [("drop", heights, 0.1 / calls) for heights in rising]
    shapes += [("slope", heights, 0.2 * share / total) for heights, share in slopes]
    return [*shapes, ("low", places * 0.0, 0.15)]


def _surprise(chances: Array) -> Array:
    found: Array = -chances * np.log(np.maximum(chances, 1e-300))
    return found


def _narrowest_range(shares: Array) -> tuple[int, int]:
    """The first and last of the fewest neighbours that hold `SURE` of the whole."""
    sums = np.concatenate([[0], np.cumsum(shares)])
    ends = np.searchsorted(sums, sums[:-1] + SURE)
    ranges = [(end - first, sums[first] - sums[end], first) for first, end in enumerate(ends) if end < len(sums)]
    size, _, first = min(ranges)
    return first, first + int(size) - 1

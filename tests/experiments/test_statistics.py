"""On simulated scores with a known difference, an interval covers it about 95 % of the time."""

import numpy as np
import pytest
from scipy import stats

from procnb.experiments import statistics

TRIALS = 1500


def coverage(draw, estimate, truth, is_bool, repeats):
    rng = np.random.default_rng(7)
    found = [estimate(draw(rng).tolist(), is_bool, repeats) for _ in range(TRIALS)]
    return np.mean([one.low <= truth <= one.high for one in found])


@pytest.mark.parametrize(("cases", "repeats"), [(20, 1), (20, 3), (100, 1)])
@pytest.mark.parametrize(("a", "b"), [(0.5, 0.6), (0.7, 0.9), (0.85, 0.9), (0.3, 0.3)])
def test_yes_and_no(cases, repeats, a, b):
    def draw(rng):
        ease = rng.uniform(-0.1, 0.1, cases)
        return (rng.binomial(repeats, b + ease) - rng.binomial(repeats, a + ease)) / repeats

    assert 0.93 <= coverage(draw, statistics.difference, b - a, True, repeats) <= 0.985


def test_yes_and_no_when_few_cases_ever_differ():
    assert coverage(lambda rng: rng.binomial(1, 0.08, 20), statistics.difference, 0.08, True, 1) >= 0.93


@pytest.mark.parametrize("share", [0.5, 0.8, 0.95])
def test_a_mean_of_yes_and_no(share):
    assert 0.93 <= coverage(lambda rng: rng.binomial(1, share, 20), statistics.mean, share, True, 1) <= 0.99


def test_numbers_get_the_paired_t_interval():
    assert 0.935 <= coverage(lambda rng: rng.normal(0.3, 1, 20), statistics.difference, 0.3, False, 1) <= 0.965
    a, b = np.random.default_rng(1).normal(size=(2, 20))
    assert statistics.difference((b - a).tolist(), False, 1)[1:] == pytest.approx(
        stats.ttest_rel(b, a).confidence_interval()
    )

"""An interval covers the truth about 95 % of the time: by exact sums for yes and no, and else by simulation."""

import math

import numpy as np
import pytest
from scipy import stats

from procnb import Process
from procnb.experiments import statistics


@pytest.mark.parametrize("cases", [5, 10, 20, 50, 200])
def test_a_mean_of_yes_and_no_at_every_rate(cases):
    wins = np.arange(cases + 1)
    _, low, high = np.array([statistics.mean([1.0] * k + [0.0] * (cases - k), True) for k in wins]).T
    rates = np.linspace(0, 1, 1001)[:, None]
    covered = (stats.binom.pmf(wins, cases, rates) * ((low <= rates) & (rates <= high))).sum(axis=1)
    assert covered.min() >= 0.94
    assert cases < 20 or covered.mean() <= 0.98


@pytest.mark.parametrize("cases", [10, 20, 50])
def test_a_difference_of_yes_and_no_at_every_pair_of_rates(cases):
    counts = np.array([(up, down, cases - up - down) for up in range(cases + 1) for down in range(cases + 1 - up)])
    _, low, high = np.array([statistics.difference([1.0] * u + [-1.0] * d + [0.0] * t, True) for u, d, t in counts]).T
    covered = [
        stats.multinomial.pmf(counts, cases, np.array([up, down, 80 - up - down]) / 80)[
            (low <= (up - down) / 80) & ((up - down) / 80 <= high)
        ].sum()
        for down in range(0, 41, 4)
        for up in range(down, 81 - down)
    ]
    assert min(covered) >= 0.93
    assert cases < 20 or np.mean(covered) <= 0.98


def coverage(draw, estimate, truth, is_binary):
    rng = np.random.default_rng(7)
    found = [estimate(draw(rng).tolist(), is_binary) for _ in range(1500)]
    return np.mean([one.low <= truth <= one.high for one in found])


@pytest.mark.parametrize("likeness", [0.01, 1, 100], ids=["repeats agree", "in between", "repeats are independent"])
@pytest.mark.parametrize("rate", [0.03, 0.15, 0.5, 0.9])
@pytest.mark.parametrize("repeats", [3, 10])
def test_yes_and_no_with_repeats(repeats, rate, likeness):
    def draw(rng, rate=rate):
        return rng.binomial(repeats, rng.beta(likeness * rate, likeness * (1 - rate), 20)) / repeats

    assert coverage(draw, statistics.mean, rate, True) >= 0.93
    assert coverage(lambda rng: draw(rng) - draw(rng, 0.02), statistics.difference, rate - 0.02, True) >= 0.93


def test_numbers_get_the_paired_t_interval():
    assert 0.935 <= coverage(lambda rng: rng.normal(0.3, 1, 20), statistics.difference, 0.3, False) <= 0.965
    assert coverage(lambda rng: 1.0 + rng.binomial(4, 0.7, 20), statistics.mean, 3.8, False) >= 0.93
    a, b = np.random.default_rng(1).normal(size=(2, 20))
    assert statistics.difference((b - a).tolist(), False)[1:] == pytest.approx(
        stats.ttest_rel(b, a).confidence_interval()
    )


def trial_of(scorer, repeats=1):
    flow = Process("f").add_step("s", lambda n: n).on_event("start", "s")
    options = {"variants": {"a": {}, "b": {}}, "scorers": {"s": scorer}, "repeats": repeats, "progress": False}
    return flow.experiment(range(20), **options).wait()


def test_neither_repeats_that_agree_nor_zeros_and_ones_narrow_an_interval():
    trials = [trial_of(lambda result, kind=kind: kind(result > 0), n) for kind, n in ((bool, 1), (bool, 4), (int, 1))]
    found = {(*one.summary().loc["a", ["s_low", "s_high"]], one.compare("a", "b").high["s"]) for one in trials}
    [(low, high, gap)] = found
    assert (low < 0.76, high, gap > 0.1) == (True, 1, True)


def test_other_scores_that_are_all_equal_get_a_note_and_no_interval():
    trial = trial_of(lambda: 0.7, repeats=3)
    summary, compared = trial.summary().loc["a"], trial.compare("a", "b").loc["s"]
    assert (math.isnan(summary.s_low), math.isnan(compared.high)) == (True, True)
    assert "All 20 cases gave 0.7" in summary.note
    assert "no spread" in compared.note

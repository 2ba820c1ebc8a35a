"""The search alone, against runs whose chance of success at each place is known."""

import random
from functools import cache
from statistics import median

import pytest

from procnb.experiments.blame.search import Search


def searched(calls, chance, dice, at_once=4):
    search = Search(calls)
    while sum(search.forks) < 60 and not search.finding().shape:
        for place in search.next_places(at_once):
            search.add(place, dice.random() < chance(place))
    return search.finding(), sum(search.forks)


@cache
def planted(calls, trials, at_once=4):
    dice = random.Random(26)
    places = [0, calls - 1] * 5 + [dice.randrange(calls) for _ in range(trials - 10)]
    return [(at, *searched(calls, lambda k, at=at: 0.6 if k <= at else 0.05, dice, at_once)) for at in places]


@pytest.mark.parametrize("at_once", [1, 4])
def test_it_names_a_planted_call_and_seldom_another(at_once):
    trials = planted(20, 200, at_once)
    named = [found.between == (at, at) for at, found, _ in trials if found.shape == "drop"]
    assert named.count(True) >= 150
    assert named.count(False) <= 20
    assert sum(bool(found.between and found.between[0] <= at <= found.between[1]) for at, found, _ in trials) >= 180


def test_five_times_the_calls_take_at_most_twice_the_forks():
    few, many = planted(20, 200, 4), planted(100, 40)
    assert median(forks for *_, forks in many) <= min(2 * median(forks for *_, forks in few), 59)
    assert sum(found.shape == "drop" and found.between == (at, at) for at, found, _ in many) > 20


@pytest.mark.parametrize("calls", [1, 2, 20, 100])
def test_a_run_that_always_fails_has_no_call_to_blame(calls):
    found, _ = searched(calls, lambda _: 0, random.Random(0))
    assert (found.shape, found.between) == ("low", None)


def test_a_few_lucky_forks_seldom_get_a_call_named():
    dice = random.Random(1)
    assert sum(searched(20, lambda _: 0.05, dice)[0].shape == "drop" for _ in range(200)) <= 10


def test_a_chance_that_drains_away_is_told_from_a_drop():
    dice = random.Random(2)
    shapes = [searched(20, lambda k: 0.9 * (1 - k / 20), dice)[0].shape for _ in range(100)]
    assert shapes.count("slope") >= 75
    assert shapes.count("drop") <= 10


def test_a_call_is_not_named_without_a_pass_before_it_and_a_failure_after_it():
    search = Search(3)
    for _ in range(40):
        search.add(1, True)
    assert search.finding()[:2] == (None, (1, 2))
    for _ in range(6):
        search.add(2, False)
    assert search.finding()[:2] == ("drop", (1, 1))

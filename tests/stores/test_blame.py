"""Blame keeps its forks in every store, and goes on from them."""

from procnb import Timeline
from tests.blame.agents import Model, blamed, talker


def test_a_verdict_is_found_again_for_nothing_after_a_restart(durable_location):
    flow = talker(model := Model(planted=1, luck=0.9), 3)
    with Timeline(durable_location, prices={"scripted": (1, 1)}) as timeline:
        run = model.spoil(flow, timeline=timeline, thread="t")
        first = blamed(run, max_concurrency=1)
        assert (first.call, model.count > 0) == (run.calls[1], True)
        paid, table = model.count, first.table
    with Timeline(durable_location, prices={"scripted": (1, 1)}) as timeline:
        run = flow.start(timeline=timeline, thread="t", restore=True).wait()
        again = blamed(run, max_concurrency=1)
        assert (again.call, again.table.equals(table), model.count) == (run.calls[1], True, paid)

"""Blame keeps its forks in every store, and takes the runs of every format."""

import shutil

import pytest

from procnb import Timeline
from tests.blame.agents import Model, blamed, talker
from tests.fixtures.make_format_2 import desk
from tests.fixtures.opening import HERE
from tests.values.samples import added_in_format_2, every_type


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


@pytest.mark.parametrize("ended_in", ["format 2", "today's format"])
def test_a_run_of_format_2_is_blamed(tmp_path, ended_in):
    """Its model always says the same, so no fork can pass."""
    every_type(), added_in_format_2()  # that loads their classes
    with Timeline(shutil.copy(HERE / "format_2.duckdb", tmp_path)) as timeline:
        thread = timeline.thread("desk")
        if ended_in == "format 2":
            thread.switch_branch("open")
        run = desk(done := []).restore(thread)
        if ended_in != "format 2":
            run.resume(False)
        verdict = blamed(run.wait(), lambda result: result[3], max_forks=6)
        assert (verdict.outcome, set(done)) == ("unsure", {"model"})

"""The table of branches, and the rows of two tables that are compared."""

import random
import re
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from procnb import Process, ProcnbError, views
from procnb.render.table_changes import differing_cells
from procnb.values import MISSING, freeze
from procnb.views import actions
from tests.views.shown import html, words


def branched(*results):
    """A branch for each result. That of an exception fails."""

    def answer(ctx):
        if isinstance(result := results[ctx["n"]], Exception):
            raise result
        return result

    run = Process("p").add_step("answer", answer).on_event("start", "answer").run(context={"n": 0})
    for n in range(1, len(results)):
        with suppress(ProcnbError):
            run.fork(f"b{n}", at=run.thread.entries()[0], context={"n": n}).wait()
    return run


def listed(run, *order):
    view = views.BranchExplorer(run)
    if order:
        actions.sort(view._session.focus, order, None)
    return re.findall('data-outcome="(.*?)"', html(view))


def test_each_field_has_a_column_and_those_that_differ_come_first():
    run = branched({"unit": "kg", "score": {"all": 1}, "<b>": "<i>"}, {"unit": "kg", "score": {"all": 0.5}})
    shown = words(views.BranchExplorer(run)._p_outcomes)
    assert shown.endswith("Status score.all <b> unit main ✓ completed 1 <i> kg b1 main #1 ✓ completed 0.5 kg")


def test_numbers_sort_as_numbers_and_what_has_no_value_comes_last():
    run = branched({"x": 10}, {"x": float("nan")}, {"x": Decimal("9.5")}, ValueError("no"), {"x": -2}, {"x": "text"})
    assert listed(run, ".x", False) == ["b4", "b2", "main", "b5", "b1", "b3"]
    assert listed(run, ".x", True) == ["b5", "main", "b2", "b4", "b1", "b3"]
    assert listed(run, "status", False)[0] == "b3"


def test_a_failed_branch_is_never_left_out():
    run = branched(0, ValueError("early"), *range(2, 15), ValueError("late"))
    assert listed(run) == ["main", *(f"b{n}" for n in range(1, 12)), "b15"]
    assert listed(run, "branch", True)[:3] == ["main", "b15", "b14"]
    assert listed(run, "branch", True)[-1] == "b1"
    assert "ValueError: early" in views.Dashboard(run.thread.timeline)._p_threads


def changes(old, new):
    found = differing_cells("t", "changed", freeze(old), freeze(new))
    return [(path, "added" if a is MISSING else "removed" if b is MISSING else "changed") for path, _, a, b in found]


@pytest.mark.parametrize("seed", range(6))
def test_a_dropped_row_is_one_change(seed):
    chance = random.Random(seed)
    old = pd.DataFrame({"id": range(100, 130), "tags": [[n % 3] for n in range(30)], "x": [np.nan, 1.0, 1.0] * 10})
    row = chance.randrange(29)
    new = old.drop(row).reset_index(drop=True)
    for pair in ((old, new), (old, old.drop(row)), (old["id"], new["id"])):
        assert changes(*pair) == [(f"t.loc[{row}]", "removed")]
    assert changes(new, old) == [(f"t.loc[{row}]", "added")]
    assert changes(old[["id", "x"]].to_numpy(), new[["id", "x"]].to_numpy()) == [(f"t[{row}]", "removed")]

    new.loc[row, "x"] = 7.0  # the row that took its place
    assert changes(old, new) == [(f"t.loc[{row}]", "removed"), (f"t['x'].loc[{row}]", "changed")]
    assert changes(old, new.assign(x=5.0))[:2] == [(f"t.loc[{row}]", "removed"), ("t['x'].loc[0]", "changed")]

"""Every release must open and resume these. `format_2.read.json` is what release 0.2.0 read from each."""

import json

import pytest

from procnb import Timeline, testing
from tests.fixtures.make_format_2 import DOCUMENT, desk
from tests.fixtures.opening import HERE, as_read, location_of
from tests.values.samples import added_in_format_2, assert_identical, every_type

THEN = json.loads((HERE / "format_2.read.json").read_text())


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "postgres", "redis", "jsonl"])
def test_it_reads_as_it_did_and_resumes_with_no_call_made_again(kind, request, tmp_path):
    values, log = [every_type(), added_in_format_2()], []  # first, since that loads the classes
    with Timeline(location_of(2, kind, request, tmp_path)) as timeline:
        assert as_read(timeline) == THEN["duckdb" if kind == "jsonl" else kind]
        run = desk(log).run("潮汐", timeline=timeline, thread="desk", restore=True)
        assert_identical(run.context["values"], values)
        assert (run.context["rules"], run.context["window"][-1], len(run.context["index"])) == (
            DOCUMENT,
            "the newest",
            100,
        )
        run.resume(True)
        assert run.wait().result == ("It came broken.", "It came broken.", "paid 30", True)
        assert (log, run.branch, run.usage.reused, run.context["order"]) == ([], "main", 2, "潮汐")
        if kind != "jsonl":
            assert timeline.experiment("sums").table.even.tolist() == [1, 0, 1, 0]
            assert timeline.sql("SELECT sum(score) FROM scores").iat[0, 0] == 2


def test_its_export_replays():
    assert testing.replay(desk(log := []), HERE / "format_2.jsonl").pause_reason == "Close the ticket?"
    assert log == []

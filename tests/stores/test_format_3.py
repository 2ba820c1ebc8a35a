"""Every release must open and resume these. `format_3.read.json` is what release 0.3.0 read from each."""

import json

import pytest

from procnb import Timeline, testing
from tests.fixtures.make_format_3 import DONE, SECRET, desk, experiment, values
from tests.fixtures.opening import HERE, as_read, location_of
from tests.values.samples import assert_identical

THEN = json.loads((HERE / "format_3.read.json").read_text())
RESULT = ("delivered", "heavy", "larger read heavy", "larger read Again", "sent", "paid 20", True)


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "postgres", "redis", "jsonl"])
def test_it_reads_as_it_did_and_resumes_with_its_edits_and_no_call_made_again(kind, request, tmp_path):
    expected = values()  # first, since that loads the classes
    DONE.clear()
    with Timeline(location_of(3, kind, request, tmp_path)) as timeline:
        thread = timeline.thread("desk")
        if kind == "jsonl":  # its secret is masked
            assert as_read(timeline)["branches"] == THEN["duckdb"]["branches"]
        else:
            assert as_read(timeline) == THEN[kind]
        run = desk().restore(thread.entries("edited")[-1]).wait()
        assert_identical(run.context["values"], expected)
        run.resume(True)
        assert (run.wait().result, run.branch, DONE) == (RESULT, "edited", [])
        assert {call.edited for call in run.calls} == {None, "result", "request", "arguments"}
        assert run.calls[1].parent.name == "look_up"
        assert SECRET not in thread.export_jsonl(tmp_path / "desk.jsonl").read_text()
        if kind != "jsonl":
            table = experiment(timeline).table
            assert (table.loud.tolist(), set(table.change), table.good[0], DONE) == ([0, 1, 0, 1], {"same"}, 1, [])


def test_a_fork_at_one_of_its_calls_pays_only_for_that_call_and_the_next(request, tmp_path):
    values()
    DONE.clear()
    with Timeline(location_of(3, "duckdb", request, tmp_path)) as timeline:
        fork = desk().restore(timeline.thread("desk").calls("main")[3]).wait()
        assert (fork.status, DONE) == ("paused", ["model", "model"])


def test_its_export_replays():
    DONE.clear()
    assert testing.replay(desk(), HERE / "format_3.jsonl", ignore=["context.password"]).status == "paused"
    assert DONE == []

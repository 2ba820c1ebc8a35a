"""Runs that a release left at a question go on, and nothing that they had done is done again."""

import shutil

import pytest

from procnb import Timeline
from tests.fixtures.make_format_2_paused import DONE, flows
from tests.fixtures.opening import HERE

ENDS = {  # the result when every answer is yes, and what is still to be done for it
    "agent": (["broken", "sent to ann", "paid 30"], ["pay", "model"]),
    "library": (["broken", "sent to ann", "paid 30"], ["pay", "model"]),
    "till": (("A1", "A1 owes 15", True, 6), []),
    "twice": ((("paid 5", True), ("paid 5", True)), []),
    "samples": (("Reply 3", True), []),
    "again": (("paid 5", True), []),
    "map": ([("paid 5", True)] * 2, []),
    "later": (("paid 5", True), []),
}
pytestmark = [pytest.mark.parametrize("name", ENDS), pytest.mark.parametrize("format", [2, 3])]


@pytest.fixture
def run(format, name, tmp_path):
    flow, data = flows()[name]
    DONE.clear()
    with Timeline(shutil.copy(HERE / f"format_{format}_paused.duckdb", tmp_path)) as timeline:
        yield flow.start(data, timeline=timeline, thread=name, restore=True).wait()


def agreed(run):
    """Say yes to the end. Gives the questions that procnb put, to which yes means "skip it"."""
    doubts = []
    while run.wait().status == "paused":
        pause = run.pauses[0]
        doubts += [] if pause.reason in ("Refund?", "Again?", "Close?") else [pause.reason]
        run.resume(f"1. {pause.data['earlier']}" if "Which" in pause.reason else True, pause=pause)
    run.raise_for_status()
    return doubts


def fired(calls):
    return [one for one in calls if one in ("pay", "email", "charge")]


def test_a_restore_repeats_no_call_and_a_rerun_then_fires_nothing(run, name):
    result, left = ENDS[name]
    assert (agreed(run), run.result, run.branch, DONE) == ([], result, "main", left)
    for again in (lambda: run.rerun("work"), lambda: run.fork(at=run.thread.entries("main")[0])):
        agreed(again())
        assert fired(DONE) == fired(left)


def test_a_fork_at_the_question_repeats_no_call(run, name):
    result, left = ENDS[name]
    fork = run.fork()
    assert (agreed(fork), fork.result, DONE) == ([], result, left)


def test_a_fork_at_an_old_call_reuses_those_before_it_and_fires_nothing(run, name):
    last = [call for call in run.calls if call.status == "done"][-1]
    fork = run.fork(at=last)
    agreed(fork)
    is_model_of_a_map = name == "map" and DONE == ["model"]  # the other item's call may have overlapped it
    assert is_model_of_a_map or ["model"] * (last.kind == "model") + ENDS[name][1] == DONE


def test_a_rerun_before_any_answer_fires_nothing(run, name):
    agreed(run.rerun("work"))
    assert fired(DONE) == fired(ENDS[name][1])

"""The threads that write and draw take turns while a run is busy, and none of them is shut out for good."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from procnb import Process, Timeline, turns
from procnb.views import painter

FOREVER = 600


@pytest.fixture(autouse=True)
def busy(monkeypatch):
    monkeypatch.setattr(turns, "_turn", threading.Lock())
    monkeypatch.setattr(turns, "busy", {"a run"})


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as pool:
        yield pool


def take_turn(patience):
    with turns.turn(patience):
        return "went ahead"


def test_a_second_thread_waits_for_the_first(pool):
    with turns.turn(FOREVER):
        second = pool.submit(take_turn, FOREVER)
        assert not wait([second], 0.2).done
    assert second.result(10) == "went ahead"


def test_nobody_waits_once_no_run_is_busy(pool):
    with turns.turn(FOREVER):
        second = pool.submit(take_turn, FOREVER)
        turns.busy.clear()
        assert second.result(10) == "went ahead"


def test_a_thread_out_of_patience_goes_ahead_and_leaves_the_turn_with_its_holder(pool):
    with turns.turn(FOREVER):
        assert pool.submit(take_turn, 0.01).result(10) == "went ahead"
        third = pool.submit(take_turn, FOREVER)
        assert not wait([third], 0.2).done


def test_a_redraw_waits_for_its_turn_but_a_click_does_not(monkeypatch):
    monkeypatch.setattr(painter, "LONGEST_REST", FOREVER)
    views, drawn, clicked = painter.Painter("test", 0), threading.Event(), threading.Event()
    with turns.turn(FOREVER):
        views.soon(drawn.set)
        assert not drawn.wait(0.2)
        views.now(clicked.set)
        assert clicked.wait(10)
        assert drawn.wait(10)


def test_a_run_is_saved_and_settles_while_a_redraw_hangs(tmp_path):
    flow = Process("one").add_step("work", lambda item: item).on_event("start", "work")
    with Timeline(tmp_path / "t.duckdb") as timeline, turns.turn(FOREVER):
        run = flow.start(1, timeline=timeline).wait(10)
        assert (timeline._queue.waiting, run.thread.latest().data.status) == (0, "completed")


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_process_does_not_wait_for_its_parents_threads():
    with turns.turn(FOREVER):
        if not (child := os.fork()):
            os._exit(turns._turn.locked())
    assert os.waitpid(child, 0)[1] == 0

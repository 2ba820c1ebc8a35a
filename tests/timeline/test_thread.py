"""What the model does not cover: errors, tables, values, automatic pruning, and runs."""

import datetime as dt
import threading
import time

import pytest

from procnb import InvalidState, NotFound, NotSaved, Placeholder, RestoreError, Timeline
from tests.timeline.flows import counter, question
from tests.values.samples import Point


@pytest.fixture
def thread():
    return Timeline().thread("t")


def test_an_empty_thread(thread):
    assert (thread.latest(), thread.position, thread.go_back(), thread.go_forward()) == (None,) * 4
    assert (thread.entries(), thread.entries("main"), thread.branches(), thread.prune()) == ([], [], [], 0)
    assert thread.history().empty
    assert thread.timeline.threads() == []


def test_an_entry_is_a_copy(thread):
    data = {"items": [1]}
    entry = thread.save(data, meta=data)
    data["items"].append(2)
    entry.data["items"].append(3)
    assert entry.data == entry.meta == thread.load(entry).data == {"items": [1]}
    assert entry == thread.load(entry.id)
    assert abs(entry.created_at - dt.datetime.now(dt.UTC)) < dt.timedelta(minutes=5)


def test_what_is_not_there(thread):
    other = thread.timeline.thread("other").save(1)
    thread.save(1)
    for call in (thread.load, thread.goto, thread.lineage, thread.delete, lambda at: thread.create_branch("b", at)):
        for entry in (other, "潮'\0"):
            with pytest.raises(NotFound, match="has no entry"):
                call(entry)
    for call in (thread.switch_branch, thread.entries, thread.history):
        with pytest.raises(NotFound, match="Did you mean 'main'"):
            call("mian")


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda thread: thread.load(1), TypeError),
        (lambda thread: thread.save(1, meta="note"), TypeError),
        (lambda thread: thread.go_back(-1), ValueError),
        (lambda thread: thread.entries(limit=1.5), TypeError),
        (lambda thread: thread.prune(-1), ValueError),
        (lambda thread: thread.create_branch(""), ValueError),
        (lambda thread: thread.timeline.thread("a\0"), ValueError),
        (lambda thread: Timeline(durability="synch"), ValueError),
        (lambda thread: Timeline(keep_last=0), ValueError),
    ],
)
def test_bad_arguments(thread, call, error):
    with pytest.raises(error, match=r"must be|is given as|Did you mean"):
        call(thread)


def test_moves_stop_at_the_ends(thread):
    first, last = thread.save(1), thread.save(2)
    assert (thread.go_back(10**30), thread.go_forward(10**30)) == (first, last)
    assert (thread.entries(limit=0), thread.entries(limit=10**30)) == ([], [first, last])


def test_a_closed_timeline():
    with Timeline() as timeline:
        thread = timeline.thread("t")
    timeline.close()
    for call in (thread.latest, lambda: thread.save(1), timeline.threads):
        with pytest.raises(InvalidState, match="closed"):
            call()


def test_diff(thread):
    a = thread.save({"messages": ["hi"], "n": 1, "a b": None, "at": Point(1)})
    b = thread.save({"messages": ["hi", (2,)], "n": True, "at": Point(1, 2)})
    assert thread.diff(a, b.id).values.tolist() == [
        ["messages[1]", "added", None, (2,)],
        ["n", "changed", 1, True],
        ["['a b']", "removed", None, None],
        ["at.y", "changed", 0, 2],
    ]
    assert list(thread.diff(a, a)) == ["path", "change", "before", "after"]
    assert thread.diff(a, a).empty


def test_the_history_and_diff_of_a_run():
    thread = counter(2).run().thread
    history = thread.history()
    assert " ".join(history) == "id parent_id branch version created_at reason step status duration_ms changed"
    assert history.iloc[1][["reason", "step", "changed"]].tolist() == ["step_done", "count", ["context.seen"]]
    assert history.created_at[0] == thread.entries()[0].created_at
    assert ["context.seen[1]", "added", None, 2] in thread.diff(history.id[1], history.id[2]).values.tolist()


def test_saves_from_several_threads_form_one_line(thread):
    def work(name):
        for n in range(10):
            thread.timeline.thread("t").save([name, n])

    workers = [threading.Thread(target=work, args=[name]) for name in "abc"]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    assert sorted(entry.data for entry in thread.lineage(thread.latest())) == [[x, n] for x in "abc" for n in range(10)]


@pytest.mark.parametrize("durability", ["batch", "sync"])
def test_keep_last_prunes_a_run_as_it_goes(tmp_path, durability):
    timeline = Timeline(tmp_path / "t.duckdb", keep_last=3, durability=durability)
    counter(50).run(timeline=timeline, thread="t")
    entries = timeline.thread("t").entries()
    assert len(entries) == 3
    assert entries[0].parent_id is None
    assert entries[-1].data.context["seen"] == list(range(1, 51))


def test_a_run_whose_last_entry_was_deleted_stays_on_its_branch():
    run = question().run()
    run.thread.delete(run.thread.latest())
    run.resume("yes")
    assert run.wait().branch == "main"
    assert run.thread.lineage(run.thread.latest()) == run.thread.entries()
    assert run.thread.latest().data.context["answer"] == "yes"


def test_a_batch_is_written_with_nobody_asking(tmp_path):
    timeline, gate = Timeline(tmp_path / "t.duckdb"), threading.Event()
    flow = question()
    flow.step(on="start", name="slow")(lambda: gate.wait(60))
    run, deadline = flow.start(timeline=timeline, thread="t"), time.monotonic() + 60
    while not timeline._queue.reader("t").rows():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert run.status == "running"
    gate.set()
    run.wait()


def test_a_file_keeps_only_the_repr_of_an_unknown_object(tmp_path):
    timeline, client = Timeline(tmp_path / "t.duckdb"), threading.Lock()
    with pytest.warns(NotSaved, match=r"data\.clients\[0\].*resources="):
        timeline.thread("t").save({"clients": [client]})
    assert isinstance(timeline.thread("t").latest().data["clients"][0], Placeholder)
    with pytest.warns(NotSaved, match=r"count.*context\.client.*resources=") as caught:
        run = counter(3, lambda n, ctx: ctx.__setitem__("client", client)).run(timeline=timeline, thread="run")
    assert [one.category for one in caught].count(NotSaved) == 1
    assert run.context["client"] is client
    with pytest.raises(RestoreError, match=r"context\.client"):
        counter(3).restore(timeline.thread("run").entries()[1])

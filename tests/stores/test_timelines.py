"""The public API does the same on every store."""

import datetime as dt
import random
from decimal import Decimal

import pandas as pd
import pytest

from procnb import NotFound, Pause, Process, Timeline, tool

VIEWS = ["entries", "branches", "activations", "events", "tool_calls"]


@pytest.fixture
def timeline(location):
    with Timeline(location) as opened:
        yield opened


def review():
    flow = Process("review")

    @tool
    def look_up(topic):
        return f"{topic}!"

    @flow.step(on="start")
    def draft(topic, ctx):
        ctx.append("notes", "草稿\0")
        return look_up(topic)

    @flow.step(on=draft)
    def approve(text):
        return Pause("Publish?", data=text, expects=bool)

    @approve.on_resume
    def decide(answer, ctx):
        ctx["published"] = answer and ctx.pause.data

    return flow


def data(entries):
    return [entry.data for entry in entries]


def test_saving_moving_and_branching(timeline):
    thread = timeline.thread("t")
    assert (thread.latest(), thread.position, thread.entries(), timeline.threads()) == (None, None, [], [])
    a, b, c = (thread.save({"n": n}, meta={"by": n}) for n in range(3))
    assert (thread.load(b.id), thread.load(b).meta, thread.latest()) == (b, {"by": 1}, c)
    assert (thread.go_back(5), thread.go_forward(), thread.position) == (a, b, b)
    d = thread.save({"n": 9})
    assert (d.branch, d.parent_id, d.version, thread.current_branch) == ("main-2", b.id, 3, "main-2")
    assert thread.lineage(d) == [a, b, d]
    assert thread.entries("main", limit=2) == [b, c]
    assert list(thread.history().id) == [a.id, b.id, c.id, d.id]
    assert thread.diff(c, d)[["before", "after"]].values.tolist() == [[2, 9]]
    thread.create_branch("idea", at=a)
    assert (thread.switch_branch("idea"), thread.goto(c), thread.current_branch) == (a, c, "main")
    branches = [(each.name, each.fork_point, each.head) for each in thread.branches()]
    assert branches == [("main", None, c.id), ("main-2", b.id, d.id), ("idea", a.id, None)]
    thread.delete(b)
    assert data(thread.lineage(d)) == [{"n": 0}, {"n": 9}]
    assert thread.load(c).data == {"n": 2}
    for missing in b, "\0", "' OR 1=1 --":
        with pytest.raises(NotFound):
            thread.load(missing)


def test_values_come_back(timeline):
    values = ["a\0b", "\ud800 \udfff", "潮汐 🌊", "\\N\t\\.\r\n", b"\0\xff", 2**80, float("inf"), Decimal("1.10")]
    values += [{"\0": (1, {2})}, {"\ud800": None}, dt.datetime(2020, 1, 1, tzinfo=dt.UTC), "x" * 3_000_000]
    thread = timeline.thread("t")
    for value in values:
        thread.save(value, meta={"same": value})
    assert [(entry.data, entry.meta["same"]) for entry in thread.entries()] == [(value, value) for value in values]
    assert len(timeline.sql("SELECT meta FROM entries")) == len(values)


def test_odd_names_stay_apart(timeline):
    long = "".join(chr(code) for code in random.Random(1).choices(range(0x4E00, 0x9FA0), k=3000))
    names = ["a", "A", "a ", "a:b", "rows:a", "{a}*", "'; DROP TABLE x; --", "%s ?", "线 程", "a\n\\b", "1", "01"]
    names += [long, long + "!", long[:200]]
    branched = timeline.thread("branched")
    root = branched.save("root")
    for name in names:
        timeline.thread(name).save(name)
        branched.create_branch(name, at=root)
        branched.switch_branch(name)
        branched.save(name)
    assert timeline.threads() == sorted([*names, "branched"])
    for name in names:
        assert data(timeline.thread(name).entries()) == data(branched.entries(name)) == [name]


def test_jsonl_moves_a_thread_in_and_out_and_sql_sees_the_same(timeline, tmp_path):
    home = Timeline()
    run = review().run("tides", timeline=home, thread="demo")
    fork = run.fork("rejected")
    fork.resume(False)
    fork.wait()
    exported = run.thread.export_jsonl(tmp_path / "out.jsonl")
    moved = timeline.import_jsonl(exported)
    for view in VIEWS:
        sql = f"SELECT * FROM {view} ORDER BY ALL"
        assert len(home.sql(sql))
        pd.testing.assert_frame_equal(timeline.sql(sql), home.sql(sql))
    assert moved.export_jsonl(tmp_path / "back.jsonl").read_bytes() == exported.read_bytes()
    restored = review().restore(moved).wait()
    restored.resume(True)
    assert restored.wait().context["published"] == "tides!"


def test_sql_follows_every_change(timeline):
    def versions():
        return timeline.sql("SELECT thread, version FROM entries WHERE version >= ? ORDER BY ALL", [1]).values.tolist()

    assert versions() == []
    first = timeline.thread("a").save(1)
    assert versions() == versions() == [["a", 1]]
    timeline.thread("a").save(2)
    timeline.thread("b").save(1)
    assert versions() == [["a", 1], ["a", 2], ["b", 1]]
    timeline.thread("a").delete(first)
    assert versions() == [["a", 2], ["b", 1]]
    with pytest.raises(ValueError, match="SELECT"):
        timeline.sql("DELETE FROM entries")


@pytest.mark.parametrize("durability", ["batch", "sync"])
def test_a_paused_run_is_restored(durable_location, durability):
    with Timeline(durable_location, durability=durability) as timeline:
        run = review().run("tides", timeline=timeline, thread="demo")
        assert run.status == "paused"
        run.stop()
        run.wait()
        paused = timeline.thread("demo").history().query("status == 'paused'").id.iloc[-1]
    del run, timeline
    with Timeline(durable_location, durability=durability) as timeline:
        run = review().restore(timeline.thread("demo").load(paused)).wait()
        run.resume(True)
        assert dict(run.wait().context) == {"notes": ["草稿\0"], "published": "tides!"}
        assert timeline.sql("SELECT count(*) AS n FROM activations WHERE step = 'draft'").n[0] == 1


def test_sync_has_stored_each_step_before_the_next(durable_location):
    flow, seen = Process("count"), []
    with Timeline(durable_location, durability="sync") as timeline:

        @flow.step(on="start")
        def count(n, ctx):
            seen.append(timeline._queue.reader("t").count(step="count"))  # a reader does not flush
            if n:
                ctx.emit("start", n - 1)

        flow.run(4, timeline=timeline, thread="t").raise_for_status()
    assert seen == [0, 1, 2, 3, 4]


def test_keep_last_prunes_and_compact_spares_the_rest(location):
    with Timeline(location, keep_last=3) as timeline:
        thread = timeline.thread("t")
        for n in range(8):
            thread.save(list(range(n)))
        assert data(thread.entries()) == [list(range(n)) for n in (5, 6, 7)]
        assert thread.prune(keep_last=2) == 1
        timeline.compact()
        thread.save("after")
        assert data(thread.entries()) == [list(range(6)), list(range(7)), "after"]

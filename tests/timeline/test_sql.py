import json
import random
import shutil
from unittest import mock

import duckdb
import pytest

import procnb
from procnb import Pause, Process, Timeline, clock
from procnb.timeline import chain
from procnb.values import encoder, freeze
from tests.timeline.flows import counter
from tests.values.samples import Point, evolved


def canonical(text):
    """Keys may come in any order, but 1 is not 1.0."""
    return json.dumps(json.loads(text), sort_keys=True)


def as_json(value):
    return canonical(encoder()(freeze(value)))


@pytest.fixture(scope="module")
def review(tmp_path_factory):
    flow = Process("review")

    @procnb.tool
    def search(query):
        return {"hits": [query, "潮"]}

    @flow.step(on="start", retries=1, backoff=0)
    async def draft(topic, ctx):
        if ctx.attempt == 1:
            raise ValueError("flaky")
        print("drafting")
        ctx.append("messages", {"role": "user", "content": topic})
        ctx.emit("drafted", {"words": 3})
        return Point(search(topic))

    @flow.step(on=draft)
    async def approve(note):
        return Pause("Publish?", expects=bool)

    path = tmp_path_factory.mktemp("sql") / "review.duckdb"
    with Timeline(path.with_stem("live")) as timeline:
        fork = flow.run("tides", timeline=timeline, thread="demo").fork("yes")
        fork.resume(True)
        fork.wait()
        timeline.thread("notes").save({"a": 1}, meta={"by": "me"})
        timeline.compact()
    return shutil.copy(path.with_stem("live"), path)  # the paused run is stopped later, and records that


@pytest.fixture(params=["timeline", "connect", "use"])
def rows(request, review):
    if request.param == "timeline":
        yield lambda sql: [tuple(row) for row in Timeline(review).sql(sql).values.tolist()]
        return
    with duckdb.connect(review, read_only=True) if request.param == "connect" else duckdb.connect() as connection:
        if request.param == "use":
            connection.execute(f'ATTACH \'{review}\' AS "any name" (READ_ONLY); USE "any name"')
        yield lambda sql: connection.execute(sql).fetchall()


def test_the_views(rows):
    assert rows("SELECT meta->>'by', version FROM entries WHERE thread = 'notes'") == [("me", 1)]
    assert rows("SELECT step FROM entries WHERE list_contains(changed, 'context.messages')") == [("draft",)]
    assert rows("SELECT name, is_current FROM branches WHERE thread = 'demo'") == [("main", True), ("yes", False)]
    assert rows("SELECT step, status, attempt, branch FROM activations ORDER BY started_at") == [
        ("draft", "retrying", 1, "main"),
        ("draft", "done", 2, "main"),
        ("approve", "paused", 1, "main"),
        ("approve", "done", 1, "yes"),
    ]
    assert rows(
        """SELECT inputs->>'topic', result->>'$.x.hits[1]', output, duration_ms >= 0, contains(source, 'def draft')
        FROM activations WHERE step = 'draft' AND status = 'done'"""
    ) == [("tides", "潮", "drafting\n", True, True)]
    assert rows("SELECT error->>'reason' FROM activations WHERE error IS NOT NULL") == [("flaky",)]
    assert rows("SELECT answer::BOOLEAN FROM activations WHERE answer IS NOT NULL") == [(True,)]
    assert rows("SELECT source, type, data.words::INT FROM events WHERE name = 'drafted'") == [("draft", "public", 3)]
    assert rows("SELECT step, tool, arguments->>'query', result->>'$.hits[0]' FROM tool_calls") == [
        ("draft", "search", "tides", "tides")
    ]
    assert rows(
        """SELECT context_at(head)->>'$.messages[#-1].content', data_at(head)->>'status'
        FROM branches WHERE thread = 'demo' ORDER BY name"""
    ) == [("tides", "paused"), ("tides", "completed")]


def test_the_views_under_an_alias(review):
    with duckdb.connect() as connection:
        connection.execute(f"CREATE TABLE procnb_rows (decoy INT); ATTACH '{review}' AS theirs (READ_ONLY)")
        for view in ("entries", "branches", "activations", "events", "tool_calls"):
            assert connection.execute(f"FROM theirs.{view}").fetchall()
        found = connection.execute(
            """SELECT context->>'$.messages[0].content', data->>'status' FROM theirs.contents
            WHERE entry_id = (SELECT head FROM theirs.branches WHERE name = 'yes')"""
        )
        assert found.fetchall() == [("tides", "completed")]


@pytest.mark.parametrize("seed", range(4))
def test_data_at_agrees_with_every_entry(monkeypatch, seed):
    monkeypatch.setattr(chain, "KEYFRAME_FLOOR", 3000)
    dice, timeline = random.Random(seed), Timeline()
    thread, data = timeline.thread("t"), {"context": {}}
    for _ in range(70):
        for _ in range(dice.randint(1, 3)):
            whole = dice.random() < 0.1 or not isinstance(data, dict) or "context" not in data
            data = evolved(data, dice) if whole else data | {"context": evolved(data["context"], dice)}
        entry = thread.save(data)
        if not isinstance(data, dict) or "context" not in data:
            data = {"context": {}}
        elif dice.random() < 0.05:
            data = thread.go_back(3).data
        elif dice.random() < 0.05 and entry.parent_id:
            thread.delete(entry.parent_id)
    found = timeline.sql("SELECT data_at(id), coalesce(context_at(id), '\"none\"') FROM entries ORDER BY seq")
    for entry, (whole, context) in zip(thread.entries(), found.values, strict=True):
        assert canonical(whole) == as_json(entry.data)
        assert canonical(context) == as_json(entry.data.get("context", "none") if type(entry.data) is dict else "none")


def test_context_at_agrees_with_every_entry_of_a_run():
    dice = random.Random(0)

    def edit(n, ctx):
        ctx.append("log", n)
        ctx["nested"] = evolved(ctx.get("nested", {}), dice)
        if n % 3:
            ctx["sometimes"] = None
        else:
            del ctx["sometimes"]

    run = counter(60, edit).run()
    timeline, entries = run.thread.timeline, run.thread.entries()
    timeline.thread("other").save({"context": {"log": "another thread's"}})
    found = timeline.sql("SELECT context, data FROM contents WHERE thread = ? ORDER BY seq", [run.thread.name])
    for entry, (context, data) in zip(entries, found.values, strict=True):
        assert canonical(context) == as_json(dict(entry.data.context))
        assert canonical(data) == as_json(entry.data)
    one = timeline.sql("SELECT context_at($id) AS c, context_at('nowhere') IS NULL AS unknown", {"id": entries[9].id})
    assert (canonical(one.c[0]), one.unknown[0]) == (as_json(dict(entries[9].data.context)), True)


def test_only_the_entries_asked_for_are_rebuilt(tmp_path):
    with Timeline(tmp_path / "t.duckdb") as timeline:
        counter(1500).run(timeline=timeline, context={"ballast": "x" * 500_000})
    small = {"memory_limit": "300MB", "temp_directory": "", "threads": 1}
    with duckdb.connect(tmp_path / "t.duckdb", read_only=True, config=small) as connection:
        assert connection.execute("SELECT context_at(head)->>'$.seen[#-1]' FROM branches").fetchall() == [("1500",)]


def test_an_empty_timeline_has_its_views():
    assert Timeline().sql("FROM entries JOIN contents ON id = entry_id").empty


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("DELETE FROM store.procnb_rows", "one SELECT"),
        ("SELECT 1; DROP VIEW entries", "one SELECT"),
        ("EXPLAIN ANALYZE DELETE FROM store.procnb_rows", "read-only"),
        ("PIVOT entries ON status", "list its values"),
        ("FROM entires", "The views: "),
        ("SELEC", "syntax error"),
        ("SELECT ?", "parameter"),
    ],
)
def test_a_bad_query_changes_nothing(sql, words):
    timeline = Timeline()
    timeline.thread("t").save(1)
    with pytest.raises(ValueError, match=words):
        timeline.sql(sql)
    assert len(timeline.sql("FROM entries")) == 1


def test_an_entry_has_the_same_time_everywhere():
    thread = Timeline().thread("t")
    for n in range(100):
        with mock.patch.object(clock, "now", return_value=1_800_000_000 + n / 101):
            thread.save(n)
    times = [entry.created_at for entry in thread.entries()]
    assert thread.history().created_at.tolist() == times
    in_sql = thread.timeline.sql("SELECT created_at FROM entries ORDER BY seq").created_at
    assert in_sql.dt.tz_localize("UTC").tolist() == times

"""Earlier formats on every store. Release 0.1.0 wrote format 1's files, and `format_1.read.json` is what it read."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

from procnb import Timeline
from procnb.values import tree_of
from tests.fixtures.make_format_1 import review
from tests.fixtures.opening import HERE, as_read, location_of, sha
from tests.timeline.flows import output, python
from tests.values.samples import every_type

THEN = json.loads((HERE / "format_1.read.json").read_text())


@pytest.fixture
def old(request, tmp_path):
    return location_of(1, request.param, request, tmp_path)


def assert_as_then(timeline):
    thread = timeline.thread("review")
    assert [
        [e.id, e.parent_id, e.branch, e.version, e.created_at.isoformat(), sha(json.dumps(tree_of(e.data)))]
        for e in thread.entries()
    ] == THEN["entries"]
    assert [[b.name, b.fork_point, b.head] for b in thread.branches()] == THEN["branches"]
    assert [thread.current_branch, thread.position.id] == THEN["cursors"]
    for view, then in THEN["views"].items() if pd.__version__ >= "3" else ():  # pandas 2 shows a NULL text otherwise
        names = then["columns"]
        found = timeline.sql(f"""SELECT "{'", "'.join(names)}" FROM {view} WHERE thread = 'review'""").values.tolist()
        unordered = ("context", "data") if view == "contents" else ()
        rows = [[json.loads(c) if n in unordered else str(c) for n, c in zip(names, r, strict=True)] for r in found]
        assert sha("\n".join(sorted(json.dumps(row, sort_keys=True) for row in rows))) == then["digest"], view


@pytest.mark.parametrize("old", ["duckdb", "sqlite", "postgres", "redis", "jsonl"], indirect=True)
def test_it_reads_as_it_did_before_and_after_the_migration_and_resumes(old):
    every_type()  # loads the classes
    with Timeline(old) as timeline:
        assert_as_then(timeline)
        timeline.thread("new").save("x" * 10_000)
        assert_as_then(timeline)
    with Timeline(old) as timeline:
        run = review(ran := []).start("潮汐", timeline=timeline, thread="review", restore=True).wait()
        run.resume(True)
        assert (run.wait().result, ran, run.branch) == (("潮汐", ["EBB", True]), ["publish"], "main")
        assert len(timeline.sql("FROM model_calls")) == 0
        assert review([]).start("waves", timeline=timeline, thread="review", restore=True).wait().branch == "main-2"


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "postgres", "redis"])
def test_format_2_is_migrated_by_its_first_write_and_keeps_its_calls(kind, request, tmp_path):
    location = location_of(2, kind, request, tmp_path)

    def format():
        if kind == "redis":
            with request.getfixturevalue("redis_server").connect(location) as client:
                return int(client.get("procnb:format"))
        with Timeline(location) as timeline:
            return timeline._queue.store.format

    with Timeline(location) as timeline:
        before = as_read(timeline)
        assert format() == 2
        timeline.thread("new").save(1)
    with Timeline(location) as timeline:
        assert (format(), as_read(timeline)) == (3, before)


@pytest.mark.parametrize("old", ["duckdb", "sqlite"], indirect=True)
def test_reading_leaves_an_old_file_as_it_is(old):
    path = Path(old.removeprefix("sqlite:///"))
    before = path.read_bytes()
    os.chmod(path, 0o444)
    with Timeline(old) as timeline:
        assert_as_then(timeline)
        assert len(timeline.sql("FROM model_calls")) == 0
    assert path.read_bytes() == before


@pytest.mark.parametrize("old", ["duckdb", "sqlite", "postgres"], indirect=True)
def test_a_kill_in_the_middle_of_the_migration_loses_nothing(old):
    source = """
        from procnb.timeline.stores.relational import RelationalStore
        RelationalStore._apply = lambda *_: os._exit(0)
        Timeline(args[0]).thread("new").save(1)
        sys.exit("It was not killed.")
    """
    output(python(source, old))
    with Timeline(old) as timeline:
        assert timeline._queue.store.format == 1
        assert_as_then(timeline)
        assert timeline.thread("new").save(2).version == 1

"""What a store finds at its location, and what it leaves there."""

import hashlib
import multiprocessing
import secrets
import sqlite3
from contextlib import closing

import pytest

from procnb import Timeline, TimelineError
from procnb.timeline.stores.base import FORMAT, Commit, Head, Query, Span
from tests.stores.test_interface import row


def sqlite_run(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def sqlite_timeline(path):
    with Timeline(f"sqlite:///{path}") as timeline:
        timeline.thread("t").save("x" * 100_000)


def newer(path):
    sqlite_timeline(path)
    sqlite_run(path, f"UPDATE procnb_format SET version = {FORMAT + 1}; DROP TABLE procnb_texts")


def cut_short(path):
    sqlite_timeline(path)
    path.write_bytes(path.read_bytes()[:50_000])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (newer, "Upgrade procnb"),
        (cut_short, "damaged"),
        (lambda path: sqlite_run(path, "CREATE TABLE mine (x)"), "not a timeline"),
        (lambda path: sqlite_run(path, "PRAGMA journal_mode = WAL; CREATE TABLE mine (x)"), "not a timeline"),
        (lambda path: path.write_text("notes\n" * 100), "not a SQLite timeline"),
        (lambda path: path.write_text("x"), "not a SQLite timeline"),
        (lambda path: Timeline(path).close(), "leave out sqlite:///"),
    ],
)
def test_sqlite_refuses_a_file_untouched(tmp_path, make, message):
    path = tmp_path / "file.db"
    make(path)
    before = hashlib.sha256(path.read_bytes()).digest()
    with pytest.raises(TimelineError, match=f"file.db.*{message}"):
        Timeline(f"sqlite:///{path}")
    assert hashlib.sha256(path.read_bytes()).digest() == before
    assert list(tmp_path.iterdir()) == [path]


def test_sqlite_needs_a_file_in_a_folder(tmp_path):
    with pytest.raises(TimelineError, match="does not exist"):
        Timeline(f"sqlite:///{tmp_path}/missing/t.db")
    with pytest.raises(TimelineError, match="is a folder"):
        Timeline(f"sqlite:///{tmp_path}")


def test_a_locked_sqlite_file_is_reported_and_nothing_is_lost(tmp_path):
    with Timeline(f"sqlite:///{tmp_path}/t.db?timeout=0.05") as timeline:
        with closing(sqlite3.connect(tmp_path / "t.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(TimelineError, match="locked"):
                timeline.thread("t").save(1)
        assert [entry.data for entry in timeline.thread("t").entries()] == [1]


def save_and_prune(timeline):
    thread = timeline.thread("t")
    thread.save("secret" + secrets.token_hex(500_000))
    thread.save("kept")
    thread.prune(keep_last=1)


def test_compact_shrinks_sqlite_and_erases_the_text(tmp_path):
    with Timeline(f"sqlite:///{tmp_path}/t.db") as timeline:
        save_and_prune(timeline)
        timeline.compact()
    left = (tmp_path / "t.db").read_bytes()
    assert len(left) < 200_000
    assert b"secret" not in left


def test_compact_shrinks_postgres(postgres_server):
    location = postgres_server.new_location()
    with Timeline(location) as timeline, postgres_server.connect(location) as client:
        save_and_prune(timeline)
        timeline.compact()
        assert client.execute("SELECT pg_total_relation_size('procnb_rows')").fetchone()[0] < 200_000


def test_pruning_frees_redis(redis_server):
    location = redis_server.new_location()
    with Timeline(location) as timeline, redis_server.connect(location) as client:
        save_and_prune(timeline)
        assert sum(client.memory_usage(key, samples=0) for key in client.scan_iter()) < 10_000


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (f"CREATE TABLE procnb_format AS SELECT {FORMAT + 1} AS version", "Upgrade procnb"),
        ("CREATE TABLE procnb_rows (mine int)", "not a timeline"),
    ],
)
def test_postgres_refuses_tables_untouched(postgres_server, script, message):
    location = postgres_server.new_location()
    with postgres_server.connect(location) as client:
        client.execute(script)
        with pytest.raises(TimelineError, match=message):
            Timeline(location)
        assert client.execute("SELECT count(*) FROM pg_tables WHERE schemaname = current_schema").fetchone() == (1,)


def test_postgres_must_be_in_utf8(postgres_server):
    with postgres_server.connect(postgres_server.url()) as client:
        client.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(TimelineError, match="UTF8"):
        Timeline(postgres_server.url("latin"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"SET procnb:format {FORMAT + 1}", "Upgrade procnb"),
        ("SET procnb:format mine", "not a timeline"),
        ("RPUSH procnb:format mine", "not a timeline"),
        ("SET procnb:heads mine", "not a timeline"),
    ],
)
def test_redis_refuses_keys_untouched(redis_server, command, message):
    location, key = redis_server.new_location(), command.split()[1]
    with redis_server.connect(location) as client:
        client.execute_command(*command.split())
        before = client.dump(key)
        with pytest.raises(TimelineError, match=message):
            Timeline(location)
        assert (client.keys(), client.dump(key)) == ([key], before)


def test_a_database_may_hold_other_things(postgres_server, redis_server):
    tables, keys = postgres_server.new_location(), redis_server.new_location()
    with postgres_server.connect(tables) as postgres, redis_server.connect(keys) as redis:
        postgres.execute("CREATE TABLE entries AS SELECT 'mine' AS x")
        redis.set("entries", "mine")
        for location in tables, keys:
            with Timeline(location) as timeline:
                assert timeline.thread("t").save(1).version == 1
        assert postgres.execute("SELECT x FROM entries").fetchone()[0] == redis.get("entries") == "mine"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_gets_its_own_connection(server):
    with Timeline(server.new_location()) as timeline:
        store = timeline._queue.store
        assert store.commit(Commit("t", None, Head("r1", "{}"), [row(1), row(2)]))

        def read(seq):
            for _ in range(100):
                assert store.scan(Query("t", seqs=[seq], heavy=True)) == [row(seq)]
            store.close()

        child = multiprocessing.get_context("fork").Process(target=read, args=[1])
        child.start()
        read(2)
        child.join(60)
        assert child.exitcode == 0


def test_redis_sends_only_the_rows_of_a_page(redis_server):
    location = redis_server.new_location()
    with Timeline(location) as timeline, redis_server.connect(location) as client:
        store = timeline._queue.store
        rows = [row(seq, branch="ab"[seq > 1500], step="s") for seq in range(1, 3000)]
        rows.append(row(3000, branch="b", step="s", status="paused"))
        assert store.commit(Commit("t", None, Head("r1", "{}"), rows))
        before = client.info("stats")["total_net_output_bytes"]
        lineage = {"spans": [Span("a"), Span("b")]}
        for conditions in {}, lineage, lineage | {"notable": True}, {"step": "s"}, {"ids": ["e3000"]}:
            query = Query("t", **conditions, newest_first=True, limit=5)
            assert store.scan(query)[0].seq == 3000
            assert store.count(query) in (1, 3000)
        assert client.info("stats")["total_net_output_bytes"] - before < 10_000


def test_sql_copies_only_the_threads_that_changed(tmp_path, monkeypatch):
    with Timeline(f"sqlite:///{tmp_path}/t.db") as timeline:
        for name in "ab":
            timeline.thread(name).save(1)
        timeline.sql("SELECT 1")
        timeline.thread("b").save(2)
        store, read = timeline._queue.store, []
        scan = store.scan
        monkeypatch.setattr(store, "scan", lambda query: read.append(query.thread) or scan(query))
        assert len(timeline.sql("SELECT * FROM entries")) == len(timeline.sql("SELECT * FROM entries")) == 3
        assert read == ["b"]

"""Servers that stop, hang, fill up or forget."""

import threading

import pytest

from procnb import Process, Timeline, TimelineError
from procnb.timeline.stores.redis_scripts import THREAD_KEYS
from tests.stores.relay import Relay
from tests.stores.servers import Postgres, Redis, eventually, with_option
from tests.stores.test_addresses import assert_no_password
from tests.timeline.flows import counter


def data(thread):
    return [entry.data for entry in thread.entries()]


@pytest.mark.parametrize("durability", ["batch", "sync"])
def test_a_server_stopped_in_mid_run_is_reported_and_each_entry_is_stored_once(server, durability, caplog):
    flow, halfway, go_on = Process("count"), threading.Event(), threading.Event()

    @flow.step(on="start")
    def count(n, ctx):
        if n == 5:
            halfway.set()
            go_on.wait(60)
        ctx.append("seen", n)
        if n < 9:
            ctx.emit("start", n + 1)

    with Timeline(server.new_location(), durability=durability) as timeline:
        run = flow.start(0, timeline=timeline, thread="t")
        assert halfway.wait(60)
        timeline.flush()
        with server.stopped():
            go_on.set()
            with pytest.raises(TimelineError, match=f"{server.port}.*kept in memory") as caught:
                run.wait(60)
        assert_no_password(caught.value, caplog.text)
        timeline.flush()
        assert run.wait(60).status == "completed"
        entries = run.thread.entries()
        assert [entry.version for entry in entries] == list(range(1, len(entries) + 1))
        assert entries[-1].data.context["seen"] == list(range(10))
        done = timeline.sql("SELECT CAST(inputs->>'n' AS INT) AS n FROM activations ORDER BY seq")
        assert list(done.n) == list(range(10))


def test_a_restart_between_two_uses_goes_unnoticed(server):
    with Timeline(server.new_location()) as timeline:
        thread = timeline.thread("t")
        thread.save(1)
        with server.stopped():
            pass
        thread.save(2)
        assert data(thread) == [1, 2]


def test_waiting_entries_are_written_unasked_once_the_server_is_back(server):
    location = server.new_location()
    with Timeline(location) as timeline:
        with server.stopped(), pytest.raises(TimelineError):
            timeline.thread("t").save(1)
        with Timeline(with_option(location, "timeout=60")) as other:  # another URL, so it shares no queue
            eventually(other.threads, "the entry")
            assert data(other.thread("t")) == [1]


@pytest.fixture
def relayed(server):
    """A relay, a thread reached through it, and what the request that commits holds."""
    location, is_postgres = server.new_location(), isinstance(server, Postgres)
    Timeline(location).close()
    with Relay(server.port) as relay, Timeline(with_option(relay.url(location), "timeout=1")) as timeline:
        timeline.thread("t").save(1)
        yield relay, timeline.thread("t"), b"COMMIT\0" if is_postgres else b"cjson.decode(ARGV[4])"


def test_a_read_from_a_server_that_hangs_gives_up(relayed):
    relay, thread, _ = relayed
    relay.stall(b"procnb")
    with pytest.raises(TimelineError, match=r"\?timeout="):
        thread.latest()
    assert data(thread) == [1]


def test_a_commit_whose_reply_is_lost_is_not_repeated(relayed):
    relay, thread, sign = relayed
    relay.stall(sign, reply=True)
    with pytest.raises(TimelineError, match="kept in memory"):
        thread.save(2)
    thread.save(3)
    assert data(thread) == [1, 2, 3]


def test_a_commit_that_lands_during_its_own_retry_is_not_repeated(relayed, monkeypatch):
    relay, thread, sign = relayed
    queue = thread._queue
    commit = queue.store.commit_all

    def overtaken(*args, **options):
        relay.release()
        return commit(*args, **options)

    relay.stall(sign)
    with queue.write_lock:  # so that the background writer does not retry first
        with pytest.raises(TimelineError, match="kept in memory"):
            thread.save(2)
        monkeypatch.setattr(queue.store, "commit_all", overtaken)
    eventually(lambda: not queue.waiting, "the retry")
    assert data(thread) == [1, 2]


def test_a_full_redis_stores_nothing_of_a_commit_until_it_has_room(redis_server):
    location = redis_server.new_location()
    with Timeline(location) as timeline, redis_server.connect(location) as client:
        thread = timeline.thread("t")
        thread.save(1)
        client.config_set("maxmemory", 1)
        try:
            with pytest.raises(TimelineError, match="memory"):
                thread.save(2)
            assert client.hlen("procnb:rows:t") == 1
        finally:
            client.config_set("maxmemory", 0)
        assert data(thread) == [1, 2]


def test_a_redis_that_forgot_everything_is_reported_and_new_entries_load(caplog):
    with Redis(persistence="") as server, Timeline(server.new_location()) as timeline:
        thread = timeline.thread("t")
        thread.save([1])
        timeline.thread("other").save(0)
        assert len(timeline.sql("SELECT * FROM entries")) == 2
        with server.stopped():
            pass
        thread.save([1, 2])
        assert "appendonly" in caplog.text
        assert data(thread) == [[1, 2]]
        assert len(timeline.sql("SELECT * FROM entries")) == 1


@pytest.mark.parametrize("key", ["format", "heads", "manifest", *(f"{part}:t" for part in THREAD_KEYS[:6])])
def test_any_evicted_redis_key_is_an_error(redis_server, tmp_path, key):
    location = redis_server.new_location()
    with Timeline(location) as timeline, redis_server.connect(location) as client:
        thread = counter(2).run(timeline=timeline, thread="t").thread
        client.rename(f"procnb:{key}", "aside")
        for use in (thread.latest, lambda: thread.export_jsonl(tmp_path / "t.jsonl"), lambda: thread.save(1)):
            with pytest.raises(TimelineError, match="noeviction"):
                use()
        client.rename("aside", f"procnb:{key}")


def test_a_full_redis_is_read_exported_and_pruned(redis_server, tmp_path):
    location = redis_server.new_location()
    thread = counter(20).run(timeline=Timeline(location), thread="t").thread
    with redis_server.connect(location) as client:
        client.config_set("maxmemory", 1)
        try:
            assert len(Timeline(location).thread("t").entries()) == 22
            assert thread.export_jsonl(tmp_path / "t.jsonl").exists()
            assert thread.prune(2) == 20
        finally:
            client.config_set("maxmemory", 0)


def test_postgres_with_a_publication_a_guest_role_and_few_digits(postgres_server):
    with postgres_server.connect(postgres_server.url()) as admin:
        admin.execute("CREATE DATABASE published")
        admin.execute("""CREATE ROLE "me@corp.com" LOGIN PASSWORD 'guest'""")
        admin.execute("ALTER DATABASE published SET extra_float_digits = 0")
    url = postgres_server.url("published")
    with postgres_server.connect(url) as admin, Timeline(url) as timeline:
        admin.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        admin.execute('GRANT ALL ON ALL TABLES IN SCHEMA public TO "me@corp.com"')
        saved = [timeline.thread("t").save(n) for n in range(8)]
        assert timeline.thread("t").entries() == saved
        assert timeline.thread("t").prune(1) == 7
    guest = Timeline(f"postgresql://127.0.0.1:{postgres_server.port}/published?user=me@corp.com&password=guest")
    assert guest.threads() == ["t"]
    with pytest.raises(TimelineError, match="only the owner"):
        guest.compact()

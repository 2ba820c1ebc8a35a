"""A write that fails is reported, its entries are kept, and a later flush writes each once."""

import os
import tempfile

import pytest

from procnb import Timeline, TimelineError
from procnb.timeline.stores import duckdb_file
from tests.timeline.flows import counter, output, python

DURABILITIES = pytest.mark.parametrize("durability", ["batch", "sync"])


def check_recovery(timeline, spoil, mend, words):
    timeline.thread("before").save("safe")
    spoil()
    flow = counter(5, lambda n, ctx: ctx.append("seen", [n, os.urandom(40_000).hex()]))
    run = flow.start(timeline=timeline, thread="t")
    with pytest.raises(TimelineError, match=words) as caught:
        run.wait()
    assert caught.value.run is run
    assert "t.duckdb" in str(caught.value)
    assert "kept in memory" in timeline._queue.trouble
    for write in (timeline.flush, timeline.close, lambda: timeline.thread("before").save("late")):
        with pytest.raises(TimelineError, match=words):
            write()
    mend()
    timeline.flush()
    assert run.wait().status == "completed"
    assert timeline._queue.trouble is None
    entries = timeline.thread("t").entries()
    assert [entry.version for entry in entries] == list(range(1, len(entries) + 1))
    assert [n for n, _ in entries[-1].data.context["seen"]] == [1, 2, 3, 4, 5]
    assert len(timeline.sql("FROM activations")) == 5
    assert [entry.data for entry in timeline.thread("before").entries()] == ["safe", "late"]


@DURABILITIES
def test_a_full_disk(tmp_path, durability):
    source = """
        from resource import RLIM_INFINITY, RLIMIT_FSIZE, setrlimit
        from tests.timeline.test_failed_writes import check_recovery
        limit = lambda size: lambda: setrlimit(RLIMIT_FSIZE, (size, RLIM_INFINITY))
        check_recovery(Timeline(args[0], durability=args[1]), limit(60_000), limit(RLIM_INFINITY), "disk's space")
    """
    output(python(source, tmp_path / "t.duckdb", durability))


def test_a_disk_that_fills_at_any_point_of_a_write(tmp_path):
    """With room for the log but not for the file's new blocks, a commit is durable although it raises."""
    source = """
        from resource import RLIM_INFINITY, RLIMIT_FSIZE, setrlimit
        thread, wanted, failures = Timeline(args[0]).thread("t"), [], 0
        for room in [0, 100, 20_000, 70_000, 100_000, None, None, None]:
            setrlimit(RLIMIT_FSIZE, (os.path.getsize(args[0]) if room is None else room, RLIM_INFINITY))
            wanted.append(os.urandom(30_000).hex())
            for write in (lambda: thread.save(wanted[-1]), thread.timeline.compact):
                try:
                    write()
                except TimelineError:
                    failures += 1
            setrlimit(RLIMIT_FSIZE, (RLIM_INFINITY, RLIM_INFINITY))
            assert [entry.data for entry in thread.entries()] == wanted
        print(failures)
    """
    assert int(output(python(source, tmp_path / "t.duckdb"))) >= 10
    assert not list(tmp_path.glob("*.tmp*"))


@DURABILITIES
def test_a_read_only_folder(durability):
    source = """
        from tests.timeline.test_failed_writes import check_recovery, pytest
        folder, path = args[0], args[0] + "/t.duckdb"
        warm = Timeline(folder + "/warm.duckdb")
        counter(1).run(timeline=warm)
        warm.sql("FROM entries")  # loads what it needs while it still may
        if os.getuid() == 0:  # root writes anywhere
            os.chown(folder, 65534, 65534)
            os.setuid(65534)
        timeline = Timeline(path, durability=args[1])

        def spoil():
            os.chmod(folder, 0o500)
            with pytest.raises(TimelineError, match="new.duckdb.*permissions"):
                Timeline(folder + "/new.duckdb")
            assert Timeline(path).thread("before").latest().data == "safe"

        check_recovery(timeline, spoil, lambda: os.chmod(folder, 0o700), "permissions")
    """
    with tempfile.TemporaryDirectory() as folder:  # another user cannot reach tmp_path
        output(python(source, folder, durability))


@DURABILITIES
def test_a_lock_held_too_long(tmp_path, monkeypatch, durability):
    source = "import duckdb\ninput()\nheld = duckdb.connect(args[0], read_only=True)\ninput('held\\n')"
    holder = python(source, tmp_path / "t.duckdb")

    def spoil():
        monkeypatch.setattr(duckdb_file, "LOCK_PATIENCE", 0.05)
        print(file=holder.stdin, flush=True)
        assert holder.stdout.readline() == "held\n"

    try:
        check_recovery(
            Timeline(tmp_path / "t.duckdb", durability=durability), spoil, lambda: output(holder, "\n"), "locked"
        )
    finally:
        holder.kill()

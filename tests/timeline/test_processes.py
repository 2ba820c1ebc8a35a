"""One file and several processes, some of which die."""

import os
import random
import signal
import time

import duckdb
import pytest

from procnb import InvalidState, Process, Timeline, TimelineError
from procnb.runtime.start import restores
from procnb.timeline.stores import duckdb_file
from tests.timeline.flows import counter, output, python, question, together

KILLS = int(os.environ.get("PROCNB_KILLS", "3"))

# It prints what has been acknowledged: a save that returned, a run that settled, a step that sync let start.
VICTIM = """
    import duckdb, itertools, pandas, random
    path, durability = args
    # Each life is a fork of this process, so the slow imports are paid for once.
    while (name := sys.stdin.readline().strip()) and (child := os.fork()):
        print("ended", os.waitpid(child, 0)[1])
    if not name:
        sys.exit()
    timeline, dice = Timeline(path, durability=durability), random.Random(name)
    notes, scrap = timeline.thread("notes"), timeline.thread("scrap")
    numbers = notes.latest().data if notes.latest() else []

    def tell(*words):
        os.write(1, (" ".join(map(str, words)) + "\\n").encode())

    def each(n, ctx):
        ctx.append("seen", n)
        if durability == "sync":
            tell("run", thread, n - 1)

    tell(os.getpid())
    for turn in itertools.count():
        thread = f"{name}-{turn}"
        counter(40, each).run(timeline=timeline, thread=thread).raise_for_status()
        tell("run", thread, 40)
        numbers.append(len(numbers))
        tell("note", notes.save(numbers).id, len(numbers))
        if dice.random() < 0.6:
            scrap.save(str(dice.random()) * 2000)
            scrap.prune(1)
            timeline.compact()
"""


@pytest.mark.timeout(180 + 20 * KILLS)
@pytest.mark.parametrize("durability", ["batch", "sync"])
def test_a_killed_process_leaves_every_acknowledged_entry_and_no_partial_one(tmp_path, durability):
    path, dice, notes, runs = tmp_path / "t.duckdb", random.Random(durability), {}, {}
    victims = python(VICTIM, path, durability)
    for life in range(KILLS):
        print(life, file=victims.stdin, flush=True)
        pid, first = int(victims.stdout.readline()), victims.stdout.readline()
        assert first.startswith("run")
        time.sleep(dice.uniform(0, 1.2))
        os.kill(pid, signal.SIGKILL)
        told = [line.split() for line in [first, *iter(victims.stdout.readline, "ended 9\n")]]
        for kind, key, count in told:
            (runs if kind == "run" else notes)[key] = int(count)
        with Timeline(path) as timeline:
            entries = timeline.thread("notes").entries()
            assert [entry.data for entry in entries] == [list(range(n + 1)) for n in range(len(entries))]
            assert notes.items() <= {entry.id: entry.version for entry in entries}.items()
            done = timeline.sql("SELECT thread, count(*) FROM activations WHERE status = 'done' GROUP BY ALL")
            done = dict(done.values)
            assert all(done.get(thread, 0) >= count for thread, count in runs.items())
            assert timeline.sql("SELECT sum(entries) = (SELECT count(*) FROM entries) FROM branches").iloc[0, 0]
            # The run that was cut off repeats only the step that was running.
            last = max((name for name in timeline.threads() if name.startswith(f"{life}-")), key=lambda n: (len(n), n))
            ran = []
            flow = counter(40, lambda n, ctx, ran=ran: (ran.append(n), ctx.append("seen", n)))
            assert flow.restore(timeline.thread(last)).wait().context["seen"] == list(range(1, 41))
            assert ran == list(range(done.get(last, 0) + 1, 41))
    output(victims)
    Timeline(path).compact()
    assert os.listdir(tmp_path) == ["t.duckdb"]


def test_three_processes_make_and_write_one_file(tmp_path):
    source = """
        path, durability, name = args
        input("ready\\n")
        timeline = Timeline(path, durability=durability)
        for n in range(8):
            print(timeline.thread("shared").save([name, n]).id)
            if name == "c" and n % 3 == 0:
                timeline.compact()
        counter(60).run(timeline=timeline, thread=name).raise_for_status()
    """
    path = tmp_path / "t.duckdb"
    printed = together(*(python(source, path, *each) for each in [("batch", "a"), ("sync", "b"), ("sync", "c")]))
    timeline = Timeline(path)
    shared = timeline.thread("shared").entries()
    assert [entry.version for entry in shared] == list(range(1, 25))
    for name, ids in zip("abc", printed, strict=True):
        assert [(e.id, e.data[1]) for e in shared if e.data[0] == name] == list(zip(ids.split(), range(8), strict=True))
        assert timeline.thread(name).latest().data.context["seen"] == list(range(1, 61))


def test_a_restore_that_another_writer_overtakes_cannot_answer_the_pause_too(tmp_path, monkeypatch):
    run = question().run(timeline=Timeline(tmp_path / "t.duckdb"), thread="t")
    run.stop()
    run.wait()
    position = restores._position

    def overtaken(*args):
        found = position(*args)
        monkeypatch.undo()
        first = question().restore(run.thread).wait()
        first.resume("first")
        first.wait()
        return found

    monkeypatch.setattr(restores, "_position", overtaken)
    with pytest.raises(InvalidState, match="Another process"):
        question().restore(run.thread).wait().resume("second")


@pytest.mark.parametrize("left", ["paused", "stopped"])
def test_of_two_processes_that_answer_one_pause_only_one_goes_on(tmp_path, left):
    source = """
        flow = question()
        flow.step(on="ask.done", name="refund")(lambda answer: print("refunded", answer))
        run = flow.restore(Timeline(args[0], durability=args[1]).thread("t")).wait()
        input("ready\\n")
        try:
            run.resume(args[1])
        except InvalidState as error:
            print("refused", run.wait().status)
        run.wait()
    """
    path = tmp_path / "t.duckdb"
    timeline = Timeline(path)  # stays open and idle, and locks nobody out
    run = question().run(timeline=timeline, thread="t")
    if left == "stopped":
        run.stop()
        run.wait()
    said = sorted(text.split() for text in together(python(source, path, "batch"), python(source, path, "sync")))
    assert (said[0][0], said[1]) == ("refunded", ["refused", "stopped"])
    last = timeline.thread("t").entries("main")[-1].data
    assert (last.status, last.context["answer"]) == ("completed", said[0][1])
    assert len(timeline.sql("SELECT * FROM entries WHERE reason = 'input'")) == 1


@pytest.mark.parametrize("cause", ["send", "answer", "slow step"])
def test_what_is_dear_is_on_disk_before_the_next_step_starts(tmp_path, cause):
    source = """
        import time
        flow = Process("dear")
        flow.step(on="start", name="ask")(lambda: Pause("?") if args[1] == "answer" else time.sleep(0.15) or "dear")
        on = {"external": "say"} if args[1] == "send" else {"on": "ask.done"}
        flow.step(name="die", **on)(lambda value: os._exit(0))
        run = flow.run(timeline=Timeline(args[0]), thread="t")
        run.send("say", "dear") if args[1] == "send" else run.resume("dear")
        run.wait()
    """
    output(python(source, tmp_path / "t.duckdb", cause))
    flow, got = Process("dear"), []
    flow.step(on="start", name="ask")(lambda: got.append("asked again"))
    flow.step(on="ask.done", name="die")(lambda value: got.append(value))
    flow.restore(Timeline(tmp_path / "t.duckdb").thread("t")).wait()
    assert got == ["dear"]


def test_a_forked_child_leaves_inherited_connections_alone():
    source = """
        import concurrent.futures, gc, multiprocessing
        gc.disable()
        for _ in range(3):
            run = counter(2).run()
            run.history(), run.thread.timeline.sql("FROM entries")
        del run
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            print(pool.submit(gc.collect).result() > 0)
    """
    assert output(python(source)) == "True\n"


def test_reading_while_another_process_prunes(tmp_path):
    source = """
        thread = Timeline(args[0], keep_last=2).thread("t")
        for n in range(1, 26):
            thread.save(n)
            print(n)
    """
    path = tmp_path / "t.duckdb"
    writer, thread = python(source, path), Timeline(path).thread("t")
    writer.stdout.readline()
    while writer.poll() is None:
        assert all(entry.data == entry.version for entry in [*thread.entries(), thread.latest()])
        copy = Timeline().import_jsonl(thread.export_jsonl(tmp_path / "t.jsonl"))
        assert copy.latest().data == copy.latest().version
    output(writer)
    assert [entry.data for entry in thread.entries()] == [24, 25]


def test_a_script_that_ends_at_once_still_writes(tmp_path):
    output(python("question().start(timeline=Timeline(args[0]), thread='t')", tmp_path / "t.duckdb"))
    assert Timeline(tmp_path / "t.duckdb").thread("t").entries()[0].data.reason == "started"


def test_a_forked_process_writes_for_itself(tmp_path):
    source = """
        timeline = Timeline(args[0])
        timeline.thread("t").save("parent")
        if not (child := os.fork()):
            Timeline(args[0]).thread("t").save("child")
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        print([entry.data for entry in timeline.thread("t").entries()])
    """
    assert output(python(source, tmp_path / "t.duckdb")) == "['parent', 'child']\n"


def test_one_path_opened_twice(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    one, two = Timeline(tmp_path / "t.duckdb"), Timeline(str(tmp_path / "link" / "t.duckdb"), durability="sync")
    runs = [counter(20).start(timeline=timeline, thread="t") for timeline in (one, two)]
    assert {run.wait().branch for run in runs} == {"main", "main-2"}
    one.close()
    assert two.thread("other").save(1).version == 1
    assert list(two.sql("SELECT count(*) FROM activations GROUP BY branch").iloc[:, 0]) == [20, 20]


@pytest.mark.parametrize("read_only", [True, False])
def test_the_users_own_connection_in_this_process(tmp_path, monkeypatch, read_only):
    monkeypatch.setattr(duckdb_file, "LOCK_PATIENCE", 0.05)
    thread = Timeline(tmp_path / "t.duckdb").thread("t")
    thread.save(1)
    with duckdb.connect(tmp_path / "t.duckdb", read_only=read_only) as own:
        with pytest.raises(TimelineError, match=r"Close the DuckDB connection.*1 entry is kept"):
            thread.save(2)
        assert own.execute("SELECT count(*) FROM entries").fetchall() == [(1,)]
        if not read_only:
            own.execute("CREATE TABLE mine AS SELECT 'kept' AS note")
    monkeypatch.undo()
    thread.timeline.compact()
    assert [entry.data for entry in thread.entries()] == [1, 2]
    if not read_only:
        assert thread.timeline.sql("FROM store.mine").note[0] == "kept"

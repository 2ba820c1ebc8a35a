"""Files that are not what they should be, odd names, and what a file may not do."""

import os
import random
import shutil
import sqlite3
import sys

import duckdb
import pytest

from procnb import InvalidState, Placeholder, Timeline, TimelineError
from procnb.timeline.stores.base import FORMAT
from tests.timeline.flows import counter, output, python, question


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "t.duckdb"
    with Timeline(path) as timeline:
        for n in range(3):
            timeline.thread("t").save(random.Random(n).randbytes(50_000))
        timeline.compact()
    return path


def run_sql(path, statements):
    with duckdb.connect(path) as connection:
        connection.execute(statements)


def assert_refused(path, words):
    def folder():
        return {each.name: each.read_bytes() for each in path.parent.iterdir()}

    before = folder()
    with pytest.raises(TimelineError, match=words) as caught:
        Timeline(path)
    assert str(path) in str(caught.value)
    assert folder() == before


def test_paths_that_cannot_be_used(tmp_path):
    with pytest.raises(TimelineError, match=r"nowhere.t\.duckdb: the folder .* does not exist"):
        Timeline(tmp_path / "nowhere" / "t.duckdb")
    with pytest.raises(TimelineError, match="is a folder"):
        Timeline(tmp_path)
    with pytest.raises(TimelineError, match="path without one"):
        Timeline(tmp_path / "why?.duckdb")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["notes.txt", "t.duckdb", "t.csv", "t.jsonl", "t.parquet"])
@pytest.mark.parametrize("size", [1, 5000])
def test_a_file_that_is_not_a_timeline(tmp_path, name, size):
    (tmp_path / name).write_text('{"a": 1}\n' * size)
    assert_refused(tmp_path / name, "not a timeline")


def test_a_sqlite_database(tmp_path):
    connection = sqlite3.connect(tmp_path / "t.db")
    connection.execute("CREATE TABLE mine (a)")
    connection.close()
    assert_refused(tmp_path / "t.db", "sqlite:///")


@pytest.mark.parametrize("statements", ["SELECT 1", "CREATE TABLE entries AS SELECT 1"])
def test_someones_own_database(tmp_path, statements):
    run_sql(tmp_path / "mine.duckdb", statements)
    assert_refused(tmp_path / "mine.duckdb", "a DuckDB database, but not a timeline")


@pytest.mark.parametrize("share", [0.001, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
def test_a_truncated_file(tmp_path, sound, share):
    whole = sound.read_bytes()
    (tmp_path / "t.duckdb").write_bytes(whole[: int(len(whole) * share)])
    assert_refused(tmp_path / "t.duckdb", "cut short")


def test_a_file_from_a_newer_release(tmp_path, sound):
    shutil.copy(sound, tmp_path)
    run_sql(tmp_path / "t.duckdb", f"UPDATE procnb_format SET version = {FORMAT + 1}; DROP TABLE procnb_tail")
    assert_refused(tmp_path / "t.duckdb", "newer procnb")


@pytest.mark.parametrize("damage", ["procnb_threads SET state = '{'", "procnb_rows SET data = '[[1' WHERE seq = 3"])
def test_rows_that_were_edited(tmp_path, sound, damage):
    shutil.copy(sound, tmp_path)
    run_sql(tmp_path / "t.duckdb", f"UPDATE {damage}")
    with pytest.raises(TimelineError, match="damaged"):
        _ = Timeline(tmp_path / "t.duckdb").thread("t").latest().data


def test_an_empty_file_becomes_a_timeline(tmp_path):
    (tmp_path / "t.duckdb").touch()
    assert Timeline(tmp_path / "t.duckdb").thread("t").save(1).version == 1


def test_the_log_of_a_deleted_file_is_not_replayed(tmp_path):
    source = """
        counter(9, lambda n, ctx: n < 9 or os._exit(0)).run(timeline=Timeline(args[0], durability="sync"))
    """
    output(python(source, tmp_path / "t.duckdb"))
    (tmp_path / "t.duckdb").unlink()
    assert os.listdir(tmp_path) == ["t.duckdb.wal"]
    assert Timeline(tmp_path / "t.duckdb").threads() == []


@pytest.mark.parametrize("name", ['a b/it\'s "x".duckdb', "时间/线", "[a]*/{b}#c=%20;--.db", "~x/md:t.csv"])
def test_odd_paths_and_names(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / name).parent.mkdir()
    with Timeline(f"~/{name}") as timeline:
        run = question().run(timeline=timeline, thread=name)
        fork = run.fork(name)
        fork.resume(name)
        fork.wait()
        timeline.compact()
        timeline.thread(name).export_jsonl(f"~/{name}.jsonl")
    assert len(os.listdir((tmp_path / name).parent)) == 2
    for thread in (Timeline(tmp_path / name).thread(name), Timeline().import_jsonl(f"~/{name}.jsonl")):
        assert thread.switch_branch(name).data.context["answer"] == name
        found = thread.timeline.sql("SELECT thread, context_at(head)->>'answer' FROM branches WHERE name = ?", [name])
        assert found.values.tolist() == [[name, name]]


def test_a_relative_path_stays_where_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    timeline = Timeline("t.duckdb")
    monkeypatch.chdir(tmp_path.parent)
    timeline.thread("t").save(1)
    with pytest.raises(InvalidState, match="the timeline itself"):
        timeline.thread("t").export_jsonl(tmp_path / "t.duckdb")
    assert Timeline(tmp_path / "t.duckdb").threads() == ["t"]


def test_compact_shrinks_the_file_and_erases_what_was_removed(tmp_path):
    path, secret = tmp_path / "t.duckdb", random.Random(0).randbytes(500_000).hex()
    thread = Timeline(path).thread("t")
    first = thread.save(secret)
    thread.save("harmless")
    thread.delete(first)
    path.chmod(0o600)
    before = path.read_bytes()
    # The secret is stored compressed, so its pieces are known by being random.
    pieces = [piece for at in range(0, len(before), 4096) if len(set(piece := before[at + 99 : at + 355])) > 140]
    assert len(pieces) > 50
    thread.timeline.compact()
    after = path.read_bytes()
    assert len(after) < len(before) - 400_000
    assert not any(piece in after for piece in pieces)
    assert path.stat().st_mode & 0o777 == 0o600
    assert thread.latest().data == "harmless"


@pytest.mark.parametrize("place", ["context", "state", "text"])
def test_a_chat_takes_disk_in_proportion_to_its_length(tmp_path, place):
    dice, said = random.Random(0), []

    def speak(n, ctx):
        said.append({"role": "user", "content": dice.randbytes(100).hex()})
        if place == "context":
            ctx.append("messages", said[-1])
        elif place == "text":
            ctx["text"] = ctx.get("text", "") + said[-1]["content"]
        else:
            ctx.state = ctx.state or {"messages": []}
            ctx.state["messages"].append(said[-1])

    with Timeline(tmp_path / "t.duckdb") as timeline:
        counter(2000, speak).run(timeline=timeline, thread="t").raise_for_status()
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 4_000_000
    last = Timeline(tmp_path / "t.duckdb").thread("t").latest().data
    if place == "text":
        assert last.context["text"] == "".join(message["content"] for message in said)
    else:
        assert (last.context if place == "context" else last.step_states["count"].state)["messages"] == said


def test_loading_imports_nothing_and_calls_nothing_that_the_file_names(tmp_path, monkeypatch, sound):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    trees = [
        '{"$":"dataclass","$class":"planted:Note"}',
        '{"$":"enum","$class":"builtins:SystemExit","name":"x","value":1}',
        '{"$":"url","$class":"builtins:str","value":"x"}',
        '{"$":"namedtuple","$class":"sys:exit"}',
        '{"$":"defaultdict","factory":"exit","items":[]}',
        '{"$":"ndarray","dtype":"O","shape":[1],"base64":"QUFBQUFBQUE="}',
        '{"$":"pickle","base64":"Y3N5cwpleGl0Cih0Ui4="}',
    ]
    shutil.copy(sound, tmp_path)
    run_sql(tmp_path / "t.duckdb", f"UPDATE procnb_rows SET base = seq, data = '[{','.join(trees)}]'")
    loaded = Timeline(tmp_path / "t.duckdb").thread("t").latest().data
    assert [type(value) for value in loaded] == [Placeholder] * len(trees)
    assert "planted" not in sys.modules


def test_the_files_own_views_and_macros_are_not_used(tmp_path, sound):
    shutil.copy(sound, tmp_path)
    path, private = tmp_path / "t.duckdb", tmp_path / "private.txt"
    private.write_text("private")
    run_sql(
        path,
        f"""CREATE OR REPLACE VIEW entries AS FROM read_text('{private}');
        CREATE OR REPLACE MACRO data_at(x) AS 'planted'; CREATE MACRO max(x) AS error('planted')""",
    )
    timeline = Timeline(path)
    assert timeline.sql("SELECT data_at(id)->>'$.\"$\"' FROM entries").iloc[:, 0].tolist() == ["bytes"] * 3
    with pytest.raises(ValueError, match="disabled"):
        timeline.sql("FROM store.entries")
    run_sql(path, "ALTER TABLE procnb_texts RENAME TO other; CREATE VIEW procnb_texts AS FROM other")
    assert_refused(path, "not a timeline")


def row_groups(path, table="procnb_texts"):
    with duckdb.connect(path, read_only=True) as connection:
        return len(set(connection.sql(f"SELECT row_group_id FROM pragma_storage_info('{table}')").fetchall()))


def test_a_write_leaves_earlier_large_rows_where_they_are(tmp_path):
    values = [random.Random(n).randbytes(600_000) for n in range(6)]
    with Timeline(tmp_path / "t.duckdb") as timeline:
        saved = [timeline.thread("t").save(value) for value in values]
        assert [timeline.thread("t").load(entry.id).data for entry in saved] == values
    assert row_groups(tmp_path / "t.duckdb") == len(values)


def test_small_rows_after_a_large_one_are_still_merged(tmp_path):
    with Timeline(tmp_path / "t.duckdb") as timeline:
        for value in (random.Random(0).randbytes(600_000), *range(24)):
            timeline.thread("t").save(value)
    assert row_groups(tmp_path / "t.duckdb", "procnb_rows") <= 16


def test_a_large_write_sets_off_no_merge(tmp_path):
    with Timeline(tmp_path / "t.duckdb") as timeline:
        for letter in "abcde":
            timeline.thread("t").save(letter * 5_000_000)
    assert row_groups(tmp_path / "t.duckdb") == 5


KILLED = """
    counter(9, lambda n, ctx: n < 9 or os._exit(0)).run(timeline=Timeline(args[0], durability="sync"), thread="t")
"""
KILLED_IN_A_WRITE = """
    import duckdb
    Timeline(args[0]).thread("t").save(1)
    connection = duckdb.connect(args[0])
    connection.execute("INSERT INTO procnb_threads SELECT 'copy', rev, state FROM procnb_threads")
    os._exit(0)
"""


@pytest.mark.parametrize(("source", "threads"), [(KILLED, ["t"]), (KILLED_IN_A_WRITE, ["copy", "t"])])
def test_opening_folds_in_the_log_that_a_kill_left(tmp_path, source, threads):
    output(python(source, tmp_path / "t.duckdb"))
    assert "t.duckdb.wal" in os.listdir(tmp_path)
    Timeline(tmp_path / "t.duckdb")
    assert os.listdir(tmp_path) == ["t.duckdb"]
    assert Timeline(shutil.copy(tmp_path / "t.duckdb", tmp_path / "copy.duckdb")).threads() == threads


def test_a_backup_beside_a_stale_log_names_the_log(tmp_path):
    path = tmp_path / "t.duckdb"
    Timeline(path).thread("old").save(0)
    backup = path.read_bytes()
    for n in range(3):
        Timeline(path).thread("old").save(n)
    output(python(KILLED, path))
    path.write_bytes(backup)
    with pytest.raises(TimelineError, match=r"t\.duckdb\.wal.*move that log away"):
        Timeline(path)
    os.remove(f"{path}.wal")
    assert Timeline(path).threads() == ["old"]


def test_compact_where_an_open_file_cannot_be_replaced(tmp_path, monkeypatch):
    thread, replace = Timeline(tmp_path / "t.duckdb").thread("t"), os.replace

    def as_on_windows(source, target):
        if {source, target} & {os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")}:
            raise PermissionError(13, "Zugriff verweigert")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    thread.save(1)
    thread.timeline.compact()
    assert (thread.latest().data, os.listdir(tmp_path)) == (1, ["t.duckdb"])


@pytest.mark.parametrize("ending", ["timeline.close()", "del timeline, thread; import gc; gc.collect()"])
@pytest.mark.parametrize("scheme", ["", "sqlite:///"])
def test_what_was_removed_is_gone_by_close_or_exit(tmp_path, scheme, ending):
    source = f"""
        timeline = Timeline(args[0])
        thread = timeline.thread("t")
        thread.delete(thread.save(os.urandom(300_000)))
        thread.save("kept")
        {ending}
    """
    output(python(source, f"{scheme}{tmp_path}/t"))
    assert (tmp_path / "t").stat().st_size < 200_000
    assert Timeline(f"{scheme}{tmp_path}/t").thread("t").latest().data == "kept"

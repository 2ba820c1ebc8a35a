"""A large value is stored once, and an edit costs what it changes."""

import json
import os
import random
import threading

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from procnb import Timeline, TimelineError
from procnb.runtime.step import context_view
from procnb.timeline.packing import Packer, Unpacker, hash_of, texts_of
from procnb.values import apply, changes, encoder, freeze, refreeze, same
from tests.runtime.steps import single
from tests.runtime.test_shortcuts import chain
from tests.timeline.flows import counter
from tests.values.samples import values


def stored_size(thread):
    reader = thread._reader()
    return sum(row.size for row in reader.rows(heavy=True)) + sum(map(len, reader.store.texts(thread.name).values()))


def messages(count, dice=random):
    return [{"role": "user", "content": dice.randbytes(80).hex()} for _ in range(count)]


@given(st.lists(values, max_size=12), st.sampled_from([64, 200]))
def test_any_tree_comes_back_from_its_parts(items, large):
    tree, packer = freeze([items * 3, {str(n): item for n, item in enumerate(items * 3)}]), Packer(encoder(), large)
    text = packer.pack_whole(tree)[0]
    assert same(Unpacker(texts_of(packer.parts_in(text)), {}).loads(text), tree)


@settings(max_examples=200)
@given(st.randoms(use_true_random=False))
def test_any_edits_of_a_list_replay(dice):
    items = [dice.choice([0, False, 0.0, "a", {"n": 1}, {"n": True}, (1,), n]) for n in range(dice.randint(0, 40))]
    old = freeze(items)
    for _ in range(dice.randint(0, 40)):
        at = dice.randint(0, len(items))
        items[at : at + dice.randint(0, 2)] = [dice.choice([0, {"n": 1}, "new"])] * dice.randint(0, 2)
    new = refreeze(old, items)
    assert same(new, freeze(items))
    assert same(apply(old, changes(old, new, [])), new)


@pytest.mark.parametrize("value", ["潮'\"" + os.urandom(50_000).hex(), messages(600)], ids=["text", "chat"])
def test_what_is_passed_on_and_forked_is_stored_once_and_reads_whole(location, value):
    with Timeline(location) as timeline:
        run = chain(*[lambda x, ctx: ctx.update(kept=x) or x] * 8).run(value, timeline=timeline, thread="t")
        for _ in range(5):
            run.fork(at=run.history().id.iloc[3]).wait()
        assert stored_size(run.thread) < len(json.dumps(value)) * 1.2 + 60_000
        for query in ("result FROM activations", "data FROM events", "context_at(head)->'kept' FROM branches"):
            assert [json.loads(text) for [text] in timeline.sql(f"SELECT DISTINCT {query}").values] == [value]
        needle = value[-20:] if type(value) is str else value[300]["content"]
        reader = run.thread._reader()
        assert reader.count(text=needle, hashes=reader.holders_of(needle), step="s0") == 1


EDITS = {
    "a window": lambda ctx: ctx.update(chat=[*ctx["chat"][1:], *messages(1)]),
    "a window after a system message": lambda ctx: ctx.update(chat=ctx["chat"][:1] + ctx["chat"][2:] + messages(1)),
    "one item": lambda ctx: ctx["chat"][random.randrange(500)].update(role="edited"),
    "an insert": lambda ctx: ctx["chat"].insert(250, *messages(1)),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_costs_what_it_changes(edit):
    run = counter(30, lambda n, ctx: edit(ctx)).run(context={"chat": messages(500)}).raise_for_status()
    assert stored_size(run.thread) < 100_000 + 30 * 1500
    assert run.thread.latest().data.context == run.context
    assert json.loads(run.thread.timeline.sql("SELECT context_at(head) FROM branches").iloc[0, 0]) == run.context


def test_one_column_of_a_frame_costs_that_column():
    frame = pd.DataFrame({name: [random.random() for _ in range(2000)] for name in "abcdefghij"})
    run = counter(5, lambda n, ctx: ctx.update(frame=ctx["frame"].assign(c=ctx["frame"].c + 1))).run(
        context={"frame": frame}
    )
    assert stored_size(run.thread) < 22_000 * (10 + 5) + 20_000


def test_the_tail_of_a_long_list_copies_only_those_items(monkeypatch):
    copied, thaw = [], context_view.thaw_for_step
    monkeypatch.setattr(context_view, "thaw_for_step", lambda tree, path: copied.extend(tree) or thaw(tree, path))
    chat = messages(1000)
    assert single(lambda ctx: ctx.tail("chat", 3)).run(context={"chat": chat}).result == chat[-3:] == copied


def test_pruning_removes_only_unused_values_and_a_writer_stores_them_again(location):
    text = os.urandom(5000).hex()
    with Timeline(location) as timeline:
        thread = timeline.thread("t")
        for value in ([text], ["other" * 1000], 1):
            thread.save(value)
        assert timeline.sql("SELECT count(*) FROM contents").iloc[0, 0] == 3
        thread.prune(2)
        assert [len(body) for body in timeline._queue.store.texts("t").values()] == [5002]
        thread.save([text])
        found = timeline.sql("SELECT data FROM contents ORDER BY seq").data.map(json.loads).tolist()
        assert found == [entry.data for entry in thread.entries()] == [["other" * 1000], 1, [text]]


def test_sql_reads_only_what_is_new(tmp_path, monkeypatch):
    timeline = Timeline(f"sqlite:///{tmp_path}/t")
    thread, store, read = counter(50).run(timeline=timeline).thread, timeline._queue.store, []
    timeline.sql("FROM entries")
    thread.save("one more")
    scan = store.scan
    monkeypatch.setattr(store, "scan", lambda query: read.extend(rows := scan(query)) or rows)
    assert (len(timeline.sql("FROM entries")), len(read)) == (53, 1)


def test_activations_name_their_events_reads_and_writes():
    flow = chain(lambda ctx: ctx.append("log", ctx["a"]), lambda ctx: ctx.get("b"))
    found = flow.run(context={"a": 1}).thread.timeline.sql(
        "SELECT step, name, reads, writes FROM activations a JOIN events ON event_id = took[1] ORDER BY a.seq"
    )
    rows = [[step, name, list(reads), list(writes)] for step, name, reads, writes in found.values]
    assert rows == [["s0", "start", ["a"], ["log"]], ["s1", "s0.done", ["b"], []]]


def test_runs_on_default_timelines_start_no_threads():
    flow = counter(1)
    flow.run()
    before = threading.active_count()
    runs = [flow.run() for _ in range(50)]
    assert (len(runs[0].history()), threading.active_count() <= before) == (3, True)


def test_a_masked_value_does_not_stand_in_for_the_real_one(tmp_path):
    text, thread = "sk-A1b2C3d4E5f6G7h8I9j0 " + "x" * 5000, Timeline().thread("t")
    thread.save(text)
    copy = Timeline().import_jsonl(thread.export_jsonl(tmp_path / "t.jsonl"))
    assert copy.latest().data.startswith("[masked")
    assert copy.load(copy.save(text).id).data == text


def test_an_import_that_would_expand_without_bound_is_refused(tmp_path):
    thread, texts = Timeline().thread("t"), ['"x"']
    thread.save("here")
    header, row = thread.export_jsonl(tmp_path / "t.jsonl").read_text().splitlines()
    for _ in range(40):
        texts.append(json.dumps([{"$": f"@{hash_of(texts[-1])}"}] * 2, separators=(",", ":")))
    lines = [json.dumps({"hash": hash_of(text), "text": text}) for text in texts]
    (tmp_path / "t.jsonl").write_text("\n".join([header, *lines, row.replace('"here"', texts[-1])]))
    with pytest.raises(TimelineError, match="expands to over"):
        Timeline().import_jsonl(tmp_path / "t.jsonl")

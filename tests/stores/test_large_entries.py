"""An entry with very many parts is encoded off the event loop, and comes back like any other."""

import asyncio
import json
import threading

import pytest

from procnb import Process, Timeline

WIDTH = 300


def wide():
    async def echo(item):
        return item

    child = Process("child").add_step("one", echo).add_step("two", echo)
    child.on_event("start", "one").on_event("one.done", "two")
    flow = Process("wide").add_step("split", echo).on_event("start", "split")
    return flow.add_process("each", child, on="split.done", map=True, output="two.done")


@pytest.mark.parametrize("durability", ["batch", "sync"])
def test_a_run_is_restored_from_the_middle_of_a_wide_map(location, durability):
    items = list(range(WIDTH))
    with Timeline(location, durability=durability) as timeline:
        run = wide().run(items, context={"table": list(range(20_000))}, timeline=timeline, thread="t")
        assert run.result == items
        [(inputs, result)] = timeline.sql("SELECT inputs, result FROM activations WHERE step = 'split'").values
        assert json.loads(inputs)["item"] == json.loads(result) == items
        thread = timeline.thread("t")
        ids = thread.history().id
        for id in (ids.iloc[1], ids.iloc[len(ids) // 2]):
            again = wide().restore(thread.load(id)).wait()
            assert (again.result, again.context["table"]) == (items, list(range(20_000)))


def test_rows_of_very_different_sizes_share_a_write(location):
    texts = ["small", "潮\0'\"" * 400_000, "between", "x" * 2**21, "y" * 2**21, "last"]
    flow = Process("texts")

    @flow.step(on="start")
    async def write(n, ctx):
        ctx["text"] = texts[n]
        if n + 1 < len(texts):
            ctx.emit("start", n + 1)

    with Timeline(location) as timeline:
        flow.run(0, timeline=timeline, thread="t").raise_for_status()
        done = [entry for entry in timeline.thread("t").entries() if entry.data.reason == "step_done"]
        assert [entry.data.context["text"] for entry in done] == texts
        assert timeline.sql("SELECT count(DISTINCT created_at) > 1 AS timed FROM entries").timed[0]


@pytest.mark.parametrize("durability", ["batch", "sync"])
def test_the_loop_encodes_no_entry_of_a_wide_map(tmp_path, durability):
    with Timeline(tmp_path / "t.duckdb", durability=durability) as timeline:
        queue, sizes, loop = timeline._queue, {}, []
        encode = queue.encode

        def watched(tree):
            text = encode(tree)
            sizes.setdefault(threading.get_ident(), []).append(len(text))
            return text

        queue.encode = watched
        flow = wide()

        @flow.step(on="each.done")
        async def note_the_thread():
            loop.append(threading.get_ident())

        flow.run(list(range(1000)), timeline=timeline, thread="t").raise_for_status()
        largest = max(len(row.data) for row in queue.reader("t").rows(heavy=True))
    assert max(sizes[loop[0]]) < largest / 10


def test_the_loop_does_not_encode_the_list_that_opens_a_wide_map(tmp_path):
    async def make(n):
        return [f"item {i}".center(600) for i in range(n)]

    async def where(item):
        return threading.get_ident()

    flow = Process("wide").add_step("make", make).add_step("where", where, map=True)
    with Timeline(tmp_path / "t.duckdb") as timeline:
        queue, encoders = timeline._queue, set()
        encode = queue.encode

        def watched(tree):
            if "item 998" in (text := encode(tree)) and "item 999" in text:
                encoders.add(threading.get_ident())
            return text

        queue.encode = watched
        run = flow.on_event("start", "make").on_event("make.done", "where").run(1000, timeline=timeline)
    assert encoders and run.result[0] not in encoders


@pytest.mark.parametrize("durability", ["batch", "sync"])
@pytest.mark.parametrize("way", ["returned", "emitted", "written"])
@pytest.mark.parametrize("value", ["潮" * 600_000, [{"content": f"潮{n}"} for n in range(3000)]], ids=["text", "chat"])
def test_a_large_value_is_encoded_off_the_loop_before_the_next_step(tmp_path, durability, way, value):
    flow, encoders, seen = Process("large"), set(), []

    @flow.step(on="start", emits=["made"])
    async def make(ctx):
        if way == "returned":
            return value
        ctx.emit("made", value) if way == "emitted" else ctx.update(value=value)

    @flow.step(on="make.done")
    async def look():
        seen.extend([threading.get_ident(), bool(encoders)])

    with Timeline(tmp_path / "t.duckdb", durability=durability) as timeline:
        encode = timeline._queue.encode

        def watched(tree):
            if "潮" in (text := encode(tree)):
                encoders.add(threading.get_ident())
            return text

        timeline._queue.encode = watched
        flow.run(timeline=timeline, thread="t").raise_for_status()
        stored = {
            "returned": lambda: json.loads(
                timeline.sql("SELECT result FROM activations WHERE step = 'make'").result[0]
            ),
            "emitted": lambda: json.loads(timeline.sql("SELECT data FROM events WHERE name = 'made'").data[0]),
            "written": lambda: timeline.thread("t").latest().data.context["value"],
        }
        assert stored[way]() == value
    loop, encoded_first = seen
    assert encoded_first and loop not in encoders


def test_a_stream_of_large_entries_does_not_keep_steps_from_starting():
    flow, started = Process("stream"), []

    @flow.step(external="data")
    async def take(values):
        started.append(len(values))

    async def main():
        run = await flow.start()
        for _ in range(2000):
            run.send("data", "x" * 600_000)
            await asyncio.sleep(0)
            if len(started) >= 3:
                break
        run.stop()
        await run

    asyncio.run(main())
    assert len(started) >= 3

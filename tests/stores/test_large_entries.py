"""An entry with very many parts comes back like any other."""

import json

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

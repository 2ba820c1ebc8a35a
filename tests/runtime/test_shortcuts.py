"""The quick paths must not show."""

import asyncio
import contextvars
import enum
import math
import weakref
from collections import OrderedDict

import pytest

from procnb import Process, Timeline, any_of
from procnb.runtime import step_task
from procnb.timeline.stores import duckdb_file
from tests.values.samples import assert_identical


def chain(*functions):
    flow = Process("chain")
    for i, function in enumerate(functions):
        flow.add_step(f"s{i}", function).on_event(f"s{i - 1}.done" if i else "start", f"s{i}")
    return flow


@pytest.fixture(autouse=True)
def endless_turn(monkeypatch):
    """So that whether steps share a task does not depend on how busy the machine is."""
    monkeypatch.setattr(step_task, "TURN", math.inf)


VARIABLE = contextvars.ContextVar("variable")
MARKS = {
    "none": lambda task, kept: None,
    "a reference": lambda task, kept: kept.append(task),
    "a weak reference": lambda task, kept: kept.append(weakref.WeakKeyDictionary({task: "its own"})),
    "a callback": lambda task, kept: task.add_done_callback(id),
    "an equal value in a context variable": lambda task, kept: VARIABLE.set([]),
    "a new context variable": lambda task, kept: contextvars.ContextVar("new").set(None),
    "something else for the loop to do": lambda task, kept: task.get_loop().call_soon(int),
}


@pytest.mark.parametrize("waits", ["not", "for a turn", "for a future"])
@pytest.mark.parametrize("mark", MARKS)
def test_a_step_gets_the_last_ones_task_only_if_that_left_no_mark(mark, waits):
    kept = []

    async def nothing(): ...

    async def first():
        if waits != "not":
            await asyncio.sleep(0 if waits == "for a turn" else 0.001)
        MARKS[mark](asyncio.current_task(), kept)
        return asyncio.current_task().get_name()

    async def second(name):
        return name == asyncio.current_task().get_name()

    async def main():
        VARIABLE.set([])
        return (await chain(nothing, nothing, first, second).start()).raise_for_status().result

    shared = asyncio.run(main())
    assert not shared if mark != "none" else shared or waits != "not"


def test_a_step_that_a_subscriber_stops_as_it_starts_never_runs():
    ran = []

    async def step():
        ran.append(1)

    async def main():
        run = chain(step, step, step, step).start()
        run.subscribe(lambda note: (note.kind, note.step) == ("started", "s3") and run.stop())
        return await run

    assert (asyncio.run(main()).status, len(ran)) == ("stopped", 3)


def test_a_context_variable_set_in_one_step_is_not_seen_by_the_next():
    variable, seen = contextvars.ContextVar("variable", default="clean"), []

    async def look():
        seen.append(variable.get())

    async def soil():
        await look()
        variable.set("soiled")

    chain(look, look, soil, look).run().raise_for_status()
    assert seen == ["clean"] * 4


def test_a_step_that_swallows_its_own_cancellation_does_not_pass_it_on():
    async def nothing(): ...

    async def cancel_itself():
        asyncio.current_task().cancel()
        with pytest.raises(asyncio.CancelledError):
            await asyncio.sleep(0)

    async def count():
        return asyncio.current_task().cancelling()

    assert chain(nothing, cancel_itself, count).run().result == 0


def test_a_step_cannot_cancel_the_next_through_its_task():
    kept = []

    async def nothing(): ...

    async def keep():
        kept.append(asyncio.current_task())

    async def survive():
        kept[0].cancel()
        return await asyncio.sleep(0, "alive")

    assert chain(nothing, keep, survive).run().result == "alive"


@pytest.mark.parametrize("nap", [0, 0.001])
def test_an_endless_loop_of_quick_steps_leaves_room_for_other_tasks(nap, monkeypatch):
    monkeypatch.undo()
    flow = Process("spin")

    @flow.step(on=any_of("start", "again"))
    async def spin(ctx):
        ctx.emit("again")

    async def main():
        run = flow.start(max_activations=None, checkpoint="off")
        while run.step_states["spin"].activation_count < 100:
            await asyncio.sleep(nap)
        run.stop()
        return await run

    assert asyncio.run(main()).status == "stopped"


def test_with_sync_durability_each_entry_is_written_before_the_next_step(tmp_path, monkeypatch):
    monkeypatch.setattr(duckdb_file, "QUICK", math.inf)
    timeline, waiting = Timeline(tmp_path / "t.duckdb", durability="sync"), []
    text = "it's \\' \0 \u00a0潮汐'); DROP TABLE procnb_rows; --"

    async def step(ctx):
        waiting.append(timeline._queue.waiting)
        ctx.append("texts", text)

    run = chain(*[step] * 8).run(timeline=timeline)
    assert waiting == [0] * 8
    assert run.thread.latest().data.context["texts"] == [text] * 8


class Role(enum.StrEnum):
    USER = "user"


EDITS = {
    "an equal value of another type": lambda message: message | {"n": True},
    "an equal subclass of str": lambda message: message | {"role": Role.USER},
    "a renamed key": lambda message: {"who": message["role"], "n": message["n"]},
    "the order of the keys": lambda message: dict(reversed(message.items())),
    "a subclass of dict": OrderedDict,
    "one more key": lambda message: message | {"more": None},
}


@pytest.mark.parametrize("at", [0, 40, 79])
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_the_smallest_edit_in_a_long_chat_is_kept(edit, at):
    def change(messages):
        messages[at] = edit(messages[at])
        messages.append({"role": "last"})

    wanted = [{"role": "user", "n": 1} for _ in range(80)]
    run = chain(lambda ctx: len(ctx["chat"]), lambda ctx: change(ctx["chat"])).run(context={"chat": wanted})
    change(wanted)
    assert_identical(run.context["chat"], wanted)

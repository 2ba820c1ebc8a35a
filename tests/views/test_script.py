"""The same in Python does the same, also after the notebook has been run afresh."""

import asyncio
import dataclasses
import datetime as dt
import enum
import sys
import textwrap
from decimal import Decimal

import pandas as pd
import pydantic
import pytest

from procnb import InvalidState, Pause, Process, Timeline, ask, tool, views
from procnb.values import freeze, same
from procnb.views import actions
from procnb.views.focus import key_of
from procnb.views.source import Source


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


class Who(pydantic.BaseModel):
    name: str


@dataclasses.dataclass(frozen=True)
class Order:
    size: Size
    day: dt.date
    who: Who


def ordering():
    flow = Process("order")

    @flow.step(on="start")
    def take(n, ctx):
        ctx["all"] = {"orders": [Order(Size.SMALL, dt.date(2030, 1, n), Who(name="a"))], "t": pd.DataFrame({"n": [n]})}
        return Pause("Which?", expects=Size)

    @flow.step(on=take)
    def show(size, ctx):
        return size, ctx["all"]["orders"][0], ctx["all"]["t"].n.tolist()

    return flow


def pasted(script, name, **names):
    exec(f"async def cell():\n{textwrap.indent(script, ' ')}\n return {name}", names)
    return asyncio.run(names["cell"]())


@pytest.mark.parametrize("is_durable", [False, True])
def test_an_edit_and_an_answer_are_made_again_on_a_new_run(monkeypatch, tmp_path, is_durable):
    def start(n):
        return ordering().run(n, timeline=Timeline(tmp_path / "t.duckdb" if is_durable else None), thread="t")

    view = views.Dashboard(run := start(1))
    focus, address = view._session.focus, ["context", "all", "orders", 0, "who", "name"]
    actions.edit(focus, address, None)
    actions.fork_edited(focus, address, {"answer": "b"})
    with pytest.raises(InvalidState, match="closed"):
        actions.fork_edited(focus, address, {"answer": "b"})
    edited = run.on_branch("edited").wait()
    actions.resume(focus, (key_of(edited), edited.pauses[0].id), {"answer": "1"})
    assert edited.wait().result == (Size.LARGE, Order(Size.SMALL, dt.date(2030, 1, 1), Who(name="b")), [1])
    assert len(run.thread.branches()) == 2
    assert focus.script.text().startswith("# No variable holds this run.")

    monkeypatch.setattr(sys.modules["__main__"], "run", start(9), raising=False)
    monkeypatch.setattr(sys.modules["__main__"], "mine", run, raising=False)
    again = pasted(focus.script.text(), "edited", mine=start(2))
    assert again.result == (Size.LARGE, Order(Size.SMALL, dt.date(2030, 1, 2), Who(name="b")), [2])


@pytest.mark.parametrize(
    "value",
    [
        Order(Size.LARGE, dt.date(2030, 1, 1), Who(name="'")),
        (dt.datetime(2030, 1, 1, tzinfo=dt.UTC),),
        [float("nan"), Decimal("1.10"), {1: {2}}, ()],
        pd.DataFrame({"a": pd.array([1, None], dtype="Int64")}),
    ],
)
def test_source_gives_the_value(value):
    source, names = Source(), {}
    code = source.of(freeze(value))
    exec("\n".join([*source.imports, f"made = {code}"]), names)
    assert same(freeze(names["made"]), freeze(value))


@pytest.mark.parametrize("is_held", [True, False])
def test_an_entry_of_a_branch_that_a_cell_made_is_found_again(monkeypatch, is_held):
    def cells(n):
        run = ordering().run(n)
        fork = run.fork("mine").wait()
        fork.resume(Size.LARGE)
        return {"run": run, "other": fork.wait()}

    names = cells(1)
    for name in list(names)[: 1 + is_held]:
        monkeypatch.setattr(sys.modules["__main__"], name, names[name], raising=False)
    focus = views.Dashboard(names["run"])._session.focus
    actions.look(focus, "mine", None)
    actions.rerun(focus, names["other"].history().query("step == 'show'").id.item(), None)
    assert ("other.history()" if is_held else "run.thread.history('mine')") in focus.script.text()
    assert pasted(focus.script.text(), "rerun_show", **cells(2)).result[::2] == (Size.LARGE, [2])


@pytest.mark.parametrize("is_remembered", [False, True])
def test_skipping_a_repeat_never_answers_another_question(monkeypatch, is_remembered):
    tries = []

    @tool(once=True)
    async def mail(body):
        return "sent"

    async def work(_):
        tries.append(1)
        await mail(f"Try {len(tries)}")
        assert len(tries) == 2
        return Pause("Delete it all?", expects=bool)

    def start(timeline):
        tries.clear()
        return Process.of(work, retries=1).run(1, timeline=timeline, thread="t")

    run = start(timeline := Timeline())
    monkeypatch.setattr(sys.modules["__main__"], "run", run, raising=False)
    focus = views.Dashboard(run)._session.focus
    actions.resume(focus, (key_of(run), run.pauses[0].id), {"answer": "true"})
    script = focus.script.text()
    assert run.wait().pause_reason == "Delete it all?"

    again = start(timeline if is_remembered else Timeline())
    assert (again.pause_reason == "Delete it all?") == is_remembered
    assert pasted(script, "run", run=again).pause_reason == "Delete it all?"


def in_turn(order):
    """A run whose items call a tool and then ask, in this order."""
    turns = {name: asyncio.Event() for name in order}
    turns[order[0]].set()

    @tool
    async def look_up(name):
        return name

    async def each(name):
        await turns[name].wait()
        found = await look_up(name)
        turns[order[-1]].set()
        return found, await ask("Refund?", expects=bool)

    flow = Process("each")
    flow.step(on="start", map=True)(each)
    return flow.run(["ann", "bob"])


def test_an_answer_goes_to_its_item_whichever_asks_first(monkeypatch):
    run = in_turn(["ann", "bob"])
    monkeypatch.setattr(sys.modules["__main__"], "run", run, raising=False)
    focus = views.Dashboard(run)._session.focus
    for answer in ("true", "false"):
        actions.resume(focus, (key_of(run), run.pauses[0].id), {"answer": answer})
        run.wait()
    again = in_turn(["bob", "ann"])
    assert [pause.item for pause in again.pauses] == [1, 0]
    assert pasted(focus.script.text(), "run", run=again).result == run.result == [("ann", True), ("bob", False)]

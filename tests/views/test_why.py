"""`run.why`: all that lies behind a value, and nothing else."""

import asyncio
import re

import pytest

from procnb import NotFound, Pause, Process, Terminate, ask, tool, views
from procnb.views import actions, inspection
from procnb.views.frames import StoredFrame
from tests.calls.conftest import asker, said
from tests.views.shown import review, words


def steps(table):
    return [
        f"{step}[{item}]" if item is not None else step or kind
        for step, item, kind in table[["step", "item", "kind"]].values
    ]


def test_inputs_reads_answers_and_edits_lead_back_to_what_was_sent():
    flow = Process("f")
    flow.step(on="start", name="aside")(lambda ctx: ctx.update(other=1))
    flow.step(external="rate", name="set_rate")(lambda rate, ctx: ctx.update(rate=rate))
    flow.step(external="order", name="split")(lambda n: list(range(n)))
    flow.step(on="split.done", name="price", map=True, max_concurrency=1)(lambda i, ctx: i * ctx["rate"])
    flow.step(on="price.done", name="approve")(lambda prices: Pause("?", data=prices))
    flow.step(on="approve.done", name="total")(lambda tip, ctx: ctx.update(total=tip + ctx["fee"]))
    run = flow.run(context={"fee": 1})
    for event, data in (("rate", 9), ("rate", 2), ("order", 2)):
        run.send(event, data)
        run.wait()
    edited = run.fork(context={"fee": 5})
    run.send("rate", 7)
    run.wait().resume(1)
    table = run.wait().why("total")
    assert steps(table) == [
        *("total", "approve", "approve", "approve", "price[1]", "price[0]"),
        *("split", "sent", "set_rate", "sent", "given"),
    ]
    assert table.kind.tolist()[:4] == ["step", "step", "answered", "step"]
    assert table.version.is_monotonic_decreasing
    assert run.thread.load(table.entry_id[8]).data.context["rate"] == 2
    edited.wait().resume(1)
    given = edited.wait().why("total").query("kind == 'given'")
    assert run.thread.load(given.entry_id.item()).data.context["fee"] == 5
    with pytest.raises(NotFound, match="Did you mean 'total'"):
        run.why("totl")


def test_a_write_that_a_step_did_not_see_is_no_cause():
    flow, written = Process("f"), asyncio.Event()

    @flow.step(on="start")
    async def slow(ctx):
        n = ctx["n"]
        await written.wait()
        ctx["out"] = n

    flow.step(on="start", name="write")(lambda ctx: ctx.update(n=2))
    flow.step(on="write.done", name="tell", inline=True)(lambda: written.set())
    assert steps(flow.run(context={"n": 1}).why("out")) == ["slow", "sent", "given"]


def test_appends_sub_processes_state_and_asks():
    child = Process("child")
    child.step(on="start", name="note")(lambda x, ctx: ctx.append("notes", x))
    flow = Process("f").add_process("each", child, on="start", output="note.done", map=True, max_concurrency=1)
    flow.step(on="each.done", name="end")(lambda: ask("?").wait())
    run = flow.run([1, 2])
    run.resume("yes")
    assert steps(run.wait().why("notes")) == ["each[1]/note", "each[0]/note", "sent"]
    assert steps(run.why()) == ["end", "end", "each[1]/note", "each[0]/note", "sent"]


def first(run):
    return tuple(run.why()[["step", "what", "value"]].iloc[0])


def test_only_the_step_that_returned_the_result_is_said_to_have():
    flow = review()
    run = flow.run("tea")
    assert first(run) == ("approve", "paused", "Publish this?")
    flow.step(on="approve.done", name="send")(lambda ok: 1 / ok and None)
    run = flow.run("tea")
    failing = run.fork()
    failing.wait().resume(False)
    assert first(failing.wait()) == ("send", "failed", "division by zero")
    run.resume(True)
    assert run.wait().result is True
    assert first(run) == ("approve", "returned the result", True)
    assert run.why().what.str.contains("returned the result").sum() == 1

    flow = Process("f")
    flow.step(on="start", name="double", map=True, max_concurrency=1)(lambda n: 2 * n)
    assert flow.run([1, 2]).why().value.tolist() == [4, 2, [1, 2]]
    flow.step(on="double.done", name="check")(lambda: ask("Fine?").wait())
    assert first(flow.run([1])) == ("double", "emitted double.done, which check took before it asked", [2])
    flow.step(on="double.done", name="check")(lambda: Terminate())
    assert first(flow.run([1])) == ("check", "ended the run", None)


def why_beside(run, step, address):
    view = views.Inspector(run).select(run.history().query(f"step == {step!r}").id.iloc[-1])
    actions.why(view._session.focus, address, None)
    return words(inspection.why(StoredFrame(view._session.focus)))


def test_why_beside_an_input_explains_only_that_and_goes_into_calls(server):
    request = asker(server.url)

    @tool
    def look_up(order):
        return said(request(order))

    flow = Process("f")
    price = flow.step(on="start", name="price")(lambda: look_up("A1"))
    count = flow.step(on="start", name="count")(lambda: 3)
    flow.step(on={"each": price, "n": count}, name="total")(lambda each, n, ctx: each * n + ctx["tail"])
    run = flow.run(context={"tail": "!"})
    shown = why_beside(run, "total", ["inputs", "each"])
    assert re.search(r"price emitted price.done, which total took price.done answer 1 .*⚙ look_up\(order='A1'\)", shown)
    assert "gpt-4o-mini → answer 1" in shown
    assert not re.search("count|tail", shown)
    assert "price" not in why_beside(run, "total", ["inputs", "n"])
    assert re.search("count.done 3 .* tail !", why_beside(run, "total", ["result"]))

    edited = run.rerun("total", inputs={"n": 5}).wait()
    assert why_beside(edited, "total", ["inputs", "n"]).endswith("you edited n, an input of total n 5")
    assert "edited" not in why_beside(edited, "total", ["inputs", "each"])
    assert "count" not in steps(edited.why())

"""`run.why`: all that lies behind a value, and nothing else."""

import asyncio

import pytest

from procnb import NotFound, Pause, Process, ask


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

"""Checkpoints, forks, restores and reruns."""

import asyncio
import sys

import pytest

from procnb import InvalidState, Pause, Process, RestoreError, Terminate, Timeline, any_of
from tests.runtime.steps import add, boom, collect, single
from tests.virtual_time import virtual


def pipeline(paid, draft=lambda notes: f"draft of {notes}"):
    flow = Process("pipeline")
    add(flow, "research", "start", lambda topic: paid.append(topic) or f"notes on {topic}")
    add(flow, "draft", "research.done", draft)
    add(flow, "polish", "draft.done", lambda text: text.upper())
    return flow


def asking():
    flow = single(lambda: Pause("?"))
    add(flow, "after", "only.done", lambda answer, ctx: (answer, ctx.get("extra"), ctx.state, ctx.resources))
    return flow


@pytest.mark.parametrize(
    ("policy", "reasons"),
    [
        ("step", ["started", "step_done", "paused", "input", "step_done", "step_done", "completed"]),
        ("quiescent", ["paused", "quiescent", "completed"]),
        ("settled", ["paused", "completed"]),
        ("off", []),
    ],
)
@virtual
async def test_checkpoint_policies(policy, reasons):
    flow = asking()
    run = await flow.start(checkpoint=policy)
    run.resume("yes")
    assert list((await run).history()["reason"]) == reasons
    for entry in run.thread.entries():
        restored = await flow.restore(entry)
        if restored.pauses:
            restored.resume("yes")
        assert (await restored).result == run.result


@virtual
async def test_one_pause_forked_and_answered_two_ways():
    run = await asking().start(resources="kept")
    before = [entry.data for entry in run.thread.entries("main")]
    other = run.fork("no", context={"extra": 1}, states={"after": 2})
    other.resume(False)
    assert (await other).result == (False, 1, 2, "kept")
    assert ([entry.data for entry in run.thread.entries("main")], run.status) == (before, "paused")
    run.resume(True)
    assert (await run).result == (True, None, None, "kept")
    assert list(other.history()["branch"])[2:4] == ["main", "no"]
    assert other.history()["reason"][3] == "edited"
    again = await run.fork("no", at=run.history()["id"][2])
    assert (again.branch, again.status, run.thread.current_branch) == ("no-2", "paused", "main")


@virtual
async def test_activation_ids_survive_only_a_restore_that_continues_its_branch():
    ids = []
    flow = single(lambda ctx: boom(ids.append(ctx.activation_id)))
    run = await flow.start()
    assert (await flow.restore(run.thread)).branch == "main"
    assert (await flow.restore(run.thread, context={"edited": True})).branch == "main"
    assert len(set(ids)) == 1
    for other in (run.fork(), run.rerun(), flow.restore(run.thread, branch="b"), flow.start(thread=run.thread)):
        await other
    assert (len(ids), len(set(ids))) == (7, 5)


@virtual
async def test_restore_true_is_safe_to_run_again():
    flow, timeline = asking(), Timeline()
    first = await flow.start(context={"extra": 1}, timeline=timeline, thread="t", restore=True)
    second = await flow.start(context={"extra": 1}, timeline=timeline, thread="t", restore=True)
    assert ((await first).status, second.status, second.branch) == ("stopped", "paused", "main")
    assert (await flow.restore(second.thread)).branch == "main-2"  # the second still writes to main
    second.thread.switch_branch("main")
    second.resume("yes")
    assert (await second).result[:2] == ("yes", 1)
    count = len(second.thread.entries())
    assert (await flow.start(timeline=timeline, thread="t", restore=True)).result == second.result
    assert len(second.thread.entries()) == count
    fresh = await flow.start(timeline=timeline, thread="t")
    assert (fresh.history()["version"][0], fresh.thread.current_branch) == (1, fresh.branch)


@virtual
async def test_a_restore_inits_only_new_steps_and_names_one_that_is_gone():
    inits = []
    flow = single(lambda: Pause("?"), init=lambda: inits.append("old"))
    snapshot = (await flow.start()).snapshot()
    add(flow, "new", "only.done", lambda: 1, init=lambda: inits.append("new"))
    assert ((await flow.restore(snapshot)).status, inits) == ("paused", ["old", "new"])
    with pytest.raises(RestoreError, match="'only'"):
        pipeline([]).restore(snapshot)


@virtual
async def test_a_completed_run_with_externals_is_idle_again():
    flow = Process("chat")
    add(flow, "chat", None, lambda text, ctx: ctx.append("log", text) or Terminate(), external="say")
    run = flow.start()
    run.send("say", 1)
    restored = await flow.restore((await run).thread)
    assert (run.status, restored.status, restored.send("say", 2)) == ("completed", "idle", True)
    assert (await restored).context["log"] == [1, 2]


@pytest.mark.parametrize("policy", ["step", "settled", "off"])
@virtual
async def test_rerun_after_fixing_the_step_that_failed(policy):
    paid = []
    flow = pipeline(paid, lambda notes: boom())
    run = await flow.start("tides", checkpoint=policy)
    add(flow, "draft", "research.done", lambda renamed: f"fixed {renamed}")
    add(flow, "added", "polish.done", lambda text: text + "!")
    again = await run.rerun()
    assert (again.result, again.branch, paid, run.status) == (
        "FIXED NOTES ON TIDES!",
        "rerun-draft",
        ["tides"],
        "failed",
    )


def test_rerun_after_reopening_records_both_versions_of_the_code(tmp_path):
    paid = []

    def better(notes):
        return f"better {notes}"

    with Timeline(tmp_path / "runs.duckdb") as timeline:
        pipeline(paid).run("tides", timeline=timeline, thread="t")
    with Timeline(tmp_path / "runs.duckdb") as timeline:
        run = pipeline(paid, better).run(timeline=timeline, thread="t", restore=True)
        assert run.result == "DRAFT OF NOTES ON TIDES"
        assert (run.rerun("draft").wait().result, paid) == ("BETTER NOTES ON TIDES", ["tides"])
        assert run.rerun("draft", branch="x", inputs={"notes": "mine"}).wait().result == "BETTER MINE"
        sources = dict(timeline.sql("SELECT branch, source FROM activations WHERE step = 'draft'").values)
        assert ("draft of" in sources["main"], "def better" in sources["rerun-draft"]) == (True, True)


@virtual
async def test_rerun_finds_a_flow_whose_whole_cell_was_run_again(monkeypatch):
    notebook = sys.modules["__main__"]
    monkeypatch.setattr(notebook, "flow", pipeline([]), raising=False)
    run = await notebook.flow.start("x")
    notebook.flow = pipeline([], lambda notes: "new")
    assert (await run.rerun("draft")).result == "NEW"


@virtual
async def test_rerun_takes_the_last_visit_from_its_beginning():
    flow, seen = Process("loop"), []

    def ask(n, ctx):
        seen.append((n, ctx.attempt))
        return boom() if ctx.attempt == 1 else Pause("?")

    add(flow, "ask", "start", ask, retries=1, external="more")
    run = await flow.start(1)
    run.resume()
    run.send("more", 2)
    (await run).resume()
    await run
    seen.clear()
    assert ((await run.rerun("ask")).status, seen) == ("paused", [(2, 1), (2, 2)])


@virtual
async def test_rerun_of_a_map_keeps_only_results_that_still_apply():
    ran = []

    async def share(n):
        ran.append(n)
        await asyncio.sleep(n or 9)
        return 12 // n

    flow = single(share, map=True)
    collect(flow, "only.done")
    run = await flow.start([1, 2, 0, 3])
    ran.clear()
    again = await run.rerun(inputs={"n": [1, 6, 4]})
    assert (again.result, ran) == ([12, 2, 3], [6, 4])
    ran.clear()
    assert ((await again.rerun("only")).result, sorted(ran)) == ([12, 2, 3], [1, 4, 6])


@virtual
async def test_rerun_of_a_step_inside_a_mapped_sub_process():
    paid = []
    child = pipeline(paid, lambda notes: asyncio.sleep(1, notes) if "a" not in notes else boom())
    flow = Process("parent").add_process("each", child, on="start", output="polish.done", map=True)
    run = await flow.start(["x", "a"])
    assert run.error.step == "each[1]/draft"
    add(child, "draft", "research.done", lambda notes: notes[-1])
    for again in (run.rerun(), run.rerun("each/draft")):
        assert ((await again).result, paid) == (["X", "A"], ["x", "a"])


@virtual
async def test_a_fork_asks_a_guard_again_only_if_it_might_answer_otherwise():
    asked = []
    flow = single(lambda x: x, can_activate=lambda x: asked.append(x))
    run = await flow.start(1)
    assert ((await run.fork()).unconsumed, asked) == ({"only": {"x": [1]}}, [1])
    add(flow, "only", "start", lambda x: x, can_activate=lambda x: True)
    assert (await run.fork()).result == 1


@pytest.mark.parametrize("option", [{"state": [1]}, {"init": lambda: [1]}])
@virtual
async def test_a_fix_may_give_a_step_its_first_state(option):
    flow = single(lambda ctx: ctx.state[0])
    run = await flow.start()
    add(flow, "only", "start", lambda ctx: ctx.state[0], **option)
    assert (await run.rerun()).result == 1


@virtual
async def test_rerun_of_a_failed_on_resume_keeps_the_answer_unless_the_inputs_change():
    flow = single(lambda x: Pause(f"{x}?"), on_resume=lambda answer: boom())
    run = await flow.start("a")
    run.resume("yes")
    await run
    add(flow, "only", "start", lambda x: Pause(f"{x}?"), on_resume=lambda answer: answer)
    assert (await run.rerun()).result == "yes"
    assert (await run.rerun(inputs={"x": "b"})).pause_reason == "b?"


@virtual
async def test_a_restore_that_fails_at_once_is_logged_and_saved(caplog):
    flow = Process("p").add_step("s", lambda x: x).on_event("start", "s", transform=boom)
    run = await flow.start()
    flow.on_event("start", "s", transform=lambda x: 1 / 0)
    await flow.restore(run.thread)
    assert run.thread.latest().data.error.type == "ZeroDivisionError"
    assert caplog.text.count("Traceback") == 2


def test_rerun_at_an_entry_takes_that_round_of_a_loop():
    flow, seen = Process("loop"), []

    @flow.step(on=any_of("start", "again"))
    async def tick(n, ctx):
        seen.append(n)
        if n < 4:
            ctx.emit("again", n + 1)

    run = flow.run(1)
    second = run.history().query("reason == 'step_done'").id.iloc[1]
    seen.clear()
    run.rerun(tick, at=second).wait()
    assert seen == [2, 3, 4]
    seen.clear()
    run.rerun(tick, at=run.thread.load(second), inputs={"n": 4}).wait()
    assert seen == [4]
    with pytest.raises(InvalidState, match="records an activation of 'tick'"):
        run.rerun(tick, at=run.history().id.iloc[0])


@virtual
async def test_a_rerun_does_not_step_over_pruned_entries():
    flow = Process("chain")
    for on, name in zip(["start", "a.done", "b.done", "c.done"], "abcd", strict=True):
        add(flow, name, on, lambda n: n + 1)
    run = await flow.start(0)
    run.thread.create_branch("keeps-the-first-entry", at=run.thread.entries()[0])
    run.thread.prune(2)
    with pytest.raises(InvalidState, match="before 'd' ran were pruned"):
        run.rerun("d")

"""Which run `restore=True` takes up, and which code a rerun uses."""

import sys

import pytest

from procnb import Pause, Process, RestoreError, Timeline
from tests.runtime.steps import add, boom, single
from tests.runtime.test_branching import asking, pipeline
from tests.virtual_time import virtual


@pytest.fixture
def again():
    return {"timeline": Timeline(), "thread": "t", "restore": True}


@virtual
async def test_other_data_or_context_is_another_run(again):
    paid = []
    flow = pipeline(paid)
    for topic, context, branch in [
        ("tides", None, "main"),
        ("waves", None, "main-2"),
        ("tides", {"a": 1, "b": 2}, "main-3"),
        ("tides", None, "main"),
        ("tides", {"b": 2, "a": 1}, "main-3"),
    ]:
        run = await flow.start(topic, context=context, **again)
        assert (run.result, run.branch, run.thread.current_branch) == (
            f"DRAFT OF NOTES ON {topic.upper()}",
            *[branch] * 2,
        )
        await run.fork(context={"what": "if"})
    assert paid == ["tides", "waves", "tides"]


@virtual
async def test_it_follows_the_rerun_that_mended_a_failure(again):
    paid = []
    flow = pipeline(paid, boom)
    failed_too = await (await flow.start("tides", **again)).rerun()
    add(flow, "draft", "research.done", lambda notes: paid.append("draft") or notes)
    fixed = await failed_too.rerun()
    await flow.start("waves", **again)
    run = await flow.start("tides", **again)
    assert (run.result, run.branch, paid) == ("NOTES ON TIDES", fixed.branch, ["tides", "draft", "waves", "draft"])


@virtual
async def test_a_refused_restore_changes_nothing(again):
    run = await asking().start(**again)
    count = len(run.thread.entries())
    with pytest.raises(RestoreError):
        pipeline([]).start(**again)
    assert (run.status, len(run.thread.entries())) == ("paused", count)


@virtual
async def test_a_held_run_stays_held(again):
    flow = pipeline([])
    await flow.start("tides", breakpoints=["draft"], **again)
    run = await flow.start("tides", **again)
    assert (run.held, run.step_states["draft"].activation_count) == (True, 0)
    assert ((await flow.restore(run.thread)).held, (await run.fork()).status) == (True, "completed")
    run.release()
    assert (await run).status == "completed"


@virtual
async def test_saving_on_a_runs_thread_disturbs_nothing(again):
    flow = single(lambda: Pause("?"))
    add(flow, "after", "only.done", lambda answer: answer * 2)
    run = await flow.start(1, **again)
    run.thread.save({"score": 1})
    run = await flow.start(1, **again)
    run.thread.save({"score": 2})
    run.resume(2)
    assert ((await run).result, run.branch) == (4, "main")
    run.thread.save({"score": 3})
    for other in (flow.start(1, **again), flow.restore(run.thread), run.rerun("after")):
        assert (await other).result == 4


BUILD = """
def build(word):
    flow = Process("p")
    flow.step(on="start", name="say")(lambda: word + {!r})
    return flow
"""
INLINE = "flow = Process('p'); flow.step(on='start', name='say')(lambda _, word=word: word)"


@pytest.mark.parametrize(
    ("cells", "result"),
    [
        ([BUILD.format(""), "for word in 'ab': flow = build(word); runs.append(flow.run())"], "a"),
        ([f"for word in 'ab': {INLINE}; runs.append(flow.run())"], "a"),
        ([f"for word in 'ab': {INLINE}; runs.append(flow.run())"] * 2, "a"),
        ([BUILD.format(""), "flow = build('a'); runs.append(flow.run())", "flow = build('b')"], "a"),
        (
            [BUILD.format(""), "flow = build('a'); runs.append(flow.run())", BUILD.format("!"), "flow = build('a')"],
            "a!",
        ),
        ([f"word = 'a'; {INLINE}; runs.append(flow.run())", f"word = 'b'; {INLINE}"], "b"),
    ],
)
def test_a_rerun_follows_only_a_true_redefinition(monkeypatch, cells, result):
    notebook = type(sys)("__main__")
    vars(notebook).update(Process=Process, runs=[])
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    for cell in cells:
        exec(cell, vars(notebook))
    assert notebook.runs[0].rerun("say").wait().result == result

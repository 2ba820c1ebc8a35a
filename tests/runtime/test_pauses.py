import asyncio
import dataclasses
import enum

import pydantic
import pytest

from procnb import InvalidState, NotFound, Pause, Process, Timeline, any_of
from tests.runtime.steps import add, collect, single, sleeper
from tests.virtual_time import elapsed, virtual


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Review:
    score: float
    note: str = ""


class Order(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)


@pytest.mark.parametrize(
    ("expects", "misfits", "answer", "taken"),
    [
        (bool, [1, "yes", None], False, False),
        (int, [True, 1.0, "1"], 1, 1),
        (float, [True, "1"], 1, 1.0),
        (str, [1, None], "", ""),
        (["a", 1], ["b", True], 1, 1),
        (Colour, ["red"], Colour.RED, Colour.RED),
        (Review, [{}, {"score": "1"}, {"score": 1, "nite": ""}, 3], {"score": 1}, Review(1.0)),
        (Order, [{"count": 0}, {"count": "2"}], {"count": 2}, Order(count=2)),
        (None, [], {1}, {1}),
    ],
)
@virtual
async def test_an_answer_must_fit_and_a_misfit_loses_nothing(expects, misfits, answer, taken):
    run = await single(lambda: Pause("?", expects=expects)).start()
    for misfit in misfits:
        with pytest.raises(ValueError, match="still open"):
            run.resume(misfit)
    assert [pause.expects for pause in run.pauses] == [expects]
    run.resume(answer)
    assert ((await run).result, type(run.result)) == (taken, type(taken))
    with pytest.raises(InvalidState, match=r"completed.*fork"):
        run.resume(answer)


@pytest.mark.parametrize("options", [{"expects": dict}, {"expects": []}, {"expects": int, "default": "x"}])
def test_a_bad_pause_is_refused_where_it_is_made(options):
    with pytest.raises((TypeError, ValueError), match="expects"):
        Pause("?", **options)


@pytest.mark.parametrize("blocking", [True, False])
@virtual
async def test_what_a_pause_holds(blocking):
    flow = single(lambda: Pause("?", blocking=blocking))
    add(flow, "slow", "start", sleeper(5, "slow"))
    flow.on_external_event("poke", collect(flow, any_of("slow.done", "only.done")))
    run = flow.start()
    await asyncio.sleep(1)
    assert (run.status, len(run.pauses)) == ("running", 1)
    assert ((await run).status, elapsed()) == ("paused", 5)
    run.send("poke", "poke")
    assert (await run).context.get("got") == (None if blocking else ["slow", "poke"])
    run.resume("answer")
    assert ((await run).status, run.context["got"]) == ("idle", ["slow", "poke", "answer"])


@virtual
async def test_several_pauses_are_answered_in_any_order():
    flow = Process("three")

    def note(answer, ctx):
        ctx.append("answers", answer)
        return answer

    a, *_ = [add(flow, name, "start", lambda: Pause("?"), on_resume=note) for name in "abc"]
    collect(flow, any_of("a.done", "b.done", "c.done"))
    run = await flow.start()
    with pytest.raises(InvalidState, match=r"3 pauses.*pause="):
        run.resume(1)
    last = run.pauses[2]
    run.resume("c", pause=last.id)
    with pytest.raises(NotFound, match="answered"):
        run.resume("again", pause=last)
    run.resume("a", pause=a)
    assert dict((await run).context) == {"answers": ["c", "a"]}
    run.resume("b")
    assert (await run).context["got"] == ["c", "a", "b"]


@virtual
async def test_a_pause_times_out_to_its_default_and_waiting_is_not_working_time():
    flow = single(lambda: Pause("?", expects=str, timeout=100, default="nobody"), timeout=1)
    run = flow.start(timeout=1)
    with pytest.raises(TimeoutError, match="goes on"):
        await run.finished(timeout=50)
    assert ((await run.finished()).result, elapsed()) == ("nobody", 100)


@virtual
async def test_a_pause_in_a_loop_repeats_no_earlier_work():
    flow, paid = Process("loop"), []

    def again(answer, ctx):
        if answer:
            ctx.emit("again", ctx.inputs["n"] + 1)

    add(flow, "ask", any_of("start", "again"), lambda n: paid.append(n) or Pause("More?"), on_resume=again)
    run = flow.start(0)
    for answer in (True, True, False):
        (await run).resume(answer)
    assert ((await run).status, paid, run.step_states["ask"].activation_count) == ("completed", [0, 1, 2], 3)


def test_questions_in_a_row_continue_at_the_open_one(tmp_path):
    def ask_next(answer, ctx):
        ctx.state.append(answer)
        return Pause(f"Q{len(ctx.state) + 1}", expects=Review) if len(ctx.state) < 3 else ctx.state

    flow = single(lambda: Pause("Q1", expects=Review), on_resume=ask_next, state=[])
    for number in (1, 2, 3):
        with Timeline(tmp_path / "quiz.duckdb") as timeline:
            run = flow.run(timeline=timeline, thread="quiz", restore=True)
            assert (run.pause_reason, run.pauses[0].expects, run.branch) == (f"Q{number}", Review, "main")
            run.resume({"score": number})
            run.wait()
    assert run.result == [Review(1.0), Review(2.0), Review(3.0)]


def test_a_pause_three_processes_deep_survives_a_reopened_file(tmp_path):
    paid = []
    flow = single(lambda x: paid.append(x) or Pause("Deep?", data=x))
    output = "only.done"
    for name in ("inner", "each", "outer"):
        flow = Process(name).add_process(name, flow, on="start", output=output, map=name == "each")
        output = f"{name}.done"
    with Timeline(tmp_path / "deep.duckdb") as timeline:
        run = flow.run(["x", "y"], timeline=timeline, thread="deep")
        assert [pause.step for pause in run.pauses] == ["outer/each[0]/inner/only", "outer/each[1]/inner/only"]
    with Timeline(tmp_path / "deep.duckdb") as timeline:
        restored = flow.restore(timeline.thread("deep")).wait()
        assert restored.pauses == run.pauses
        for pause in reversed(restored.pauses):
            restored.resume(pause.data.upper(), pause=pause)
        assert (restored.wait().result, paid) == (["X", "Y"], ["x", "y"])


def test_a_pause_taken_for_its_answer_does_not_approve():
    run = single(lambda: "sent" if Pause("Send?", expects=bool) else "kept").run()
    assert "not its answer" in run.error.reason

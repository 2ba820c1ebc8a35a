"""The flows that every process framework starts with."""

import pytest

from procnb import Pause, Process, Terminate, any_of
from tests.runtime.steps import add, sleeper
from tests.virtual_time import virtual


def test_the_document_pipeline():
    def gather(product, ctx):
        ctx.emit("gathered", f"{product} brews coffee")

    def generate(info, ctx):
        ctx.emit("generated", f"# Manual\n{info}")

    def publish(document, ctx):
        ctx["published"] = document

    spec = (
        Process("docs")
        .add_step("gather", gather)
        .add_step("generate", generate)
        .add_step("publish", publish)
        .on_event("start", "gather", "product")
        .on_event("gathered", "generate", "info", transform=str.upper)
        .on_event("generated", "publish")
        .set_initial_event("start", "GlowBrew")
        .build()
    )
    run = spec.run()
    assert (run.status, dict(run.context)) == ("completed", {"published": "# Manual\nGLOWBREW BREWS COFFEE"})
    assert spec.run("Kettle").context["published"].endswith("KETTLE BREWS COFFEE")


def test_the_counter():
    flow = Process("counter")

    @flow.step(on=any_of("start", "again"), config={"from": 10, "to": 13})
    def count(ctx):
        ctx.state["count"] += 1
        if ctx.state["count"] < ctx.config["to"]:
            ctx.emit("again")

    count.init(lambda config: {"count": config["from"]})
    state = flow.run().step_states[count]
    assert (state.state, state.activation_count) == ({"count": 13}, 3)
    assert flow.run(states={"count": {"count": 12}}).step_states["count"].activation_count == 1


@pytest.mark.parametrize(
    ("steps", "calls"),
    [
        ({"a": "start", "b": "a.done", "c": "b.done"}, [("quiescent", "a"), ("quiescent", "b")]),
        (
            {"a": "start", "b": "a.done", "c": "a.done", "d": {"x": "b.done", "y": "c.done"}},
            [("quiescent", "a"), ("quiescent", "c")],
        ),
        ({"a": "start", "ask": "a.done"}, [("quiescent", "a"), ("paused", "ask")]),
    ],
)
@virtual
async def test_the_quiescent_points(steps, calls):
    flow, seen = Process("quiet"), []
    for seconds, (name, on) in enumerate(steps.items()):
        result = Pause("Approve?") if name == "ask" else None
        slots = list(on) if isinstance(on, dict) else None
        add(flow, name, on, sleeper(seconds, result), required_inputs=slots)
    run = await flow.start(on_quiescent=seen.append)
    assert [(snapshot.reason, snapshot.step) for snapshot in seen] == calls
    assert seen[0].status == "running"
    assert (seen[-1].paused_step, seen[-1].pause_reason) == (run.paused_step, run.pause_reason)
    assert (await flow.restore(seen[0])).step_states == run.step_states


@pytest.mark.parametrize("answer", [True, False])
def test_the_approval(answer):
    flow = Process("review")

    @flow.step(on="start")
    async def draft(topic):
        return f"A note on {topic}"

    @flow.step(on=draft)
    def approve(text):
        return Pause("Publish this?", data=text, expects=bool)

    @approve.on_resume
    def decide(answer, ctx):
        ctx.emit("approved" if answer else "rejected", ctx.pause.data)

    @flow.step(on="approved")
    def publish(text, ctx):
        ctx["published"] = text

    run = flow.run("tides")
    assert (run.status, run.paused_step, run.pause_reason) == ("paused", "approve", "Publish this?")
    assert [(pause.data, pause.expects) for pause in run.pauses] == [("A note on tides", bool)]
    run.resume(answer)
    assert run.wait().status == "completed"
    assert dict(run.context) == ({"published": "A note on tides"} if answer else {})
    assert run.step_states["approve"].activation_count == 1


def test_the_chat_answers_messages_sent_back_to_back():
    flow, shown = Process("chat"), []

    @flow.step(external="user_input", state={"history": []})
    def chat(message, ctx):
        if message == "/quit":
            ctx["ended"] = True
            return Terminate("bye")
        ctx.state["history"].append(message)
        ctx.emit("response", f"{len(ctx.state['history'])}: {message}")

    flow.step(on="response", name="output")(lambda text: shown.append(text))
    run = flow.run()
    assert run.status == "idle"
    assert [run.send("user_input", message) for message in ("你好", "weather?", "/quit")] == [True] * 3
    run.wait(until="finished")
    assert (shown, run.result, run.context["ended"]) == (["1: 你好", "2: weather?"], "bye", True)
    assert run.send("user_input", "late") is False


@pytest.mark.parametrize(("good_at", "rounds"), [(2, 2), (9, 3)])
def test_a_writer_and_a_critic_keep_the_task(good_at, rounds):
    flow = Process("essay")

    @flow.step(on={"task": "start", "feedback": "revise"}, keep=["task"])
    def writer(task, feedback=None):
        return f"{task}/{feedback}"

    @flow.step(on=writer, state=0)
    def critic(draft, ctx):
        ctx.state += 1
        ctx.append("drafts", draft)
        if ctx.state in (good_at, 3):
            return Terminate(draft)
        ctx.emit("revise", f"note{ctx.state}")

    run = flow.run("tides")
    assert run.context["drafts"] == ["tides/None", "tides/note1", "tides/note2"][:rounds]
    assert (run.result, run.unconsumed) == (run.context["drafts"][-1], {})

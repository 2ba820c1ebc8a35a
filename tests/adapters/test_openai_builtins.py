"""The OpenAI Agents SDK's shell, patch, computer and custom tools, over the Responses API."""

import base64
import io
import json
import threading
from typing import NamedTuple

import agents
import pytest
from PIL import Image

import procnb
from procnb import FlowWarning, Process, Timeline, testing, views
from tests.adapters.runs import done, kill_once_all_wait, named, tools_in
from tests.adapters.support_agents import async_client
from tests.views.shown import html
from tests.views.test_call_editing import Clicker
from tests.views.test_library_agents import names


def png(colour):
    Image.new("RGB", (64, 40), colour).save(file := io.BytesIO(), "png")
    return file.getvalue()


class Kind(NamedTuple):
    item: dict  # what the model says
    arguments: dict
    result: object
    edit: dict  # it makes the deed "two" in place of "one"


PATCH = {"type": "create_file", "path": "one", "diff": "+hello"}
TYPING = [{"type": "click", "x": 1, "y": 2, "button": "left"}, {"type": "type", "text": "one"}]
LOCAL = {"type": "exec", "command": ["one"], "env": {}}
KINDS = {
    "shell": Kind(
        {"type": "shell_call", "action": {"commands": ["one"], "timeout_ms": None}},
        {"commands": ["one"]},
        "did one\nexit code: 3",
        {"commands": ["two"]},
    ),
    "local_shell": Kind({"type": "local_shell_call", "action": LOCAL}, LOCAL, "did one", {"command": ["two"]}),
    "apply_patch": Kind({"type": "apply_patch_call", "operation": PATCH}, PATCH, "did one", {"path": "two"}),
    "computer": Kind(
        {"type": "computer_call", "actions": TYPING, "pending_safety_checks": []},
        {"actions": TYPING},
        png("teal"),
        {"actions": [{"type": "type", "text": "two"}]},
    ),
    "sql": Kind(
        {"type": "custom_tool_call", "name": "sql", "input": "one"}, {"input": "one"}, "did one", {"input": "two"}
    ),
}
every_kind = pytest.mark.parametrize("name", KINDS)


def tool_of(name, log):
    def do(deed):
        with open(log, "a") as file:
            file.write(f"{deed}\n")
        if deed == "bad":
            raise OSError("the disk is full")
        return f"did {deed}"

    async def shell(request):
        outcome = agents.ShellCallOutcome("exit", 3)
        return agents.ShellResult(
            [agents.ShellCommandOutput(do(one), "", outcome) for one in request.data.action.commands]
        )

    class Editor:
        def create_file(self, operation):
            return agents.ApplyPatchResult("completed", do(operation.path))

    class Screen(agents.Computer):
        environment, dimensions = "browser", (64, 40)
        click = double_click = scroll = wait = move = keypress = drag = lambda self, *_: None

        def type(self, text):
            do(text)

        def screenshot(self):
            return base64.b64encode(png("teal")).decode()

    return {
        "shell": agents.ShellTool(shell),
        "local_shell": agents.LocalShellTool(lambda request: do(*request.data.action.command)),
        "apply_patch": agents.ApplyPatchTool(Editor()),
        "computer": agents.ComputerTool(Screen()),
        "sql": agents.CustomTool("sql", "Runs SQL.", lambda context, text: do(text)),
    }[name]


def agent_with(url, tool):
    return agents.Agent("operator", model=agents.OpenAIResponsesModel("gpt-5.4", async_client(url)), tools=[tool])


def flow_of(url, log, name, stream=False, **options):
    async def operate():
        agent = agent_with(url, tool_of(name, str(log)))
        if not stream:
            return (await agents.Runner.run(agent, name)).final_output
        result = agents.Runner.run_streamed(agent, name)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return Process.of(operate, **options)


def serve(desk, items=None, at_the_end=lambda: None):
    """The model makes each call in turn, by default that of the kind which it is asked for."""

    def say(request, number):
        script = items or [KINDS[request["input"][0]["content"]].item]
        turn = sum(one.get("type", "").endswith("_call_output") for one in request["input"])
        if turn == len(script):
            return at_the_end() or ["Done."]
        return [], [script[turn] | {"id": f"item-{number}", "call_id": f"call-{number}", "status": "completed"}]

    desk.server.say = say


def told(desk, at=-1):
    return json.dumps(desk.server.requests[at]["input"][2:])


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@every_kind
def test_a_call_is_recorded_shown_forked_at_and_replayed(desk, name, stream):
    serve(desk)
    run = done((flow := flow_of(desk.url, desk.log, name, stream)).start())
    assert (tools_in(run), run.calls[1].result) == ([(name, KINDS[name].arguments, False)], KINDS[name].result)
    shown = (user := Clicker(run)).panel()
    assert shown.count(f"⚙ {name}") == 1 and names(user) == ["gpt-5.4", name, "gpt-5.4"]
    assert (
        base64.b64encode(png("teal")).decode() in html(views.Controls(run))
        if name == "computer"
        else "did one" in shown
    )
    desk.since()

    done(run.fork(at=run.calls[2]))
    assert (desk.since(), told(desk)) == ((1, []), told(desk, 1))
    edited = done(run.fork(at=run.calls[1], result="It is lost."))
    assert desk.since() == (1, []) and "It is lost." in told(desk)
    assert [testing.replay(flow, one).result for one in (run, edited)] == ["Done."] * 2
    assert desk.since() == (0, [])
    done(run.fork(at=run.calls[1]))
    assert desk.since() == (1, ["one"])


def test_a_fork_gives_the_computer_another_screenshot(desk):
    serve(desk)
    run = done(flow_of(desk.url, desk.log, "computer").start())
    done(run.fork(at=run.calls[1], result=png("red")))
    [screen] = desk.server.requests[-1]["input"][2:]
    assert screen["output"]["image_url"] == f"data:image/png;base64,{base64.b64encode(png('red')).decode()}"


@every_kind
def test_a_call_is_approved_edited_or_refused_and_runs_once(desk, name):
    serve(desk)
    run = flow_of(desk.url, desk.log, name, once=name, approve=name).start().wait()
    assert (run.pauses[0].data, desk.deeds) == ({"tool": name, "arguments": KINDS[name].arguments}, [])
    refused = run.fork("refused")
    refused.resume("Not on a Friday.")
    assert (done(refused).result, desk.deeds) == ("Done.", []) and "Not on a Friday." in told(desk)
    assert {"shell": '"exit_code": 1', "apply_patch": '"failed"'}.get(name, "") in told(desk)

    run.resume(KINDS[name].edit)
    assert (named(done(run), name)[0].arguments, desk.deeds) == (KINDS[name].arguments | KINDS[name].edit, ["two"])
    again = run.rerun("operate").wait()
    if again.pauses:
        again.resume(KINDS[name].edit)
    assert (named(done(again), name)[-1].reused, desk.deeds) == (True, ["two"])


@pytest.mark.parametrize(
    ("name", "edit", "why"),
    [
        ("shell", {"command": ["two"]}, "no argument 'command'"),
        ("shell", {"commands": "two"}, "sequence of command strings"),
        ("apply_patch", {"type": "delete_file"}, "cannot turn create_file into delete_file"),
    ],
)
def test_an_edit_that_does_not_fit_runs_nothing(desk, name, edit, why):
    serve(desk)
    run = flow_of(desk.url, desk.log, name, approve=name).start().wait()
    run.resume(edit)
    assert (done(run).result, desk.deeds) == ("Done.", []) and why in told(desk)


def test_a_command_that_raised_is_in_doubt_and_a_key_names_its_effect(desk):
    one, bad = ({"type": "shell_call", "action": {"commands": [deed]}} for deed in ("one", "bad"))
    serve(desk, [one, one, bad, bad])
    run = flow_of(desk.url, desk.log, "shell", once={"shell": lambda commands: commands}).start().wait()
    assert "may have happened" in run.pauses[0].reason and "the disk is full" in told(desk)
    assert desk.deeds == ["one", "bad"]


def test_the_computer_goes_by_either_name_and_a_near_miss_warns(desk):
    serve(desk)
    run = flow_of(desk.url, desk.log, "computer", approve="computer_use_preview").start().wait()
    assert (run.pauses[0].data["tool"], desk.deeds) == ("computer_use_preview", [])
    run.stop()
    with pytest.warns(FlowWarning, match="Did you mean 'shell'"):
        done(flow_of(desk.url, desk.log, "shell", approve="shel").start())


def test_a_decorated_executor_is_recorded_once_and_the_sdks_own_approval_comes_first(desk):
    @procnb.tool(once=True)
    def execute(request):
        return "ran"

    async def operate(is_allowed):
        agent = agent_with(desk.url, agents.ShellTool(execute, needs_approval=True))
        state = (paused := await agents.Runner.run(agent, "shell")).to_state()
        (state.approve if is_allowed else state.reject)(paused.interruptions[0])
        return (await agents.Runner.run(agent, state)).final_output

    serve(desk)
    allowed, rejected = (done(Process.of(operate).start(is_allowed)) for is_allowed in (True, False))
    assert (tools_in(allowed), tools_in(rejected)) == ([("shell", {"commands": ["one"]}, False)], [])
    assert tools_in(done(allowed.rerun("operate")))[-1] == ("shell", {"commands": ["one"]}, True)


def start_them_all(url, log, path):
    timeline = Timeline(path)
    for run in [flow_of(url, log, name).start(timeline=timeline, thread=name) for name in KINDS]:
        run.wait()


@pytest.mark.timeout(400)
def test_after_a_kill_no_command_runs_again(desk, tmp_path):
    waiting, killed, path = threading.Semaphore(0), threading.Event(), str(tmp_path / "runs.sqlite")

    def hold():
        waiting.release()
        killed.wait()

    serve(desk, at_the_end=hold)
    kill_once_all_wait(start_them_all, desk, path, len(KINDS), waiting, killed)
    assert desk.since() == (10, ["one"] * 5)
    before, timeline = {json.dumps(one["input"]) for one in desk.server.requests}, Timeline(path)
    for name in KINDS:
        run = done(flow_of(desk.url, desk.log, name).restore(timeline.thread(name)))
        assert (run.result, desk.since()) == ("Done.", (1, [])), name
        assert json.dumps(desk.server.requests[-1]["input"]) in before

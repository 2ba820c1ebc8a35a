"""`once=` and `approve=` are never skipped quietly; `Process.of`; and adapters in other processes."""

import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import httpx
import pytest

import procnb
from procnb import FlowWarning, Process
from tests.adapters.runs import done, named
from tests.adapters.support_agents import MAKERS
from tests.adapters.test_any_library import flow_of

ARGUMENTS = {"to": "ann"}
ASKED = {"role": "user", "content": "Write to Ann"}
CHAT_CALL = {"id": "1", "type": "function", "function": {"name": "send_email", "arguments": json.dumps(ARGUMENTS)}}
CHAT_SAID = {"role": "assistant", "tool_calls": [CHAT_CALL]}
ANTHROPIC_SAID = {
    "role": "assistant",
    "content": [{"type": "tool_use", "id": "1", "name": "send_email", "input": ARGUMENTS}],
}
GEMINI_SAID = {"role": "model", "parts": [{"functionCall": {"name": "send_email", "args": ARGUMENTS}}]}
OLLAMA_SAID = {"role": "assistant", "tool_calls": [{"function": {"name": "send_email", "arguments": ARGUMENTS}}]}
OFFERED = {"model": "m", "tools": [{"type": "function", "function": {"name": "send_email"}}]}
# For each format: its path, the first request, the reply that calls the tool, and the request with the result.
LOOPS = {
    "chat": (
        "v1/chat/completions",
        OFFERED | {"messages": [ASKED]},
        {"choices": [{"message": CHAT_SAID, "finish_reason": "tool_calls"}]},
        OFFERED | {"messages": [ASKED, CHAT_SAID, {"role": "tool", "tool_call_id": "1", "content": "sent"}]},
    ),
    "responses": (
        "v1/responses",
        {"model": "m", "input": [ASKED]},
        {"id": "r", "output": [{"type": "function_call", "call_id": "1", "name": "send_email", "arguments": "{}"}]},
        {
            "model": "m",
            "previous_response_id": "r",
            "input": [{"type": "function_call_output", "call_id": "1", "output": "sent"}],
        },
    ),
    "anthropic": (
        "v1/messages",
        {"model": "m", "max_tokens": 9, "messages": [ASKED]},
        ANTHROPIC_SAID | {"type": "message"},
        {
            "model": "m",
            "max_tokens": 9,
            "messages": [
                ASKED,
                ANTHROPIC_SAID,
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1"}]},
            ],
        },
    ),
    "gemini": (
        "v1beta/models/m:generateContent",
        {"contents": [ASKED]},
        {"candidates": [{"content": GEMINI_SAID, "finishReason": "STOP"}]},
        {
            "contents": [
                ASKED,
                GEMINI_SAID,
                {"role": "user", "parts": [{"functionResponse": {"name": "send_email", "response": {}}}]},
            ]
        },
    ),
    "ollama": (
        "api/chat",
        {"model": "m", "stream": False, "messages": [ASKED]},
        {"message": OLLAMA_SAID, "done": True},
        {"model": "m", "stream": False, "messages": [ASKED, OLLAMA_SAID, {"role": "tool", "content": "sent"}]},
    ),
}


def poster(path, reply, sent):
    def answer(request):
        sent.append(request)
        return httpx.Response(200, json=reply)

    client = httpx.Client(transport=httpx.MockTransport(answer))
    return lambda body: client.post(f"http://127.0.0.1/{path}", json=body)


def send_email(to):
    return "sent"


@pytest.mark.parametrize("format", LOOPS)
def test_a_named_tool_that_ran_unseen_fails_the_step_before_the_next_call(format):
    path, first, reply, second = LOOPS[format]
    post = poster(path, reply, sent := [])

    def looping(tool):
        def loop():
            post(first)
            tool(**ARGUMENTS)
            try:
                post(second)
            except Exception:
                return "swallowed"

        return Process.of(loop, once="send_email", retries=2).start().wait()

    run = looping(send_email)
    assert (run.status, len(sent)) == ("failed", 1)
    assert "once= could not be kept. Put @procnb.tool on the function" in run.error.reason
    assert done(looping(procnb.tool(send_email))).result is None


def test_a_result_from_an_earlier_conversation_is_no_evidence():
    path, _, reply, second = LOOPS["chat"]
    post, later = (
        poster(path, reply, []),
        second | {"messages": [*second["messages"], CHAT_SAID | {"tool_calls": []}, ASKED]},
    )
    done(Process.of(lambda: [post(body).status_code for body in (second, later)], approve="send_email").start())


def test_a_named_tool_that_the_provider_ran_fails_the_step():
    ran = {
        "type": "mcp_call",
        "id": "1",
        "server_label": "mail",
        "name": "send_email",
        "arguments": "{}",
        "output": "sent",
    }
    post = poster("v1/responses", {"id": "r", "output": [ran]}, [])
    run = Process.of(lambda: post({"model": "m", "input": "Hello"}).status_code, approve="send_email").start().wait()
    assert run.status == "failed" and "The provider ran send_email" in run.error.reason


@pytest.mark.parametrize("name", ["send_mail", "sendEmail", "email"])
def test_a_name_that_is_close_to_an_offered_one_warns_once(name):
    path, first, reply, _ = LOOPS["chat"]
    post = poster(path, reply, [])
    with pytest.warns(FlowWarning, match=f"names '{name}'.*Did you mean 'send_email'") as warned:
        done(Process.of(lambda: [post(first).status_code for _ in range(2)], once=[name, "refund"]).start())
    assert [one.category for one in warned].count(FlowWarning) == 1


MISFIT = """
import sys, types, warnings
from procnb import Process
warnings.simplefilter("always")
sys.modules["agents"] = types.ModuleType("agents")  # the user's own
started = []

def imports():
    import smolagents
    started.append("imports")

def run(function, **options):
    ended = Process.of(function, **options).start().wait()
    print(ended.status, ended.error and ended.error.reason)

run(lambda: 1, once="send_email")
run(imports, once="send_email")
run(imports)
run(lambda: started.append("guarded"), approve="send_email")
print(started)
"""


def test_an_adapter_that_does_not_fit_warns_once_and_stops_only_a_step_that_relies_on_it(tmp_path):
    (tmp_path / "smolagents.py").write_text("class Tool: ...")
    (script := tmp_path / "script.py").write_text(MISFIT)
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    before, inside, unguarded, guarded, started = ended.stdout.splitlines()
    assert (before, unguarded, started) == ("completed None", "completed None", "['imports']")
    assert all(line.startswith("failed") and "this version of smolagents" in line for line in (inside, guarded))
    assert ended.stderr.count("FlowWarning: procnb's adapter does not fit") == 1


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_in_a_worker_tools_are_recorded_and_an_approval_passes_through_each_library(desk):
    for library in MAKERS:  # a forked worker need not import them again
        done(flow_of(library, desk.url, desk.log, once=None).start("Refund A1"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        for library in MAKERS:
            desk.since()
            flow = flow_of(library, desk.url, desk.log, True, once=None, approve="send_email", executor=pool)
            run = flow.start("Refund B2").wait()
            assert run.pauses and desk.since() == (3, ["search B2", "search stock"]), (library, run.error)
            run.resume(True)
            assert (done(run).result, desk.since()) == ("Done with B2", (2, ["email B2@example.org", "search receipt"]))
            assert named(run, "send_email")[0].arguments == {"to": "B2@example.org"}


def test_a_new_worker_process_gets_the_adapters(desk):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        run = done(flow_of("mcp", desk.url, desk.log, once=None, executor=pool).start("Refund A1"))
    assert len(named(run, "search")) == 3


def test_process_of_names_the_flow_and_its_step_after_the_function():
    flow = Process.of(send_email, retries=1)
    assert (repr(flow), flow.start("ann").wait().result) == ("<Process 'send_email': send_email>", "sent")
    assert repr(Process.of(lambda: 1)) == "<Process 'agent': agent>"
    assert repr(Process.of(send_email, name="mail")) == "<Process 'mail': mail>"
    with pytest.raises(TypeError, match="Did you mean 'approve'"):
        Process.of(send_email, aprove=["x"])
    with pytest.raises(TypeError, match="takes a function, not a dict"):
        Process.of({})


def test_a_fork_uses_the_flow_that_the_cell_has_made_since():
    notebook = vars(sys.modules["__main__"])
    cell = (
        "import procnb\ndef adapters_agent(): return {}\nadapters_flow = procnb.Process.of(adapters_agent, retries={})"
    )
    try:
        exec(cell.format(1, 1), notebook)
        run = done(notebook["adapters_flow"].start())
        exec(cell.format(2, 2), notebook)
        assert done(run.rerun("adapters_agent")).result == 2
    finally:
        del notebook["adapters_flow"], notebook["adapters_agent"]


@pytest.mark.parametrize("module", ["langgraph.func", "langgraph.prebuilt", "agents", "pydantic_ai"])
def test_an_adapter_fits_a_library_that_is_imported_after_the_first_run(module):
    code = f"import procnb; flow = procnb.Process.of(lambda: 1, once='pay'); flow.run(); import {module}; "
    subprocess.run([sys.executable, "-c", code + "flow.run().raise_for_status()"], check=True)

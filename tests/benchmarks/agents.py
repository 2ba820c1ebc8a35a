"""Workloads that call a model on loopback: bare, recorded by procnb, and logged by MLflow."""

import json
import os

import openai

from procnb import Process, Timeline, tool
from tests.benchmarks.flows import message

MODEL = "gpt-4o-mini"


def client_of(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)


def long_prompts(calls):
    """Requests of 20 kB that have nothing in common."""
    texts = (" ".join(message()["content"] for _ in range(120)) for _ in range(calls))
    return [[{"role": "user", "content": text}] for text in texts]


def long_chats(calls):
    """The turns of a chat that has 2,000 messages when it begins."""
    chat = [message() for _ in range(2000 + 2 * calls)]
    return [chat[: 2000 + 2 * turn] for turn in range(calls)]


def _caller(url, requests, calls):
    create, chats = client_of(url).chat.completions.create, requests(calls)

    def call_each():
        for chat in chats:
            assert create(model=MODEL, messages=chat).choices[0].message.content

    return call_each


def _flow_of(function):
    return Process("agent").add_step("agent", function).on_event("start", "agent").build()


def _timeline(folder, on_disk):
    return {"timeline": Timeline(folder / "calls.duckdb")} if on_disk else {}


def bare_calls(url, requests, calls):
    return lambda _: _caller(url, requests, calls)


def recorded_calls(url, requests, calls, *, on_disk):
    def prepare(folder):
        flow, options = _flow_of(_caller(url, requests, calls)), _timeline(folder, on_disk)

        def call():
            assert flow.run(**options).raise_for_status().usage.calls == calls

        return call

    return prepare


def autologged_calls(url, requests, calls):
    """MLflow patches the client for good, so this needs a process of its own. The time includes its last write."""
    # Or it would report its use to its makers, and fetch their prices.
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="", MLFLOW_LOGGING_LEVEL="ERROR")
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", MLFLOW_DISABLE_AGENT_HINT="true")
    import mlflow

    def prepare(folder):
        mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.sqlite")
        experiment = mlflow.create_experiment("calls", artifact_location=folder.as_uri())
        mlflow.set_experiment(experiment_id=experiment)
        mlflow.openai.autolog()
        call_each = _caller(url, requests, calls)

        def call():
            call_each()
            mlflow.flush_trace_async_logging()
            assert len(mlflow.search_traces(locations=[experiment], include_spans=False, return_type="list")) == calls

        return call

    return prepare


def always_a_tool(request, number):
    """What the server says to `_agent`."""
    return [], [("look_up", {"turn": len(request["messages"]) // 2})]


def _agent(url, calls, decorate):
    """A hand-written loop of model calls and tool calls in turn. Its last call is to the tool."""
    create = client_of(url).chat.completions.create

    @decorate
    def look_up(turn):
        return f"Page {turn}. " + "Nothing of note. " * 12

    def agent():
        chat = [{"role": "user", "content": "Look everything up."}]
        while len(chat) <= calls:
            said = create(model=MODEL, messages=chat).choices[0].message
            [wanted] = said.tool_calls
            found = look_up(**json.loads(wanted.function.arguments))
            chat += [said.model_dump(exclude_none=True), {"role": "tool", "tool_call_id": wanted.id, "content": found}]
        return len(chat)

    return agent


def bare_agent(server, calls):
    return lambda _: _agent(server.url, calls, lambda function: function)


def forked_agent(server, calls, *, on_disk):
    """A fork at the agent's last call. The time runs until the fork has made that call and settled."""

    def prepare(folder):
        run = _flow_of(_agent(server.url, calls, tool)).run(**_timeline(folder, on_disk)).raise_for_status()
        last, paid_for = run.calls[calls - 1], server.count

        def call():
            assert run.fork(at=last).wait().result == run.result
            assert server.count == paid_for

        return call

    return prepare

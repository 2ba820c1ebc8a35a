"""Starting an agent of each library with a test's own tools, and reading its run."""

import asyncio
import subprocess
import sys

import agents
import pydantic_ai
import smolagents
from langchain.agents import create_agent
from pydantic import BaseModel

from procnb import Process
from tests.adapters.support_agents import (
    agents_model,
    langchain_model,
    pydantic_model,
    smolagents_model,
)

EMAIL = [("send_email", {"to": "ann"})]
SEARCH = [("search", {"query": "A1"})]
START = {"messages": [{"role": "user", "content": "Refund A1"}]}


class Address(BaseModel):
    name: str


def done(run):
    run.wait()
    assert run.status in ("completed", "idle"), run.error or run
    return run


def kill_once_all_wait(start, desk, path, runs, waiting, killed):
    """Call `start` in another process, and kill that when so many runs have released `waiting`. Then set `killed`."""
    code = f"import gc; gc.disable(); from {start.__module__} import {start.__name__} as start; "
    code += f"start({desk.url!r}, {str(desk.log)!r}, {path!r})"
    with subprocess.Popen([sys.executable, "-c", code]) as child:
        try:
            assert all(waiting.acquire(timeout=300) for _ in range(runs))
        finally:
            child.kill()
            child.wait()
            killed.set()


def named(run, name):
    return [call for call in run.calls if call.name == name]


def models(run):
    return [call for call in run.calls if call.kind == "model"]


def tools_in(run):
    return [(call.name, call.arguments, call.reused) for call in run.calls if call.kind == "tool"]


def with_agents(url, tools, context=None, **options):
    tools = [one if isinstance(one, agents.FunctionTool) else agents.function_tool(one) for one in tools]
    agent = agents.Agent("support", model=agents_model(url), tools=tools, **options)
    return agents.Runner.run(agent, "Refund A1", context=context)


def with_langchain(url, tools, context=None, **options):
    return create_agent(langchain_model(url), tools, **options).ainvoke(START, context=context)


def with_pydantic(url, tools, context=None, **options):
    return pydantic_ai.Agent(pydantic_model(url), tools=tools, **options).run("Refund A1", deps=context)


def with_smolagents(url, tools, **options):
    tools = [one if isinstance(one, smolagents.Tool) else smolagents.tool(one) for one in tools]
    agent = smolagents.ToolCallingAgent(tools, smolagents_model(url), verbosity_level=-1, **options)
    return asyncio.to_thread(agent.run, "Refund A1")


def flow_of(start, **options):
    async def support():
        await start()

    return Process.of(support, **options)

"""One module for each agent library. It is loaded when that library is, and records its tools inside a step."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType

import wrapt

from procnb.runtime.calls.tools import oversight

# The module that is waited for, then the adapter and the library's name.
_ADAPTERS = {
    "agents": ("for_openai_agents", "the OpenAI Agents SDK"),
    "langchain_core.tools": ("for_langchain", "LangChain"),
    "langgraph.func": ("for_langgraph_tasks", "LangGraph"),
    "langgraph.pregel": ("for_langgraph", "LangGraph"),
    "mcp.client.session": ("for_mcp", "the MCP client"),
    "pydantic_ai": ("for_pydantic_ai", "pydantic-ai"),
    "smolagents": ("for_smolagents", "smolagents"),
}


def install() -> None:
    for name in _ADAPTERS:
        wrapt.register_post_import_hook(functools.partial(_adapt, name), name)


def _adapt(name: str, _: ModuleType) -> None:
    adapter, library = _ADAPTERS[name]
    try:
        module = importlib.import_module(name)  # it waits for another thread that is importing it
        importlib.import_module(f"{__name__}.{adapter}").adapt(module)
    except Exception as error:
        oversight.does_not_fit(library, error)

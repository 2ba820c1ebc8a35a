"""What LangGraph adds to a LangChain tool: its state and context, a `Command` as a result, and `interrupt`."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, closing
from typing import Any

from procnb.adapters.library_call import LibraryCall
from procnb.adapters.seams import wrap
from procnb.runtime.calls.handoffs import AgentRun, current_run
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.tools.held import parts_of
from procnb.runtime.calls.tools.oversight import oversight_of


def adapt(pregel: Any) -> None:
    where = functools.partial(_where, importlib.import_module("langchain_core.runnables.config"))
    wrap(pregel.Pregel, "stream", functools.partial(_stream, where))
    wrap(pregel.Pregel, "astream", functools.partial(_astream, where))


def _where(configs: Any) -> tuple[str, int] | None:
    """The node that the running code is in, and the step of its graph."""
    about = (configs.var_child_runnable_config.get() or {}).get("metadata") or {}
    return (about["langgraph_node"], about["langgraph_step"]) if "langgraph_node" in about else None


def _stream(where: Any, ledger: Ledger, original: Any, graph: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
    _note_tools(ledger, graph)
    run, end = AgentRun(where), object()
    with closing(original(graph, *args, **kwargs)) as parts:
        while True:
            with run.entered():  # but not while the caller has a part
                part = next(parts, end)
            if part is end:
                return
            yield part


async def _astream(
    where: Any, ledger: Ledger, original: Any, graph: Any, *args: Any, **kwargs: Any
) -> AsyncIterator[Any]:
    _note_tools(ledger, graph)
    run, end = AgentRun(where), object()
    async with aclosing(original(graph, *args, **kwargs)) as parts:
        while True:
            with run.entered():
                part = await anext(parts, end)
            if part is end:
                return
            yield part


def _note_tools(ledger: Ledger, graph: Any) -> None:
    for node in graph.nodes.values():
        bound: Any = getattr(node, "bound", None)
        if _is(bound, "langgraph.prebuilt", "ToolNode"):
            oversight_of(ledger).adapted(name for name, tool in bound.tools_by_name.items() if _is_usual(tool))


def _is_usual(tool: Any) -> bool:
    """A class with its own way in may never come to the place where tools are recorded."""
    ways = (getattr(type(tool), name) for name in ("invoke", "ainvoke", "run", "arun"))
    return all(way.__module__.startswith("langchain_core.") for way in ways)


def _is(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_message(value: object) -> bool:
    return _is(value, "langchain_core.messages.base", "BaseMessage")


def is_interrupt(error: Exception) -> bool:
    """LangGraph runs such a tool again from its start, so it has done nothing yet."""
    return _is(error, "langgraph.errors", "GraphInterrupt")


def held(injected: Mapping[str, Any], settings: Mapping[str, Any], sees_config: bool) -> dict[str, Any]:
    """What a tool can see of its graph. Any tool can get the context, and what its `interrupt` was answered with."""
    found = (
        parts_of("context", context) if (context := getattr(settings.get("__pregel_runtime"), "context", None)) else {}
    )
    if pad := settings.get("__pregel_scratchpad"):
        found["resume"] = pad.get_null_resume(False) or next(iter(pad.resume), None)
    if sees_config:
        found["config"] = {key: one for key, one in settings.items() if not key.startswith(("__", "checkpoint_"))}
    for name, value in injected.items():
        if _is(value, "langgraph.prebuilt", "ToolRuntime"):
            found |= {"state": _without_ids(value.state), "store": value.store}
        else:
            found[f"injected {name}"] = _without_ids(value)
    return found


def _without_ids(state: Any) -> Any:
    """LangGraph gives each message a random id."""
    if _is_message(state):
        calls = [(call["name"], call["args"]) for call in getattr(state, "tool_calls", ())]
        return state.type, state.content, calls, getattr(state, "artifact", None)
    if isinstance(state, dict):
        return {key: _without_ids(value) for key, value in state.items()}
    if isinstance(state, list):
        return list(map(_without_ids, state))
    return _without_ids(vars(state)) if hasattr(state, "messages") and hasattr(state, "__dict__") else state


def _messages_in(value: Any) -> list[Any]:
    if _is(value, "langgraph.types", "Command"):
        return _messages_in([value.update, value.goto])
    if _is(value, "langgraph.types", "Send"):
        return _messages_in(value.arg)
    if isinstance(value, (dict, list, tuple)):
        return [one for item in (value.values() if isinstance(value, dict) else value) for one in _messages_in(item)]
    return [value] if _is_message(value) else []


def look_at(call: LibraryCall, result: Any) -> None:
    if _is(result, "langgraph.types", "Command"):
        if result.graph == result.PARENT and isinstance(result.goto, str):
            call.note(handoff=result.goto)
        if any(message.id for message in _messages_in(result)):  # an id names a message of this run's state
            call.runs_every_time()


def follow(call: LibraryCall) -> None:
    """A handoff starts a node of the graph around the tool's own, in that graph's next step."""
    run = current_run.get()
    if (node := call.noted("handoff")) and run and isinstance(run.began_in, tuple):
        call.hand_over(run.outer, (node, run.began_in[1] + 1))


def answering(result: Any, id: str | None) -> Any:
    """A recorded result may hold the `ToolMessage` for its call, which the model has since given another id."""
    answers = [message for message in _messages_in(result) if message.type == "tool"]
    if id and answers and all(message.tool_call_id != id for message in answers):
        answers[-1].tool_call_id = id
    return result

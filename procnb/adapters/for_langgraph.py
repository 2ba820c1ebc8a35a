"""What LangGraph adds to a LangChain tool: its state and context, a `Command` as a result, and `interrupt`."""

from __future__ import annotations

import sys
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, closing
from typing import Any

from procnb.adapters.graph_reach import RUNTIME, WHOLE_CONFIG, config_variable, part_of
from procnb.adapters.library_call import LibraryCall
from procnb.adapters.seams import wrap
from procnb.runtime.calls.agent_runs import AgentRun, Visit, current_run
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.tools.held import parts_of
from procnb.runtime.calls.tools.oversight import oversight_of

_threads: weakref.WeakKeyDictionary[Ledger, set[str]] = weakref.WeakKeyDictionary()  # those that an attempt has begun


def adapt(pregel: Any) -> None:
    wrap(pregel.Pregel, "stream", _stream, "input", "config")
    wrap(pregel.Pregel, "astream", _astream, "input", "config")


def where() -> Visit | None:
    config = config_variable().get() or {}
    if "langgraph_node" not in (about := config.get("metadata") or {}):
        return None
    runtime = dict.get(config.get("configurable") or {}, RUNTIME)  # this is no read by a tool
    info = getattr(runtime, "execution_info", None)
    attempt = info and (info.node_first_attempt_time, info.node_attempt)
    return Visit(about["langgraph_node"], about["langgraph_step"], about["langgraph_checkpoint_ns"], attempt)


def _run_of(ledger: Ledger, graph: Any, input: Any, config: Any = None, **_: Any) -> AgentRun:
    _note_tools(ledger, graph)
    thread = str(((config or {}).get("configurable") or {}).get("thread_id"))
    begun = _threads.setdefault(ledger, set())
    if input is None or _is(input, "langgraph.types", "Command"):
        return AgentRun(where, is_resumed=bool(graph.checkpointer) and thread not in begun)
    begun.add(thread)
    return AgentRun(where)


def _stream(ledger: Ledger, original: Any, graph: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
    run, end = _run_of(ledger, graph, *args, **kwargs), object()
    with closing(original(graph, *args, **kwargs)) as parts:
        while True:
            with run.entered():  # but not while the caller has a part
                part = next(parts, end)
            if part is end:
                return
            yield part


async def _astream(ledger: Ledger, original: Any, graph: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    run, end = _run_of(ledger, graph, *args, **kwargs), object()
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
    found = parts_of("context", context) if (context := getattr(settings.get(RUNTIME), "context", None)) else {}
    if pad := settings.get("__pregel_scratchpad"):
        found["resume"] = pad.get_null_resume(False) or next(iter(pad.resume), None)
    if sees_config:
        found |= {name: part_of(settings, name) for name in WHOLE_CONFIG}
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
    if _is(value, "langgraph.prebuilt", "ToolRuntime"):
        return _messages_in(value.state)
    if hasattr(value, "messages") and hasattr(value, "__dict__"):  # a state of a class
        return _messages_in(vars(value))
    if isinstance(value, (dict, list, tuple)):
        return [one for item in (value.values() if isinstance(value, dict) else value) for one in _messages_in(item)]
    return [value] if _is_message(value) else []


def look_at(call: LibraryCall, result: Any, injected: Mapping[str, Any]) -> None:
    """A `Command` may name messages of the graph's state, whose ids are random. So their places are recorded."""
    if _is(result, "langgraph.types", "Command"):
        if result.graph == result.PARENT and isinstance(result.goto, str):
            call.note(handoff=result.goto)
        state = _messages_in(injected)
        places = {message.id: at for at, message in enumerate(state) if message.id}
        named = [(at, places[one.id], one) for at, one in enumerate(_messages_in(result)) if one.id in places]
        if named:
            call.note(of_state=[[at, place, one == state[place]] for at, place, one in named])


def follow(call: LibraryCall) -> None:
    """A handoff starts a node of the graph around the tool's own, in that graph's next step."""
    run = current_run.get()
    if (node := call.noted("handoff")) and run and run.began_in:
        call.hand_over(run.outer, (node, run.began_in.step + 1))


def for_this_run(call: LibraryCall, result: Any, injected: Mapping[str, Any], id: str | None) -> Any:
    """A recorded result may hold messages of the state, and the `ToolMessage` for its call. Their ids are new now."""
    messages, state = _messages_in(result), _messages_in(injected)
    for at, place, is_unchanged in call.noted("of_state") or ():
        if place < len(state):
            vars(messages[at]).update(vars(state[place]) if is_unchanged else {"id": state[place].id})
    answers = [message for message in messages if message.type == "tool"]
    if id and answers and all(message.tool_call_id != id for message in answers):
        answers[-1].tool_call_id = id
    return result

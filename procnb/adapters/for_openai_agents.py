"""The OpenAI Agents SDK. Each tool has its own `on_invoke_tool`, so the seams are where the runner calls those."""

from __future__ import annotations

import copy
import dataclasses
import functools
import importlib
import inspect
import json
from typing import Any

from procnb.adapters import for_openai_builtins, run_context
from procnb.adapters.library_call import Arguments, LibraryCall, ToolError, raised_by, takes_more_than, use_of
from procnb.adapters.seams import require, wrap
from procnb.errors import InvalidState
from procnb.runtime.calls.agent_runs import AgentRun, current_run
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.tools.held import parts_of
from procnb.runtime.calls.tools.oversight import oversight_of, stop
from procnb.runtime.calls.tools.tool_use import held_by

_HALFWAY = (
    "The agent in {} stopped at a tool with needs_approval, so procnb cannot skip that call of it, and it may not run "
    "again. Name that inner tool in once= instead."
)


def adapt(agents: Any) -> None:
    if not hasattr(agents, "set_default_openai_client"):  # the user's own agents.py
        return
    tools = importlib.import_module("agents.tool")
    require(tools._FailureHandlingFunctionToolInvoker, "invoke_tool_impl")
    require(tools._FunctionToolInvocationResult, "output", "is_sdk_generated_error")
    require(agents.FunctionTool, "_is_agent_tool", "_mcp_tool_binding")
    require(agents.Handoff, "on_invoke_handoff", "failure_error_function")
    require(importlib.import_module("agents.agent_tool_state").peek_agent_tool_run_result, "tool_call", "scope_id")
    execution, turns = (
        importlib.import_module(f"agents.run_internal.{one}") for one in ("tool_execution", "turn_resolution")
    )
    invoke = functools.partial(_invoke, agents, tools._FunctionToolInvocationResult)
    wrap(execution, "_invoke_function_tool_with_metadata", invoke, "function_tool", "context", "arguments")
    wrap(turns, "execute_handoffs", _execute_handoffs, "run_handoffs")
    wrap(agents.AgentBase, "get_all_tools", functools.partial(_get_all_tools, agents))
    runner = importlib.import_module("agents.run").AgentRunner
    wrap(runner, "run", _run)
    wrap(runner, "run_streamed", _run_streamed)
    for_openai_builtins.adapt(agents)


async def _run(ledger: Ledger, original: Any, *args: Any, **kwargs: Any) -> Any:
    with AgentRun().entered():
        return await original(*args, **kwargs)


def _run_streamed(ledger: Ledger, original: Any, *args: Any, **kwargs: Any) -> Any:
    with AgentRun().entered():  # its work is done by a task that it starts
        return original(*args, **kwargs)


async def _get_all_tools(agents: Any, ledger: Ledger, original: Any, agent: Any, *args: Any, **kwargs: Any) -> Any:
    tools = await original(agent, *args, **kwargs)
    names = [one.name for one in tools if isinstance(one, agents.FunctionTool)]
    for one in getattr(agent, "handoffs", ()):
        names.append(one.tool_name if isinstance(one, agents.Handoff) else agents.Handoff.default_tool_name(one))
    builtins = [name for one in tools if (name := for_openai_builtins.name_of(agents, ledger, one))]
    oversight_of(ledger).adapted(names + builtins)
    if builtins:  # a request gives most of them no name
        oversight_of(ledger).offered(names + builtins)
    return tools


def _parsed(text: str | None) -> dict[str, Any] | None:
    try:
        found = json.loads(text or "{}")
    except ValueError:
        return None
    return found if isinstance(found, dict) else None


async def _invoke(
    agents: Any,
    result: Any,
    ledger: Ledger,
    original: Any,
    *,
    function_tool: Any,
    context: Any,
    arguments: str,
    **more: Any,
) -> Any:
    given = _parsed(arguments)
    function = getattr(function_tool, "__wrapped__", None)
    is_mcp = getattr(function_tool, "_mcp_tool_binding", None)
    if given is None and (function or is_mcp):  # the SDK refuses the call
        return await original(function_tool=function_tool, context=context, arguments=arguments, **more)
    watched = _Watched(function_tool)
    function, parameters = function or watched.work, function_tool.params_json_schema.get("properties", {})

    def holds() -> dict[str, Any]:
        own = {"server": is_mcp[0]} if is_mcp else {} if function_tool._is_agent_tool else held_by(function)
        return own | (parts_of("context", context.context) if takes_more_than(function, parameters) else {})

    use = use_of(
        function_tool.name,
        function,
        {"input": arguments} if given is None else given,
        parameters,
        holds=holds,
        within_reach=run_context.parts_within(context),
        tool_call_id=context.tool_call_id,
        is_harmless=lambda error: isinstance(error, agents.ModelBehaviorError) and watched.was_refused,
    )
    call, has_begun = LibraryCall(ledger, "agents", use), False
    if not (is_mcp or function_tool._is_agent_tool) and takes_more_than(function, parameters):
        watched.call = call

    async def run(edited: Arguments) -> Any:
        nonlocal has_begun
        text, has_begun = arguments, True
        if edited is not use.arguments:
            text = context.tool_arguments = edited["input"] if given is None else json.dumps(edited)
            context._function_tool_arguments = None
        if function_tool._is_agent_tool:  # its calls are reused one by one, so an edit to that agent counts
            call.runs_every_time()
        output = (await original(function_tool=watched.tool, context=context, arguments=text, **more)).output
        if not watched.has_returned:
            call.fail(output, watched.error or ToolError(output))
        call.fail_if_reported(output)
        if function_tool._is_agent_tool and _waits_for_approval(context):
            call.note(is_halfway=True)
        if is_mcp and isinstance(output, dict) and output.get("type") == "text":
            call.keep(output)
            return output["text"]
        return output

    output = await call.made_async(run)
    if call.noted("is_halfway") and not has_begun:
        stop(ledger.trace, InvalidState(_HALFWAY.format(function_tool.name)))
    return result(output, is_sdk_generated_error=call.is_refused or (call.has_failed and isinstance(output, str)))


def _waits_for_approval(context: Any) -> bool:
    """Whether the agent inside a tool has stopped at one of its own tools with `needs_approval`."""
    state = importlib.import_module("agents.agent_tool_state")
    inner = state.peek_agent_tool_run_result(context.tool_call, scope_id=state.get_agent_tool_state_scope(context))
    return bool(getattr(inner, "interruptions", None))


class _Watched:
    """A copy of a tool that shows how its code ended, before the SDK turns an error or a timeout into text."""

    def __init__(self, tool: Any) -> None:
        self.tool = copy.copy(tool)  # which has an invoker of its own
        self.has_returned = self.was_refused = False
        self.error: Exception | None = None
        self.call: LibraryCall | None = None  # it is told what the tool reads from its context
        invoker = getattr(self.tool.on_invoke_tool, "_invoke", self.tool.on_invoke_tool)  # MCP's has another inside
        owner, name = (
            (invoker, "_invoke_tool_impl") if hasattr(invoker, "_invoke_tool_impl") else (self.tool, "on_invoke_tool")
        )
        self.work = work = getattr(tool if owner is self.tool else owner, name)

        @functools.wraps(work)
        async def watched(context: Any, arguments: str) -> Any:
            try:
                output = work(run_context.watched(context, self.call) if self.call else context, arguments)
                output = await output if inspect.isawaitable(output) else output
            except Exception as error:
                self.error, self.was_refused = error, raised_by(error, "agents") and not tool._is_agent_tool
                raise
            self.has_returned = True
            return output

        setattr(owner, name, watched)


class _Declined(Exception):
    """A handoff was refused, or a fork gave it a result."""


async def _execute_handoffs(ledger: Ledger, original: Any, *, run_handoffs: list[Any], **more: Any) -> Any:
    first, *others = run_handoffs
    real, handoff = first.handoff, copy.copy(first.handoff)

    async def on_invoke(context: Any, arguments: str) -> Any:
        parameters, agents = real.input_json_schema.get("properties", {}), []
        use = use_of(
            real.tool_name,
            real.on_invoke_handoff,
            _parsed(arguments) or {},
            parameters,
            holds=lambda: parts_of("context", context.context),
            tool_call_id=first.tool_call.call_id,
        )
        call = LibraryCall(ledger, "agents", use)

        async def run(edited: Arguments) -> Any:
            call.runs_every_time()
            agents.append(
                await real.on_invoke_handoff(context, arguments if edited is use.arguments else json.dumps(edited))
            )
            call.note(handoff=agents[0].name)
            return agents[0].name

        said = await call.made_async(run)
        if call.noted("handoff"):
            call.hand_over(current_run.get())
        if agents:
            return agents[0]
        if not call.noted("handoff") and said is not None:
            handoff.failure_error_function = lambda *_: str(said)
            raise _Declined
        known = real._agent_ref and real._agent_ref()  # a replay, or a once-only handoff, skips `on_handoff`
        return known or await real.on_invoke_handoff(context, arguments)

    handoff.on_invoke_handoff = on_invoke
    return await original(run_handoffs=[dataclasses.replace(first, handoff=handoff), *others], **more)

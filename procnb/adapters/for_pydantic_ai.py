"""pydantic-ai. Every toolset of an agent, whether of functions, MCP or the user's own, is in a `CombinedToolset`."""

from __future__ import annotations

import functools
import importlib
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from procnb.adapters import run_context
from procnb.adapters.library_call import Arguments, LibraryCall, use_of
from procnb.adapters.seams import wrap
from procnb.errors import InvalidState
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.tools.decorator import decorated
from procnb.runtime.calls.tools.held import is_library, parts_of
from procnb.runtime.calls.tools.oversight import oversight_of, stop
from procnb.runtime.calls.tools.tool_use import OF_THE_RUN, held_by, source_of

_OF_A_CHAT = [OF_THE_RUN + name for name in ("prompt", "messages", "metadata")]
# The ids of the run and of the tool call that is under way, and that call. One such toolset may hold another.
_calling: ContextVar[tuple[object, Any]] = ContextVar("procnb_pydantic_ai", default=(None, None))


def adapt(library: Any) -> None:
    call_tool = functools.partial(_call_tool, (library.ApprovalRequired, library.CallDeferred))
    wrap(library.CombinedToolset, "call_tool", call_tool, "name", "tool_args", "ctx", "tool")
    wrap(library.CombinedToolset, "get_tools", _get_tools)
    wrap(importlib.import_module("pydantic_ai._output").OutputToolset, "get_tools", _get_output_tools, "ctx")
    wrap(importlib.import_module("pydantic_ai._function_schema").FunctionSchema, "call", _call_function, "ctx")


async def _call_function(ledger: Ledger, original: Any, schema: Any, args_dict: Any, ctx: Any) -> Any:
    ids, call = _calling.get()
    is_recorded = schema.takes_ctx and ids == (ctx.run_id, ctx.tool_call_id)
    return await original(schema, args_dict, run_context.watched(ctx, call) if is_recorded else ctx)


async def _get_tools(ledger: Ledger, original: Any, *args: Any, **kwargs: Any) -> Any:
    tools = await original(*args, **kwargs)
    oversight_of(ledger).adapted(name for name, tool in tools.items() if tool.tool_def.kind != "external")
    return tools


async def _get_output_tools(ledger: Ledger, original: Any, toolset: Any, ctx: Any) -> Any:
    named = {*ledger.trace.guards.names, *getattr(ledger.host.policy, "stubbed", ())}
    for name in sorted(named & toolset.processors.keys()):
        if not decorated(getattr(toolset.processors[name]._function_schema, "function", None)):
            message = (
                f"{name} is an output tool, which procnb does not record, so once=, approve= and stubs= cannot be "
                f"kept for it. Put @procnb.tool on its function, and name that {name}."
            )
            stop(ledger.trace, InvalidState(message))
    return await original(toolset, ctx)


async def _call_tool(
    deferrals: Any, ledger: Ledger, original: Any, toolset: Any, name: str, tool_args: Any, ctx: Any, tool: Any
) -> Any:
    if tool.tool_def.kind == "output" or _calling.get()[0] == (ctx.run_id, ctx.tool_call_id):
        return await original(toolset, name, tool_args, ctx, tool)
    source = tool
    while hasattr(source, "source_tool"):
        source = source.source_tool
    schema = getattr(getattr(source, "call_func", None), "__self__", None)
    function = getattr(schema, "function", None) or _innermost(source.toolset).call_tool
    is_theirs = schema is None and is_library(function.__module__)

    within, around = run_context.parts_within(ctx), _users_toolsets(tool)

    def holds() -> dict[str, Any]:
        own = {"toolset": function.__self__.id} if is_theirs else held_by(function)
        for depth, one in enumerate(around):  # they get the library's own context, which cannot be watched
            held = {name: part for name, part in held_by(one.call_tool).items() if name != "self.wrapped"}
            own |= {f"toolset {depth}": (source_of(one.call_tool), held), **{name: within(name) for name in _OF_A_CHAT}}
        sees_ctx = around or getattr(schema, "takes_ctx", True)
        return own | (parts_of("deps", ctx.deps) | {"approved": ctx.tool_call_approved} if sees_ctx else {})

    has_begun = False
    use = use_of(
        name,
        function,
        _as_the_model_wrote(tool_args, ctx, tool),
        tool.tool_def.parameters_json_schema.get("properties", {}),
        holds=holds,
        within_reach=within,
        tool_call_id=ctx.tool_call_id,
        is_harmless=lambda error: not has_begun or isinstance(error, deferrals[0]),
    )
    call = LibraryCall(ledger, "pydantic_ai", use)

    async def run(edited: Arguments) -> Any:
        nonlocal has_begun
        arguments = tool_args if edited is use.arguments else _validated(dict(edited), ctx, tool)
        has_begun, token = True, _calling.set(((ctx.run_id, ctx.tool_call_id), call))
        try:
            return await original(toolset, name, arguments, ctx, tool)
        except deferrals:
            call.runs_every_time()
            raise
        finally:
            _calling.reset(token)

    return await call.made_async(run)


def _users_toolsets(tool: Any) -> list[Any]:
    """Those that a call of the tool passes through, and whose `call_tool` is the user's code."""
    found = []
    while toolset := getattr(tool, "source_toolset", None):
        while toolset is not None:
            found += [] if is_library(toolset.call_tool.__module__) else [toolset]
            toolset = getattr(toolset, "wrapped", None)
        tool = tool.source_tool
    return found


def _innermost(toolset: Any) -> Any:
    return _innermost(toolset.wrapped) if hasattr(toolset, "wrapped") else toolset


def _validated(arguments: dict[str, Any], ctx: Any, tool: Any) -> Any:
    return tool.args_validator.validate_python(arguments, context=ctx.validation_context)


def _as_the_model_wrote(validated: dict[str, Any], ctx: Any, tool: Any) -> dict[str, Any]:
    """The toolset gets parsed objects and defaults. If a hook has changed them, those are what is recorded."""
    parts = (part for message in reversed(ctx.messages) for part in message.parts if part.part_kind == "tool-call")
    with suppress(Exception):
        written: dict[str, Any] = next(part for part in parts if part.tool_call_id == ctx.tool_call_id).args_as_dict()
        if written == validated or _validated(written, ctx, tool) == validated:
            return written
    return validated

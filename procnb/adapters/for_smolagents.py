"""smolagents. A tool is called in the same way by a tool-calling agent and by a code agent's code."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from concurrent.futures import Future
from itertools import chain, count
from typing import Any

from procnb.adapters.library_call import Arguments, LibraryCall, raised_by, use_of
from procnb.adapters.seams import wrap
from procnb.errors import InvalidState
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.tools.held import is_library
from procnb.runtime.calls.tools.oversight import oversight_of, stop
from procnb.runtime.calls.tools.tool_use import held_by


def adapt(library: Any) -> None:
    call_tool = functools.partial(_call_tool, library, importlib.import_module("smolagents.agent_types"))
    wrap(library.Tool, "__call__", call_tool, "sanitize_inputs_outputs")
    wrap(library.MultiStepAgent, "__call__", _call_agent, "task")
    wrap(library.MultiStepAgent, "run", functools.partial(_run, library))
    wrap(importlib.import_module("smolagents.local_python_executor"), "timeout", _timeout)


def _call_tool(
    library: Any,
    types: Any,
    ledger: Ledger,
    original: Any,
    tool: Any,
    /,
    *args: Any,
    sanitize_inputs_outputs: bool = False,
    **kwargs: Any,
) -> Any:
    if type(tool) is library.FinalAnswerTool:
        return original(tool, *args, sanitize_inputs_outputs=sanitize_inputs_outputs, **kwargs)
    if not tool.is_initialized:  # so that loading does not count as a change to `self`
        tool.setup()
    if len(args) == 1 and not kwargs and isinstance(args[0], dict) and args[0].keys() <= tool.inputs.keys():
        kwargs, args = args[0], args[1:]
    if sanitize_inputs_outputs:
        args, kwargs = types.handle_agent_input_types(*args, **kwargs)
    function = tool.forward if inspect.ismethod(tool.forward) else getattr(tool.forward, "__wrapped__", tool.forward)
    signature = inspect.signature(function)
    named = [
        one for one in signature.parameters.values() if one.kind is one.POSITIONAL_OR_KEYWORD and one.name != "self"
    ]
    names = chain([one.name for one in named] or tool.inputs, map("extra_{}".format, count(1)))
    arguments = dict(zip(names, args, strict=False)) | kwargs
    parameters = {one.name: {"default": one.default} for one in named if one.default is not one.empty}

    def holds() -> dict[str, Any]:
        return {name: part for name, part in held_by(function).items() if name != "self.is_initialized"}

    def is_harmless(error: Exception) -> bool:
        """The arguments did not fit the user's function."""
        return isinstance(error, TypeError) and not is_library(function.__module__) and raised_by(error, "smolagents")

    use = use_of(tool.name, function, arguments, parameters, holds=holds, is_harmless=is_harmless)
    call = LibraryCall(ledger, "smolagents", use)
    result = call.made(
        lambda edited: original(tool, *args, **kwargs) if edited is arguments else original(tool, **edited)
    )
    return (
        types.handle_agent_output_types(result, tool.output_type)
        if sanitize_inputs_outputs and not call.is_refused
        else result
    )


def _run(library: Any, ledger: Ledger, original: Any, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Its requests hold tools and results only as text, so they cannot show that a named tool ran unseen."""
    is_remote = getattr(agent, "executor_type", "local") != "local"
    for name in sorted(ledger.trace.guards.names & agent.tools.keys()):
        if is_remote or type(agent.tools[name]).__call__ is not library.Tool.__call__:
            why = "runs in a remote executor" if is_remote else "has a __call__ of its own"
            message = (
                f"once= and approve= cannot be kept for {name}, which {why}. "
                "Use the local executor, and a tool that does its work in forward."
            )
            stop(ledger.trace, InvalidState(message))
    oversight_of(ledger).offered([*agent.tools, *agent.managed_agents])
    return original(agent, *args, **kwargs)


def _call_agent(ledger: Ledger, original: Any, agent: Any, /, task: str, **kwargs: Any) -> Any:
    """A managed agent. Its calls are reused one by one, so an edit to that agent counts."""
    call = LibraryCall(
        ledger, "smolagents", use_of(agent.name or "agent", original, {"task": task, **kwargs}, {}, holds=dict)
    )

    def run(edited: Arguments) -> Any:
        call.runs_every_time()
        return original(agent, **edited)

    return call.made(run)


def _timeout(ledger: Ledger, original: Any, *args: Any, **kwargs: Any) -> Callable[..., Any]:
    """The executor lets code run to its end, and only then says that it was late. Waiting for a person is not late."""

    def decorator(function: Callable[..., Any]) -> Callable[..., Any]:
        def limited(*given: Any, **named: Any) -> Any:
            heard, ended = len(ledger.heard), Future[Any]()

            def work() -> Any:
                try:
                    ended.set_result(function(*given, **named))
                except BaseException as error:
                    ended.set_exception(error)
                return ended.result()

            try:
                return original(*args, **kwargs)(work)()
            except Exception:
                if len(ledger.heard) == heard or not ended.done():
                    raise
            return ended.result()

        return limited

    return decorator

"""The OpenAI Agents SDK's local tools that are no function tools: shell, patch, computer and custom ones.

The SDK is given an equal copy of each tool, whose executor or editor is recorded. So its own approvals, hooks and
handling of errors work for a skipped call too.
"""

from __future__ import annotations

import base64
import copy
import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import wrapt

from procnb.adapters.library_call import Arguments, LibraryCall, use_of
from procnb.adapters.seams import require, wrap
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.tools.held import parts_of
from procnb.runtime.calls.tools.tool_use import held_by

_BLANK = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR42mP4DwABAQEAHLCMmQAAAABJRU5ErkJggg=="  # one pixel
_EDITS = ("create_file", "update_file", "delete_file")
_in_place_of_screens: ContextVar[list[str]] = ContextVar("procnb_computer")


def adapt(agents: Any) -> None:
    actions, planning, execution = (
        importlib.import_module(f"agents.run_internal.tool_{one}") for one in ("actions", "planning", "execution")
    )
    require(execution.coerce_shell_call, "tool_call")
    require(execution.coerce_apply_patch_operations, "tool_call", "context_wrapper")
    for action, tool, part, recorded in (
        (actions.ShellAction, "shell_tool", "executor", functools.partial(_shell, agents, execution)),
        (actions.LocalShellAction, "local_shell_tool", "executor", _local_shell),
        (actions.CustomToolAction, "custom_tool", "on_invoke_tool", _custom),
    ):
        wrap(action, "execute", functools.partial(_execute, tool, part, _function_calling(recorded)), "call")
    editor = functools.partial(_editor_calling, functools.partial(_patch, agents, execution))
    wrap(actions.ApplyPatchAction, "execute", functools.partial(_execute, "apply_patch_tool", "editor", editor), "call")
    wrap(actions.ComputerAction, "_execute_action_and_capture", _computer, "computer", "tool_call")
    tell = functools.partial(_tell_in_words, importlib.import_module("agents.items").InputItem)
    wrap(planning, "execute_computer_actions", tell, "public_agent")


def name_of(agents: Any, ledger: Ledger, tool: Any) -> str | None:
    """What its calls are recorded as, if it is one of these tools."""
    if isinstance(tool, agents.ComputerTool):
        return _computers_name(ledger)
    is_shell = isinstance(tool, (agents.ShellTool, agents.LocalShellTool)) and tool.executor is not None
    return tool.name if is_shell or isinstance(tool, (agents.ApplyPatchTool, agents.CustomTool)) else None


def _computers_name(ledger: Ledger) -> str:
    """The model says "computer", and `ComputerTool.name` is the other. A step's options may use either."""
    return "computer_use_preview" if "computer_use_preview" in ledger.trace.guards.names else "computer"


@dataclasses.dataclass
class _Site:
    """One call of the user's code by the SDK."""

    ledger: Ledger
    name: str
    id: str
    function: Callable[..., Any]
    holds: Callable[[], dict[str, Any]]

    async def made(
        self,
        arguments: Arguments,
        given: tuple[Any, ...],
        edited: Callable[[dict[str, Any]], tuple[Any, ...]],
        fields: Collection[str],
        plain: Callable[[Any], Any] = lambda output: output,
        formed: Callable[[Any], Any] = str,
    ) -> Any:
        """The function gets `given`, or what `edited` makes of a person's arguments, which are among `fields`."""
        has_begun = False
        about: dict[str, Any] = {"holds": self.holds, "tool_call_id": self.id, "is_harmless": lambda _: not has_begun}
        use = use_of(self.name, self.function, arguments, {}, **about)
        self.call = call = LibraryCall(self.ledger, "agents", use)

        async def run(now: Arguments) -> Any:
            nonlocal has_begun
            if unknown := [name for name in now if name not in fields and name not in arguments]:
                raise TypeError(f"{self.name} has no argument {unknown[0]!r}. It takes {', '.join(fields)}.")
            values = given if now is use.arguments else edited(dict(now))
            has_begun = True
            output = self.function(*values)
            output = await output if inspect.isawaitable(output) else output
            if (result := plain(output)) is not output:
                call.keep(output)
            return result

        return await call.made_async(run, formed)


async def _execute(
    field: str, part: str, recording: Callable[..., Any], ledger: Ledger, original: Any, *, call: Any, **more: Any
) -> Any:
    call, tool = copy.copy(call), copy.copy(getattr(call, field))
    id = call.tool_call.get("call_id", "") if isinstance(call.tool_call, dict) else call.tool_call.call_id

    def site(function: Callable[..., Any]) -> _Site:
        context = more["context_wrapper"].context
        return _Site(ledger, tool.name, id, function, lambda: held_by(function) | parts_of("context", context))

    if (own := getattr(tool, part)) is not None:
        setattr(tool, part, recording(site, own))
    setattr(call, field, tool)
    return await original(call=call, **more)


def _function_calling(recorded: Callable[..., Any]) -> Callable[..., Any]:
    return lambda site, own: wrapt.FunctionWrapper(own, lambda _, __, args, ___: recorded(site(own), *args))


def _editor_calling(recorded: Callable[..., Any], site: Callable[..., _Site], own: Any) -> Any:
    class Editor(wrapt.ObjectProxy):  # type: ignore[type-arg]
        def __getattr__(self, name: str) -> Any:
            found = getattr(own, name)
            return functools.partial(recorded, site(found)) if name in _EDITS else found

    return Editor(own)


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


async def _shell(agents: Any, execution: Any, site: _Site, request: Any) -> Any:
    def edited(action: dict[str, Any]) -> tuple[Any, ...]:
        data = execution.coerce_shell_call({"type": "shell_call", "call_id": site.id, "action": action})
        return (dataclasses.replace(request, data=data),)

    def plain(output: Any) -> Any:
        if not isinstance(output, agents.ShellResult):
            return output
        return execution.render_shell_outputs(list(map(execution.normalize_shell_output, output.output)))

    def formed(value: Any) -> Any:
        """A text alone would tell the model that the command had ended well."""
        if not site.call.is_refused:
            return value
        return agents.ShellResult([agents.ShellCommandOutput("", value, agents.ShellCallOutcome("exit", 1))])

    action = dataclasses.asdict(request.data.action)
    return await site.made(_given(action), (request,), edited, action, plain, formed)


async def _local_shell(site: _Site, request: Any) -> Any:
    action = request.data.action

    def edited(fields: dict[str, Any]) -> tuple[Any, ...]:
        data = request.data.model_copy(update={"action": action.model_validate(fields)})
        return (dataclasses.replace(request, data=data),)

    return await site.made(action.model_dump(exclude_none=True), (request,), edited, type(action).model_fields)


async def _custom(site: _Site, context: Any, text: str) -> Any:
    def edited(fields: dict[str, Any]) -> tuple[Any, ...]:
        context.tool_arguments = fields["input"]
        return context, fields["input"]

    return await site.made({"input": text}, (context, text), edited, ["input"])


async def _patch(agents: Any, execution: Any, site: _Site, operation: Any) -> Any:
    """Each operation of a patch is a call."""

    def edited(fields: dict[str, Any]) -> tuple[Any, ...]:
        if fields["type"] != operation.type:
            raise ValueError(f"An edit cannot turn {operation.type} into {fields['type']}. Refuse the call instead.")
        raw = {"call_id": site.id, "operation": fields}
        return tuple(execution.coerce_apply_patch_operations(raw, context_wrapper=operation.ctx_wrapper))

    def plain(output: Any) -> Any:
        return output.output if isinstance(output, agents.ApplyPatchResult) else output

    def formed(value: Any) -> Any:
        return agents.ApplyPatchResult("failed", value) if site.call.is_refused else value

    fields = {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}
    return await site.made(_given(fields), (operation,), edited, fields, plain, formed)


async def _computer(ledger: Ledger, original: Any, computer: Any, tool_call: Any) -> Any:
    """A batch of actions and the screenshot after it are one call, whose result is that picture's bytes."""

    async def act(call: Any) -> bytes:
        text, picture = await original(computer, call), b""
        with suppress(ValueError, TypeError):
            picture = base64.b64decode(text)
        if formed(picture) != text:
            site.call.keep(text)
        return picture

    def edited(fields: dict[str, Any]) -> tuple[Any, ...]:
        return (tool_call.model_validate(tool_call.model_dump(exclude={"action"}) | fields),)

    def formed(value: Any) -> str:
        if isinstance(value, bytes):
            return base64.b64encode(value).decode()
        _in_place_of_screens.get().append(str(value))
        return _BLANK

    actions = [one.model_dump(exclude_none=True) for one in tool_call.actions or [tool_call.action] if one]
    methods = {name: one for name, one in inspect.getmembers(type(computer), inspect.isfunction) if name[0] != "_"}
    site = _Site(
        ledger, _computers_name(ledger), tool_call.call_id, act, lambda: parts_of("self", computer) | {"code": methods}
    )
    return await site.made({"actions": actions}, (tool_call,), edited, ["actions"], formed=formed)


async def _tell_in_words(item: Any, ledger: Ledger, original: Any, *, public_agent: Any, **more: Any) -> Any:
    """A computer can only answer with a picture, so a refusal or a fork's text follows it as a message."""
    token = _in_place_of_screens.set(texts := list[str]())
    try:
        results = await original(public_agent=public_agent, **more)
    finally:
        _in_place_of_screens.reset(token)
    return [*results, *(item(public_agent, {"role": "user", "content": text}) for text in texts)]

"""LangChain's tools. The record is made around `_run`, so callbacks and error handlers work for a skipped call too."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from procnb.adapters import for_langgraph
from procnb.adapters.graph_reach import Reach
from procnb.adapters.library_call import Arguments, LibraryCall, takes_more_than, use_of
from procnb.adapters.seams import require, wrap
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.tools.oversight import oversight_of
from procnb.runtime.calls.tools.tool_use import held_by


def adapt(tools: Any) -> None:
    base = tools.BaseTool
    require(base._to_args_and_kwargs, "tool_input", "tool_call_id")
    require(base._filter_injected_args, "tool_input")
    for name in ("run", "arun"):
        wrap(base, name, functools.partial(_run, base, f"_{name}"), "tool_input", "config", "tool_call_id")


def _run(
    base: Any, method: str, ledger: Ledger, original: Any, tool: Any, tool_input: Any, *args: Any, **kwargs: Any
) -> Any:
    oversight_of(ledger).adapted([tool.name])
    invocation = _Invocation(
        base, tool, method, copy.copy(tool_input), kwargs.get("tool_call_id"), kwargs.get("config") or {}
    )

    def plain(*args: Any, **kwargs: Any) -> Any:
        def run(edited: Arguments) -> Any:
            with invocation.reach.watched(call):
                return invocation.plain(invocation.run(edited, args, kwargs))

        with invocation.recorded(ledger) as call:
            return call.made(run, invocation.formed)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        async def run(edited: Arguments) -> Any:
            with invocation.reach.watched(call):
                return invocation.plain(await invocation.run(edited, args, kwargs))

        with invocation.recorded(ledger) as call:
            return await call.made_async(run, invocation.formed)

    stand_in = copy.copy(tool)
    vars(stand_in)[method] = functools.wraps(getattr(tool, method))(plain if method == "_run" else coroutine)
    return original(stand_in, tool_input, *args, **kwargs)


class _Invocation:
    def __init__(self, base: Any, tool: Any, method: str, given: Any, id: str | None, config: Any) -> None:
        self._base, self._tool, self._method, self._given, self._id, self._config = (
            base,
            tool,
            method,
            given,
            id,
            config,
        )
        self._parameters: dict[str, Any] = {}
        with suppress(Exception):  # a tool that is only called by hand need have no JSON schema
            self._parameters = tool.args
        if isinstance(given, dict):
            self._arguments = tool._filter_injected_args(given)
            self._injected = {name: value for name, value in given.items() if name not in self._arguments}
        else:
            self._arguments, self._injected = {next(iter(self._parameters), "input"): given}, {}
        functions = [getattr(tool, name, None) for name in ("coroutine", "func")[method == "_run" :]]
        is_own = method == "_run" or type(tool)._arun is not base._arun
        self._wrapped = next(filter(callable, functions), None)
        self._has_begun = False
        self._function: Any = self._wrapped or getattr(tool, method if is_own else "_run")

    @contextmanager
    def recorded(self, ledger: Ledger) -> Iterator[LibraryCall]:
        self.reach = Reach(self._injected.values())
        use = use_of(
            self._tool.name,
            self._function,
            self._arguments,
            self._parameters,
            holds=self._holds,
            within_reach=self.reach.part,
            tool_call_id=self._id,
            is_harmless=lambda error: not self._has_begun or for_langgraph.is_interrupt(error),
        )
        self._call = LibraryCall(ledger, "langchain", use)
        try:
            yield self._call
        finally:
            if not self._has_begun:
                self.reach.write_again(self._call)

    def run(self, edited: Arguments, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if edited is not self._arguments:
            given = {**edited, **self._injected} if isinstance(self._given, dict) else next(iter(edited.values()))
            args, parsed = self._tool._to_args_and_kwargs(given, self._id)
            kwargs = kwargs | parsed
        self._has_begun = True
        return getattr(self._tool, self._method)(*args, **kwargs)

    def plain(self, returned: Any) -> Any:
        """What is recorded as the result."""
        value = returned
        if self._has_artifact and isinstance(returned, tuple) and len(returned) == 2:
            self._call.keep(returned)
            value = returned[0]
        for_langgraph.look_at(self._call, value, self._injected)
        return value

    def formed(self, value: Any) -> Any:
        for_langgraph.follow(self._call)
        if self._call.has_run:
            return value
        value = for_langgraph.for_this_run(self._call, value, self._injected, self._id)
        return (value, None) if self._has_artifact else value

    @property
    def _has_artifact(self) -> bool:
        return bool(self._tool.response_format == "content_and_artifact")

    def _holds(self) -> dict[str, Any]:
        if self._wrapped:
            own = held_by(self._wrapped)
        else:  # LangChain's own attributes hold callbacks and caches
            base, tool = self._base, self._tool
            theirs = {*base.model_fields, *base.__private_attributes__, *dir(base)}
            fields = vars(tool) | (tool.__pydantic_private__ or {})
            own = held_by(self._function.__func__) | {f"self.{name}": fields[name] for name in fields.keys() - theirs}
        sees_config = takes_more_than(self._function, {**self._parameters, "run_manager": None})
        return own | for_langgraph.held(self._injected, self._config.get("configurable", {}), sees_config)

"""What the adapters share: describing a library's tool, and taking its call through the pipeline."""

from __future__ import annotations

import dataclasses
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from procnb.runtime.calls.agent_runs import AgentRun
from procnb.runtime.calls.call import inside
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.reuse import Decision
from procnb.runtime.calls.tools import tool_calling
from procnb.runtime.calls.tools.arguments import name_of
from procnb.runtime.calls.tools.decorator import Tool, decorated
from procnb.runtime.calls.tools.oversight import stop
from procnb.runtime.calls.tools.tool_call import ToolCall
from procnb.runtime.calls.tools.tool_use import ToolUse, held_by, origin_of, source_of
from procnb.runtime.calls.waits import awaiting, blocking
from procnb.runtime.trace import frozen_or_repr
from procnb.values import MISSING, thaw_for_step

Arguments = Mapping[str, Any]


class ToolError(Exception):
    """A tool reported a failure in its result, and raised nothing that procnb could see."""


def use_of(
    name: str,
    function: Callable[..., Any],
    arguments: Arguments,
    parameters: Mapping[str, Any],
    *,
    holds: Callable[[], Mapping[str, Any]] | None = None,
    tool_call_id: str | None = None,
    **more: Any,
) -> ToolUse:
    """`function` is the tool's own code, and `parameters` the properties of the schema that the model gets."""
    known = decorated(function)
    defaults = {
        key: one["default"]
        for key, one in parameters.items()
        if isinstance(one, dict) and "default" in one and key not in arguments
    }
    facts = {"tool_call_id": tool_call_id} if tool_call_id else {}
    code = source_of(function), origin_of(function), holds or (lambda: held_by(function))
    return ToolUse(name, arguments, defaults, *code, known and known.once, wraps=known, facts=facts, **more)


def takes_more_than(function: Callable[..., Any], parameters: Mapping[str, Any]) -> bool:
    """Whether it has a parameter that the model does not fill, and so may be given the library's context."""
    try:
        return not inspect.signature(function).parameters.keys() <= parameters.keys()
    except ValueError:  # a built-in
        return False


def raised_by(error: BaseException, *packages: str) -> bool:
    """Whether the error has passed through no code but theirs and procnb's, and so through none of the tool's."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return all(module.partition(".")[0] in ("procnb", *packages) for module in modules)


class LibraryCall:
    """One call at an adapter's seam. The adapter runs the tool, and gives the library the result in its own form."""

    def __init__(self, ledger: Ledger, library: str, use: ToolUse) -> None:
        self._ledger, self._library, self._use = ledger, library, dataclasses.replace(use, is_adapted=True)
        self._call: ToolCall | None = None
        self._whole: Any = MISSING
        self._reported: BaseException | None = None
        self._outer = self._passed_on_by()  # the call that this one only carries on
        self._is_recorded = self._outer is None and not self._is_left_to_the_decorator()
        self._has_run = self.has_failed = False

    @property
    def has_run(self) -> bool:
        """Whether the result is the tool's own. A replay may run a tool, and still give its recorded result."""
        return self._has_run and not self.noted("reused")

    @property
    def is_refused(self) -> bool:
        return self._call is not None and self._call.record.get("edited") == "refusal"

    def keep(self, whole: Any) -> None:
        """The library gets this, which holds more than the plain result that is recorded."""
        self._whole = whole
        self.note(whole=frozen_or_repr(whole))

    def note(self, **facts: Any) -> None:
        if self._call:
            self._call.record |= facts

    def noted(self, name: str) -> Any:
        """What `note` was given, in this call or in the one that stands in for it."""
        return self._call and self._call.record.get(name)

    def reach(self, name: str) -> None:
        """The tool gets a part that is within its reach. The tools around it then depend on that part too."""
        for call in (self._call, *inside.get()):
            if isinstance(call, ToolCall):
                call.reach([name])

    def hand_over(self, run: AgentRun | None, to: tuple[str, int] | None = None) -> None:
        """The calls that the library's run now makes, or makes at `to`, come under this one."""
        records, call = [], self._call
        while call:
            records.append(call)
            call = call.outer[0] if call.outer else None
        if run:
            run.hand_over(tuple(records), to)

    def runs_every_time(self) -> None:
        """Its result belongs to this run of the library."""
        if call := self._call or self._outer:
            call.is_repeatable = False

    def fail(self, whole: Any, error: BaseException) -> NoReturn:
        """The tool has failed, and yet the library gets `whole` as a result."""
        self.keep(whole)
        self._reported = error
        if self._outer:
            self._outer.reported = error
        raise error

    def fail_if_reported(self, whole: Any) -> None:
        """For a library that takes the error of another, further in, for a result."""
        if self._call and self._call.reported:
            self.fail(whole, self._call.reported)

    def made(self, run: tool_calling.Runner, formed: Callable[[Any], Any] = lambda value: value) -> Any:
        """What the library gets. `formed` gives that from a plain result."""
        decision: Decision = None
        if self._is_recorded:
            with self._stopping_the_run():
                self._call, decision = blocking(tool_calling.begin(self._ledger, self._use))
        try:
            runner = self._runner(run)
            value = tool_calling.finish(self._call, decision, runner) if self._call else runner(self._use.arguments)
        except Exception as error:
            return self._after(error)
        return self._given(value, formed)

    async def made_async(self, run: tool_calling.Runner, formed: Callable[[Any], Any] = lambda value: value) -> Any:
        decision: Decision = None
        if self._is_recorded:
            with self._stopping_the_run():
                self._call, decision = await awaiting(tool_calling.begin(self._ledger, self._use))
        try:
            runner = self._runner(run)
            work = (
                tool_calling.finish_async(self._call, decision, runner) if self._call else runner(self._use.arguments)
            )
            value = await work
        except Exception as error:
            return self._after(error)
        return self._given(value, formed)

    def _runner(self, run: tool_calling.Runner) -> tool_calling.Runner:
        if self._call:
            self._call.layers.add(self._library)

        def runner(arguments: Arguments) -> Any:
            self._has_run = True
            return run(arguments)

        return runner

    def _earlier_whole(self) -> Any:
        tree = self._call.record.get("whole", MISSING) if self._call else MISSING
        return tree if tree is MISSING else thaw_for_step(tree, f"the result of {self._use.name}")

    def _given(self, value: Any, formed: Callable[[Any], Any]) -> Any:
        whole = self._whole if self.has_run else self._earlier_whole()
        return formed(value) if whole is MISSING else whole

    def _after(self, error: Exception) -> Any:
        whole = (self._whole if error is self._reported else MISSING) if self.has_run else self._earlier_whole()
        if whole is MISSING:
            raise error
        self.has_failed = True
        return whole

    def _passed_on_by(self) -> ToolCall | None:
        """A tool of one library may pass its call on to another's, perhaps having put a prefix on the name."""
        under_way, use = self._ledger.tools_under_way(), self._use
        if not under_way or not isinstance(outer := under_way[-1], ToolCall) or self._library in outer.layers:
            return None
        is_prefixed = outer.name.endswith(use.name) and outer.use.arguments == use.arguments
        if outer.name != use.name and (not is_prefixed or use.name in self._ledger.trace.guards.names):
            return None
        if use.once:  # its own rule must still be kept
            return None
        outer.layers.add(self._library)
        outer.wraps = use.wraps or outer.wraps
        return outer

    def _is_left_to_the_decorator(self) -> bool:
        """`@tool(key=...)` records its own call, since the key is written for the arguments that the function gets."""
        use = self._use
        if not (use.once and use.once.key and isinstance(use.wraps, Tool)):
            return False
        if use.name == name_of(use.wraps.function) or use.name not in self._ledger.trace.guards.names:
            return True
        self._use = dataclasses.replace(use, once=None, wraps=None)  # the step's option knows it by this other name
        return False

    @contextmanager
    def _stopping_the_run(self) -> Iterator[None]:
        """The library would pass procnb's own error on to the model, as if the tool had raised it."""
        try:
            yield
        except Exception as error:
            stop(self._ledger.trace, error)

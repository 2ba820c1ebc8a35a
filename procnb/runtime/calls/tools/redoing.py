"""Running a tool for what it does to its `self` or closure, while its step gets what a record holds."""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from procnb.runtime.calls.kept import Interruption, Record
from procnb.runtime.calls.tools import ctx_watch
from procnb.runtime.calls.tools.tool_call import ToolCall
from procnb.runtime.calls.tools.tool_calling import in_form
from procnb.values import thaw, thaw_for_step, unrestorable


class Redo:
    """The value of a `Replace` that is a redo. A tool that changed nothing gives its own result, if it has one."""

    def __init__(self, call: ToolCall, record: Record, ended: Callable[[Redo], None]) -> None:
        self.call, self.record, self._ended = call, record, ended
        self.obstacle: str | None = None  # why the tool did not get to its end
        self._own: list[Any] = []  # its result, once it has one

    def __call__(self, run: Callable[[], Any]) -> Any:
        with self._trying():
            returned = run()
            if inspect.isawaitable(returned):
                return self._awaited(returned)
            if inspect.isasyncgen(returned):
                return self._streamed(returned)
            is_generator = inspect.isgenerator(returned)
            self._own.append(in_form(list(returned), "generator") if is_generator else returned)
        is_recorded, result = self._result()
        return in_form(result, "generator") if is_recorded and self.record.get("form") == "generator" else result

    async def _awaited(self, work: Any) -> Any:
        with self._trying():
            self._own.append(await work)
        return self._result()[1]

    async def _streamed(self, items: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, None]:
        with self._trying():
            self._own.append([item async for item in items])
        for item in self._result()[1]:
            yield item

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except (Exception, Interruption, BaseExceptionGroup) as error:
            if self.obstacle is None and not (isinstance(error, Exception) and self.record.get("changed")):
                self._ended(self)
                raise
            if self.record["status"] == "done":
                self.obstacle = self.obstacle or f"it raised {type(error).__name__}"

    def _result(self) -> tuple[bool, Any]:
        """Whether it is the recorded one, and the result."""
        call, record = self.call, self.record
        self._ended(self)
        is_lost = any(unrestorable(record.get("result"), ""))
        if self._own and not self.obstacle and (is_lost or not record.get("changed")):
            return False, self._own[0]
        if self.obstacle:
            ctx_watch.repeat(record.get("effects", [])[call.effects_so_far() :], call.ledger.trace.ctx)
        call.record.pop("whole", None)
        call.record |= {"reused": True} | ({"whole": record["whole"]} if "whole" in record else {})
        if record["status"] == "failed":
            error = thaw(record["exception"])
            raise error if isinstance(error, Exception) else RuntimeError(thaw(record["error"]))
        return True, thaw_for_step(record.get("result"), f"the result of {call.name}")

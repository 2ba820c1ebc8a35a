"""Taking a tool call through the pipeline. `@tool` calls `record`, and the adapters call its two halves."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping
from contextlib import aclosing, closing
from typing import Any

from procnb.errors import InvalidState
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.nesting import as_the_step_of, check_may_run_alone, outer_ledger
from procnb.runtime.calls.pipeline import decided, stored
from procnb.runtime.calls.reuse import Decision, Replace, Reuse
from procnb.runtime.calls.tools import once
from procnb.runtime.calls.tools.approval import approved
from procnb.runtime.calls.tools.oversight import oversight_of
from procnb.runtime.calls.tools.tool_call import ToolCall
from procnb.runtime.calls.tools.tool_use import Once, ToolUse
from procnb.runtime.calls.waits import Waiting, awaiting, blocking
from procnb.runtime.trace import frozen_or_repr
from procnb.values import Tree

Runner = Callable[[Mapping[str, Any]], Any]  # it runs the tool with these arguments, which a person may have edited


def record(ledger: Ledger, use: ToolUse, run: Runner) -> Any:
    """If `run` gives a coroutine or a generator, the call is over only when that is."""
    return finish(*blocking(begin(ledger, use)), run)


def finish(call: ToolCall, decision: Decision, run: Runner) -> Any:
    if isinstance(decision, Reuse):
        if decision.record.get("left"):
            return _as_far_as_it_was_read(call.name, call.repeat(decision))
        return in_form(call.repeat(decision), decision.record.get("form"))
    with call.ending_on_error(), call.running():
        returned = finish(*call.pass_on(), run) if call.outer else _runner(decision, run)(call.use.arguments)
    if inspect.iscoroutine(returned):
        return _awaited(call, returned)
    if inspect.isasyncgen(returned):
        return _streamed(call, returned)
    if inspect.isgenerator(returned):
        return _generated(call, returned)
    call.done(returned, None)
    blocking(stored(call))
    return returned


async def record_async(ledger: Ledger, use: ToolUse, run: Runner) -> Any:
    return await finish_async(*await awaiting(begin(ledger, use)), run)


async def finish_async(call: ToolCall, decision: Decision, run: Runner) -> Any:
    if isinstance(decision, Reuse):
        return call.repeat(decision)

    async def work() -> Any:
        if call.outer:
            return await finish_async(*call.pass_on(), run)
        returned = _runner(decision, run)(call.use.arguments)
        return await returned if inspect.isawaitable(returned) else returned

    return await _awaited(call, work())


def is_recorded(ledger: Ledger, tool: object) -> bool:
    """Whether the call that is under way stands for this tool's, as a library's does for the function that it wraps."""
    under_way = ledger.tools_under_way()
    if not under_way or not isinstance(call := under_way[-1], ToolCall) or call.wraps is None or call.wraps != tool:
        return False
    call.wraps = None  # if the tool calls itself, that is another call
    return True


def begin(ledger: Ledger, use: ToolUse) -> Waiting[tuple[ToolCall, Decision]]:
    guards, refusal = ledger.trace.guards, None
    if use.name in guards.names:
        oversight_of(ledger).saw(use.name)
    elif guards.names:
        oversight_of(ledger).offered([use.name])
    if use.name in guards.once:
        own = use.once or Once()
        use = dataclasses.replace(use, once=dataclasses.replace(own, key=guards.once[use.name] or own.key))
    if use.name in guards.approve:
        use, refusal = yield from approved(ledger, use)
    call = ToolCall(ledger, use)
    call.refusal = refusal
    decision = yield from decided(call)
    if isinstance(decision, Reuse) and not call.still_fits(decision.record):
        decision = None
    if decision is None and use.once:
        decision = yield from once.decided(call)
    if isinstance(decision, Replace) and decision.how != "redo":
        call.mark_edited(decision.how)
    if decision is None and (outer := outer_ledger(ledger)):
        try:
            call.outer = yield from as_the_step_of(outer, begin(outer, use))
        except BaseException:
            call.drop()
            raise
    elif decision is None:
        check_may_run_alone(call)
    return call, decision


def _runner(decision: Replace | None, run: Runner) -> Runner:
    if decision is None:
        return run
    if decision.how == "redo":
        return lambda arguments: decision.value(lambda: run(arguments))
    return lambda arguments: (
        decision.value(**arguments) if decision.how == "stub" else in_form(decision.value, decision.form)
    )


async def _awaited(call: ToolCall, work: Awaitable[Any]) -> Any:
    with call.ending_on_error(), call.running():
        result = await work
    call.done(result, "coroutine")
    await awaiting(stored(call))
    return result


async def _streamed(call: ToolCall, items: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, None]:
    kept, end = list[Tree](), object()
    with call.ending_on_error():
        async with aclosing(items):
            while True:
                with call.running():
                    item = await anext(items, end)
                if item is end:
                    break
                kept.append(frozen_or_repr(item))
                yield item
    call.done(kept, "async generator")
    await awaiting(stored(call))


def _generated(call: ToolCall, items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    kept, sent, was_sent_to = list[Tree](), None, False
    with call.ending_on_error(), closing(items):
        while True:
            try:
                with call.running():
                    item = items.send(sent)
            except StopIteration as end:
                call.done(kept, "generator", is_whole=end.value is None and not was_sent_to)
                blocking(stored(call))
                return end.value
            kept.append(frozen_or_repr(item))
            try:
                sent = yield item
            except GeneratorExit:
                with call.running():
                    items.close()
                call.record["left"] = True
                call.done(kept, "generator", is_whole=not was_sent_to)
                return None
            was_sent_to |= sent is not None


def _as_far_as_it_was_read(name: str, items: list[Any]) -> Generator[Any, None, None]:
    yield from items
    raise InvalidState(f"The recorded step read {len(items)} of the items of {name}, and this one reads more.")


def in_form(result: Any, form: str | None) -> Any:
    """A reused result, in the form in which the tool gave it."""

    async def coroutine() -> Any:
        return result

    async def stream() -> AsyncGenerator[Any, None]:
        for item in result:
            yield item

    if form == "generator":
        return (item for item in result)
    return coroutine() if form == "coroutine" else stream() if form == "async generator" else result

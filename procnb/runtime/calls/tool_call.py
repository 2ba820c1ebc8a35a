"""One call of a tool. It is over when its work is: for a coroutine or a generator, long after it returned."""

from __future__ import annotations

import asyncio
import hashlib
import inspect
import marshal
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any, NamedTuple

from procnb.masking import Masker
from procnb.runtime.calls import effects, once
from procnb.runtime.calls.arguments import name_of, recorded
from procnb.runtime.calls.ask import Asking, ask
from procnb.runtime.calls.ledger import Call, Ledger, Record, inside
from procnb.runtime.calls.storing import stored, stored_async, without_blocking
from procnb.runtime.calls.surroundings import Surroundings
from procnb.runtime.step.ctx import Ctx
from procnb.runtime.trace import NotRecorded, frozen_or_repr
from procnb.tracebacks import reason_of
from procnb.values import Ref, Tree, digest, freeze, same, thaw, thaw_for_step, walk


class Tool(NamedTuple):
    function: Callable[..., Any]
    signature: inspect.Signature
    source: str  # a digest
    once: bool


def describe(function: Callable[..., Any], once: bool) -> Tool:
    try:
        source = inspect.getsource(function).encode(errors="replace")
    except (OSError, TypeError):  # typed at a prompt, or no function at all
        code = getattr(inspect.unwrap(function), "__code__", None)
        source = marshal.dumps(code.replace(co_filename="", co_firstlineno=1), 2) if code else repr(function).encode()
    return Tool(function, inspect.signature(function), hashlib.sha256(source).hexdigest()[:16], once)


class ToolCall:
    def __init__(self, ledger: Ledger, tool: Tool, bound: inspect.BoundArguments) -> None:
        self._ledger, self._tool, self._bound = ledger, tool, bound
        self._watched_ctx: effects.WatchedCtx | None = None
        trace, name, arguments = ledger.trace, name_of(tool.function), recorded(bound)
        if isinstance(ctx := bound.arguments.get("ctx"), Ctx) and ctx is trace.ctx:
            bound.arguments["ctx"] = self._watched_ctx = effects.WatchedCtx(ctx)
        self._around = Surroundings(tool.function, bound, trace.ctx)
        facts = {"tool": name, "arguments": arguments, "source": tool.source, "around": self._around.before}
        if tool.once:  # `refund(10)` and `refund(10, currency="EUR")` are one call if that is the default
            whole = inspect.BoundArguments(bound.signature, bound.arguments.copy())
            whole.apply_defaults()
            self._call = once.begin(ledger, digest([name, once.by_value(recorded(whole))])[:24], facts)
        else:
            base = digest([name, arguments, trace.step, trace.item])[:24]
            self._call = Call(ledger, "tool", base, ledger.take(base), facts)
        self._call.differences = lambda record: self._around.differences(record.get("around", {}))

    def make(self) -> Any:
        found = self._look_up()
        while found is once.BUSY:
            found = once.wait_on_this_thread(self._call) or self._look_up()
        if found is once.UNKNOWN:
            found = once.resolve(self._call, self._question().wait())
        if found:
            return _again(self._repeat(found), found.get("form"))
        with self._watched(), self._entered():
            returned = self._tool.function(*self._bound.args, **self._bound.kwargs)
        if inspect.iscoroutine(returned):
            return self._awaited(returned)
        if inspect.isasyncgen(returned):
            return self._streamed(returned)
        if inspect.isgenerator(returned):
            return self._generated(returned)
        self._done(frozen_or_repr(returned), None)
        stored(self._ledger.book)
        return returned

    async def make_async(self) -> Any:
        slow = self._tool.once or self._ledger.book.reads_store(self._call)
        while (found := await without_blocking(self._look_up) if slow else self._look_up()) is once.BUSY:
            await asyncio.sleep(0.02)
        if found is once.UNKNOWN:
            happened = await self._question()
            found = await without_blocking(lambda: once.resolve(self._call, happened))
        if found:
            return self._repeat(found)
        with self._watched():
            work = self._tool.function(*self._bound.args, **self._bound.kwargs)
        return await self._awaited(work)

    def _look_up(self) -> Record | None:
        with self._watched():
            return once.claim(self._call) if self._tool.once else self._ledger.book.find(self._call)

    def _question(self) -> Asking:
        name, (reason, began) = self._call.record["tool"], once.doubt(self._call)
        arguments = thaw_for_step(self._call.record["arguments"], "an argument")
        return ask(reason, {"tool": name, "arguments": arguments, "began": began}, bool)

    def _repeat(self, found: Record) -> Any:
        if found["status"] == "failed":  # only a replay repeats a failure
            error = thaw_for_step(found["exception"], "the tool's error")
            self._call.end("failed", {"error": found["error"], "reused": True}, error)
            raise error
        with self._watched():
            # A once-only call cannot be made again, so a placeholder stands for a result that was not stored.
            what = f"the result of {found['tool']}"
            result = thaw(found["result"]) if self._tool.once else thaw_for_step(found["result"], what)
            around = self._around.now(found.get("around", {}))
            effects.repeat(found.get("effects", ()), self._ledger.trace.ctx)
        for base, occurrence, counted in found.get("inner", ()):
            self._ledger.mark(base, occurrence, counted)
        self._ledger.once.update(found.get("inner_once", ()))
        kept = {name: found[name] for name in ("result", "effects", "inner", "inner_once", "form") if name in found}
        self._end("done", kept | {"reused": True, "around": around})
        return result

    async def _awaited(self, work: Awaitable[Any]) -> Any:
        with self._watched(), self._entered():
            result = await work
        self._done(frozen_or_repr(result), "coroutine")
        await stored_async(self._ledger.book)
        return result

    async def _streamed(self, items: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, None]:
        kept = []
        with self._watched():
            async with aclosing(items):
                async for item in items:
                    kept.append(frozen_or_repr(item))
                    yield item
        self._done(kept, "async generator")
        await stored_async(self._ledger.book)

    def _generated(self, items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        kept, sent = list[Tree](), None
        with self._watched(), closing(items):
            while True:
                try:
                    item = items.send(sent)
                except StopIteration as end:
                    self._done(kept, "generator")
                    stored(self._ledger.book)
                    return end.value
                kept.append(frozen_or_repr(item))
                sent = yield item

    def _done(self, result: Tree, form: str | None) -> None:
        call, facts = self._call, {"result": result, "form": form}
        if self._watched_ctx is not None:
            facts["effects"] = self._watched_ctx.effects()
        facts["around"] = self._around.after(self._watched_ctx.reads() if self._watched_ctx else {}, self._tool.once)
        if call.inner:
            facts |= {"inner": call.inner, "inner_once": once.keys_among(call.inner, self._ledger)}
        # A record cannot stand in for a call that changed its arguments in place, or gave what cannot be stored.
        unsaved = any(type(node) is Ref for _, node in walk([result, facts.get("effects")], ""))
        if unsaved or not same(recorded(self._bound), call.record["arguments"]) or type(result) is NotRecorded:
            facts["incomplete"] = True
        self._end("done", facts)

    def _end(self, status: str, facts: Record, error: BaseException | None = None) -> None:
        self._call.end(status, facts, error)
        if self._tool.once:
            once.release(self._call)

    @contextmanager
    def _entered(self) -> Iterator[None]:
        token, leave = inside.set((*inside.get(), self._call)), self._call.span and self._call.span.enter()
        try:
            yield
        finally:
            inside.reset(token)
            if leave:
                leave()

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            text = freeze(f"{type(error).__name__}: {reason_of(error)}")
            unknown = {"unknown": True} if once.leaves_the_end_unknown(error) else {}
            raised = {"error": text, "exception": Masker().tree(frozen_or_repr(error)), "inner": self._call.inner}
            raised["around"] = self._around.after({}, self._tool.once)
            self._end("failed", raised | unknown, error)
            raise
        except BaseException:
            self._end("unfinished", {})
            raise


def _again(result: Any, form: str | None) -> Any:
    """A reused result, in the form in which the tool gave it."""

    async def coroutine() -> Any:
        return result

    async def stream() -> AsyncGenerator[Any, None]:
        for item in result:
            yield item

    if form == "generator":
        return (item for item in result)
    return coroutine() if form == "coroutine" else stream() if form == "async generator" else result

"""One call of a tool: what it depends on, and so whether a record may stand in for it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from procnb.masking import Masker
from procnb.runtime.calls.call import Call, inside
from procnb.runtime.calls.kept import Record, key_of
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.pipeline import as_reused, expect_replies, file_again
from procnb.runtime.calls.reuse import Decision, Reuse
from procnb.runtime.calls.tools import ctx_watch
from procnb.runtime.calls.tools.aliases import aliases_in, with_aliases
from procnb.runtime.calls.tools.held import fingerprint
from procnb.runtime.calls.tools.tool_use import ToolUse
from procnb.runtime.calls.waits import release
from procnb.runtime.trace import NotRecorded, frozen_or_repr
from procnb.tracebacks import reason_of
from procnb.values import MISSING, Ref, Tree, digest, freeze, thaw, thaw_for_step, walk

_REPEATED = (
    "result",
    "effects",
    "form",
    "sees",
    "inner",
    "inner_once",
    "asked",
    "changed",
    "incomplete",
    "holds_edit",
    "asked_by_procnb",
    "left",
    "aliases",
    "nested_effects",
)
_OF_A_LIBRARY = ("whole", "handoff", "written", "of_state", "is_halfway")


def recorded(arguments: Mapping[str, Any]) -> Tree:
    return {name: frozen_or_repr(value) for name, value in arguments.items()}


class ToolCall(Call):
    def __init__(self, ledger: Ledger, use: ToolUse) -> None:
        trace, arguments = ledger.trace, recorded(use.arguments)
        self.use, self.wraps = use, use.wraps
        self.layers: set[str] = set()  # the libraries that it has passed through
        self.reported: BaseException | None = None  # a failure that one of them gave as a result
        self.is_repeatable = True  # it is not, if its result belongs to one run of a library
        self.at_rest: Future[None] = Future()  # done when it has ended, or waits for a person
        self.outer: tuple[ToolCall, Decision] | None = None  # its twin, and what was decided for that; see nesting.py
        self._nested: ToolCall | None = None  # the call whose twin it is
        self._host, self._inside = ledger.host, inside.get()
        self._reached: tuple[str, ...] = ()
        self._held = self._held_now()
        self._watch: ctx_watch.Watch | None = None
        self._has_fitted = False
        facts = {"tool": use.name, "arguments": arguments, "source": use.source, "holds": self._held, **use.facts}
        if use.defaults:
            facts["defaults"] = recorded(use.defaults)
            if use.is_adapted:  # in format 2 only `@tool` saw the call, after the library had filled these in
                self.former_base = lambda: digest([use.name, facts["defaults"] | arguments, trace.step, trace.item])[
                    :24
                ]
        if ledger.heard:
            facts["after"] = ledger.answers_heard()
        if use.once:
            facts |= {"once": True, "origin": use.origin}
        super().__init__(ledger, "tool", digest([use.name, arguments, trace.step, trace.item])[:24], facts)

    def is_asking(self) -> None:
        release(self.at_rest)

    def wake_waiters(self) -> None:
        """Those who wait for it should look again, though it goes on."""
        waited_for, self.at_rest = self.at_rest, Future()
        release(waited_for)

    def reach(self, names: Iterable[str]) -> Mapping[str, str | None]:
        """Those of the parts that are within its reach count from now on. Returns the digests of all that count."""
        for name in names:
            if name not in self._held and (part := self.use.within_reach(name)) is not MISSING:
                self._reached += (name,)
                self._held = self.record["holds"] = self._held | {name: fingerprint(part)}
        return self._held

    def fits(self, record: Record) -> bool:
        """Whether its step could not tell the record from a new call."""
        if record.get("edited") == "result":
            return True
        if record.get("left"):  # the step may read further this time
            return False
        if "holds" not in record:
            return self._fits_format_2(record)
        self._has_fitted = True
        is_same = record["source"] == self.use.source and record["holds"] == self.reach(record["holds"])
        return is_same and None not in self._held.values() and self.has_the_answers(record) and self.sees_as(record)

    def is_told_the_same(self, record: Record) -> bool:
        but = (
            *ctx_watch.OF_THE_ATTEMPT,
            "attr resources",
            *(name for name, then in record.get("sees", {}).items() if not then),
        )
        return self.has_the_answers(record) and self.sees_as(record, but)

    def holds_otherwise(self, record: Record, but: Collection[str] = ()) -> list[str]:
        """The parts of its `self` and closure that differ from a record's, among those which that call left alone."""
        then, left_out = record.get("holds", {}), {"arguments", "request changes", *record.get("changed", ()), *but}
        return [name for name, now in self.reach(then).items() if name not in left_out and then.get(name, now) != now]

    def still_fits(self, record: Record) -> bool:
        """Other code may have written to the ctx while the record was being loaded."""
        return not self._has_fitted or self.sees_as(record)

    def sees_as(self, record: Record, but: tuple[str, ...] = ()) -> bool:
        ctx, sees = self.ledger.trace.ctx, record.get("sees", {})
        return all(then and ctx_watch.sight(ctx, name) == then for name, then in sees.items() if name not in but)

    def has_the_answers(self, record: Record) -> bool:
        answers = self.ledger.answers
        is_another = any(
            not counted and self.ledger.has_taken(base, at) for base, at, counted in record.get("inner", ())
        )
        return not is_another and all(
            key in answers and digest(answers[key]) == then for key, then in record.get("asked", ())
        )

    def _fits_format_2(self, record: Record) -> bool:
        """That format kept no whole values and no answers, so its tools count only where they were cut off."""
        trace = self.ledger.trace
        uncounted = {key_of(base, at) for base, at, counted in record.get("inner", ()) if not counted}
        has_asked = bool(uncounted.difference(record.get("inner_once", ())))
        is_here = record["activation_id"] == trace.id or (record["scope"] == self.scope and not has_asked)
        reads = {name[4:]: then for name, then in record.get("around", {}).items() if name.startswith("ctx.")}
        now = {key: trace.ctx.state if key == "state" else trace.ctx.get(key) for key in reads}
        return (
            is_here
            and record["source"] == self.use.source
            and all(digest(freeze(now[key]))[:8] == reads[key] for key in reads)
        )

    # Skipping it

    def repeat(self, reuse: Reuse) -> Any:
        """Do to the step what the recorded call did, and give its result."""
        found, ledger = reuse.record, self.ledger
        self.reach(found.get("holds", ()))
        with self.ending_on_error():
            # A once-only call cannot be made again, so a placeholder stands for a result that was not stored.
            what, tree = f"the result of {self.name}", found.get("result")
            result = thaw(tree) if self.use.once else thaw_for_step(tree, what)
            if any(method == "stream" for method, *_ in found.get("effects", ())):
                expect_replies(self, reuse)
            ctx_watch.repeat(found.get("effects", ()), ledger.trace.ctx)
            if aliases := found.get("aliases"):
                roots = self._roots(ctx_watch.objects_named(ledger.trace.ctx, [name for _, name, _ in aliases]))
                result = with_aliases(result, aliases, roots)
        for base, occurrence, counted in found.get("inner", ()):
            ledger.mark(base, occurrence, counted)
            ledger.tool_keys.setdefault(key_of(base, occurrence), self.id)
        for key, answer in found.get("asked", ()):
            ledger.hear(key, answer, is_own=key in found.get("asked_by_procnb", ()))
        firing = found.get("firing") or found.get("begun")
        for one in (*found.get("inner_once", ()), *([firing] if firing else [])):
            ledger.match(one)
        file_again(self, reuse)
        facts = {name: found[name] for name in (*_REPEATED, *_OF_A_LIBRARY) if name in found} | as_reused(found)
        facts |= {"children": self.children} if self.children else {}
        if found["status"] != "failed":
            self.end("done", facts | ({"firing": firing} if firing else {}))
            return result
        error = thaw(found["exception"])  # only a replay and a fork at a later call repeat a failure
        error = error if isinstance(error, Exception) else RuntimeError(thaw(found["error"]))
        if firing and found.get("unknown"):
            ledger.raised.add(firing)
            facts |= {"firing": firing, "unknown": True}
        self.end("failed", facts | {name: found[name] for name in ("error", "exception")}, error)
        raise error

    # Making it

    def pass_on(self) -> tuple[ToolCall, Decision]:
        """Its twin takes over. If that is skipped, this call's own step needs what the tool did to it."""
        assert self.outer
        twin, decision = self.outer
        twin._nested = self
        if isinstance(decision, Reuse):
            ctx_watch.repeat(decision.record.get("nested_effects", ()), self.ledger.trace.ctx)
            self.record |= {name: decision.record[name] for name in _OF_A_LIBRARY if name in decision.record}
        return self.outer

    @contextmanager
    def running(self) -> Iterator[None]:
        """The tool's own code runs in this."""
        if self._watch is None:
            self._watch, self.is_under_way = ctx_watch.Watch(self), True
            self.ledger.watches.add(self._watch)
        token, leave = (
            inside.set((*inside.get(), *(one for one in self._inside if one not in inside.get()), self)),
            self.span and self.span.enter(),
        )
        try:
            yield
        finally:
            inside.reset(token)
            if leave:
                leave()

    @contextmanager
    def ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            facts = {"error": freeze(f"{type(error).__name__}: {reason_of(error)}")}
            facts |= {"exception": Masker().tree(frozen_or_repr(error))} | self._what_it_did(None)
            if self.use.once and not self._did_not_happen(error):
                facts["unknown"] = True
            self.end("failed", facts, error)
            raise
        except BaseException:
            self.end("unfinished", {})
            raise

    def done(self, returned: Any, form: str | None, *, is_whole: bool = True) -> None:
        """For a generator, `returned` is the list of its items, which are frozen already."""
        result = returned if form and "generator" in form else frozen_or_repr(returned)
        facts = {"result": result, "form": form} | self._what_it_did(result)
        if type(result) in (dict, list) and result is not returned and self._watch:
            aliases = aliases_in(returned, self._roots(self._watch.objects()))
            facts |= {"aliases": aliases} if aliases else {}
        if form and "generator" in form and (facts.get("effects") or self.inner):  # they came between its items
            is_whole = False
        is_whole &= self.record.get("edited") != "refusal"  # the next answer may be another
        self.end("done", facts if is_whole else facts | {"incomplete": True})

    def end(self, status: str, facts: Record, error: BaseException | None = None) -> None:
        if self.use.once and "work" in self.record:
            facts = facts | {"work": self.record["work"] | {"reads": self._reads()}}
        super().end(status, facts, error)
        if self.use.once and (store := self.ledger.host.policy.once_store(self)) is not self.ledger.host.store:
            store.put(self.key, self.record)
        self.ledger.watches.discard(self._watch)
        release(self.at_rest)

    def effects_so_far(self) -> int:
        """How many things it has done to its step's ctx."""
        return len(self._watch.effects()) if self._watch else 0

    def _reads(self) -> Record:
        """What the step had read before the call, and what the tool then read."""
        ctx, names = self.ledger.trace.ctx, self._watch.sees if self._watch else {}
        own = [
            f"key {name.split(' ', 1 + name.startswith('tail'))[-1]}"
            for name in names
            if " " in name and name[:4] != "attr"
        ]
        own += [name for name in names if name in ("attr state", "attr config")]
        return self.record["work"]["reads"] | {name: ctx_watch.started_with(ctx, name) for name in own if ctx}  # type: ignore[no-any-return]

    def _did_not_happen(self, error: Exception) -> bool:
        assert self.use.once
        return isinstance(error, self.use.once.retry_on) or bool(self.use.is_harmless and self.use.is_harmless(error))

    def _what_it_did(self, result: Tree) -> Record:
        watch, now = self._watch, self._held_now()
        facts: Record = {"inner": self.inner, "inner_once": self.fired, "asked": self.asked, "children": self.children}
        facts["asked_by_procnb"] = [key for key, _ in self.asked if self.ledger.heard.get(key, "") is None]
        facts["changed"] = [name for name in {**self._held, **now} if self._held.get(name, "") != now.get(name, "")]
        if watch:
            facts |= {"effects": watch.effects(), "sees": watch.sees}
            facts["changed"] += ["ctx"] if watch.changed_a_setting() or not watch.is_exact else []
        facts["holds_edit"] = self.holds_edit
        if (nested := self._nested) and nested._watch:
            self.record |= {name: nested.record[name] for name in _OF_A_LIBRARY if name in nested.record}
            facts["nested_effects"] = nested._watch.effects()
            self.is_repeatable &= nested.is_repeatable and not (nested._watch.sees or nested.asked)
        kept = [result, facts.get("effects"), self.record.get("whole"), self.record.get("written")]
        is_lost = any(type(node) in (Ref, NotRecorded) for _, node in walk(kept, ""))
        facts["incomplete"] = is_lost or bool(facts["changed"]) or not self.is_repeatable
        return {name: value[:] if type(value) is list else value for name, value in facts.items() if value}

    def _roots(self, of_ctx: Mapping[str, Any]) -> dict[str, Any]:
        given = {f"argument {name}": value for name, value in self.use.arguments.items()}
        return {**given, **self.use.holds(), **of_ctx}

    def _held_now(self) -> dict[str, str | None]:
        given = sorted({**self.use.defaults, **self.use.arguments}.items())
        parts, host = {"arguments": given, **self.use.holds()}, self._host
        parts |= {name: self.use.within_reach(name) for name in self._reached}
        if host.request or (host.past and host.past.rewrites):  # they change the model calls inside it
            parts["request changes"] = host.request, host.past and host.past.rewrites
        return {name: fingerprint(part) for name, part in parts.items()}

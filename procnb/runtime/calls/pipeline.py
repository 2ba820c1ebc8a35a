"""The way of every call: a policy decides, a budget admits, and a store keeps."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from procnb import clock
from procnb.providers.encodings import STREAMS
from procnb.providers.recognising import format_named
from procnb.runtime.calls.call import Call, new_id
from procnb.runtime.calls.kept import Interruption, Record, key_of
from procnb.runtime.calls.nesting import outer_ledger, twin_of
from procnb.runtime.calls.reuse import Decision, Reuse
from procnb.runtime.calls.tools.oversight import oversight_of
from procnb.runtime.calls.waits import Slow, Until, Waiting, doing, release
from procnb.runtime.trace import PATIENCE
from procnb.values import thaw


def decided(call: Call) -> Waiting[Decision]:
    """None if the call is to be made. If this raises, the call never began."""
    host = call.ledger.host
    try:
        if call.kind == "model" and call.ledger.trace.guards.names:
            oversight_of(call.ledger).check(call)
        if host.request and call.takes_changes:
            call.record["changes"] = call.record.get("changes", {}) | dict(host.request)
        if call.kind == "tool":
            is_slow = "tool_call_id" in call.record and host.policy.is_slow(call)
            yield from doing(lambda: _line_up(call), is_slow=is_slow)
        decision = yield from (host.past.decide(call, asked_of_policy) if host.past else asked_of_policy(call))
        outer = outer_ledger(call.ledger) if host.outer and decision is None and call.kind == "model" else None
        if outer and outer.host.records_models:
            decision = yield from decided(twin := twin_of(call, outer))
            call.record |= {name: twin.record[name] for name in ("changes", "edited") if name in twin.record}
        if decision is None and call.kind == "model" and host.refusal():
            yield from _refuse(call)
        if call not in call.ledger.open:
            raise Interruption("The step ended before this call was made.")
    except BaseException:
        call.drop()
        raise
    call.is_under_way = decision is None and call.kind == "model"
    if isinstance(decision, Reuse) and "id" in decision.record:
        call.ledger.used.add(decision.record["id"])
    return decision


def _line_up(call: Call) -> None:
    """Equal tool calls of one reply may begin in any order, so each takes the key of the record with its model's id.

    An id may come again, and so a key that another call of the attempt has is never taken.
    """
    host, wanted, held = call.ledger.host, call.record.get("tool_call_id"), call.ledger.tool_keys
    first = host.tallies.get(call.base, 0)

    def ids_at(occurrence: int) -> set[str | None]:
        key = key_of(call.base, occurrence)
        records = [*host.policy.earlier(call, key), *(host.past.earlier(key) if host.past else ())]
        return {record.get("tool_call_id") for record in records}

    def best_first() -> Iterator[int]:
        if wanted and wanted not in ids_at(call.occurrence):
            for occurrence in itertools.count(first):
                if wanted in (ids := ids_at(occurrence)):
                    yield occurrence
                elif not ids and occurrence > call.occurrence:
                    break
        yield call.occurrence
        yield from itertools.count(first)

    occurrence = next(at for at in best_first() if held.setdefault(key_of(call.base, at), call.id) == call.id)
    call.key, call.record["occurrence"] = key_of(call.base, occurrence), occurrence


def asked_of_policy(call: Call) -> Waiting[Decision]:
    return call.refusal or (yield from call.ledger.host.policy.decided(call))


def _refuse(call: Call) -> Waiting[None]:
    """Failing at once would cancel the calls that are under way, and they would be paid for again."""
    host, deadline = call.ledger.host, clock.now() + PATIENCE
    for response in list(host.in_flight):
        yield Until(response, deadline - clock.now())
    if error := host.refusal():
        host.refuse(call.ledger.trace, error)
        raise error


@contextmanager
def in_flight(call: Call) -> Iterator[None]:
    """From sending a request until its response begins."""
    response, waiting = Future[None](), call.ledger.host.in_flight
    waiting.add(response)
    try:
        yield
    finally:
        waiting.discard(response)
        release(response)


def stored(call: Call) -> Waiting[None]:
    """A call is on disk before its step hears of it."""
    store = call.ledger.host.store
    if store.needs_flush():
        yield Slow(store.flush)


def as_reused(found: Record) -> Record:
    """What a call's record gains when `found` stands in for it."""
    facts: Record = {name: found[name] for name in ("edited", "changes", "rewound", "rewrites") if name in found}
    facts |= {"reused": True, "reused_from": found.get("reused_from") or found.get("id")}
    if found.get("kind") == "model":
        facts |= {"cost": 0.0, "saved": found.get("saved") if found.get("reused") else found.get("cost")}
    return facts


def expect_replies(tool: Call, reuse: Reuse) -> None:
    """What a skipped tool streams again may be the replies that were streamed inside it, and so not its own text."""
    for _, record in reuse.inner:
        if record["kind"] == "model" and record["status"] == "done" and record["encoding"] in STREAMS:
            delta = format_named(record.get("format")).delta
            tool.ledger.trace.expect_reply(record["id"], "".join(map(delta, thaw(record["response"]))))


def file_again(tool: Call, reuse: Reuse) -> None:
    """The calls that were inside a skipped tool belong to this attempt too, as reused."""
    ledger, inner = tool.ledger, [(key, record) for key, record in reuse.inner if record["status"] == "done"]
    ids = {record["id"]: new_id() for _, record in inner}
    moments = sorted((record[edge], edge, record["id"]) for _, record in inner for edge in ("order", "ended"))
    place, ticks = ledger.place(), {(id, edge): ledger.tick() for _, edge, id in moments}
    now = clock.now()
    for key, old in inner:
        round = ledger.carryover.model_round if old["kind"] == "model" else tool.round
        record = {
            name: value
            for name, value in old.items()
            if name not in ("branch", "begun", "late", "estimate", "passed_on")
        }
        record |= place | as_reused(old) | {edge: ticks[old["id"], edge] for edge in ("order", "ended")}
        record |= {"id": ids[old["id"]], "parent": ids.get(old.get("parent"), tool.id)}
        record |= {"scope": f"{tool.scope.rpartition('~')[0]}~{round}", "started_at": now, "duration_ms": 0.0}
        if "children" in old:
            record["children"] = [ids[id] for id in old["children"] if id in ids]
        ledger.list_call(record["id"], (*tool.parents, tool))
        ledger.host.keep(key, record)

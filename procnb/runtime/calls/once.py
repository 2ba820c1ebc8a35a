"""Tools that must not happen twice. A record goes to disk before the call, and another after it."""

from __future__ import annotations

import asyncio
import datetime as dt
import re
import secrets
import threading
import time
from typing import Any

from procnb.runtime.calls.ledger import Call, Ledger, Record, key_of
from procnb.tracebacks import causes_of
from procnb.values import Tree

BUSY: Record = {"status": "busy"}  # another run of this kernel is making the call now
UNKNOWN: Record = {"status": "unknown"}
IN_DOUBT = "If not, it runs now."  # how each question about such a call ends
_LOST = re.compile(
    "Timeout|ConnectionReset|ConnectionAborted|BrokenPipe|(Read|Write|RemoteProtocol)Error|Disconnected|IncompleteRead"
)
_making: dict[tuple[object, str], Call] = {}
_lock = threading.Lock()


def begin(ledger: Ledger, base: str, facts: Record) -> Call:
    """Steps that overlap may make equal calls, and each of those is an occurrence of its own."""
    reserved, activation = ledger.book.shared.reserved, ledger.trace.id

    def is_free(occurrence: int) -> bool:
        key = key_of(base, occurrence)
        return key not in ledger.book.tallies and reserved.setdefault(key, activation) == activation

    return Call(ledger, "tool", base, ledger.take(base, counted=False, is_free=is_free), facts | {"once": True})


def claim(call: Call) -> Record | None:
    """The record of the call if it has happened, BUSY or UNKNOWN; or else None, and the caller is to make it."""
    book = call.ledger.book
    if found := book.recalls(call):
        return found
    with _lock:
        if _making.setdefault((book.shared.place, call.key), call) is not call:
            return BUSY
    own, others = _history(call)
    if (found := _outcome(own)) and found is not UNKNOWN:
        return found
    return _give_up_claim(call) if found or _outcome(others) else _mark_begun(call)


def resolve(call: Call, happened: bool) -> Record | None:
    """Act on what the user says of a call that is in doubt, unless another run has settled it meanwhile."""
    own, others = _history(call)
    found = _outcome(own) or (_outcome(others) if happened else None)
    if found and found is not UNKNOWN:
        return found
    if happened:
        return {"status": "done", "tool": call.record["tool"], "result": None}
    _file(call, "did not happen")
    with _lock:
        _making.setdefault((call.ledger.book.shared.place, call.key), call)
    if _mark_begun(call):
        raise RuntimeError(f"Another kernel is calling {call.record['tool']} now. Try again when it has ended.")
    return None


def doubt(call: Call) -> tuple[str, str]:
    """What to ask, and when the call that is in doubt began. That makes each doubt a question of its own."""
    (own, others), name = _history(call), call.record["tool"]
    question = f"The call of {name} began, but how it ended was never recorded. Did it happen?"
    if others and not _outcome(own):
        what = ", ".join(call.differences(others[-1]))
        question = f"{name} has been called with these arguments, but with another {what}. Was that this same call?"
    began = [record["started_at"] for record in (*others, *own) if record["status"] == "begun"][-1]
    return f"{question} {IN_DOUBT}", dt.datetime.fromtimestamp(began, dt.UTC).isoformat()


def by_value(arguments: Tree) -> Tree:
    """A model that is asked again may write 30 as 30.0."""
    if type(arguments) is dict:
        return {key: by_value(item) for key, item in arguments.items()}
    if type(arguments) is list:
        return list(map(by_value, arguments))
    return int(arguments) if type(arguments) is float and arguments.is_integer() else arguments


def release(call: Call) -> None:
    if call.record.get("status") == "done":
        call.ledger.once.add(call.key)
    _give_up_claim(call)


def wait_on_this_thread(call: Call) -> Record | None:
    if asyncio._get_running_loop() is not None:  # the other call may need this loop to end
        return UNKNOWN
    time.sleep(0.02)
    return None


def keys_among(inner: list[list[Any]], ledger: Ledger) -> list[str]:
    return sorted(ledger.once & {key_of(base, occurrence) for base, occurrence, _ in inner})


def leaves_the_end_unknown(error: BaseException) -> bool:
    """A request that timed out, or lost its connection, may have arrived all the same."""

    def names(cause: BaseException) -> str:
        return " ".join(kind.__name__ for kind in type(cause).__mro__)

    return any(_LOST.search(names(one)) for one in causes_of(error, lambda cause: "ConnectTimeout" in names(cause)))


def _history(call: Call) -> tuple[list[Record], list[Record]]:
    """The records under its key that had its surroundings, and the others. A mark goes by how its call ended."""
    history, own, others = call.ledger.book.history(call.key), list[Record](), list[Record]()
    ends = {record["begun"]: record for record in history if record["kind"] == "tool" and "begun" in record}
    for record in history:
        (others if call.differences(ends.get(record["id"], record)) else own).append(record)
    return own, others


def _outcome(history: list[Record]) -> Record | None:
    for record in history:
        if record["status"] == "done":
            return record
    return UNKNOWN if _open_beginnings(history) else None


def _open_beginnings(history: list[Record]) -> list[str]:
    found: list[str] = []
    for record in history:
        if record["status"] == "begun":
            found.append(record["id"])
        elif record["status"] == "did not happen":
            found.clear()
        elif record["status"] == "failed" and not record.get("unknown") and record.get("begun") in found:
            found.remove(record["begun"])
    return found


def _mark_begun(call: Call) -> Record | None:
    """If two kernels do this at once, the one whose record is stored first makes the call."""
    call.record["begun"] = id = _file(call, "begun")
    history, _ = _history(call)
    if _open_beginnings(history)[:1] in ([id], []) and _outcome(history) in (UNKNOWN, None):
        return None
    _file(call, "failed")
    return _give_up_claim(call)


def _file(call: Call, status: str) -> str:
    record = call.record
    call.record = record | {"kind": "mark", "id": secrets.token_hex(8), "status": status}
    try:
        call.ledger.book.file(call)
        return str(call.record["id"])
    finally:
        call.record = record


def _give_up_claim(call: Call) -> Record:
    with _lock:
        if _making.get(place := (call.ledger.book.shared.place, call.key)) is call:
            del _making[place]
    return UNKNOWN

"""Tools that must not happen twice. A record goes to disk before the call, and another after it."""

from __future__ import annotations

import asyncio
import datetime as dt
import secrets
import threading
import time
from typing import Any

from procnb.runtime.calls.ledger import Call, Ledger, Record, key_of

BUSY: Record = {"status": "busy"}  # another run of this kernel is making the call now
UNKNOWN: Record = {"status": "unknown"}
IN_DOUBT = "began, but how it ended was never recorded. Did it happen? If not, it runs again."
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
    if found := _outcome(book.history(call.key)):
        return found if found is not UNKNOWN else _give_up_claim(call)
    return _mark_begun(call)


def resolve(call: Call, happened: bool) -> Record | None:
    """Act on what the user says of a call whose end is unknown, unless another run has settled it meanwhile."""
    found = _outcome(call.ledger.book.history(call.key))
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


def began(call: Call) -> str:
    """When the call that is in doubt began. It makes each doubt a question of its own."""
    times = [record["started_at"] for record in call.ledger.book.history(call.key) if record["status"] == "begun"]
    return dt.datetime.fromtimestamp(times[-1], dt.UTC).isoformat()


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
    names = [kind.__name__ for kind in type(error).__mro__]
    lost = ("ConnectionResetError", "BrokenPipeError", "ReadError", "RemoteProtocolError", "RemoteDisconnected")
    return any("Timeout" in name or name in lost for name in names) and "ConnectTimeout" not in names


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
    history = call.ledger.book.history(call.key)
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

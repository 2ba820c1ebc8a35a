"""The start point of a fork at a call."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, cast
from urllib.parse import urlsplit

from procnb.engine.snapshot.loading import Edits
from procnb.engine.snapshot.reading import RunState
from procnb.errors import InvalidState, NotFound, check_name
from procnb.runtime.calls.kept import Record, as_asked, work_of
from procnb.runtime.start.point import NewBranch, StartPoint, new_epoch
from procnb.timeline import access
from procnb.timeline.reader import Reader
from procnb.timeline.thread import Thread
from procnb.values import MISSING, Tree, freeze


class CallHandle:
    """What the runtime needs of a `procnb.Call`."""

    thread: Thread
    id: str


def edit_of(at: object, edits: Edits, result: Any, reply: Any, request: Any) -> tuple[str, Any] | None:
    """The one edit of a call that was asked for, as how and with what."""
    given = [("result", result)] if result is not MISSING else []
    given += [(how, value) for how, value in (("reply", reply), ("request", request)) if value is not None]
    if given and not isinstance(at, CallHandle):
        raise TypeError(f"{given[0][0]}= edits a call. Say which, as in run.fork(at=run.calls[3], {given[0][0]}=...).")
    if len(given) > 1:
        raise TypeError(f"Give one of {given[0][0]}= and {given[1][0]}=. For both, fork the fork.")
    if edits and isinstance(at, CallHandle):
        raise TypeError("context= and states= would change the past of a call. Fork at an entry, or use run.rerun().")
    return given[0] if given else None


def rewind_point(call: CallHandle, edit: tuple[str, Any] | None, branch: str) -> StartPoint:
    """The run as it was when the call began, with the call's step about to run again."""
    reader = access.reader_of(call.thread)
    [row] = reader.store.calls(reader.thread, ids=[call.id])
    record = json.loads(row.record)
    _check_is_reachable(reader, record)
    heard = _heard(record, is_edited=edit is not None)
    how, value = (edit[0], _checked(record, *edit)) if edit else (None, None)
    entry, work = _entry_before(reader, record), work_of(record["activation_id"])
    try:
        state = RunState(reader.tree(reader.row(entry))).before_call(work, heard) if entry else None
    except NotFound:
        state = None
    if state is None:
        raise InvalidState(
            "The timeline does not hold the run as it was at this call. Its entry was pruned, or the run was not "
            "started with checkpoint='step'."
        )
    rewrites = list(state.info.rewrites[: record.get("rewrites", 0)])
    if how == "request":
        [whole] = reader.records([row]) if "unedited" in record else [record]
        rewrites.append({"step": record["step"], "model": as_asked(whole)["model"], "changes": value})
    info = state.info
    first = _first_entry(reader, row.key, record, entry)
    if first and (earlier := RunState(reader.tree(reader.row(first))).before_call(work, heard)):
        entry, state = first, earlier
    rewind = {"call": call.id, "work": work, "how": how, "value": value}
    info = info._replace(epoch=new_epoch(), forked=True, mends=None, rewind=rewind, rewrites=rewrites)
    new = NewBranch(check_name(branch, "A branch's name"), entry, is_current=False)
    return StartPoint(call.thread, new, info, state.tree, keeps_hold=False)


def _heard(record: Record, is_edited: bool) -> list[str] | None:
    """The keys of the answers that came before the call. Format 2 did not note them, so its entry's all count."""
    if "order" not in record:
        return None
    return [key for key in record.get("heard", ()) if is_edited or key != record.get("refused_at")]


def _check_is_reachable(reader: Reader, record: Record) -> None:
    while "parent" in record and (rows := reader.store.calls(reader.thread, ids=[record["parent"]])):
        if (record := json.loads(rows[0].record)).get("once"):
            raise InvalidState(
                f"This call was made inside {record['tool']}, which must run only once, so no fork can go back to it. "
                "Fork at that tool's call, and give it a result=."
            )


def _checked(record: Record, how: str, value: Any) -> Tree:
    from procnb.providers import check_changes, check_reply
    from procnb.providers.recognising import format_named

    if (how == "result") != (record["kind"] == "tool"):
        fitting = "result=" if record["kind"] == "tool" else "reply= or request="
        raise TypeError(f"This is a {record['kind']} call, so edit it with {fitting}, not {how}=.")
    if how == "request" and not (isinstance(value, Mapping) and value):
        raise TypeError(f"request takes a dict of changes, such as {{'temperature': 0}}, not {value!r}.")
    if how == "result":
        return freeze(value)
    if not format_named(record["format"]).is_chat(path := urlsplit(record["url"]).path.rstrip("/")):
        raise TypeError(
            f"{how}= is for chat, and this is a call to {path}. Change it in the code, and fork with no edit."
        )
    if how == "request":
        return freeze(check_changes(value))
    check_reply(value)
    return freeze(value)


def _first_entry(reader: Reader, key: str, record: Record, entry: str | None) -> str | None:
    """A step that is taken up again repeats its calls. A fork leaves where the lineage first began this one."""
    found = [row for _, row in reader.store.find_calls(key, reader.thread)]
    if "reused_from" in record:  # which has another key, if format 2 stored it
        found += reader.store.calls(reader.thread, ids=[record["reused_from"]])
    alike = [json.loads(row.record) for row in found]
    places = {
        (_entry_before(reader, one), one["branch"])
        for one in alike
        if one["kind"] == record["kind"] and one["id"] != record["id"]
        if (work_of(one["activation_id"]), one["attempt"]) == (work_of(record["activation_id"]), record["attempt"])
    }
    rows = reader.lineage(entry) if places and entry else []
    return next((row.id for row, later in pairwise(rows) if (row.id, later.branch) in places), None)


def _entry_before(reader: Reader, record: Record) -> str | None:
    """Format 2 did not note it with the call."""
    if "entry" in record:
        return cast("str | None", record["entry"])
    line = reader.index().line(record["branch"])
    rows = reader.lineage(line.tip.id) if line.tip else []
    return next((row.id for row in reversed(rows) if row.reason and row.created_at <= record["started_at"]), None)

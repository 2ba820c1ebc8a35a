"""`Call` and `run.calls`: the model and tool calls of a branch, as users hold them."""

from __future__ import annotations

import json
import reprlib
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

from procnb.inspect.chat_messages import said_in
from procnb.inspect.records import item_of
from procnb.providers import text_of
from procnb.runtime.calls.kept import Record, work_of
from procnb.runtime.start.rewinds import CallHandle
from procnb.timeline import access
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import CallRow
from procnb.timeline.thread import Thread
from procnb.values import thaw

if TYPE_CHECKING:
    import pandas as pd

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 60


class Call(CallHandle):
    """One model or tool call. Its values are read from the timeline when they are first used, and are copies."""

    def __init__(self, thread: Thread, row: CallRow, outline: Record) -> None:
        self.thread, self.id, self._row = thread, row.id, row
        self.kind: Literal["model", "tool"] = outline["kind"]
        self.name: str = outline.get("tool") or outline.get("model") or ""
        self.step: str = outline["step"]
        self.item: int | None = item_of(outline["activation_id"])
        self.parent: Call | None = None  # the tool call that it was made in
        self.status: str = outline["status"]
        self.reused: bool = outline.get("reused", False)
        self.edited: str | None = outline.get("edited") or ("arguments" if "proposed" in outline else None)
        self.cost: float | None = outline.get("cost") if self.kind == "model" else None

    def __repr__(self) -> str:
        marks = [self.status] * (self.status != "done") + ["reused"] * self.reused + ["edited"] * bool(self.edited)
        return f"<Call of the {self.kind} {self.name!r} in {self.step!r}{''.join(f', {mark}' for mark in marks)}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and (other.thread, other.id) == (self.thread, self.id)

    def __hash__(self) -> int:
        return hash(self.id)

    @cached_property
    def _record(self) -> Record:
        return access.reader_of(self.thread).records([self._row])[0]

    @property
    def request(self) -> Any:
        """A model call's body, as it was sent."""
        return thaw(self._record.get("request"))

    @property
    def reply(self) -> Any:
        """The text of a model's reply, which is empty if it only called tools. None for a tool."""
        if self.kind != "model":
            return None
        return text_of(*map(self._record.get, ("response", "encoding", "format")))

    @property
    def arguments(self) -> Any:
        """A tool's arguments, by name."""
        return thaw(self._record.get("arguments"))

    @property
    def result(self) -> Any:
        """What a tool returned."""
        return thaw(self._record.get("result"))

    @property
    def error(self) -> str | None:
        """Why it failed, if it did."""
        record = self._record
        found: str | None = thaw(record.get("error"))
        return found or (f"HTTP {record.get('http_status')}" if self.status == "failed" else None)


def _named(arguments: Any) -> str:
    if not isinstance(arguments, dict):  # a model may write anything
        return _brief.repr(arguments)
    return ", ".join(f"{name}={_brief.repr(value)}" for name, value in arguments.items())


def _said(call: Call) -> str:
    """A model's text, and the tools that it asked for."""
    messages = said_in(*map(call._record.get, ("response", "encoding", "format")))
    asked = [part for message in messages for part in message.parts if part.kind == "call"]
    return " ".join(filter(None, [call.reply, *(f"{one.name}({_named(thaw(one.value) or {})})" for one in asked)]))


class Calls(list[Call]):
    """A list that displays as a table."""

    @property
    def table(self) -> pd.DataFrame:
        """A row for each call, by its place in the list."""
        import pandas as pd

        places = {call: place for place, call in enumerate(self)}
        rows = [
            (
                *(call.kind, call.name, call.step, call.item, call.parent and places.get(call.parent)),
                _named(call.arguments or {}),
                call.error or (_said(call) if call.kind == "model" else _brief.repr(call.result)),
                *(call.status, call.reused, call.edited or "", call.cost),
            )
            for call in self
        ]
        names = ["kind", "name", "step", "item", "parent", "arguments", "gave", "status", "reused", "edited", "cost"]
        return pd.DataFrame(rows, columns=names).astype({"item": "Int64", "parent": "Int64", "cost": "Float64"})

    def _shown(self) -> pd.DataFrame:
        table = self.table.astype(object)
        table = table.where(table.notna(), "")
        return table.loc[:, (table != "").any() | table.empty]

    def _repr_html_(self) -> str:
        return str(self._shown().to_html(max_rows=200, formatters={"gave": lambda text: str(text)[:200]}, border=0))

    def __repr__(self) -> str:
        return str(self._shown().to_string(max_rows=200, max_colwidth=50)) if self else "[]"


def calls_up_to(thread: Thread, branch: str, last_id: str | None) -> Calls:
    """Those of the lineage of entry `last_id`, and those that `branch` has made since."""
    reader = access.reader_of(thread)
    stored = [(row, json.loads(row.record)) for row in reader.store.calls(reader.thread)]
    ordered = listed(reader, stored, branch, last_id)
    calls = {row.id: Call(thread, row, record) for row, record in ordered}
    for row, record in ordered:
        calls[row.id].parent = calls.get(record.get("parent", ""))
    return Calls(calls.values())


def listed(
    reader: Reader, stored: list[tuple[CallRow, Record]], branch: str, last_id: str | None
) -> list[tuple[CallRow, Record]]:
    """Of all the thread's calls, those of the branch, in order."""
    found = _in_lineage(reader, [pair for pair in stored if pair[1]["kind"] in ("model", "tool")], branch, last_id)
    # A step that was taken up again has filed its earlier calls anew, and a call that ended late has two records.
    latest = {
        _try(record): record.get("attempt_key") for _, record in sorted(found, key=lambda one: one[1]["started_at"])
    }
    found = [(row, record) for row, record in found if record.get("attempt_key") == latest[_try(record)]]
    once = {
        (record["attempt_key"], record["order"]) if "order" in record else row.id: (row, record)
        for row, record in found
    }
    return sorted(once.values(), key=lambda one: (one[1]["started_at"], one[1].get("order", 0)))


def _try(record: Record) -> tuple[str, int]:
    return work_of(record["activation_id"]), record["attempt"]


def _in_lineage(
    reader: Reader, stored: list[tuple[CallRow, Record]], branch: str, last_id: str | None
) -> list[tuple[CallRow, Record]]:
    """A call belongs if it began after one of the lineage's entries, on the branch that wrote the next."""
    rows = reader.lineage(last_id) if last_id else []
    places = {(row.id, later.branch) for row, later in pairwise(rows)}
    recorded: set[str] = set()
    if rows and (len(rows) < rows[-1].version or any(not record.get("entry") for _, record in stored)):
        records = reader.records(reader.rows(seqs=[row.seq for row in rows], heavy=True))
        recorded = {id for record in records for one in record.get("activations", ()) for id in one.get("calls", ())}
    return [
        (row, record)
        for row, record in stored
        if record["branch"] == branch or (record.get("entry"), record["branch"]) in places or row.id in recorded
    ]

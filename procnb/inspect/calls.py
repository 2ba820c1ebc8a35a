"""A thread's model and tool calls."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

from procnb.inspect.records import CallRecord, call_from
from procnb.runtime.calls.kept import Record
from procnb.runtime.calls.usage import Usage, with_call
from procnb.timeline.index import Index
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import CallRow


class CallLog:
    """Outlines of the calls, in which large values are still references. Each call is read from the store once."""

    def __init__(self) -> None:
        self.outlines: dict[str, CallRecord] = {}  # by id, in the order that they ended
        self.stored: list[tuple[CallRow, Record]] = []  # the same, as they were read
        self.by_branch: dict[str, Usage] = {}
        self.total = Usage()
        self._read = 0

    def catch_up(self, reader: Reader, index: Index) -> CallLog:
        for row in reader.store.calls(reader.thread, after=self._read) if index.calls > self._read else ():
            self._read, saved = row.seq, json.loads(row.record)
            if saved["kind"] in ("model", "tool"):
                self.outlines[row.id] = call_from(saved | {"key": row.key})
                self.stored.append((row, saved))
            if saved["kind"] == "model":
                self.by_branch[saved["branch"]] = with_call(self.by_branch.get(saved["branch"], Usage()), saved)
                self.total = with_call(self.total, saved)
        return self

    def among(self, ids: Iterable[str]) -> list[CallRecord]:
        found = (self.outlines[id] for id in ids if id in self.outlines)
        return sorted(found, key=lambda call: (call.started_at, call.order))


def in_full(reader: Reader, outlines: Sequence[CallRecord]) -> list[CallRecord]:
    rows = reader.store.calls(reader.thread, ids=[call.id for call in outlines]) if outlines else []
    saved = zip(rows, reader.records(rows), strict=True)
    found = {row.id: call_from(record | {"key": row.key}) for row, record in saved}
    return [found[call.id] for call in outlines]

"""What the timeline holds of a row's last run."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable

from procnb.experiments.experiment_log import Outcome
from procnb.experiments.reusing import first_id
from procnb.experiments.story import Story, ending_of
from procnb.runtime.start.tips import Tip, last_snapshot
from procnb.timeline import access
from procnb.timeline.thread import Thread
from procnb.values import Tree


def tip_of(thread: Thread, branch: str) -> Tip | None:
    reader = access.reader_of(thread)
    line = (index := reader.index()).lines.get(branch)
    return Tip(line, *found) if line and (found := last_snapshot(reader, index, line.tip)) else None


class StoredRow:
    """Making one reads the store."""

    def __init__(self, thread: Thread, outcome: Outcome) -> None:
        self._outcome, self._reader = outcome, access.reader_of(thread)
        self.tip = tip_of(thread, outcome.branch)
        spans = self._reader.index().lineage(self.tip.branch.tip) if self.tip else []
        rows = self._reader.rows(spans=spans, heavy=True) if spans else []
        self._is_whole = bool(rows) and len(rows) == rows[-1].version
        self._records = self._reader.records(rows)
        self._activations = [one for record in self._records for one in record.get("activations", ())]
        listed = {id for one in self._activations for id in one.get("calls", ())}
        self._rows = {row.id: row for row in self._reader.store.calls(thread.name)}
        outlines = {id: json.loads(row.record) | {"key": row.key} for id, row in self._rows.items()}
        self._outlines = {id: one for id, one in outlines.items() if id in listed or one["branch"] == outcome.branch}

    def call(self, id: str) -> Tree:
        return self._reader.records([self._rows[id]])[0] | {"key": self._rows[id].key}

    def first_difference(self, story: Story, own_calls: Iterable[Tree], own_call: Callable[[str], Tree]) -> str | None:
        """Of a new run's story from this one's. `own_call` gives one of its `own_calls` whole, by its id."""
        if self.tip is None:
            return "Its earlier entries were removed."
        keys = {first_id(one): one["key"] for one in own_calls}  # format 2 gave a call another key
        calls = {
            id: self.call(id) if one["kind"] == "tool" else one | {"key": keys.get(first_id(one), one["key"])}
            for id, one in self._outlines.items()
        }
        old = Story(self._records, calls, ending_of(self._outcome, self.tip.tree))
        if not self._is_whole:
            return story.difference_of_ending(old) or "It differs from entries that were pruned."
        return story.first_difference(old, lambda id: own_call(id) or self.call(id))

    def last_replies(self, count: int) -> set[str]:
        """Those that it may have failed on: the failed step's, and then earlier ones. None if a call itself failed."""
        failed = {one["id"] for one in self._activations if one["status"] == "failed"}
        calls = [one for one in self._outlines.values() if one["kind"] == "model" and one["status"] != "cut"]
        calls.sort(key=lambda one: (one["activation_id"] in failed, one["started_at"]), reverse=True)
        if not calls or (calls[0]["status"] != "done" and calls[0]["activation_id"] in failed):
            return set()
        keys = list(dict.fromkeys(one["key"] for one in calls if one["status"] == "done"))[:count]
        return {first_id(json.loads(row.record)) for row in self._rows.values() if row.key in keys}

"""The run that is blamed, as its timeline holds it: its calls, what it was given, and how it ended."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.reading import RunState
from procnb.errors import InvalidState
from procnb.runtime.calls.kept import Kept, Record
from procnb.runtime.calls.store import ThreadStore
from procnb.runtime.run import Run, driver_of
from procnb.timeline import access
from procnb.values import Tree, digest

if TYPE_CHECKING:
    from procnb.inspect.branch_calls import Calls


class Given(NamedTuple):
    """A send, by its event's name; or an answer, by its `question`."""

    name: str
    value: Tree


def question(step: str, item: int | None, key: str | None, reason: Tree, data: Tree) -> str:
    """Equal in two runs only for the same question. The key of an `ask` already stands for its words and data."""
    return digest([step, item, key or [reason, data]])


class Subject:
    """Making one reads the store. A call's number is its place in `run.calls`."""

    def __init__(self, run: Run) -> None:
        driver = driver_of(run)
        with driver.lock:
            status, last_id = run.status, driver.recorder.writer.last_id
        self.run, self.thread, self.branch = run, run.thread, run.branch
        if status in ("running", "paused"):
            raise InvalidState(f"The run is {status}. Blame it once it has ended, or is idle. {run.explain()}")
        self.calls: Calls = run.calls
        self.reader = reader = access.reader_of(run.thread)
        self.rows = reader.rows(seqs=[row.seq for row in reader.lineage(last_id)], heavy=True) if last_id else []
        if driver.options.checkpoint != "step" or not self.rows or len(self.rows) < self.rows[-1].version:
            raise InvalidState(
                "The timeline does not hold this run from its start. Blame needs one that was recorded with "
                "checkpoint='step', and has not been pruned."
            )
        self.ending = RunState(next(tree for tree in map(reader.tree, reversed(self.rows)) if is_run(tree)))
        error = self.ending.error
        if self.ending.status not in ("completed", "failed", "idle") or (error and error.type == "BudgetSpent"):
            raise InvalidState("The run was cut off, so it has no ending to blame. Finish it with a rerun or a fork.")
        self.entries = reader.records(self.rows)
        found = {row.id: row for row in reader.store.calls(reader.thread, ids=[call.id for call in self.calls])}
        self.stored = [found[call.id] for call in self.calls]
        kept = [Kept(row.key, json.loads(row.record), reader.thread, row) for row in self.stored]
        whole = ThreadStore(run.thread, driver.recorder.writer).load(kept, requests=False)
        self.records: list[Record] = [record | {"key": one.key} for one, record in zip(kept, whole, strict=True)]
        self._by_id = {record["id"]: record for record in self.records}
        self._entry_numbers = {row.id: at for at, row in enumerate(self.rows)}
        self._last_edit = max((at for at, row in enumerate(self.rows) if row.reason == "edited"), default=0)
        self._sends, self._answers = self._given()

    @property
    def name(self) -> str:
        """The same after a restart, and another once the run has gone on."""
        sends = [one for _, one in self._sends]
        return digest([[record["id"] for record in self.records], [list(one) for one in sends]])[:8]

    def replies(self) -> list[int]:
        """The model calls that decided something: of the tries at one request, the first to succeed, or the last."""
        chosen: dict[tuple[str, str], int] = {}
        for number, record in enumerate(self.records):
            before = chosen.get(request := (record["scope"], record["key"]))
            if record["kind"] == "model" and (before is None or self.records[before]["status"] != "done"):
                chosen[request] = number
        return sorted(chosen.values())

    def suspects(self, live: Collection[str]) -> list[int]:
        """Those of the `replies` that a fork can make afresh."""
        return [
            number
            for number in self.replies()
            if self.records[number]["status"] != "cut" and self.is_since_edits(number) and not self.closed(number, live)
        ]

    def is_since_edits(self, number: int) -> bool:
        """A fork from before an edit of the context or of a request would not have that edit."""
        record = self.records[number]
        is_after = self._entry_numbers.get(record.get("entry", ""), len(self.rows)) >= self._last_edit
        return is_after and record.get("rewrites", 0) == len(self.ending.info.rewrites)

    def around(self, number: int) -> list[Record]:
        """The tool calls that a call was made in."""
        found, record = [], self.records[number]
        while record.get("parent") in self._by_id:
            found.append(record := self._by_id[record["parent"]])
        return found

    def closed(self, number: int, live: Collection[str]) -> list[Record]:
        """Those of them that may not run again."""
        return [
            tool for tool in self.around(number) if tool["tool"] not in live or tool.get("once") or "edited" in tool
        ]

    def inside(self, tool: Record) -> list[tuple[str, Record]]:
        return [(self._by_id[id]["key"], self._by_id[id]) for id in tool.get("children", ()) if id in self._by_id]

    def entries_up_to(self, entry: str | None) -> Sequence[Tree]:
        return self.entries[: self._entry_numbers[entry or ""] + 1]

    def given_after(self, entry: str | None) -> tuple[list[Given], list[Given]]:
        """The sends, and the answers."""
        start = self._entry_numbers[entry or ""]
        return [one for at, one in self._sends if at > start], [one for at, one in self._answers if at > start]

    def _given(self) -> tuple[list[tuple[int, Given]], list[tuple[int, Given]]]:
        sends, answers = [], []
        for at, entry in enumerate(self.entries[1:], 1):
            sends += [(at, Given(one["name"], one["data"])) for one in entry.get("events", ()) if not one["source"]]
            for one in entry.get("answers", ()):
                place, asked = (one["step"], one.get("item")), (None, None)
                if not one.get("key"):
                    before = (tree for tree in map(self.reader.tree, reversed(self.rows[:at])) if is_run(tree))
                    open_ = RunState(next(before)).questions
                    asked = next(((q.reason, q.data) for q in open_ if (q.step, q.item) == place), asked)  # type: ignore[assignment]
                answers.append((at, Given(question(*place, one.get("key"), *asked), one["answer"])))
        return sends, answers

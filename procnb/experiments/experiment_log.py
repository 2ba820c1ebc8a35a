"""What an experiment stores: its manifest, how each row ended, and the scores. docs/format.md describes them.

They are kept as the calls of one thread, so each is appended as it is made and pruning leaves them alone.
"""

from __future__ import annotations

import hashlib
import json
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

from procnb.runtime.calls.kept import Record
from procnb.runtime.calls.store import ThreadStore
from procnb.timeline import access
from procnb.timeline.branch_writer import BranchWriter
from procnb.timeline.index import Index
from procnb.timeline.timeline import Timeline
from procnb.values import Tree
from procnb.watching import Watchers

MEASURES = ("seconds", "input_tokens", "output_tokens", "cost")
COLUMNS = ("case", "variant", "repeat", "status", "result", "error", *MEASURES, "judge_cost")


class Cell(NamedTuple):
    """One row of the table."""

    case: int
    variant: str
    repeat: int


class Manifest(NamedTuple):
    cases: list[str]  # an id for each input
    case_keys: list[str]  # a digest of each whole case
    variants: dict[str, str]  # by name, each one's fingerprint
    shared: dict[str, str | None]  # that of its steps before `from_step`
    scorers: dict[str, str]
    repeats: int
    answers: str | None  # the fingerprint of the last `answers` that were given
    values: list[Tree]  # the cases

    def cells(self) -> Iterator[Cell]:
        for case in range(len(self.cases)):
            yield from (Cell(case, name, repeat) for name in self.variants for repeat in range(self.repeats))


class Outcome(NamedTuple):
    status: str
    result: Tree = None
    error: str | None = None
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None  # what its own calls cost when they were made, reused or not
    thread: str = ""
    branch: str = ""
    is_final: bool = False  # if not, the same call again goes on with it
    id: str = ""


class Score(NamedTuple):
    value: float | None
    is_bool: bool = False
    error: str | None = None
    cost: float | None = 0.0


class Log:
    """All that is stored under an experiment's name. A row counts only while the manifest has its fingerprints."""

    def __init__(self, timeline: Timeline, name: str) -> None:
        self.name, self.thread = name, timeline.thread(f"{name}/experiment")
        self.manifests: list[Manifest] = []
        self.judged: dict[tuple[str, str], Record] = {}  # the judges' calls, by their activation and key
        self.passing: dict[Cell, Outcome] = {}  # how the rows stand that are under way
        self.watchers, self.version = Watchers(), 0
        self._outcomes: dict[str, Outcome] = {}
        self._scores: dict[str, Score] = {}
        self._queue = access.queue_of(timeline)
        self.writer = ThreadStore(self.thread, BranchWriter(self.thread.name, self._queue.encode, "judges"))
        reader = access.reader_of(self.thread)
        rows = reader.store.calls(self.thread.name)
        for row, record in zip(rows, reader.records(rows), strict=True):
            self._take(row.key, record)

    @property
    def manifest(self) -> Manifest:
        return self.manifests[-1]

    def thread_of(self, case_id: str) -> str:
        return f"{self.name}/case-{case_id}"

    def key_of(self, cell: Cell, manifest: Manifest | None = None) -> str:
        """It is also the start of the ids of the row's activations."""
        manifest = manifest or self.manifest
        parts = self.name, manifest.cases[cell.case], cell.variant, manifest.variants[cell.variant], cell.repeat
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]

    def outcome(self, cell: Cell) -> Outcome:
        return self.passing.get(cell) or self._outcomes.get(self.key_of(cell)) or Outcome("pending")

    def scores(self, cell: Cell) -> dict[str, Score]:
        id = self.outcome(cell).id
        found = {name: self._scores.get(self._score_key(cell, id, name)) for name in self.manifest.scorers}
        return {name: score for name, score in found.items() if score}

    def begin(self, manifest: Manifest) -> None:
        if (
            not self.manifests
            or self.manifest[:-1] != manifest[:-1]
            or list(self.manifest.variants) != list(manifest.variants)
        ):
            self._add("manifest", {"kind": "experiment", "name": self.name, **manifest._asdict()})

    def show(self, cell: Cell, outcome: Outcome | None) -> None:
        """How a row stands for now. It is not stored."""
        if outcome:
            self.passing[cell] = outcome
        else:
            self.passing.pop(cell, None)
        self.changed()

    def end(self, cell: Cell, outcome: Outcome) -> None:
        manifest, (case, variant, repeat) = self.manifest, cell
        place = {"case": manifest.cases[case], "variant": variant, "version": manifest.variants[variant]}
        self._add(self.key_of(cell), {"kind": "row", **place, "repeat": repeat, **outcome._asdict()})
        self.show(cell, None)

    def score(self, cell: Cell, name: str, score: Score) -> None:
        id, manifest = self.outcome(cell).id, self.manifest
        place = {"of": id, "case_key": manifest.case_keys[cell.case], "scorer": name, "version": manifest.scorers[name]}
        self._add(self._score_key(cell, id, name), {"kind": "score", **place, **score._asdict()})

    def changed(self) -> None:
        self.version += 1
        self.watchers.notify()

    def _score_key(self, cell: Cell, id: str, name: str) -> str:
        return f"{id} {self.manifest.case_keys[cell.case]} {self.manifest.scorers[name]} {name}"

    def _add(self, key: str, record: Record) -> None:
        record["id"] = secrets.token_hex(8)
        self.writer.put(key, record)
        self._take(key, record)
        self.changed()

    def _take(self, key: str, record: Record) -> None:
        def typed(kind: Any) -> Any:
            return kind(**{name: record[name] for name in kind._fields if name in record})

        if record["kind"] == "experiment":
            self.manifests.append(typed(Manifest))
        elif record["kind"] == "row":
            self._outcomes[key] = typed(Outcome)
        elif record["kind"] == "score":
            self._scores[key] = typed(Score)
        elif record["kind"] == "model" and record["status"] == "done":
            self.judged[record["activation_id"], key] = record


def model_calls(log: Log) -> Iterator[Record]:
    """Outlines of all that were ever made under the experiment's name."""
    store = access.reader_of(log.thread).store
    own = {log.thread.name, *(log.thread_of(id) for manifest in log.manifests for id in manifest.cases)}
    for thread, head in store.heads().items():
        rows = store.calls(thread) if thread in own and Index.read(head).calls else ()
        yield from (call for call in (json.loads(row.record) for row in rows) if call["kind"] == "model")

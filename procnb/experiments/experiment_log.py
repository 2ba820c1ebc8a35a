"""What an experiment stores: its manifest, how each row ended, scores, labels and answers. See docs/format.md.

They are kept as the calls of one thread, so each is appended as it is made and pruning leaves them alone.
"""

from __future__ import annotations

import hashlib
import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from procnb.experiments.scoring import Mark
from procnb.runtime.calls.kept import Record
from procnb.runtime.calls.store import ThreadStore
from procnb.timeline import access
from procnb.timeline.branch_writer import BranchWriter
from procnb.timeline.timeline import Timeline
from procnb.values import MISSING, Tree, digest, thaw, without_stamps
from procnb.watching import Watchers

MEASURES = ("seconds", "input_tokens", "output_tokens", "cost")
COLUMNS = (
    *("case", "variant", "repeat", "status", "result", "error"),
    *(*MEASURES, "judge_cost", "user_cost", "change", "first_difference"),
)


class Cell(NamedTuple):
    """One row of the table."""

    case: int
    variant: str
    repeat: int


class Manifest(NamedTuple):
    cases: list[str]  # an id for each input
    case_keys: list[str]  # a digest of each whole case
    variants: dict[str, str]  # by name, a digest of the data that each one is given
    shared: dict[str, str | None]  # the same for its steps before `from_step`
    scorers: dict[str, str]  # by name; only format 2 has versions of them
    repeats: int
    has_user: bool = False  # a function gives messages or answers, and may read the whole case
    columns: Mapping[str, Tree] = {}  # the names of those that are stored under another
    values: Sequence[Tree] = ()  # the cases

    def cells(self) -> Iterator[Cell]:
        for case in range(len(self.cases)):
            yield from (Cell(case, name, repeat) for name in self.variants for repeat in range(self.repeats))

    def case(self, at: int) -> dict[Any, Any]:
        """A fresh copy."""
        return {thaw(self.columns.get(name, name)): thaw(cell) for name, cell in self.values[at].items()}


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
    entry: str | None = None  # the branch's last
    is_final: bool = False  # if not, it was cut short or it waits
    id: str = ""
    version: str = ""  # its variant's
    case_key: str = ""  # its whole case's
    story: Tree = None  # see `Story.outline`
    change: str = "new"  # or changed, or same
    difference: str | None = None
    round: int = 0
    user_cost: float | None = 0.0
    retried: int = 0  # how often in a row `retry_failed` has not helped

    @property
    def has_result(self) -> bool:
        return self.status in ("completed", "idle")


class Judgement(NamedTuple):
    """What one scorer made of one row."""

    marks: dict[str, Mark]
    error: str | None = None
    cost: float | None = 0.0
    calls: Sequence[str] = ()  # the ids of its model calls
    retried: int = 0
    is_cut: bool = False  # by `max_cost`


class Log:
    """All that is stored under an experiment's name.

    Each call of `flow.experiment` makes every stored row unchecked, and an unchecked row reads as pending. That is
    stored only once some row or score has come out otherwise, which begins a new round.
    """

    def __init__(self, timeline: Timeline, name: str) -> None:
        self.name, self.thread = name, timeline.thread(f"{name}/experiment")
        self.manifests: list[Manifest] = []
        self.calls: list[tuple[str, Record]] = []  # those of judges and users that were stored, after their keys
        self.passing: dict[Cell, Outcome] = {}  # how the rows stand that are under way
        self.watchers, self.version = Watchers(), 0
        self.label_names: dict[str, None] = {}
        self._newest: dict[str, Record] = {}  # by key
        self._outcomes: dict[str, Outcome] = {}
        self._latest: dict[tuple[str, str, int], Outcome] = {}  # of any version
        self._judgements: dict[str, Judgement] = {}
        self._keys: dict[Cell, str] = {}
        self._round, self._unchecked = 0, set[str]()
        self._found: dict[str, str] | None = None  # for a call of `flow.experiment`: each row's change, by its id
        self._is_round_open = False
        queue = access.queue_of(timeline)
        self._writer = ThreadStore(self.thread, BranchWriter(self.thread.name, queue.encode, "judges"))
        reader = access.reader_of(self.thread)
        rows = reader.store.calls(self.thread.name)
        for row, record in zip(rows, reader.records(rows), strict=True):
            self._take(row.key, record)

    @property
    def manifest(self) -> Manifest:
        return self.manifests[-1]

    def thread_of(self, case_id: str) -> str:
        return f"{self.name}/case-{case_id}"

    def threads(self) -> set[str]:
        return {self.thread.name, *(self.thread_of(id) for manifest in self.manifests for id in manifest.cases)}

    def key_of(self, cell: Cell, manifest: Manifest | None = None) -> str:
        """It is also the start of the ids of the row's activations."""
        if manifest is None:
            return self._keys.get(cell) or self._keys.setdefault(cell, self.key_of(cell, self.manifest))
        parts = self.name, manifest.cases[cell.case], cell.variant, manifest.variants[cell.variant], cell.repeat
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]

    # Rows

    def outcome(self, cell: Cell) -> Outcome:
        found = self.passing.get(cell) or self._outcomes.get(self.key_of(cell))
        return found if found and found.id not in self._unchecked else Outcome("pending")

    def latest(self, cell: Cell) -> Outcome | None:
        """What was last stored for the row, checked or not, and whatever its variant was then."""
        return self._latest.get((self.manifest.cases[cell.case], cell.variant, cell.repeat))

    def change(self, cell: Cell) -> tuple[str | None, str | None]:
        """Whether the row is new, changed, the same or trusted, and its first difference."""
        if not (outcome := self.outcome(cell)).id:
            return None, None
        if self._found is not None and outcome.id in self._found:
            return self._found[outcome.id], None
        return (outcome.change, outcome.difference) if outcome.round == self._round else ("same", None)

    def begin(self, manifest: Manifest) -> None:
        is_same = bool(self.manifests) and json.dumps(self.manifest[:-1]) == json.dumps(manifest[:-1])  # order counts
        was_whole, self._found = not self._unchecked, {}
        if not is_same:
            self._add("manifest", {"kind": "experiment", "name": self.name, **manifest._asdict()})
        self._unchecked = {found.id for cell in manifest.cells() if (found := self._outcomes.get(self.key_of(cell)))}
        if not (is_same and was_whole):
            self._open_round()

    def show(self, cell: Cell, outcome: Outcome | None) -> None:
        """How a row stands for now. It is not stored."""
        if outcome:
            self.passing[cell] = outcome
        else:
            self.passing.pop(cell, None)
        self.changed()

    def end(self, cell: Cell, outcome: Outcome) -> Outcome:
        self._open_round()
        place = {"case": self.manifest.cases[cell.case], "variant": cell.variant, "repeat": cell.repeat}
        outcome = outcome._replace(version=self.manifest.variants[cell.variant], round=self._round)
        outcome = outcome._replace(case_key=self.manifest.case_keys[cell.case])
        self._add(self.key_of(cell), {"kind": "row", **place, **outcome._asdict()})
        return self._outcomes[self.key_of(cell)]

    def confirm(self, outcome: Outcome, change: str) -> None:
        """A stored row stands, with its scores."""
        assert self._found is not None
        self._unchecked.discard(outcome.id)
        self._found[outcome.id] = change
        self.changed()

    def close_round(self) -> None:
        """Store which rows are still unchecked, if that has changed."""
        if self._is_round_open and set(self._newest["round"]["unchecked"]) != self._unchecked:
            self._write_round()

    def _open_round(self) -> None:
        if not self._is_round_open:
            self._is_round_open, self._round = True, self._round + 1
            self._write_round()

    def _write_round(self) -> None:
        self._add("round", {"kind": "round", "round": self._round, "unchecked": sorted(self._unchecked)})

    # Scores and labels

    def judgement(self, cell: Cell, outcome: Outcome, scorer: str) -> Judgement | None:
        return self._judgements.get(self._score_key(cell, outcome, scorer))

    def judgements(self, cell: Cell) -> dict[str, Judgement]:
        outcome = self.outcome(cell)
        return {name: one for name in self.manifest.scorers if (one := self.judgement(cell, outcome, name))}

    def score(self, cell: Cell, outcome: Outcome, scorer: str, judgement: Judgement) -> None:
        """Stored only if it differs from the last."""
        if self.judgement(cell, outcome, scorer) != judgement:
            self._open_round()
            place = {"of": outcome.id, "case_key": self.manifest.case_keys[cell.case], "scorer": scorer, "version": ""}
            marks = [{"name": name, **mark._asdict()} for name, mark in judgement.marks.items()]
            record = {"kind": "score", **place, **judgement._asdict(), "marks": marks}
            self._add(self._score_key(cell, outcome, scorer), record)

    def labels(self, cell: Cell) -> dict[str, Mark]:
        found = self._newest.get(self._label_key(cell)) if self.label_names else None
        return _marks(found) if found else {}

    def label(self, cell: Cell, marks: dict[str, Mark]) -> None:
        """All that the row's result has."""
        if marks != self.labels(cell):
            listed = [{"name": name, **mark._asdict()} for name, mark in marks.items()]
            self._add(self._label_key(cell), {"kind": "label", "marks": listed})

    def _score_key(self, cell: Cell, outcome: Outcome, scorer: str) -> str:
        return f"{outcome.id} {self.manifest.case_keys[cell.case]} {self.manifest.scorers[scorer]} {scorer}"

    def _label_key(self, cell: Cell) -> str:
        outcome, case = self.outcome(cell), self.manifest.cases[cell.case]
        result = self._outcome_digest(outcome)
        return f"label {digest([case, cell.variant, cell.repeat, result])}"

    def _outcome_digest(self, outcome: Outcome) -> str:
        """Of the result as it is stored, so that it is the same after a restart."""
        stored = json.loads(access.queue_of(self.thread).encode(outcome.result))
        return digest([outcome.status, without_stamps(stored), outcome.error])

    # What later calls take up: a person's answers, and the starts that variants share

    def recalled(self, kind: str, *place: Tree) -> Tree:
        found = self._newest.get(f"{kind} {digest(list(place))}")
        return found["result"] if found else MISSING

    def remember(self, kind: str, *place: Tree, value: Tree) -> None:
        self._add(f"{kind} {digest(list(place))}", {"kind": kind, "result": value})

    def changed(self) -> None:
        self.version += 1
        self.watchers.notify()

    def _add(self, key: str, record: Record) -> None:
        record["id"] = secrets.token_hex(8)
        self._writer.put(key, record)
        self._take(key, record)
        self.changed()

    def _take(self, key: str, record: Record) -> None:
        def typed(kind: Any, **more: Any) -> Any:
            return kind(**{name: record[name] for name in kind._fields if name in record} | more)

        match record["kind"]:
            case "experiment":
                self.manifests.append(typed(Manifest))
                self._keys = {}
            case "row":
                self._outcomes[key] = self._latest[record["case"], record["variant"], record["repeat"]] = typed(Outcome)
            case "score":
                self._judgements[key] = typed(Judgement, marks=_marks(record))
            case "round":
                self._newest[key], self._round, self._unchecked = record, record["round"], set(record["unchecked"])
            case "label" | "answer" | "start":
                self._newest[key] = record
                self.label_names |= dict.fromkeys(mark["name"] for mark in record.get("marks", ()))
            case "model":
                self.calls.append((key, record))


def _marks(record: Record) -> dict[str, Mark]:
    if "marks" not in record:  # format 2
        return {} if record["error"] else {record["scorer"]: Mark(record["value"], record["is_bool"])}
    return {one["name"]: Mark(one["value"], one["is_bool"], one["reason"]) for one in record["marks"]}

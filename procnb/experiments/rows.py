"""The runs of an experiment: how each is begun, which earlier calls it may reuse, and what is stored of the last."""

from __future__ import annotations

import dataclasses
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from procnb.engine.machine import Machine
from procnb.engine.snapshot.loading import Edits
from procnb.errors import InvalidState
from procnb.experiments.design import Design, Variant
from procnb.experiments.drafts import Draft
from procnb.experiments.experiment_log import Cell, Log, Manifest, Outcome
from procnb.experiments.reusing import CaseStore, RowPolicy, StubPolicy
from procnb.experiments.spending import SharedBudget
from procnb.experiments.stored_rows import StoredRow, tip_of
from procnb.experiments.story import Story, ending_of
from procnb.runtime.driver import Driver
from procnb.runtime.options import Options
from procnb.runtime.recorder import Recorder
from procnb.runtime.run import Run, driver_of
from procnb.runtime.start.forks import fork_point
from procnb.runtime.start.launch import launch
from procnb.runtime.start.point import NewBranch, StartPoint
from procnb.runtime.start.starts import afresh, first_events
from procnb.runtime.start.tips import as_it_ended
from procnb.timeline import access
from procnb.timeline.thread import Thread
from procnb.values import MISSING, Tree, digest, thaw_for_step


@dataclass
class Row:
    """The run of a row, or of a case's shared steps."""

    run: Run
    draft: Draft
    start: Row | None = None  # the shared steps that it branches from
    is_cut: bool = False  # `max_cost` refused a call of its user
    seconds: float = 0.0
    user_cost: float | None = 0.0
    questions: dict[str, str] = field(default_factory=dict)  # by the id of each pause, a name that lasts

    def records(self) -> list[Tree]:
        return (self.start.records() if self.start else []) + self.draft.records()

    def call(self, id: str) -> Tree:
        return self.draft.whole(id) or (self.start and self.start.call(id))

    def calls(self) -> dict[str, Tree]:
        return (self.start.calls() if self.start else {}) | self.draft.calls()

    def story(self, outcome: Outcome) -> Story:
        return Story(self.records(), self.calls(), ending_of(outcome, driver_of(self.run).now()[0]))


class Branches:
    def __init__(self, log: Log, design: Design, options: Options, budget: SharedBudget) -> None:
        self.with_calls: set[str] = set()  # the threads in which there is anything to reuse
        self._log, self._design, self._timeline, self._manifest = log, design, log.thread.timeline, design.manifest
        self._options, self._budget = options, budget
        self._all = [(old, {id: at for at, id in enumerate(old.cases)}) for old in log.manifests]
        self._ids = set(self._manifest.cases)

    def thread(self, case: int) -> Thread:
        return self._timeline.thread(self._log.thread_of(self._manifest.cases[case]))

    def shared(self, case: int, variant: Variant, avoided: set[str]) -> Row:
        """The case's run up to `from_step`, where it holds."""
        epochs = {_shared_epoch(self._log, old, at, one) for old, at in self._twins(case) for one in old.shared}
        own = _shared_epoch(self._log, self._manifest, case, variant.name)
        point = self._afresh(case, variant, "shared", self._design.edits, own)
        options = dataclasses.replace(self._reusing(case, epochs, avoided), resources=self._design.resources)
        self.with_calls.add(point.thread.name)  # for the next flow's
        return _launch(point, variant, options, True, [str(self._design.from_step)])

    def row(self, cell: Cell, start: Row | None, snapshot: Tree, avoided: set[str], afresh: bool) -> Row:
        variant, own, base = self._design.variants[cell.variant], self._log.key_of(cell), self._design.edits
        name = f"{cell.variant}#{cell.repeat}" if cell.repeat else cell.variant
        if start:
            parent = driver_of(start.run).recorder.writer.last_id
            point = fork_point(self.thread(cell.case), snapshot, parent, _unused(name), variant.edits, epoch=own)
        else:
            edits = Edits(base.context | variant.edits.context, base.states | variant.edits.states)
            point = self._afresh(cell.case, variant, name, edits, own)
        options = self._reusing(cell.case, set() if afresh else self.epochs(cell), avoided)
        options.resources, options.request = variant.resources, variant.request
        is_held = bool(self._log.latest(cell)) or not access.settings_of(self._timeline).sync
        row = _launch(point, variant, options, is_held)
        row.start = start
        return row

    def failed_on(self, cells: Iterable[Cell]) -> set[str]:
        """The replies that `retry_failed` asks for again. Each retry that fails too goes one reply further back."""
        failed = [one for cell in cells if (one := self._log.latest(cell)) and one.status == "failed" and one.is_final]
        stored = {one.branch: (StoredRow(self._timeline.thread(one.thread), one), one.retried) for one in failed}
        return {id for row, retried in stored.values() for id in row.last_replies(retried + 1)}

    def _reusing(self, case: int, epochs: set[str], avoided: set[str]) -> Options:
        names = self.with_calls & {self._log.thread_of(old.cases[at]) for old, at in self._twins(case)}
        policy = RowPolicy(
            self._design.reuse or None, epochs if names else (), avoided, self._design.stubs, self._budget
        )
        store = partial(CaseStore, earlier=[self._timeline.thread(name) for name in sorted(names)])
        return dataclasses.replace(self._options, policy=policy, store=store, budget=self._budget)

    def epochs(self, cell: Cell) -> set[str]:
        """Those of the row, as it is now and as it ever was. Its model calls are reused only from them."""
        twins = [(old, at) for old, at in self._twins(cell.case) if cell.variant in old.variants]
        return {self._log.key_of(cell._replace(case=at), old) for old, at in twins if self._design.reuse}

    def ended(self, cell: Cell, outcome: Outcome) -> Run:
        variant, thread = self._design.variants[cell.variant], self._timeline.thread(outcome.thread)
        if not (tip := tip_of(thread, outcome.branch)):
            raise InvalidState(f"The entries of that row were removed. Call rerun{tuple(cell)} to make it again.")
        options = dataclasses.replace(self._options, resources=variant.resources, request=variant.request)
        options.policy = StubPolicy(None, self._design.stubs)
        return Run(launch(as_it_ended(thread, tip), variant.flow, options), variant.code)

    def _twins(self, case: int) -> list[tuple[Manifest, int]]:
        """The case in each manifest; or the one that stood in its place, if its input was edited."""
        id = self._manifest.cases[case]
        return [
            (old, places.get(id, case))
            for old, places in self._all
            if id in places or (case < len(old.cases) and old.cases[case] not in self._ids)
        ]

    def _afresh(self, case: int, variant: Variant, name: str, edits: Edits, epoch: str) -> StartPoint:
        given = self._manifest.values[case]["input"]
        events = first_events(variant.flow, MISSING if self._design.turns else thaw_for_step(given, "the case's input"))
        return afresh(self.thread(case), NewBranch(_unused(name), is_unused=True), events, edits, epoch)


def _launch(point: StartPoint, variant: Variant, options: Options, is_held: bool, holds: Iterable[str] = ()) -> Row:
    drafts, stubs = [], options.policy.stubbed if isinstance(options.policy, StubPolicy) else []
    point = dataclasses.replace(point, info=point.info._replace(stubbed=stubs, request=dict(variant.request) or None))

    def make_driver(machine: Machine, recorder: Recorder, *rest: Any) -> Driver:
        drafts.append(Draft(recorder, is_held))
        return Driver(machine, recorder, *rest)

    return Row(Run(launch(point, variant.flow, options, holds, make_driver=make_driver), variant.code), drafts[0])


def _unused(name: str) -> str:
    return f"{name}@{secrets.token_hex(3)}"


def _shared_epoch(log: Log, manifest: Manifest, case: int, variant: str) -> str:
    return digest([log.name, manifest.cases[case], manifest.shared[variant]])[:12]

"""The branches of an experiment: each is found again by its name, and then continued, or else begun."""

from __future__ import annotations

import asyncio
import dataclasses
import json
from collections.abc import Callable
from typing import Any

from procnb.engine.snapshot.loading import Edits
from procnb.experiments.design import Design, Variant
from procnb.experiments.experiment_log import Cell, Log, Manifest, Outcome
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.kept import epoch_of
from procnb.runtime.calls.reuse import Policy, Reuse, first_fitting
from procnb.runtime.calls.usage import Usage, with_call
from procnb.runtime.driver import Driver
from procnb.runtime.options import Options
from procnb.runtime.run import Run, driver_of
from procnb.runtime.start.forks import fork_point
from procnb.runtime.start.launch import launch
from procnb.runtime.start.point import NewBranch, StartPoint
from procnb.runtime.start.starts import afresh, first_events
from procnb.runtime.start.tips import Tip, along, as_it_ended, last_snapshot
from procnb.timeline import access
from procnb.timeline.index import Index
from procnb.timeline.thread import Thread
from procnb.values import Tree, digest, thaw_for_step


class Branches:
    def __init__(self, log: Log, design: Design, options: Options, from_step: str | None) -> None:
        self._log, self._design, self._options, self._from_step = log, design, options, from_step
        self._timeline, self._manifest = log.thread.timeline, design.manifest
        heads = access.queue_of(self._timeline).store.heads()
        names = map(log.thread_of, self._manifest.cases)
        self._stored = {name: set(Index.read(heads[name]).lines) for name in names if name in heads}
        self._earlier = [(old, {id: at for at, id in enumerate(old.cases)}) for old in log.manifests[:-1]]
        self._ids = set(self._manifest.cases)

    def thread(self, case: int) -> Thread:
        return self._timeline.thread(self._log.thread_of(self._manifest.cases[case]))

    def name(self, cell: Cell) -> str:
        repeat = f"#{cell.repeat}" if cell.repeat else ""
        return f"{cell.variant}{repeat}@{self._manifest.variants[cell.variant][:6]}"

    def is_stored(self, cell: Cell) -> bool:
        return self.name(cell) in self._stored.get(self.thread(cell.case).name, ())

    def shared(self, case: int, variant: Variant) -> Run:
        """The case's run up to `from_step`, where it holds."""
        thread, name = self.thread(case), f"shared@{str(variant.shared)[:6]}"
        epochs = {_shared_epoch(self._log, old, at, one) for old, at in self._twins(case) for one in old.shared}
        own = _shared_epoch(self._log, self._manifest, case, variant.name)
        if name in self._stored.get(thread.name, ()):
            point = self._along(thread, name)
        else:
            point = self._afresh(case, variant, name, self._design.edits, own)
        return self._launch(point, variant, self._design.resources, epochs - {own}, [str(self._from_step)])

    def row(self, cell: Cell, start: tuple[Tree, str | None] | None) -> Run:
        """`start` is the snapshot and the entry that it branches from."""
        variant, thread, name = self._design.variants[cell.variant], self.thread(cell.case), self.name(cell)
        epochs = {
            self._log.key_of(cell._replace(case=at), old)
            for old, at in self._twins(cell.case)
            if cell.variant in old.variants
        }
        own, base = self._log.key_of(cell), self._design.edits
        if self.is_stored(cell):
            point = self._along(thread, name)
        elif start:
            point = fork_point(thread, *start, name, variant.edits, epoch=own)
        else:
            edits = Edits(base.context | variant.edits.context, base.states | variant.edits.states)
            point = self._afresh(cell.case, variant, name, edits, own)
        return self._launch(point, variant, variant.resources, epochs - {own}, [])

    def ended(self, cell: Cell, outcome: Outcome) -> Run:
        variant, thread = self._design.variants[cell.variant], self._timeline.thread(outcome.thread)
        point = as_it_ended(thread, self._tip(thread, outcome.branch))
        return self._launch(point, variant, variant.resources, set(), [])

    def _twins(self, case: int) -> list[tuple[Manifest, int]]:
        """The case in earlier manifests; or the one that stood in its place, if its input was edited."""
        id = self._manifest.cases[case]
        return [
            (old, places.get(id, case))
            for old, places in self._earlier
            if id in places or (case < len(old.cases) and old.cases[case] not in self._ids)
        ]

    def _launch(self, point: StartPoint, variant: Variant, resources: Any, earlier: set[str], holds: list[str]) -> Run:
        options = dataclasses.replace(self._options, resources=resources, policy=_FromEarlierRows(earlier))
        return Run(launch(point, variant.flow, options, holds), variant.code)

    def _afresh(self, case: int, variant: Variant, name: str, edits: Edits, epoch: str) -> StartPoint:
        data = thaw_for_step(self._manifest.values[case]["input"], "the case's input")
        return afresh(
            self.thread(case), NewBranch(name, is_unused=True), first_events(variant.flow, data), edits, epoch
        )

    def _along(self, thread: Thread, name: str) -> StartPoint:
        tip = self._tip(thread, name)
        return along(thread, tip.branch, tip.tree)

    @staticmethod
    def _tip(thread: Thread, name: str) -> Tip:
        reader = access.reader_of(thread)
        line = (index := reader.index()).line(name)
        found = last_snapshot(reader, index, line.tip)
        assert found
        return Tip(line, *found)


def _shared_epoch(log: Log, manifest: Manifest, case: int, variant: str) -> str:
    return digest([log.name, manifest.cases[case], manifest.shared[variant]])[:12]


def price_of(run: Run) -> Usage:
    """Each of the branch's calls counts once, at what it cost when it was made. So reuse makes no row look cheap."""
    if not (run.usage.reused or driver_of(run).calls.continues):
        return run.usage
    usage, paid = Usage(), set()
    for row in access.reader_of(run.thread).store.calls(run.thread.name):
        call = json.loads(row.record)
        if (call["kind"], call["branch"]) == ("model", run.branch) and not (call.get("reused") and row.key in paid):
            usage = with_call(usage, call | ({"cost": call.get("saved")} if call.get("reused") else {}))
            paid |= {row.key} if call["status"] == "done" else set()
    return usage


async def until(driver: Driver, ready: Callable[[], bool]) -> None:
    """On the run's own loop. Unlike `await run`, it does not wait for the store."""
    woken = asyncio.get_running_loop().create_future()

    def wake() -> None:
        if not woken.done() and ready():
            woken.set_result(None)

    driver.eager_wakers.add(wake)
    try:
        wake()
        await woken
    finally:
        driver.eager_wakers.discard(wake)


class _FromEarlierRows(Policy):
    def __init__(self, epochs: Any) -> None:
        self._epochs = frozenset(epochs)
        super().__init__(True if self._epochs else None)

    def any_work(self, call: Call) -> Reuse | None:
        if call.kind != "model" or call.round or not self._epochs:
            return None
        found = call.ledger.host.store.find(call.key, anywhere=True)
        return first_fitting(call, found, lambda record: epoch_of(record["activation_id"]) in self._epochs)

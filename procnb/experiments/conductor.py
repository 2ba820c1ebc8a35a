"""Running an experiment's rows, telling whether each has changed, and scoring it."""

from __future__ import annotations

import asyncio
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from procnb.errors import ProcnbError, TimelineError
from procnb.experiments.changing import compared
from procnb.experiments.design import Design
from procnb.experiments.experiment_log import COLUMNS, Cell, Judgement, Log, Outcome
from procnb.experiments.judging import Asking, Judges
from procnb.experiments.limiter import Limiter, Place, wind_down
from procnb.experiments.playing import Player
from procnb.experiments.rows import Branches, Row
from procnb.experiments.scoring import marks_of
from procnb.experiments.spending import SharedBudget, threads_with_calls
from procnb.masking import masked
from procnb.runtime.calls.waits import without_blocking
from procnb.runtime.options import Options
from procnb.runtime.run import Run, driver_of
from procnb.timeline import access
from procnb.values import MISSING, Tree, thaw


@dataclass
class _Start:
    """A case's steps before `from_step`, as one flow runs them."""

    done: asyncio.Future[None]
    cells: list[Cell] = field(default_factory=list)  # that wait for it
    row: Row | None = None
    snapshot: Tree = None
    failure: Outcome | None = None


class Conductor:
    """It lives on the limiter's loop. Once that is stopped, it stores no more rows or scores."""

    def __init__(self, log: Log, design: Design, options: Options, limiter: Limiter) -> None:
        self._budget = SharedBudget(remedy="call flow.experiment again with a higher max_cost")
        self.limiter, self.branches = limiter, Branches(log, design, options, self._budget)
        self.judges = Judges(log.thread, log.calls, self._budget)
        self.rows: dict[Cell, Row] = {}  # those that are alive
        self.busy: set[Cell] = set()
        self.progress: Any = None  # a tqdm
        self._log, self._design, self._player = log, design, Player(log, design, self.branches, self.judges)
        self._starts: dict[int, dict[int, _Start]] = {}  # by case, and then by flow
        self._unbegun = Counter(cell.case for cell in design.manifest.cells())
        self._file, self._has_given_way = ExitStack(), False
        limiter.on_stop, limiter.on_quiet = self._stop, self._rest

    @property
    def design(self) -> Design:
        return self._design

    async def hand_out(self, earlier: Conductor | None) -> None:
        """`earlier` is the last call under this name, whose calls under way are for this one to reuse."""
        log, limiter, queue = self._log, self.limiter, access.queue_of(self._log.thread)
        self._keep_file_open()
        if earlier:
            await earlier.limiter.until_quiet()
            self.judges.learn(earlier.judges)
        try:
            await without_blocking(self._read_store)
        except ProcnbError as error:
            for cell in self._design.manifest.cells():
                log.show(cell, Outcome("failed", error=_words(error)))
            return
        for cell in self._design.manifest.cells():
            if queue.behind:
                with suppress(TimelineError):  # the rows are kept, and the experiment's wait says why
                    await without_blocking(queue.flush)
            place = await limiter.place()
            if limiter.stops or cell in self.busy:
                place.leave()
            elif self._budget.spent > 0 and self._budget.refusal() and not log.latest(cell):
                place.leave()
                log.show(cell, Outcome("pending", error="Not run, since max_cost is used up."))
            else:
                self.busy.add(cell)
                limiter.spawn(self._cell(cell, place, afresh=False))

    def _read_store(self) -> None:
        timeline = self._log.thread.timeline
        self.branches.with_calls |= threads_with_calls(timeline)
        if self._design.max_cost is not None:
            self._budget.limit = self._design.max_cost
            self._budget.charge_earlier(timeline, self._log.threads())

    async def run_again(self, cell: Cell) -> None:
        await self._cell(cell, await self.limiter.place(), afresh=True)

    def give_way(self) -> None:
        """To another call under the same name, which reads the log next."""
        if not self._has_given_way:
            self._has_given_way = True
            if not self.limiter.stops:
                self.limiter.stop()
            self._log.close_round()

    def _keep_file_open(self) -> None:
        self._file.close()
        self._file.enter_context(access.queue_of(self._log.thread).store.kept_open())

    def _rest(self) -> None:
        if not self.limiter.stops:
            self._log.close_round()
        if self.progress is not None:
            self.progress.close()
        self._file.close()
        self._log.changed()

    def _stop(self) -> None:
        self._budget.is_stopped = True
        if not self._has_given_way:
            self._log.close_round()
        for run in {row.run for row in self.rows.values()}:
            wind_down(run, at_once=self.limiter.stops > 1)
        self._log.changed()

    async def _cell(self, cell: Cell, place: Place, afresh: bool) -> None:
        log, earlier = self._log, self._log.latest(cell)
        try:
            if earlier and not afresh and self._trusts(cell, earlier):
                outcome, change = earlier, "trusted"
            else:
                log.show(cell, Outcome("running"))
                outcome = await self._compared(cell, earlier, await self._played(cell, place, afresh))
                change = "same"
            if not self.limiter.stops and not outcome.id:
                outcome, change = log.end(cell, outcome), ""
                log.show(cell, None)
            if outcome.has_result:
                await self._score(cell, outcome, afresh)
            if change and not self.limiter.stops:
                log.confirm(outcome, change)
        except Exception as error:  # the store cannot be read, or the timeline was closed
            log.show(cell, Outcome("failed", error=_words(error)))
        else:
            log.show(cell, None)
        finally:
            if row := self.rows.pop(cell, None):
                _let_go(row)
            if log.outcome(cell).status in ("running", "paused"):
                log.show(cell, None)
            self.busy.discard(cell)
            place.leave()
        if self.progress is not None:
            self.progress.update()

    def _trusts(self, cell: Cell, earlier: Outcome) -> bool:
        design = self._design
        is_retried = design.retry_failed and earlier.status == "failed"
        is_current = earlier.is_final and earlier.version == design.manifest.variants[cell.variant]
        is_current &= not design.manifest.has_user or earlier.case_key == design.manifest.case_keys[cell.case]
        return not design.recheck and is_current and not is_retried

    async def _played(self, cell: Cell, place: Place, afresh: bool) -> Outcome:
        try:
            start = await self._start_of(cell, place) if self._design.from_step else None
            avoided = await self._failed_on([cell])
            if self.limiter.stops:
                return Outcome("stopped")
            if start and start.failure:
                self.rows |= {cell: start.row} if start.row else {}
                return start.failure
            row = self.branches.row(cell, start.row if start else None, start and start.snapshot, avoided, afresh)
            self.rows[cell] = row
            await self._player.play(row, cell, place, partial(self._show, row, [cell]), afresh)
            return self._player.outcome(row)
        except Exception as error:  # an input that cannot be used, or an init, an answer or a user that raises
            return self._failure(self.rows.get(cell), error)

    async def _failed_on(self, cells: list[Cell]) -> set[str]:
        failed = [cell for cell in cells if (one := self._log.latest(cell)) and one.status == "failed"]
        if failed and self._design.retry_failed:
            return await without_blocking(partial(self.branches.failed_on, failed))
        return set()

    def _failure(self, row: Row | None, error: Exception) -> Outcome:
        if row is None:
            return Outcome("failed", error=_words(error))
        so_far = self._player.outcome(row)
        driver_of(row.run).give_way()
        return so_far._replace(
            status="unfinished" if row.is_cut else "failed", result=None, error=_words(error), is_final=False
        )

    def _show(self, row: Row, cells: list[Cell], status: str) -> None:
        outcome = Outcome(status, thread=row.run.thread.name, branch=row.run.branch)
        for cell in cells:
            if status == "paused" and not self.limiter.stops:
                row.draft.release()
                self._log.show(cell, self._log.end(cell, outcome._replace(**self._waiting(cell))))
            else:
                self._log.show(cell, outcome)

    def _waiting(self, cell: Cell) -> dict[str, Any]:
        earlier = self._log.latest(cell)
        if earlier and (earlier.is_final or earlier.change == "changed"):
            return {"change": "changed", "difference": "It waits for an answer that it did not need before."}
        return {}

    async def _start_of(self, cell: Cell, place: Place) -> _Start:
        """The first row that needs a case's shared steps runs them, and the others give up their places meanwhile.

        Another flow runs its own afterwards, so that it finds their model calls to reuse.
        """
        variant, starts = self._design.variants[cell.variant], self._starts.setdefault(cell.case, {})
        before = [one.done for one in starts.values() if not one.done.done()]
        is_first = variant.source not in starts
        start = starts.setdefault(variant.source, _Start(self.limiter.loop.create_future()))
        start.cells.append(cell)
        self._unbegun[cell.case] -= 1
        if self._unbegun[cell.case] <= 0:
            del self._starts[cell.case]
        if not is_first:
            if not start.done.done():
                if start.row:
                    self.rows[cell] = start.row
                    self._show(start.row, [cell], "paused" if start.row.run.pauses else "running")
                await place.away(asyncio.wait([start.done]), start.done.done)
            self.rows.pop(cell, None)
            return start
        try:
            if before:
                await place.away(asyncio.wait(before), lambda: all(one.done() for one in before))
            manifest = self._design.manifest
            own = [Cell(cell.case, name, at) for name in manifest.variants for at in range(manifest.repeats)]
            avoided = await self._failed_on(own if self._unbegun[cell.case] >= 0 else [])  # not for `run_again`
            if not self.limiter.stops:
                await self._share(cell, start, place, avoided)
        except Exception as error:
            start.failure = self._failure(start.row, error)
        finally:
            start.done.set_result(None)
        self.rows.pop(cell, None)
        return start

    async def _share(self, cell: Cell, start: _Start, place: Place, avoided: set[str]) -> None:
        row = start.row = self.branches.shared(cell.case, self._design.variants[cell.variant], avoided)
        self.rows |= dict.fromkeys(start.cells, row)
        await self._player.settle(row, cell, place, partial(self._show, row, start.cells), is_shared=True)
        driver, outcome = driver_of(row.run), self._player.outcome(row)
        if self.limiter.stops:
            return
        start.snapshot, name = (
            driver.now()[0],
            (self._log.manifest.cases[cell.case], row.story(outcome).outline["facts"]),
        )
        stored = self._log.recalled("start", *name)
        if stored is not MISSING and row.draft.is_held:
            row.draft.stand_for(*stored)
        else:
            row.draft.release()
            self._log.remember("start", *name, value=[row.run.branch, driver.recorder.writer.last_id])
        if row.run.status in ("failed", "stopped"):
            start.failure = outcome._replace(branch=row.run.branch)
        else:
            driver.give_way()

    async def _compared(self, cell: Cell, earlier: Outcome | None, outcome: Outcome) -> Outcome:
        """After a stop it only waits, for the calls that the run had under way."""
        row = self.rows.get(cell)
        if self.limiter.stops:
            if row:
                await row.run
            return outcome
        if earlier and earlier.status == outcome.status == "failed":
            outcome = outcome._replace(retried=earlier.retried + self._design.retry_failed)
        return await compared(row, outcome, earlier, self._design.manifest.variants[cell.variant])

    async def _score(self, cell: Cell, outcome: Outcome, afresh: bool) -> None:
        run, taken = None, dict.fromkeys(COLUMNS, "a column of the table")
        taken |= dict.fromkeys(self._log.label_names, "a label")
        for name, scorer in self._design.scorers.items():
            if self.limiter.stops:
                return
            if run is None and ("run" in scorer.names or scorer.takes_any):
                run = await self._run_of(cell, outcome)
            given = {"result": thaw(outcome.result), "case": self._design.manifest.case(cell.case), "run": run}
            last = self._log.judgement(cell, outcome, name)
            retried = last.retried if last and last.error else 0
            epochs = set() if afresh else self.branches.epochs(cell)
            who = Asking(name, self._log.key_of(cell), epochs, self._design.retry_failed * (retried + 1))
            said = await self.judges.call(scorer, given, who, partial(marks_of, name))
            if said.error and last and last.error:
                retried += said.calls != list(last.calls) and self._design.retry_failed
            judgement = Judgement(
                said.value or {}, said.error, said.cost, said.calls, retried if said.error else 0, said.is_cut
            )
            for clash in judgement.marks.keys() & (taken.keys() | self._design.scorers.keys() - {name}):
                error = f"The score {clash!r} is also {taken.get(clash, 'a scorer')}. Rename one of them."
                judgement = judgement._replace(marks={}, error=error)
            taken |= dict.fromkeys(judgement.marks, f"given by the scorer {name!r}")
            if not self.limiter.stops:
                self._log.score(cell, outcome, name, judgement)

    async def _run_of(self, cell: Cell, outcome: Outcome) -> Run:
        return await (self.rows[cell].run if cell in self.rows else self.branches.ended(cell, outcome))


def _let_go(row: Row) -> None:
    if row.run.status == "idle":
        driver_of(row.run).give_way()
    row.draft.close()


def _words(error: Exception) -> str:
    return masked(f"{type(error).__name__}: {error}")

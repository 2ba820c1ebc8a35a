"""Running an experiment's rows, so many at a time, and scoring each as it ends."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from procnb.builder.callbacks import callback
from procnb.engine.snapshot.public import OpenPause
from procnb.experiments.design import Design
from procnb.experiments.experiment_log import Cell, Log, Outcome
from procnb.experiments.judging import judged
from procnb.experiments.rows import Branches, price_of, until
from procnb.masking import masked
from procnb.runtime.calls.budget import Budget
from procnb.runtime.calls.waits import without_blocking
from procnb.runtime.run import Run, driver_of
from procnb.values import MISSING, Copies, Tree, thaw

_Start = tuple[Tree, str | None]


class Conductor:
    """It lives on one loop. A row that waits for a person gives up its place, and counts as settled."""

    def __init__(
        self, log: Log, design: Design, branches: Branches, budget: Budget | None, answers: Any, retry_failed: bool
    ) -> None:
        self.runs: dict[Cell, Run] = {}  # those that are alive
        self.stopped = False
        self.progress: Any = None  # a tqdm
        self.when_quiet: Callable[[], None] = lambda: None
        self._log, self._design, self._branches, self._budget = log, design, branches, budget
        self._answers, self._retry_failed = answers, retry_failed
        self._shared: dict[tuple[int, str | None], asyncio.Future[_Start | Outcome]] = {}
        self._followers: dict[tuple[int, str | None], list[Cell]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting: dict[_Place, Callable[[], bool]] = {}  # each tells whether its wait is over
        self._begun = False
        self._places = asyncio.Semaphore(0)

    @property
    def is_quiet(self) -> bool:
        waiting = list(self._waiting.values())
        return self._begun and len(self._tasks) == len(waiting) and not any(is_over() for is_over in waiting)

    def begin(self, places: int) -> None:
        self._places = asyncio.Semaphore(places)
        self._spawn(self._hand_out())
        self._begun = True

    def stop(self) -> None:
        self.stopped = True
        for task in self._tasks:
            task.cancel()
        for run in list(self.runs.values()):
            if run.status == "paused":
                driver_of(run).give_way()  # its question stays open in the timeline
            run.stop()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self._report())

    def _report(self) -> None:
        if len(self._tasks) == len(self._waiting):
            if self.progress is not None and self.is_quiet:
                self.progress.close()
            self.when_quiet()

    async def _hand_out(self) -> None:
        for cell in () if self.stopped else self._design.manifest.cells():
            outcome = self._log.outcome(cell)
            must_run = not outcome.is_final or (self._retry_failed and outcome.status == "failed")
            if must_run or self._unscored(cell):
                await self._places.acquire()
                if must_run and self._budget and 0 < self._budget.spent >= self._budget.limit:
                    self._places.release()
                    self._log.show(cell, outcome._replace(error="Not run, since max_cost is used up."))
                    continue
                self._spawn(self._row(cell, must_run))
            else:
                self._count_one()

    async def _row(self, cell: Cell, must_run: bool) -> None:
        place = _Place(self._places, self._waiting, self._report)
        try:
            run = await self._run(cell, place) if must_run else None
            await self._score(cell, run)
        except Exception as error:  # an input that cannot be used, an init or an answer that raises, a store
            if run := self.runs.get(cell):
                driver_of(run).give_way()
            where = (run.thread.name, run.branch) if run else ("", "")
            failure = Outcome(
                "failed", None, masked(f"{type(error).__name__}: {error}"), thread=where[0], branch=where[1]
            )
            self._log.end(cell, failure)
        finally:
            self.runs.pop(cell, None)
            self._log.show(cell, None)
            place.leave()
        self._count_one()

    def _count_one(self) -> None:
        if self.progress is not None:
            self.progress.update()

    async def _run(self, cell: Cell, place: _Place) -> Run | None:
        self._log.show(cell, Outcome("running"))
        start = None
        if self._design.variants[cell.variant].shared and not self._branches.is_stored(cell):
            start = await self._start_of(cell, place)
        if isinstance(start, Outcome):
            self._log.end(cell, start)
            return None
        run = self.runs[cell] = self._branches.row(cell, start)
        seconds = await self._see_through(run, [cell], place)
        self._log.end(cell, await self._outcome(run, seconds))
        if run.status == "idle":
            driver_of(run).give_way()
        return run

    async def _start_of(self, cell: Cell, place: _Place) -> _Start | Outcome:
        """The first row that needs a case's shared steps runs them. The others give up their places meanwhile."""
        variant = self._design.variants[cell.variant]
        key = cell.case, variant.shared
        self._followers.setdefault(key, []).append(cell)
        if key in self._shared:
            leader = self._followers[key][0]
            if not self._shared[key].done():
                if leader in self.runs:
                    self.runs[cell] = self.runs[leader]
                    self._log.show(cell, self._log.outcome(leader))
                await place.away(asyncio.wait([self._shared[key]]), self._shared[key].done)
            self.runs.pop(cell, None)
            return self._shared[key].result()
        future = self._shared[key] = asyncio.get_running_loop().create_future()
        try:
            run = self.runs[cell] = self._branches.shared(cell.case, variant)
            seconds = await self._see_through(run, self._followers[key], place)
            if run.status in ("failed", "stopped"):
                start: _Start | Outcome = await self._outcome(run, seconds)
            else:
                start = driver_of(run).now()
                driver_of(run).give_way()
        except Exception as error:
            future.set_exception(error)
            future.exception()  # nobody else may be there to ask for it
            raise
        future.set_result(start)
        return start

    async def _see_through(self, run: Run, cells: list[Cell], place: _Place) -> float:
        """Until it ends, is idle or holds. Returns the seconds that it ran."""
        driver, seconds = driver_of(run), 0.0

        def goes_on() -> bool:
            return run.status != "paused"

        while True:
            began, running = time.perf_counter(), Outcome("running", thread=run.thread.name, branch=run.branch)
            for cell in cells:
                self._log.show(cell, running)
            await until(driver, lambda: run.status != "running")
            seconds += time.perf_counter() - began
            if not (pauses := run.pauses):
                return seconds
            for pause in pauses:
                if (answer := await self._answer(pause, cells[0])) is not MISSING:
                    run.resume(answer, pause=pause)
                    break
            else:
                for cell in cells:
                    self._log.end(cell, running._replace(status="paused"))
                await place.away(until(driver, goes_on), goes_on)

    async def _answer(self, pause: OpenPause, cell: Cell) -> Any:
        answers = self._answers
        if isinstance(answers, Mapping):
            answers = answers.get(pause.step, MISSING)
        if not callable(answers):
            return answers
        known = {"pause": pause, "case": self._case(cell), "variant": cell.variant}
        asked = callback(answers, "answers")
        answer = answers(**asked.arguments(known, None)) if known.keys() >= set(asked.required) else answers(pause)
        return await answer if inspect.isawaitable(answer) else answer

    async def _outcome(self, run: Run, seconds: float) -> Outcome:
        driver, error = driver_of(run), run.error
        is_quick = not (run.usage.reused or driver.calls.continues)
        used = run.usage if is_quick else await without_blocking(lambda: price_of(run))
        is_final = run.status in ("completed", "idle") or bool(error and error.type != "BudgetSpent")
        return Outcome(
            run.status,
            driver.state.result if run.status in ("completed", "idle") else None,
            str(error) if error else None,
            *(seconds, used.input_tokens, used.output_tokens, used.cost),
            *(run.thread.name, run.branch, is_final),
        )

    def _unscored(self, cell: Cell) -> list[str]:
        """A scorer that raised is tried again, since a judge may only have been out of reach."""
        if self._log.outcome(cell).status not in ("completed", "idle"):
            return []
        done = {name for name, score in self._log.scores(cell).items() if score.error is None}
        return [name for name in self._design.scorers if name not in done]

    async def _score(self, cell: Cell, run: Run | None) -> None:
        outcome = self._log.outcome(cell)
        for name in self._unscored(cell):
            scorer = self._design.scorers[name]
            if "run" in scorer.names or scorer.takes_any:
                run = await (run or self._branches.ended(cell, outcome))
            given = {"result": thaw(outcome.result), "case": self._case(cell), "run": run}
            self._log.score(
                cell, name, await judged(self._log, self._budget, self._log.key_of(cell), name, scorer, given)
            )

    def _case(self, cell: Cell) -> Mapping[str, Any]:
        return Copies(self._design.manifest.values[cell.case])


class _Place:
    """One row's share of `max_concurrency`."""

    def __init__(
        self, places: asyncio.Semaphore, waiting: dict[_Place, Callable[[], bool]], report: Callable[[], None]
    ) -> None:
        self._places, self._waiting, self._report, self._held = places, waiting, report, True

    def leave(self) -> None:
        if self._held:
            self._held = False
            self._places.release()

    async def away(self, waiting: Coroutine[Any, Any, Any], is_over: Callable[[], bool]) -> None:
        self.leave()
        self._waiting[self] = is_over
        self._report()
        try:
            await waiting
        finally:
            del self._waiting[self]
        await self._places.acquire()
        self._held = True

"""`Experiment`: the handle that a user holds."""

from __future__ import annotations

import asyncio
import functools
import threading
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from procnb.display import Displayable
from procnb.errors import InvalidState, NotFound, hint
from procnb.experiments import results
from procnb.experiments.conductor import Conductor
from procnb.experiments.experiment_log import Cell, Log, model_calls
from procnb.experiments.rows import Branches
from procnb.runtime import loops
from procnb.runtime.calls.usage import Usage, with_call
from procnb.runtime.calls.waits import without_blocking
from procnb.runtime.run import Run
from procnb.timeline.timeline import Timeline

if TYPE_CHECKING:
    import pandas as pd


class Experiment(Displayable):
    """Variants of a flow, each run on every case. `flow.experiment` starts one; `timeline.experiment` reads one."""

    def __init__(self, log: Log, conductor: Conductor | None = None, branches: Branches | None = None) -> None:
        self.name, self.timeline = log.name, log.thread.timeline
        self._log, self._conductor, self._branches = log, conductor, branches
        self._loop = loops.home() if conductor else None
        self._wakers: set[Callable[[], None]] = set()
        self._opened: dict[Cell, Run] = {}
        if conductor:
            conductor.when_quiet = self._wake

    def __repr__(self) -> str:
        manifest = self._log.manifest
        counts = sorted(Counter(self._log.outcome(cell).status for cell in manifest.cells()).items())
        sizes = {"cases": len(manifest.cases), "variants": len(manifest.variants), "repeats": manifest.repeats}
        size = " × ".join(f"{n:,} {name}" for name, n in sizes.items() if n > 1) or "1 case"
        return f"<Experiment {self.name!r}, {size}: {', '.join(f'{n:,} {status}' for status, n in counts)}>"

    @property
    def table(self) -> pd.DataFrame:
        """A row for each case, variant and repeat, as it stands now."""
        return results.table(self._log)

    @property
    def usage(self) -> Usage:
        """Every model call that was ever made under its name: by rows, shared steps and judges."""
        return functools.reduce(with_call, model_calls(self._log), Usage())

    def summary(self) -> pd.DataFrame:
        """For each variant: each scorer's mean with its 95 % interval, the failures, and the cost."""
        return results.summary(self._log)

    def compare(self, a: str, b: str) -> pd.DataFrame:
        """For each scorer: b minus a, paired by case, with its 95 % interval and how often b wins and loses."""
        return results.comparison(self._log, self._variant(a), self._variant(b))

    def run(self, case: int, variant: str, repeat: int = 0) -> Run:
        """That row's run, to inspect, answer or fork. Opening one that has ended runs nothing."""
        manifest, cell = self._log.manifest, Cell(case, self._variant(variant), repeat)
        for name, at, size in (("case", case, len(manifest.cases)), ("repeat", repeat, manifest.repeats)):
            if at not in range(size):
                raise NotFound(f"There is no {name} {at!r}. They are numbered from 0 to {size - 1}.")
        outcome = self._log.outcome(cell)
        if self._conductor and cell in self._conductor.runs:
            return self._conductor.runs[cell]
        if not outcome.branch:
            raise InvalidState(f"That row has no run. {outcome.error or f'It is {outcome.status}.'}")
        if self._branches is None:
            raise InvalidState(
                f"This experiment was read with no flow code. Look at timeline.thread({outcome.thread!r}), on the "
                f"branch {outcome.branch!r}; or call flow.experiment again, which runs nothing that has ended."
            )
        if cell not in self._opened:
            self._opened[cell] = self._branches.ended(cell, outcome)
        return self._opened[cell]

    def stop(self) -> None:
        """Stop its runs, and start no more. The same call again goes on from here."""
        if self._conductor and self._loop and not self._loop.is_closed():
            if loops.running() is self._loop or not self._loop.is_running():
                self._conductor.stop()
            else:
                self._loop.call_soon_threadsafe(self._conductor.stop)

    def __await__(self) -> Generator[Any, None, Self]:
        return self._settled().__await__()

    def wait(self) -> Self:
        """Block until every row has ended or waits for an answer. An interrupt stops the experiment."""
        try:
            if self._loop and loops.running() is self._loop:
                loops.nested_wait(self._loop, self._quiet())
            elif self._loop:
                woken = threading.Event()
                self._wakers.add(woken.set)
                while not self._is_quiet():
                    woken.wait(1)
                    woken.clear()
        except KeyboardInterrupt:
            self.stop()
            raise
        self.timeline.flush()
        return self

    async def _settled(self) -> Self:
        await self._quiet()
        await without_blocking(self.timeline.flush)
        return self

    async def _quiet(self) -> None:
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the waiter's loop is closed
                loop.call_soon_threadsafe(woken.set)

        self._wakers.add(wake)
        try:
            while not self._is_quiet():
                with loops.interruptible(loop):
                    await woken.wait()
                woken.clear()
        except asyncio.CancelledError:
            self.stop()
            raise
        finally:
            self._wakers.discard(wake)

    def _wake(self) -> None:
        for wake in list(self._wakers):
            wake()
        self._log.changed()

    def _is_quiet(self) -> bool:
        return self._conductor is None or self._conductor.is_quiet

    def _variant(self, name: str) -> str:
        if name not in (known := self._log.manifest.variants):
            raise NotFound(f"There is no variant {name!r}. {hint(name, known, 'variants')}")
        return name


def log_of(experiment: Experiment) -> Log:
    return experiment._log


def is_running(experiment: Experiment) -> bool:
    return not experiment._is_quiet()


def read(timeline: Timeline, name: str) -> Experiment:
    if not (log := Log(timeline, name)).manifests:
        known = [one.removesuffix("/experiment") for one in timeline.threads() if one.endswith("/experiment")]
        raise NotFound(f"This timeline has no experiment {name!r}. {hint(name, known, 'experiments')}")
    return Experiment(log)

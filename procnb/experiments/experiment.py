"""`Experiment`: the handle that a user holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from procnb.display import Displayable
from procnb.errors import InvalidState, NotFound, check_name, check_number, hint
from procnb.experiments import results
from procnb.experiments.agreement import Agreement, agreement
from procnb.experiments.blame import blaming
from procnb.experiments.blame.plan import OfRow
from procnb.experiments.conductor import Conductor
from procnb.experiments.experiment_log import COLUMNS, Cell, Log
from procnb.experiments.reusing import checked_stubs
from procnb.experiments.scoring import Score, mark_of
from procnb.experiments.spending import usage_of
from procnb.runtime.calls.usage import Usage
from procnb.runtime.calls.waits import without_blocking
from procnb.runtime.run import Run
from procnb.timeline import access
from procnb.timeline.timeline import Timeline
from procnb.values import MISSING

if TYPE_CHECKING:
    import pandas as pd


class Experiment(Displayable):
    """Variants of a flow, each run on every case. `flow.experiment` starts one; `timeline.experiment` reads one."""

    def __init__(self, log: Log, conductor: Conductor | None = None) -> None:
        self.name, self.timeline = log.name, log.thread.timeline
        self._log, self._conductor = log, conductor
        self._opened: dict[tuple[str, str], Run] = {}  # by thread and branch

    def __repr__(self) -> str:
        manifest = self._log.manifest
        counts = sorted(Counter(self._log.outcome(cell).status for cell in manifest.cells()).items())
        sizes = {"cases": len(manifest.cases), "variants": len(manifest.variants), "repeats": manifest.repeats}
        size = " × ".join(f"{n:,} {name}" for name, n in sizes.items() if n > 1) or "1 case"
        return f"<Experiment {self.name!r}, {size}: {', '.join(f'{n:,} {status}' for status, n in counts)}>"

    @property
    def table(self) -> pd.DataFrame:
        """A row for each case, variant and repeat, as it stands now."""
        return results.table(results.Sheet(self._log))

    @property
    def usage(self) -> Usage:
        """Every model call that is stored under its name: of rows, shared steps, judges and simulated users."""
        return usage_of(self.timeline, self._log.threads())

    def summary(self) -> pd.DataFrame:
        """For each variant: each score's mean with its 95 % interval, the failures, and the cost."""
        return results.summary(results.Sheet(self._log))

    def compare(self, a: str, b: str) -> pd.DataFrame:
        """For each score: b minus a, paired by case, with its 95 % interval and how often b wins and loses."""
        return results.comparison(results.Sheet(self._log), self._variant(a), self._variant(b))

    def label(self, case: int, variant: str, repeat: int = 0, **scores: bool | float | Score | None) -> None:
        """Store a person's verdicts on that row's result, by name. None takes one back."""
        cell, log = self._cell(case, variant, repeat), self._log
        if not scores:
            raise TypeError("label needs a verdict by name, as in trial.label(0, 'plain', good=True).")
        if not (outcome := log.outcome(cell)).is_final:
            raise InvalidState(f"That row is {outcome.status}, so it has no result to label.")
        taken = {*COLUMNS, *log.manifest.scorers}
        if not scores.keys() <= log.label_names.keys():
            taken |= results.Sheet(log).scorer_of.keys()
        for name in scores:
            if check_name(name, "A label's name") in taken:
                raise ValueError(f"The table has a column {name!r}. Give the label its own name, as in 'my_{name}'.")
        marks = log.labels(cell) | {name: mark_of(one) for name, one in scores.items()}
        self.timeline.flush()  # a closed one says so before anything has changed
        log.label(cell, {name: mark for name, mark in marks.items() if mark.value is not None})
        self.timeline.flush()

    def agreement(self, a: str, b: str) -> Agreement:
        """How well two scores agree, such as a judge's and a label, and the rows where they differ."""
        sheet = results.Sheet(self._log)
        for name in {a, b}.difference(sheet.names):
            raise NotFound(f"There is no score or label {name!r}. {hint(name, sheet.names, 'scores and labels')}")
        if a == b:
            raise ValueError(f"Name two different scores, such as a judge's and a label; not {a!r} twice.")
        return agreement(sheet, a, b)

    def run(self, case: int, variant: str, repeat: int = 0) -> Run:
        """That row's run, to inspect, answer or fork. Opening one that has ended runs nothing."""
        cell = self._cell(case, variant, repeat)
        if self._conductor and (row := self._conductor.rows.get(cell)):
            row.draft.release()
            return row.run
        if not (outcome := self._log.outcome(cell)).branch:
            raise InvalidState(f"That row has no run. {outcome.error or f'It is {outcome.status}.'}")
        if self._conductor is None:
            raise InvalidState(
                f"This experiment was read with no flow code. Look at timeline.thread({outcome.thread!r}), on the "
                f"branch {outcome.branch!r}; or call flow.experiment again, which pays for nothing that is unchanged."
            )
        if (place := (outcome.thread, outcome.branch)) not in self._opened:
            self._opened[place] = self._conductor.branches.ended(cell, outcome)
        return self._opened[place]

    def rerun(self, case: int, variant: str, repeat: int = 0) -> Self:
        """Run that row again and score it, with every reply asked for afresh. It returns at once."""
        cell, conductor = self._cell(case, variant, repeat), self._conductor
        if conductor is None or conductor.limiter.stops or conductor.limiter.loop.is_closed():
            why = "was read with no flow code" if conductor is None else "was stopped, or has been started again"
            raise InvalidState(f"This experiment {why}. Call flow.experiment again, and use what that returns.")
        if cell in conductor.busy:
            raise InvalidState("That row is under way. Wait until it has ended.")
        self.timeline.flush()
        conductor.busy.add(cell)
        conductor.limiter.start(partial(conductor.run_again, cell))
        return self

    def blame(
        self,
        case: int,
        variant: str,
        scorer: str | Callable[..., Any],
        repeat: int = 0,
        *,
        live: Iterable[str] = (),
        stubs: Mapping[str, Callable[..., Any] | None] | None = None,
        answers: Any = MISSING,
        max_forks: int = 60,
        max_cost: float | None = None,
        max_concurrency: int = 4,
        progress: bool = True,
    ) -> blaming.Verdict:
        """`run.blame` for that row, with the experiment's stubs and answers. `scorer` may be a score's name."""
        given, cell, run = dict(locals()), self._cell(case, variant, repeat), self.run(case, variant, repeat)
        assert self._conductor
        design, score = self._conductor.design, scorer if isinstance(scorer, str) else None
        if score is not None:
            names = {name: name for name in design.scorers} | results.Sheet(self._log).scorer_of
            if score not in names:
                raise NotFound(f"No scorer gives {score!r}. {hint(score, names, 'scores')}")
            given["scorer"] = design.scorers[names[score]].function
        given["stubs"] = {**design.stubs, **checked_stubs(stubs)}
        given["answers"] = design.answers if answers is MISSING else answers
        return blaming.start(run, given, OfRow(design.manifest.case(cell.case), variant, bool(design.turns), score))

    def stop(self) -> None:
        """Start nothing more, and let the calls under way end. A second `stop` cuts those off."""
        if self._conductor and not self._conductor.limiter.is_over:
            self._conductor.limiter.stop()

    def __await__(self) -> Generator[Any, None, Self]:
        return self._settled().__await__()

    def wait(self, timeout: float | None = None) -> Self:
        """Block until every row has ended or waits for an answer. An interrupt stops it, but a timeout does not."""
        check_number(timeout, "timeout", optional=True)
        try:
            if self._conductor:
                self._conductor.limiter.wait(timeout)
        finally:
            access.queue_of(self.timeline).flush()
        return self

    async def _settled(self) -> Self:
        if self._conductor:
            await self._conductor.limiter.quiet()
        await without_blocking(access.queue_of(self.timeline).flush)
        return self

    def _variant(self, name: str) -> str:
        if name not in (known := self._log.manifest.variants):
            raise NotFound(f"There is no variant {name!r}. {hint(name, known, 'variants')}")
        return name

    def _cell(self, case: int, variant: str, repeat: int) -> Cell:
        manifest = self._log.manifest
        for name, at, size in (("case", case, len(manifest.cases)), ("repeat", repeat, manifest.repeats)):
            if at not in range(size):
                raise NotFound(f"There is no {name} {at!r}. They are numbered from 0 to {size - 1}.")
        return Cell(int(case), self._variant(variant), int(repeat))


def log_of(experiment: Experiment) -> Log:
    return experiment._log


def conductor_of(experiment: Experiment) -> Conductor | None:
    """None for one that was read with no flow code."""
    return experiment._conductor


def read(timeline: Timeline, name: str) -> Experiment:
    if not (log := Log(timeline, name)).manifests:
        known = [one.removesuffix("/experiment") for one in timeline.threads() if one.endswith("/experiment")]
        raise NotFound(f"This timeline has no experiment {name!r}. {hint(name, known, 'experiments')}")
    return Experiment(log)

"""Seeing one run through: answering its questions, and sending it the turns of its case."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from procnb.builder.callbacks import callback
from procnb.engine.snapshot.public import OpenPause
from procnb.engine.snapshot.shape import shape_of
from procnb.engine.spec import Callback
from procnb.engine.work import Ask, Job
from procnb.errors import InvalidState
from procnb.experiments.design import Design
from procnb.experiments.drafts import price_of
from procnb.experiments.experiment_log import Cell, Log, Outcome
from procnb.experiments.judging import Asking, Judges
from procnb.experiments.limiter import Place, until
from procnb.experiments.replies import replies_in
from procnb.experiments.rows import Branches, Row
from procnb.runtime.run import driver_of
from procnb.values import MISSING, Tree, digest, thaw, thaw_for_step


class Player:
    def __init__(self, log: Log, design: Design, branches: Branches, judges: Judges) -> None:
        self._log, self._design, self._branches, self._judges = log, design, branches, judges

    async def play(self, row: Row, cell: Cell, place: Place, show: Callable[[str], None], afresh: bool) -> None:
        """Until it ends, or is idle with no turn left."""
        await self.settle(row, cell, place, show, afresh=afresh)
        sent = 0
        while self._design.turns and row.run.status == "idle" and not place.is_stopped:
            if (message := await self._message(row, cell, sent, afresh)) is MISSING:
                return
            row.run.send(self._design.turns, message)
            sent += 1
            await self.settle(row, cell, place, show, afresh=afresh)

    async def settle(
        self,
        row: Row,
        cell: Cell,
        place: Place,
        show: Callable[[str], None],
        is_shared: bool = False,
        afresh: bool = False,
    ) -> None:
        """Until it ends, is idle or holds. `show` is told whenever it is running or paused."""
        run, driver = row.run, driver_of(row.run)
        slot = [self._log.manifest.cases[cell.case], *(() if is_shared else cell[1:])]
        while True:
            began = time.perf_counter()
            show("running")
            await until(driver, lambda: run.status != "running")
            row.seconds += time.perf_counter() - began
            with driver.lock:
                pauses, jobs = run.pauses, [job for _, job in sorted(driver.state.pauses.items())]
            if not pauses or place.is_stopped:
                return
            names = [_name_of(pause, job, row.questions) for pause, job in zip(pauses, jobs, strict=True)]
            for pause, name in zip(pauses, names, strict=True):
                given = self._log.recalled("answer", slot, name)
                answer = await self._answer(row, pause, name, cell, afresh) if given is MISSING else thaw(given)
                if answer is not MISSING:
                    run.resume(answer, pause=pause)
                    break
            else:
                show("paused")
                await self._wait_for_person(row, place, slot, dict(zip(map(_place_of, jobs), names, strict=True)))

    async def _wait_for_person(self, row: Row, place: Place, slot: Tree, names: dict[Tree, str]) -> None:
        """Their answers are remembered, so that the row can run again without them."""
        driver, seen = driver_of(row.run), len(row.draft.records())
        transitions = driver.lifecycle.transitions

        def goes_on() -> bool:
            return driver.lifecycle.transitions != transitions

        async def answered() -> None:
            await until(driver, goes_on)
            with driver.lock:
                records = row.draft.records()[seen:]
            for given in (one for record in records for one in record.get("answers", ())):
                if name := names.pop((given["step"], given.get("item"), given.get("key")), None):
                    self._log.remember("answer", slot, name, value=given["answer"])

        if driver.status == "paused":
            await place.away(answered(), goes_on)

    async def _answer(self, row: Row, pause: OpenPause, name: str, cell: Cell, afresh: bool) -> Any:
        known = {"case": self._log.manifest.case(cell.case), "variant": cell.variant}
        found = _answerer(pause, self._design.answers, known)
        return await self._call(row, found, {}, "answers", name, cell, afresh) if isinstance(found, Callback) else found

    async def _call(
        self, row: Row, function: Callback, known: dict[str, Any], option: str, turn: object, cell: Cell, afresh: bool
    ) -> Any:
        """A function that stands for a person. Its model calls are reused, and priced apart."""
        epochs = set() if afresh else self._branches.epochs(cell)
        retry = self._design.retry_failed * ((earlier.retried if (earlier := self._log.latest(cell)) else 0) + 1)
        said = await self._judges.call(
            function, known, Asking(f"{option}#{turn}", self._log.key_of(cell), epochs, retry)
        )
        row.user_cost = None if said.cost is None or row.user_cost is None else row.user_cost + said.cost
        if said.error:
            row.is_cut = said.is_cut
            raise InvalidState(f"The function for {option}= raised {said.error}")
        return said.value

    async def _message(self, row: Row, cell: Cell, sent: int, afresh: bool) -> Any:
        """The case's own messages come first, and then the user's."""
        given, user = (
            thaw_for_step(self._log.manifest.values[cell.case]["input"], "the case's input"),
            self._design.user,
        )
        if type(given) in (list, tuple) and sent < len(given):
            return given[sent]
        if user is None:
            return MISSING
        known = {"case": self._log.manifest.case(cell.case), "replies": thaw(_replies(row))}
        message = await self._call(row, user, known, "user", sent, cell, afresh)
        if message is not None and sent >= self._design.max_turns:
            raise InvalidState(
                f"The conversation has had {sent} turns, and user= goes on. Have it return None, or raise max_turns."
            )
        return MISSING if message is None else message

    def outcome(self, row: Row) -> Outcome:
        run, error = row.run, row.run.error
        used, has_result = price_of(row.draft.calls().values()), run.status in ("completed", "idle")
        result = (_replies(row) if self._design.turns else driver_of(run).state.result) if has_result else None
        is_cut = bool(error and error.type == "BudgetSpent")
        return Outcome(
            "unfinished" if is_cut else "completed" if has_result and self._design.turns else run.status,
            result,
            str(error) if error else None,
            *(row.seconds, used.input_tokens, used.output_tokens, used.cost, run.thread.name, run.branch),
            entry=driver_of(run).recorder.writer.last_id,
            is_final=has_result or bool(error and not is_cut),
            user_cost=row.user_cost,
        )


async def answer_to(pause: OpenPause, answers: Any, known: dict[str, Any]) -> Any:
    """What `answers=` gives, or MISSING. A function may name `pause` and what is `known`."""
    found = _answerer(pause, answers, known)
    answer = found.function() if isinstance(found, Callback) else found
    return await answer if isinstance(found, Callback) and inspect.isawaitable(answer) else answer


def _answerer(pause: OpenPause, answers: Any, known: dict[str, Any]) -> Any:
    """The answer or MISSING; or else a `Callback` that takes nothing, and gives it."""
    if isinstance(answers, Mapping):
        answers = answers.get(pause.step, MISSING)
    if not callable(answers):
        return answers
    asked, known = callback(answers, "answers"), known | {"pause": pause}
    by_name = known.keys() >= set(asked.required)
    bound = partial(answers, **asked.arguments(known, None)) if by_name else partial(answers, pause)
    return replace(asked, function=bound, names=(), takes_any=False, takes_ctx=False)


def _replies(row: Row) -> list[Tree]:
    return replies_in(row.records(), shape_of(driver_of(row.run).state.root.flow))


def _place_of(job: Job | Ask) -> tuple[str, int | None, str | None]:
    """As an entry's record of its answer has it."""
    return (job.node.path, job.job.index, job.key) if isinstance(job, Ask) else (job.node.path, job.index, None)


def _name_of(pause: OpenPause, job: Job | Ask, known: dict[str, str]) -> str:
    """Equal in another run only for the same question, asked for the same time."""
    if pause.id not in known:
        asked = digest([*_place_of(job)[:2], *(job.pause[part] for part in ("reason", "data", "expects"))])
        known[pause.id] = f"{asked} {sum(name.startswith(asked) for name in known.values())}"
    return known[pause.id]

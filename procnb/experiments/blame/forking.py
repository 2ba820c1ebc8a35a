"""One fork of a blame: starting it, seeing it through, and scoring it."""

from __future__ import annotations

import dataclasses
import json
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from procnb.engine.machine import Machine
from procnb.engine.snapshot.reading import RunState
from procnb.engine.snapshot.shape import shape_of
from procnb.engine.work import Ask
from procnb.errors import InvalidState
from procnb.experiments.blame.copying import copy_into
from procnb.experiments.blame.keeping import Keeping, NotLive, Tools
from procnb.experiments.blame.plan import Plan
from procnb.experiments.blame.subject import Given, Subject, question
from procnb.experiments.drafts import Draft
from procnb.experiments.judging import Asking, Judges
from procnb.experiments.limiter import until, wind_down
from procnb.experiments.playing import answer_to
from procnb.experiments.replies import replies_in
from procnb.experiments.spending import SharedBudget
from procnb.experiments.stored_rows import tip_of
from procnb.runtime.calls.budget import BudgetSpent
from procnb.runtime.calls.kept import Record, ended_at, without_request
from procnb.runtime.calls.past import Diverged
from procnb.runtime.calls.reuse import ONCE_ONLY
from procnb.runtime.calls.waits import without_blocking
from procnb.runtime.driver import Driver
from procnb.runtime.recorder import Recorder
from procnb.runtime.run import Run, code_of, driver_of
from procnb.runtime.start.launch import launch
from procnb.runtime.start.point import NewBranch, StartPoint
from procnb.runtime.start.rewinds import rewind_point
from procnb.runtime.start.tips import Tip
from procnb.timeline import access
from procnb.timeline.thread import Thread
from procnb.values import MISSING, Tree, digest, same, thaw, without_stamps

_NOT_SERVED = (401, 402, 403, 408, 429)


@dataclass
class Fork:
    place: int  # how many of the run's calls it keeps
    run: Run
    result: Tree  # what the scorer gets; MISSING if it has none
    names: set[str]  # the keys of its calls, and the ids of the records that stood in for them
    first: Record | None  # the call that it made in place of the run's, without its request
    outage: str | None  # how the provider let it down, if it failed at that
    has_passed: bool | None = None  # None if it was cut off, and so is no evidence

    def has_made(self, record: Record) -> bool:
        """A call that format 2 stored has another key today."""
        return not self.names.isdisjoint((record["key"], record.get("reused_from") or record["id"]))

    @property
    def divergence(self) -> str | None:
        error = self.run.error
        return str(error.reason) if error and error.type == Diverged.__name__ else None


class Forker:
    """It lives on the limiter's loop. A fork that is stored runs again under today's code, with its calls reused."""

    def __init__(self, subject: Subject, plan: Plan, thread: Thread, budget: SharedBudget) -> None:
        self.tools = Tools.of(subject, plan.live, plan.stubs)
        self.alive: set[Run] = set()
        self._subject, self._plan, self._thread, self._budget = subject, plan, thread, budget
        self._code = code_of(subject.run)
        self._flow = self._code()
        self._is_chat = plan.row.has_turns if plan.row else subject.ending.status == "idle"
        self._had_an_outage = bool(subject.ending.error and _outage(subject.records))
        self._stored: dict[str, str] = {}  # by a fork's name, its newest branch
        self._points: dict[int, StartPoint] = {}
        self.result = self._result_of(subject.ending, subject.entries)

    def read_store(self) -> None:
        copy_into(self._thread, self._subject)
        reader = access.reader_of(self._thread)
        self._stored = {name.rpartition("@")[0]: name for name in reader.index().lines}
        rows = [row for row in reader.store.calls(reader.thread) if json.loads(row.record)["branch"] == "judges"]
        calls = [(row.key, record) for row, record in zip(rows, reader.records(rows), strict=True)]
        self._judges = Judges(self._thread, calls, self._budget)

    def wind_down(self, at_once: bool) -> None:
        for run in list(self.alive):
            wind_down(run, at_once)

    async def fork(self, place: int, turn: int, start: int) -> Fork | None:
        """The `turn`th fork that keeps `place` calls. It goes back to the call `start`. None if blame has stopped."""
        name = f"keep-{place}#{turn}"
        point, tip = await without_blocking(partial(self._read, start, name))
        if self._budget.is_stopped:
            return None
        epoch, entry = digest([self._thread.name, name])[:12], getattr(point.branch, "parent", None)
        branch = NewBranch(f"{name}@{secrets.token_hex(3)}", entry, is_current=False, is_unused=True)
        point = dataclasses.replace(point, thread=self._thread, branch=branch, info=point.info._replace(epoch=epoch))
        run, draft = self._launch(point, Keeping(self._subject, self.tools, place, self._budget, tip is not None), tip)
        self.alive.add(run)
        try:
            await self._play(run, *self._subject.given_after(entry))
            ending, error = RunState(driver_of(run).now()[0]), run.error
            result = self._result_of(ending, [*self._subject.entries_up_to(entry), *draft.records()])
            calls, left_at = draft.calls(), self._subject.calls[start].id
            first = next((id for id, one in reversed(calls.items()) if one.get("rewound") == left_at), None)
            made = without_request(draft.whole(first)) if first and start == place else None
            names = {one[name] for one in calls.values() for name in ("key", "reused_from") if name in one}
            fork = Fork(place, run, result, names, made, None)
            fork.outage = _outage(calls.values()) if error and not self._had_an_outage else None
            is_cut = self._budget.is_stopped or run.status == "stopped" or _is_a(error, BudgetSpent)
            if tip and draft.is_held and (is_cut or _ends_alike(ending, RunState(tip.tree))):
                draft.stand_for(tip.branch.name, tip.row.id)
            else:
                draft.release()
            await run
            if _is_a(error, NotLive):
                raise InvalidState(error.reason)
            if not (is_cut or fork.divergence or fork.outage):
                fork.has_passed = await self.score(run, result, epoch)
            return fork
        finally:
            self.alive.discard(run)
            if not driver_of(run).state.ended:
                driver_of(run).give_way()
            draft.close()

    async def score(self, run: Run, result: Tree, epoch: str) -> bool | None:
        """None if the budget or a stop cut the scorer off."""
        if result is MISSING:
            return False
        plan, given = self._plan, {"result": thaw(result), "run": run}
        given |= {"case": plan.row.case} if plan.row else {}
        said = await self._judges.call(plan.scorer, given, Asking("scorer", epoch, {epoch}), plan.yes_or_no)
        if said.error and not (self._budget.is_stopped or said.error.startswith(BudgetSpent.__name__)):
            raise InvalidState(
                f"The scorer failed on the branch {run.branch!r} of the thread {run.thread.name!r}, with {said.error}\n"
                "Mend it and call blame again, which pays for no fork twice."
            )
        has_passed: bool | None = said.value
        return has_passed

    def _read(self, start: int, name: str) -> tuple[StartPoint, Tip | None]:
        if start not in self._points:
            self._points[start] = rewind_point(self._subject.calls[start], None, "blame")
        return self._points[start], tip_of(self._thread, self._stored[name]) if name in self._stored else None

    def _launch(self, point: StartPoint, policy: Keeping, tip: Tip | None) -> tuple[Run, Draft]:
        inherited, drafts = driver_of(self._subject.run).options.for_a_fork(None, None), []
        options = dataclasses.replace(
            inherited, policy=policy, budget=self._budget, on_quiescent=None, logs_failure=False, record_calls=True
        )

        stubbed = [ONCE_ONLY, *policy.stubbed]
        point = dataclasses.replace(point, info=point.info._replace(stubbed=stubbed))

        def make_driver(machine: Machine, recorder: Recorder, *rest: Any) -> Driver:
            drafts.append(Draft(recorder, is_held=tip is not None))
            return Driver(machine, recorder, *rest)

        return Run(launch(point, self._flow, options, make_driver=make_driver), self._code), drafts[0]

    async def _play(self, run: Run, sends: list[Given], answers: list[Given]) -> None:
        """Each recorded send is given when the fork has nothing else to do."""
        while True:
            await until(driver_of(run), lambda: run.status != "running")
            if self._budget.is_stopped:
                return
            if run.pauses:
                await self._answer(run, answers)
            elif run.status == "idle" and sends:
                name, data = sends.pop(0)
                run.send(name, thaw(data))
            else:
                return

    async def _answer(self, run: Run, recorded: list[Given]) -> None:
        with (driver := driver_of(run)).lock:
            pauses, jobs = run.pauses, [job for _, job in sorted(driver.state.pauses.items())]
        names = []
        for job in jobs:
            item, key = (job.job.index, job.key) if isinstance(job, Ask) else (job.index, None)
            names.append(question(job.node.path, item, key, thaw(job.pause["reason"]), job.pause["data"]))
        for at, given in enumerate(recorded):
            if given.name in names:
                run.resume(thaw(recorded.pop(at).value), pause=pauses[names.index(given.name)])
                return
        for pause in pauses:
            if (answer := await answer_to(pause, self._plan.answers, self._plan.known)) is not MISSING:
                if not self._budget.is_stopped:
                    run.resume(answer, pause=pause)
                return
        raise InvalidState(
            f"A fork asks {pauses[0].reason!r} in step {pauses[0].step!r}, and the run was given no answer to just "
            f"that question. Pass one, as in answers={{{pauses[0].step!r}: ...}}, or a function of the pause."
        )

    def _result_of(self, ending: RunState, entries: Sequence[Tree]) -> Tree:
        if self._is_chat and ending.status in ("completed", "idle"):
            return replies_in(entries, shape_of(self._flow))
        return ending.result if ending.status == "completed" else MISSING


def _outage(calls: Iterable[Record]) -> str | None:
    """Why the model call that ended last got no reply, if that says nothing about what was asked."""
    ended = [one for one in calls if one["kind"] == "model" and one["status"] in ("done", "failed")]
    if not ended or (last := max(ended, key=ended_at))["status"] == "done":
        return None
    if (status := last.get("http_status") or 0) < 300:
        return f"{last['model']} could not be reached"
    return f"{last['model']} answered with HTTP {status}" if status in _NOT_SERVED or status >= 500 else None


def _is_a(error: Any, kind: type[BaseException]) -> bool:
    return bool(error and error.type == kind.__name__)


def _ends_alike(now: RunState, then: RunState) -> bool:
    def facts(one: RunState) -> Tree:
        return without_stamps([one.status, one.result, one.context, one.states, str(one.error)])

    return same(facts(now), facts(then))

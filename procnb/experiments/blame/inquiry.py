"""A blame at work: it checks that the run repeats, and then forks it where the search says."""

from __future__ import annotations

import asyncio
from collections import Counter
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

from procnb.errors import InvalidState
from procnb.experiments.blame.copying import thread_for
from procnb.experiments.blame.forking import Fork, Forker
from procnb.experiments.blame.plan import Plan
from procnb.experiments.blame.subject import Subject
from procnb.experiments.limiter import Limiter
from procnb.experiments.spending import SharedBudget
from procnb.runtime import loops
from procnb.runtime.calls.usage import dollars
from procnb.runtime.calls.waits import without_blocking
from procnb.runtime.run import driver_of
from procnb.timeline import access
from procnb.values import MISSING, differences, without_stamps
from procnb.watching import Watchers

Outcome = Literal["running", "found", "hopeless", "gradual", "unsure", "passes", "unrepeatable"]
CHECKS = 5  # forks that keep every call, if the result is not the same each time
_OUTCOMES: dict[str, Outcome] = {"drop": "found", "low": "hopeless", "slope": "gradual"}


class Inquiry:
    """It lives on the limiter's loop, and any thread may read it."""

    def __init__(self, subject: Subject, plan: Plan) -> None:
        from procnb.experiments.blame.search import Search  # it loads NumPy, which the views do without

        self.subject, self.plan, self.thread = subject, plan, thread_for(subject)
        self.suspects = subject.suspects(plan.live)
        if not self.suspects:
            raise InvalidState(_nothing_to_try(subject, plan))
        self.budget = SharedBudget(remedy="call blame again with a higher max_cost")
        self.forker = Forker(subject, plan, self.thread, self.budget)
        loop = driver_of(subject.run).pump.loop  # a click comes on another thread, and clients may belong to this loop
        self.limiter = Limiter(plan.max_concurrency, loops.running() or (loop if loop.is_running() else None))
        self.forks: list[Fork] = []  # those that are evidence
        self.outcome: Outcome = "running"
        self.detail = ""  # why it is unsure, or how the run passes or does not repeat
        self.varies: str | None = None  # the path at which the result differs when every call is kept
        self.error: Exception | None = None
        self.progress: Any = None  # a tqdm
        self.watchers = Watchers()
        self._search, self._turns = Search(len(self.suspects)), Counter[int]()
        self.finding = self._search.finding()
        self.limiter.on_stop = self._stop

    @property
    def spending(self) -> str:
        spent = f"{dollars(self.budget.spent)} spent"
        return spent if not self.budget.unpriced else f"at least {spent}" if self.budget.spent else "cost unknown"

    async def carry_out(self, earlier: Inquiry | None) -> None:
        """`earlier` is the last blame of this run, whose calls under way are for this one to reuse."""
        ended: tuple[Outcome, str] = "unsure", "It was stopped. The same call goes on from here."
        try:
            with ExitStack() as stack:
                if earlier:
                    await earlier.limiter.until_quiet()
                stack.enter_context(access.queue_of(self.thread).store.kept_open())
                await without_blocking(self._read_store)
                ended = await self._checked() or await self._searched()
        except Exception as error:
            self.error, ended = error, ("unsure", str(error))
        finally:
            self.outcome, self.detail = ended
            self._changed()
            if self.progress is not None:
                self.progress.close()

    def _read_store(self) -> None:
        self.forker.read_store()
        limit, each = self.plan.max_cost, driver_of(self.subject.run).options.max_cost
        if limit is not None or each is not None:
            self.budget.limit = (each or 0) * self.plan.max_forks if limit is None else limit
        self.budget.charge_earlier(self.thread.timeline, {self.thread.name})

    def _stop(self) -> None:
        self.budget.is_stopped = True
        self.forker.wind_down(at_once=self.limiter.stops > 1)
        self._changed()

    def _changed(self, *_: object) -> None:
        if self.progress is not None:
            self.progress.set_postfix_str(self.spending, refresh=False)
            self.progress.update(len(self.forks) - self.progress.n)
        self.watchers.notify()

    async def _checked(self) -> tuple[Outcome, str] | None:
        """Unless the run fails, and fails again with every call kept, no call can be blamed."""
        subject, forker = self.subject, self.forker
        if (has_passed := await forker.score(subject.run, forker.result, "run")) is not False:
            return ("passes", "") if has_passed else self._cut_off([])
        for _ in range(min(CHECKS, self.plan.max_forks)):
            [fork] = await self._forked([len(subject.calls)])
            if fork and fork.divergence:
                return "unrepeatable", fork.divergence
            if fork is None or fork.has_passed is None:
                return self._cut_off([fork] if fork else [])
            self.forks.append(fork)
            if fork.has_passed:
                return "passes", "with all its calls kept"
            if difference := self._difference(fork):
                return "unrepeatable", difference
            if not self.varies:
                break
        return None

    def _difference(self, fork: Fork) -> str | None:
        subject, then, now = self.subject, self.subject.ending.error, fork.run.error
        if (then and (then.step, then.type)) != (now and (now.step, now.type)):
            return f"Now it fails: {now}" if now else f"It no longer fails, as it did with this error: {then}"
        for number in self.suspects if not then else ():  # a failure cuts off whatever else is under way
            if not fork.has_made(subject.records[number]):
                return f"It ends before call {number}."
        if (fork.result is MISSING) != (self.forker.result is MISSING):
            return f"It was {subject.ending.status}, and now it is not."
        sides = without_stamps(self.forker.result), without_stamps(fork.result)
        for path, *_ in differences(*sides, "result") if fork.result is not MISSING else ():
            if self.forker.tools.skipped_changes():
                return f"The value of {path} is another."
            self.varies = path
            break
        return None

    async def _searched(self) -> tuple[Outcome, str]:
        search, plan = self._search, self.plan
        while not self.finding.shape:
            self._changed()
            if not (left := plan.max_forks - len(self.forks)):
                return "unsure", f"It has made all of max_forks={plan.max_forks}. Call blame again with more."
            places = await without_blocking(partial(search.next_places, min(left, plan.max_concurrency)))
            forks = [fork for fork in await self._forked([self.suspects[place] for place in places]) if fork]
            for fork in forks:
                if fork.divergence:
                    return "unrepeatable", fork.divergence
            # Short forks end first, so those that got through before a cut would be no fair sample.
            if sum(fork.has_passed is not None for fork in forks) < len(places):
                return self._cut_off(forks)
            for place, fork in zip(places, forks, strict=True):
                search.add(place, bool(fork.has_passed))
            self.forks, self.finding = self.forks + forks, search.finding()
        return _OUTCOMES[self.finding.shape], ""

    async def _forked(self, places: list[int]) -> list[Fork | None]:
        """If one raises, the others end their calls under way first."""

        async def one(place: int, turn: int) -> Fork | None:
            seat = await self.limiter.place()
            try:
                return await self.forker.fork(place, turn, place if place in self.suspects else self.suspects[0])
            except Exception as error:
                self.error = self.error or error
                self._stop()
                return None
            finally:
                seat.leave()
                self._changed()

        work = []
        for place in places:
            self._turns[place] += 1
            work.append(one(place, self._turns[place]))
        forks = await asyncio.gather(*work)
        if self.error:
            raise self.error
        return forks

    def _cut_off(self, forks: list[Fork]) -> tuple[Outcome, str]:
        for outage in filter(None, (fork.outage for fork in forks)):
            return "unsure", f"It stopped because {outage}. The same call goes on from here."
        if self.budget.is_stopped or not (refusal := self.budget.refusal()):
            return "unsure", "It was stopped. The same call goes on from here."
        return "unsure", f"The budget ran out. {refusal}" if self.budget.spent >= self.budget.limit else str(refusal)


def _nothing_to_try(subject: Subject, plan: Plan) -> str:
    tools = {tool["tool"] for number in subject.replies() for tool in subject.closed(number, plan.live)}
    if tools:
        return f"The run's model calls are all inside tools. To try them afresh, pass live={sorted(tools)!r}."
    since = " since it was last edited" * bool(subject.replies())
    return f"The run has made no model call{since}, so a fork has nothing to try afresh. See run.calls and run.why()."

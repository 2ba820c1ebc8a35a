"""Starting a blame, and `Verdict`, the handle that a user holds."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Generator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from procnb.display import Displayable
from procnb.errors import check_number
from procnb.experiments.blame import wording
from procnb.experiments.blame.inquiry import Inquiry, Outcome
from procnb.experiments.blame.plan import OfRow, plan_of
from procnb.experiments.blame.subject import Subject
from procnb.experiments.spending import usage_of
from procnb.experiments.statistics import share
from procnb.runtime.calls.usage import Usage
from procnb.runtime.calls.waits import without_blocking
from procnb.runtime.run import Run
from procnb.timeline import access

if TYPE_CHECKING:
    import pandas as pd

    from procnb.inspect.branch_calls import Call

_newest: weakref.WeakValueDictionary[tuple[int, str], Inquiry] = weakref.WeakValueDictionary()  # by store and thread
_at_work: set[Inquiry] = set()  # what keeps one going when nobody holds it


class Tally(NamedTuple):
    """The forks that kept the first `place` calls."""

    place: int
    forks: int
    passes: int
    chance: float
    low: float
    high: float


class Verdict(Displayable):
    """What forks of a run say of where it went wrong. `run.blame` starts them; `await` it, or call `wait()`."""

    def __init__(self, inquiry: Inquiry) -> None:
        self.run, self.thread = inquiry.subject.run, inquiry.thread
        self._inquiry = inquiry

    def __repr__(self) -> str:
        return f"<Verdict: {self}>"

    def __str__(self) -> str:
        return " ".join([*wording.sentences(self._inquiry), *wording.cautions(self._inquiry)])

    @property
    def outcome(self) -> Outcome:
        """running, found, hopeless, gradual, unsure, passes or unrepeatable. `str(verdict)` says it in words."""
        return self._inquiry.outcome

    @property
    def call(self) -> Call | None:
        """The call before which the run could still succeed, and after which it could not."""
        return between[0] if self.outcome == "found" and (between := self.between) else None

    @property
    def between(self) -> tuple[Call, Call] | None:
        """The first and last call of the range that the evidence allows. None if it points to no range."""
        calls, numbers = self._inquiry.subject.calls, wording.range_of(self._inquiry)
        return (calls[numbers[0]], calls[numbers[1]]) if numbers else None

    @property
    def table(self) -> pd.DataFrame:
        """For each place that was tried: its forks, their passes, and the chance with its 95 % interval."""
        import pandas as pd

        return pd.DataFrame(tallies(self._inquiry), columns=Tally._fields)

    @property
    def good(self) -> Run | None:
        """A passing fork from as late as possible. If a call is named, it is one that made that call afresh."""
        numbers = wording.range_of(self._inquiry)
        last = numbers[1] if numbers and self.outcome == "found" else len(self._inquiry.subject.calls)
        passing = [fork for fork in self._inquiry.forks if fork.has_passed and fork.place <= last]
        return max(passing, key=lambda fork: fork.place).run if passing else None

    @property
    def usage(self) -> Usage:
        """The model calls that its forks and its scorer have made, in this call and in earlier ones like it."""
        return usage_of(self.thread.timeline, {self.thread.name}, reused=False)

    def forks(self, place: int | None = None) -> list[Run]:
        """The forks that the table counts: all, or those that kept the first `place` calls."""
        check_number(place, "place", whole=True, optional=True)
        return [fork.run for fork in self._inquiry.forks if place in (None, fork.place)]

    def stop(self) -> None:
        """Start nothing more, and let the calls under way end. A second `stop` cuts those off."""
        if not self._inquiry.limiter.is_over:
            self._inquiry.limiter.stop()

    def __await__(self) -> Generator[Any, None, Self]:
        return self._settled().__await__()

    def wait(self, timeout: float | None = None) -> Self:
        """Block until it has ended. An interrupt stops it, but a timeout does not."""
        check_number(timeout, "timeout", optional=True)
        try:
            self._inquiry.limiter.wait(timeout)
        finally:
            access.queue_of(self.thread).flush()
        return self._unless_failed()

    async def _settled(self) -> Self:
        await self._inquiry.limiter.quiet()
        await without_blocking(access.queue_of(self.thread).flush)
        return self._unless_failed()

    def _unless_failed(self) -> Self:
        if self._inquiry.error:
            raise self._inquiry.error
        return self


def inquiry_of(verdict: Verdict) -> Inquiry:
    return verdict._inquiry


def tallies(inquiry: Inquiry) -> list[Tally]:
    by_place: dict[int, list[bool]] = {}
    for fork in inquiry.forks:
        by_place.setdefault(fork.place, []).append(bool(fork.has_passed))
    return [Tally(at, len(one), sum(one), *share(sum(one), len(one))) for at, one in sorted(by_place.items())]


def start(run: Run, given: Mapping[str, Any], row: OfRow | None = None) -> Verdict:
    """`given` holds the arguments of `run.blame`."""
    plan = plan_of(given, row)
    inquiry = Inquiry(Subject(run), plan)
    earlier = _newest.get(place := (id(access.queue_of(run.thread)), inquiry.thread.name))
    if earlier and not earlier.limiter.is_over and not earlier.limiter.stops:
        earlier.limiter.stop()
    _newest[place] = inquiry
    _at_work.difference_update([one for one in _at_work if one.limiter.is_over])
    if given["progress"]:
        from tqdm import tqdm

        delay = 2 if "ipykernel" in sys.modules else 0
        inquiry.progress = tqdm(total=plan.max_forks, desc="blame", unit="fork", delay=delay, smoothing=0, miniters=0)
    inquiry.limiter.start(partial(inquiry.carry_out, earlier))
    _at_work.add(inquiry)
    return Verdict(inquiry)

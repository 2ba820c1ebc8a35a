"""What the user is looking at. All the views of one object share it, and changing it changes nothing stored."""

from __future__ import annotations

import secrets
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from procnb.builder.runnable import Runnable
from procnb.engine.snapshot.shape import Shape
from procnb.experiments.blame.blaming import Verdict
from procnb.experiments.experiment import Experiment
from procnb.experiments.experiment_log import Cell
from procnb.inspect.branches import Standing
from procnb.inspect.call_differences import Differences
from procnb.inspect.call_places import CallPlaces
from procnb.inspect.calls import CallLog
from procnb.inspect.causes import Why
from procnb.inspect.conversation import Conversation
from procnb.inspect.evidence import Evidence
from procnb.inspect.live import LiveRun
from procnb.inspect.records import CallRecord, LoadedEntry
from procnb.inspect.stored import StoredThread
from procnb.inspect.turns import Turn
from procnb.render.branch_table import Order
from procnb.render.folds import Address, Folds, StillFolds
from procnb.render.markup import Html
from procnb.render.timing import Bar
from procnb.runtime.run import Run, runs
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Row
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline
from procnb.values.validating import Misfit, Place
from procnb.views.script import Script

_keys: weakref.WeakKeyDictionary[Run, str] = weakref.WeakKeyDictionary()


class Side(NamedTuple):
    """Of a comparison."""

    thread: Thread
    row: Row


class Stop(NamedTuple):
    """An entry, or one of the calls that it records. A call whose step has not ended has no entry."""

    row: Row | None
    call: CallRecord | None = None


@dataclass
class Blamed:
    """A verdict, and the place that is chosen in its chart."""

    verdict: Verdict
    place: int | None = None


@dataclass
class Trial:
    """An experiment, and what is chosen in its grid."""

    experiment: Experiment
    choices: dict[str, str] = field(default_factory=dict)
    marked: list[Cell] = field(default_factory=list)
    is_picking: bool = False  # two cells, to compare them
    label_name: str | None = None  # the last that was given here
    blamed: dict[Cell, Blamed] = field(default_factory=dict)
    drawn: tuple[object, Html] = None, Html()  # the last drawing, after what it showed


@dataclass
class Focus:
    trial: Trial | None = None
    blamed: Blamed | None = None
    process: Runnable | None = None
    newest: Callable[[], Runnable] | None = None  # finds the process that has since taken its place
    timeline: Timeline | None = None  # set only if the view lists threads
    thread: Thread | None = None
    runs: list[Run] = field(default_factory=list)  # the one shown, then those that were forked here or looked at

    branch: str | None = None  # None follows the first run, or else the thread's current branch
    entry: Row | None = None  # None follows the branch's head
    stop: Stop | None = None  # the selected call; `entry` is then the last one before it began
    step: str | None = None
    compared: Side | None = None
    against: Side | None = None  # the other side, if it is not the selected entry
    compared_at: str | None = None  # the id of the call that the comparison marks
    why: Why | None = None
    evidence: list[Evidence] = field(default_factory=list)  # for as many of its causes as have been shown
    loaded: LoadedEntry | None = None  # of `entry`, else of the head

    filters: dict[str, str] = field(default_factory=dict)
    offsets: dict[str, int] = field(default_factory=dict)  # of each paged list; one that is absent finds the selection
    order: Order = field(default_factory=Order)  # of the table of branches
    unfolded: dict[tuple[str, int], None] = field(default_factory=dict)
    unfolded_calls: dict[str, bool] = field(default_factory=dict)  # by entry; "" is for steps that have not ended
    unfolds_calls: bool = False  # of all other entries
    levels: dict[Address, int] = field(default_factory=dict)
    editing: Address | None = None
    cards: dict[str, int] = field(default_factory=dict)  # the place of each open question
    opening: int = 0  # tells this editor from earlier ones
    errors: dict[str, dict[Place, str]] = field(default_factory=dict)  # by where each shows, and then by field
    branch_names: list[str] = field(default_factory=list)
    current_branch: str = "main"
    still: StillFolds | None = None  # set while it is drawn for where no kernel listens
    bars: dict[str, list[Bar]] = field(default_factory=dict)  # of the entries in the chart, by id
    script: Script = field(default_factory=Script)
    calls: CallLog = field(default_factory=CallLog)
    conversation: Conversation = field(default_factory=Conversation)
    turns: list[Turn] = field(default_factory=list)  # of the conversation, as far as it is stored
    has_earlier_turns: bool = False
    standings: dict[str, Standing] = field(default_factory=dict)  # by the id of a branch's last entry
    logs: dict[str, CallLog] = field(default_factory=dict)  # of the threads in the list
    differences: Differences = field(default_factory=Differences)
    places: CallPlaces = field(init=False)

    def __post_init__(self) -> None:
        self.places = CallPlaces(self.calls)

    @property
    def call_id(self) -> str | None:
        return self.stop.call.id if self.stop and self.stop.call else None

    def shows_calls_of(self, row: Row | None) -> bool:
        return self.unfolded_calls.get(row.id if row else "", self.unfolds_calls)

    @property
    def viewed_branch(self) -> str:
        return self.branch or (self.runs[0].branch if self.runs else self.current_branch)

    def family(self) -> list[Run]:
        """This kernel's runs on the thread, as far as they are known."""
        return [*self.runs, *(run for run in runs() if run.thread == self.thread and run not in self.runs)]

    @property
    def run(self) -> Run | None:
        """The run on the branch in view."""
        if self.branch is None and self.runs and LiveRun(self.runs[0]).alive:
            return self.runs[0]
        found = [run for run in self.family() if run.branch == self.viewed_branch]
        return next((run for run in found if LiveRun(run).alive), found[-1] if found else None)

    @property
    def forker(self) -> Run | None:
        """A run whose code a fork can use."""
        return self.run or next(iter(self.family()), None)

    @property
    def shape(self) -> Shape | None:
        run = self.run
        return self.loaded.shape if self.loaded else LiveRun(run).shape if run else None

    def reader(self) -> Reader:
        assert self.thread
        return StoredThread(self.thread).reader

    def folds(self, *, can_edit: bool = False, explains: bool = False) -> Folds:
        return self.still or Folds(self.levels, can_edit, self.editing, self.opening, explains)

    def error_at(self, place: str) -> str | None:
        return str(Misfit(self.errors[place])) if place in self.errors else None


def key_of(run: Run) -> str:
    """Names a run in the page, so that a click meant for one never reaches another."""
    return _keys.setdefault(run, secrets.token_hex(6))


def breaks_at(run: Run, step: str) -> bool:
    """A breakpoint on a sub-process is kept as ones on the steps inside it."""
    return any(f"{path}/".startswith(f"{step}/") for path in run.breakpoints)

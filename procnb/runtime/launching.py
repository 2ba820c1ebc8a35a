"""Bringing a run to life: afresh, from a snapshot, or as a fork; and choosing the branch that it writes to."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from procnb.engine.machine import Machine
from procnb.engine.messages import freeze_event
from procnb.engine.snapshot import loading, reading
from procnb.engine.snapshot.loading import Edits
from procnb.engine.snapshot.public import Snapshot, is_run
from procnb.engine.snapshot.reading import RunInfo, RunState
from procnb.engine.spec import Flow
from procnb.engine.state import Rules, State
from procnb.errors import NotFound, RestoreError, check_name, hint
from procnb.runtime.continuing import Tip, branch_to_continue, last_snapshot
from procnb.runtime.driver import Driver, live
from procnb.runtime.options import Options
from procnb.runtime.recorder import Recorder
from procnb.runtime.step.ctx import read_only_ctx
from procnb.timeline import access
from procnb.timeline.branch_writer import BranchWriter
from procnb.timeline.entry import Entry
from procnb.timeline.index import BranchState, Index
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline
from procnb.values import MISSING, Tree, child_path, tree_of


def breakpoint_steps(flow: Flow, names: list[str]) -> set[str]:
    """The paths that those names stand for. A breakpoint on a sub-process is one on the steps that it begins with."""
    steps, found = dict(flow.walk()), set()
    for name in map(loading.drawn_as, names):
        if name not in steps:
            raise ValueError(f"There is no step {name!r} to break at. {hint(name, steps, 'steps')}")
        if child := steps[name].child:
            first = [f"{name}/{b.step}" for b in child.bindings if b.event in steps[name].required]
            found |= breakpoint_steps(flow, first)
        else:
            found.add(name)
    return found


@dataclass
class Launch:
    flow: Flow
    options: Options
    breakpoints: list[str]
    loop: asyncio.AbstractEventLoop | None = None
    driver: Callable[..., Driver] = Driver
    epoch: str | None = None  # an experiment names its rows' epochs and branches, so that it finds them again

    def start(self, data: Any, edits: Edits, timeline: Any, name: Any, restore: bool) -> Driver:
        if restore and name is None:
            raise ValueError("restore=True needs thread=, the name of the thread to continue.")
        thread = self._thread(timeline, name)
        events = self._events(data)
        if restore:
            given = data is not MISSING or edits or self.flow.initial
            reader = access.reader_of(thread)
            if tip := reader.steadily(lambda: branch_to_continue(reader, (events, edits) if given else None)):
                return self._take_over(thread, tip)
        wanted = thread.current_branch if restore and thread.latest() is None else "main"
        return self._afresh(thread, events, edits, wanted, name is None)

    def open_row(self, thread: Thread, branch: str, data: Any, edits: Edits) -> Driver:
        """For an experiment, which knows that the branch is new."""
        return self._afresh(thread, self._events(data), edits, branch, True)

    def look_at(self, thread: Thread, tip: Tip) -> Driver:
        """A run that has ended as its branch's last entry says. It runs and records nothing."""
        was = RunState(tip.tree)
        writer = access.queue_of(thread).continue_branch(thread.name, tip.branch)
        driver = self._driver(self._restored(tip.tree, Edits(), was.info.epoch), thread, writer, was.info)
        driver.recorder.on = False
        driver.lifecycle.skip_on_terminate()
        with driver.lock:
            status = was.status if was.status in ("completed", "failed") else "stopped"
            driver.begin(driver.machine.end(status, was.failure), None, status)
        return driver

    def go_on(self, thread: Thread, tip: Tip) -> Driver:
        state = self._restored(tip.tree, Edits(), _epoch_on(tip.branch, tip.tree))
        return self._continue(thread, tip.branch, tip.tree, Edits(), state)

    def _events(self, data: Any) -> dict[str, Tree]:
        events = dict(self.flow.initial)
        events["start"] = events.get("start") if data is MISSING else freeze_event(data)
        return events

    def _afresh(self, thread: Thread, events: dict[str, Tree], edits: Edits, branch: str, is_new: bool) -> Driver:
        began = reading.beginning(events, edits.context, edits.states)
        info = RunInfo(self.epoch or _new_epoch(), began=began, given_states=list(edits.states))
        state = loading.fresh(self.flow, self._rules(), edits, info.epoch)
        writer = access.queue_of(thread).open_branch(thread.name, branch, None, takes_over=True, is_new=is_new)
        driver = self._driver(state, thread, writer, info)
        with driver.lock:
            _warn_of_refs(driver, "start()", edits, {child_path("events", key): tree for key, tree in events.items()})
            driver.begin(driver.machine.start(events), "started", "running")
        return driver

    def restore(self, source: object, branch: str | None, edits: Edits, timeline: Any, name: Any) -> Driver:
        if isinstance(source, Snapshot):
            thread = self._thread(timeline, name)
            return self._branch_off(thread, tree_of(source), None, branch or "main", edits)
        if isinstance(source, Thread):
            index = access.reader_of(source).index()  # read once, or another process could move the head in between
            home, on, (at, tree) = source, index.current, _position(source, index)
        elif isinstance(source, Entry):
            on, at, (home, tree) = source.branch, source.id, access.opened(source)
            index = access.reader_of(home).index()
            if not is_run(tree):
                raise RestoreError(f"Entry {at} of thread {home.name!r} holds saved data, not a run. Choose a run's.")
        else:
            raise TypeError(
                f"restore takes a Thread, an Entry or a Snapshot, not {source!r}. Try timeline.thread(name)."
            )
        thread = self._thread(timeline, name, home)
        if thread != home:
            return self._branch_off(thread, tree, None, branch or "main", edits)
        line = index.line(on)
        if branch is not None or line.tip is None or line.tip.id != at or _writers(thread, on):
            is_cut_off = line.tip is not None and line.tip.id == at and not _writers(thread, on)
            return self._branch_off(thread, tree, at, branch or on, edits, is_cut_off)
        return self._continue(thread, line, tree, edits, self._restored(tree, edits, _epoch_on(line, tree)))

    def fork(self, thread: Thread, tree: Tree, at: str | None, branch: str, edits: Edits, mends: str | None) -> Driver:
        """A fork is never held, and leaves the current branch as it is."""
        tree = RunState(tree).taken_up(only_asking=True).tree
        info = RunState(tree).info._replace(epoch=self.epoch or _new_epoch(), forked=True, mends=mends)
        state = loading.restored(self.flow, self._rules(), tree, edits, info.epoch)
        return self._on_new_branch(thread, state, tree, at, branch, edits, info)

    def _branch_off(
        self, thread: Thread, tree: Tree, at: str | None, branch: str, edits: Edits, is_cut_off: bool = False
    ) -> Driver:
        """Work that was cut off keeps its calls. Work that went on after this snapshot is done again, as in a fork."""
        was = RunState(tree)
        tree = was.taken_up(only_asking=not is_cut_off and was.status not in ("failed", "stopped")).tree
        info = RunInfo(_new_epoch(), began=RunState(tree).info.began)
        return self._on_new_branch(thread, self._restored(tree, edits, info.epoch), tree, at, branch, edits, info)

    def _on_new_branch(
        self, thread: Thread, state: State, tree: Tree, at: str | None, branch: str, edits: Edits, info: RunInfo
    ) -> Driver:
        branch = check_name(branch, "A branch's name")
        writer = access.queue_of(thread).open_branch(
            thread.name, branch, at, takes_over=not info.forked, is_new=bool(self.epoch)
        )
        return self._take_up(self._driver(state, thread, writer, info), tree, edits, "edited" if edits else "started")

    def _take_over(self, thread: Thread, tip: Tip) -> Driver:
        """Continue a branch. This kernel's run there is stopped only once its work is known to fit the flow."""
        line, tree, state = tip.branch, tip.tree, None
        for earlier in _writers(thread, line.name):
            with earlier.lock:
                state = self._restored(earlier.now()[0], Edits(), earlier.state.epoch)
                earlier.end("stopped")
            earlier.kick()
        if state:
            reader = access.reader_of(thread)
            line = (index := reader.index()).line(line.name)
            _, tree = last_snapshot(reader, index, line.tip) or (None, tree)
        return self._continue(
            thread, line, tree, Edits(), state or self._restored(tree, Edits(), _epoch_on(line, tree))
        )

    def _continue(self, thread: Thread, line: BranchState, tree: Tree, edits: Edits, state: State) -> Driver:
        """Go on along a branch, whose last snapshot is `tree`."""
        if self.options.checkpoint != "off":
            thread.switch_branch(line.name)
        writer = access.queue_of(thread).continue_branch(thread.name, line)
        driver = self._driver(state, thread, writer, RunState(tree).info._replace(epoch=state.epoch))
        driver.calls.continues = True
        return self._take_up(driver, tree, edits, "edited" if edits else None if line.head else "started")

    def _restored(self, tree: Tree, edits: Edits, epoch: str) -> State:
        state = loading.restored(self.flow, self._rules(), tree, edits, epoch)
        state.held = RunState(tree).held and RunState(tree).status not in ("completed", "failed")
        return state

    def _take_up(self, driver: Driver, tree: Tree, edits: Edits, reason: str | None) -> Driver:
        with driver.lock:
            _warn_of_refs(driver, "The edit", edits, {"inputs": edits.inputs})
            commands = driver.machine.proceed()
            status, was = driver.machine.status, RunState(tree).status
            if reason is None and (status == "failed" or status == "running" != was):
                reason = "started"
            if status == was == "completed":
                driver.lifecycle.skip_on_terminate()
            edited = [f"context.{key}" for key in edits.context] + [f"{path}.state" for path in edits.states]
            edited += [f"{path}.inputs" for path in edits.inputs]
            if reason is None:
                driver.begin(commands, None, was)
            else:  # a failure here is a new one, to be saved and logged
                driver.begin(commands, reason, "running" if status == "failed" else status, edited)
        return driver

    def _rules(self) -> Rules:
        options, breakpoints = self.options, frozenset(breakpoint_steps(self.flow, self.breakpoints))
        guard_ctx = partial(read_only_ctx, resources=options.resources)
        return Rules(guard_ctx, options.max_activations, options.max_concurrency, breakpoints, options.strict)

    def _driver(self, state: State, thread: Thread, writer: BranchWriter, info: RunInfo) -> Driver:
        recorder = Recorder(state, thread, writer, self.options.checkpoint, info)
        return self.driver(Machine(state), recorder, self.options, self.loop)

    def _thread(self, timeline: object, name: object, default: Thread | None = None) -> Thread:
        if isinstance(name, Thread):
            if timeline is not None and not (
                isinstance(timeline, Timeline) and access.queue_of(timeline) is access.queue_of(name)
            ):
                raise ValueError(f"Thread {name.name!r} belongs to another timeline. Pass its name, or drop timeline=.")
            return name.timeline.thread(name.name)
        if timeline is None:
            timeline = default.timeline if default else Timeline()
        if not isinstance(timeline, Timeline):
            raise TypeError(f"timeline must be a Timeline, as in timeline=Timeline('runs.duckdb'); not {timeline!r}.")
        if name is None:
            name = (
                default.name if default else f"{self.flow.name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
            )
        return timeline.thread(check_name(name, "A thread's name"))


def _position(thread: Thread, index: Index) -> tuple[str, Tree]:
    """The id of the thread's position, and the last snapshot at or before it."""
    reader = access.reader_of(thread)
    if index.position is None:
        known = hint(thread.name, thread.timeline.threads(), "threads")
        raise NotFound(f"Thread {thread.name!r} has no entries to restore. {known}")
    if found := last_snapshot(reader, index, index.position):
        return index.position.id, found[1]
    raise RestoreError(
        f"Thread {thread.name!r} holds saved data, not a run, up to its position. Choose a run's thread."
    )


def _new_epoch() -> str:
    return secrets.token_hex(6)


def _epoch_on(line: BranchState, tree: Tree) -> str:
    """Activation ids stay the same along a branch, so that a step can use them to avoid acting twice."""
    return (line.head and RunState(tree).info.epoch) or _new_epoch()


def _writers(thread: Thread, branch: str) -> list[Driver]:
    """This kernel's runs that write to a branch. One whose timeline was closed counts as given up."""
    return [
        driver
        for driver in list(live)
        if driver.recorder.on
        and not driver.state.ended
        and not access.settings_of(driver.recorder.thread.timeline).closed
        if (driver.recorder.thread, driver.recorder.writer.branch) == (thread, branch)
    ]


def _warn_of_refs(driver: Driver, who: str, edits: Edits, more: dict[str, Tree]) -> None:
    parts = {child_path("context", key): tree for key, tree in edits.context.items()} | more
    states = {child_path("states", path): node.state for path, node in driver.state.nodes.items()}
    driver.warn_of_refs(who, parts | states)

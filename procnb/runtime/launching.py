"""Bringing a run to life: afresh, from a snapshot, or as a fork; and choosing the branch that it writes to."""

from __future__ import annotations

import asyncio
import secrets
import time
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

from procnb.engine.machine import Machine
from procnb.engine.snapshot import loading
from procnb.engine.snapshot.loading import Edits
from procnb.engine.snapshot.public import Snapshot
from procnb.engine.spec import Flow
from procnb.engine.state import Rules, State
from procnb.errors import FlowWarning, NotFound, RestoreError, check_name, hint
from procnb.runtime import lifecycle
from procnb.runtime.driver import Driver, live
from procnb.runtime.options import Options
from procnb.runtime.recorder import Recorder
from procnb.timeline.branch_writer import BranchWriter
from procnb.timeline.entry import Entry
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline
from procnb.values import MISSING, Tree, child_path, freeze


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

    def start(self, data: Any, edits: Edits, timeline: Any, name: Any, restore: bool) -> Driver:
        if restore and name is None:
            raise ValueError("restore=True needs thread=, the name of the thread to continue.")
        thread, rules = self._thread(timeline, name), self._rules()  # a bad option must not stop the earlier run
        if restore:
            branch = thread.current_branch
            for earlier in _writers(thread, branch):
                earlier.handle.stop()
            if latest := thread.latest():
                _warn_if_mended_elsewhere(thread, latest)
                return self._continue(latest, branch, None, Edits())
        events = dict(self.flow.initial)
        events["start"] = events.get("start") if data is MISSING else freeze(data)
        state = loading.fresh(self.flow, rules, edits)
        wanted = thread.current_branch if restore else "main"
        driver = self._driver(state, thread, thread._queue.open_branch(thread.name, wanted, None, takes_over=True))
        with driver.lock:
            _warn_of_refs(driver, "start()", edits, {child_path("events", key): tree for key, tree in events.items()})
            driver.begin(driver.machine.start(events), "started", "running")
        return driver

    def restore(self, source: object, branch: str | None, edits: Edits, timeline: Any, name: Any) -> Driver:
        on = None
        if isinstance(source, Thread):
            thread, on, source = source, source.current_branch, source.position
            if source is None:
                known = hint(thread.name, thread.timeline.threads(), "threads")
                raise NotFound(f"Thread {thread.name!r} has no entries to restore. {known}")
        if isinstance(source, Entry):
            home: Thread = source._home
            if name is None and timeline is None:
                return self._continue(source, on or source.branch, branch, edits)
            if home == self._thread(timeline or home.timeline, name or home.name):
                return self._continue(source, on or source.branch, branch, edits, self._thread(timeline, name, home))
            tree, name = _snapshot_tree(source), name or home.name
            timeline = timeline or (None if isinstance(name, Thread) else home.timeline)
        elif isinstance(source, Snapshot):
            tree = source._tree
        else:
            raise TypeError(
                f"restore takes a Thread, an Entry or a Snapshot, not {source!r}. Try timeline.thread(name)."
            )
        return self.fork(self._thread(timeline, name), tree, None, branch or "main", edits, takes_over=True)

    def fork(
        self, thread: Thread, tree: Tree, parent_id: str | None, branch: str, edits: Edits, *, takes_over: bool = False
    ) -> Driver:
        state = loading.restored(self.flow, self._rules(), tree, edits)
        branch = check_name(branch, "A branch's name")
        writer = thread._queue.open_branch(thread.name, branch, parent_id, takes_over=takes_over)
        return self._take_up(self._driver(state, thread, writer), tree, edits, "edited" if edits else "started")

    def _continue(
        self, entry: Entry, on: str, branch: str | None, edits: Edits, thread: Thread | None = None
    ) -> Driver:
        """Go on from an entry: along branch `on` if the entry is its tip and it is free, else on a new branch."""
        thread, tree = thread or entry._home, _snapshot_tree(entry)
        assert thread
        line = thread._reader().index().line(on)
        if branch is not None or line.tip is None or line.tip.id != entry.id or _writers(thread, on):
            return self.fork(thread, tree, entry.id, branch or on, edits, takes_over=True)
        state = loading.restored(self.flow, self._rules(), tree, edits)
        queue = thread._queue
        if self.options.checkpoint != "off":
            thread.switch_branch(on)
        epoch = tree["$run"]["epoch"] if line.head else None
        driver = self._driver(state, thread, BranchWriter(thread.name, queue.encode, queue.pins, on, entry.id), epoch)
        return self._take_up(driver, tree, edits, "edited" if edits else None if line.head else "started")

    def _take_up(self, driver: Driver, tree: Tree, edits: Edits, reason: str | None) -> Driver:
        with driver.lock:
            _warn_of_refs(driver, "The edit", edits, {"inputs": edits.inputs})
            commands = driver.machine.proceed()
            status, was = driver.machine.status, tree["status"]
            if reason is None and (status == "failed" or status == "running" != was):
                reason = "started"
            if status == was == "completed":
                driver.unterminated = iter(())
            edited = [f"context.{key}" for key in edits.context] + [f"{path}.state" for path in edits.states]
            edited += [f"{path}.inputs" for path in edits.inputs]
            if reason is None:
                driver.begin(commands, None, was)
            else:  # a failure here is a new one, to be saved and logged
                driver.begin(commands, reason, "running" if status == "failed" else status, edited)
        return driver

    def _rules(self) -> Rules:
        options, breakpoints = self.options, frozenset(breakpoint_steps(self.flow, self.breakpoints))
        guard_ctx = partial(lifecycle.read_only_ctx, resources=options.resources)
        return Rules(guard_ctx, options.max_activations, options.max_concurrency, breakpoints, options.strict)

    def _driver(self, state: State, thread: Thread, writer: BranchWriter, epoch: str | None = None) -> Driver:
        recorder = Recorder(state, thread, writer, self.options.checkpoint, epoch)
        return Driver(Machine(state), recorder, self.options, self.loop)

    def _thread(self, timeline: object, name: object, default: Thread | None = None) -> Thread:
        if isinstance(name, Thread):
            if timeline is not None and getattr(timeline, "_queue", None) is not name._queue:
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


def _snapshot_tree(entry: Entry) -> Tree:
    if not isinstance(entry.data, Snapshot):
        raise RestoreError(f"Entry {entry.id} of thread {entry.thread!r} holds saved data, not a run. Choose a run's.")
    return entry._tree


def _warn_if_mended_elsewhere(thread: Thread, latest: Entry) -> None:
    if _snapshot_tree(latest)["status"] != "failed":
        return
    index = thread._reader().index()
    after = index.latest.seq if index.latest else 0
    forks = [line for line in index.lines.values() if line.fork and line.fork.branch == index.current]
    if later := [line.name for line in forks if line.head and line.head.seq > after]:
        message = (
            f"restore=True takes up the failure on branch {index.current!r}, though {later[-1]!r} went on since. "
            f"To continue that one, call timeline.thread({thread.name!r}).switch_branch({later[-1]!r}) first."
        )
        warnings.warn_explicit(FlowWarning(message), FlowWarning, f"<thread {thread.name}>", 1)


def _writers(thread: Thread, branch: str) -> list[Driver]:
    """This kernel's runs that write to a branch. One whose timeline was closed counts as given up."""
    return [
        driver
        for driver in list(live)
        if driver.recorder.on and not driver.state.ended and not driver.recorder.thread.timeline._closed
        if (driver.recorder.thread, driver.recorder.writer.branch) == (thread, branch)
    ]


def _warn_of_refs(driver: Driver, who: str, edits: Edits, more: dict[str, Tree]) -> None:
    parts = {child_path("context", key): tree for key, tree in edits.context.items()} | more
    states = {child_path("states", path): node.state for path, node in driver.state.nodes.items()}
    driver.warn_of_refs(who, parts | states)

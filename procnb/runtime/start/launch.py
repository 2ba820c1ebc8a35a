"""Making a live run of a `StartPoint`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from procnb.engine.machine import Machine
from procnb.engine.snapshot import loading
from procnb.engine.snapshot.reading import RunState
from procnb.engine.spec import Flow
from procnb.engine.state import Rules, State
from procnb.runtime.driver import Driver
from procnb.runtime.options import Options
from procnb.runtime.recorder import Recorder
from procnb.runtime.start.breakpoints import breakpoint_steps
from procnb.runtime.start.point import NewBranch, StartPoint
from procnb.runtime.start.tips import along, last_snapshot, writers_of
from procnb.runtime.step.ctx import read_only_ctx
from procnb.timeline import access
from procnb.timeline.branch_writer import BranchWriter
from procnb.values import Tree, child_path


def launch(
    point: StartPoint,
    flow: Flow,
    options: Options,
    breakpoints: Iterable[str] = (),
    loop: asyncio.AbstractEventLoop | None = None,
    make_driver: Callable[..., Driver] = Driver,
) -> Driver:
    """If the point does not fit the flow, this raises before it has changed the thread or stopped any run."""
    guard_ctx, holds = partial(read_only_ctx, resources=options.resources), breakpoint_steps(flow, breakpoints)
    rules = Rules(guard_ctx, options.max_activations, options.max_concurrency, frozenset(holds), options.strict)
    load = partial(_load, flow, rules)
    point, state = _take_over(point, load) if point.takes_over else (point, load(point))
    recorder = Recorder(state, point.thread, _writer(point, options), options.checkpoint, point.info)
    driver = make_driver(Machine(state), recorder, options, loop)
    with driver.lock:
        if point.snapshot is None:
            _send_first_events(driver, point)
        elif point.is_over:
            _show_ending(driver, point)
        else:
            _go_on(driver, point)
    return driver


def _load(flow: Flow, rules: Rules, point: StartPoint) -> State:
    if point.snapshot is None:
        return loading.fresh(flow, rules, point.edits, point.info.epoch)
    state, was = loading.restored(flow, rules, point.snapshot, point.edits, point.info.epoch), RunState(point.snapshot)
    state.held = point.keeps_hold and was.held and was.status not in ("completed", "failed")
    return state


def _take_over(point: StartPoint, load: Callable[[StartPoint], State]) -> tuple[StartPoint, State]:
    """This kernel's run on the branch is stopped only once its work is known to fit the flow."""
    state = None
    for earlier in writers_of(point.thread, point.branch.name):
        with earlier.lock:
            state = load(replace(point, snapshot=earlier.now()[0], info=earlier.recorder.info))
            earlier.end("stopped")
        earlier.kick()
    if state is None:
        return point, load(point)
    reader = access.reader_of(point.thread)
    line = (index := reader.index()).line(point.branch.name)  # stopping has added to it
    _, tree = last_snapshot(reader, index, line.tip) or (None, point.snapshot)
    return along(point.thread, line, tree, epoch=state.epoch), state


def _writer(point: StartPoint, options: Options) -> BranchWriter:
    thread, branch, queue = point.thread, point.branch, access.queue_of(point.thread)
    if isinstance(branch, NewBranch):
        return queue.open_branch(
            thread.name, branch.name, branch.parent, takes_over=branch.is_current, is_new=branch.is_unused
        )
    if options.checkpoint != "off" and not point.is_over:
        thread.switch_branch(branch.name)
    return queue.continue_branch(thread.name, branch)


def _send_first_events(driver: Driver, point: StartPoint) -> None:
    _warn_of_refs(driver, "start()", point, {child_path("events", key): tree for key, tree in point.events.items()})
    driver.begin(driver.machine.start(dict(point.events)), "started", "running")


def _show_ending(driver: Driver, point: StartPoint) -> None:
    was = RunState(point.snapshot)
    status = was.status if was.status in ("completed", "failed") else "stopped"
    driver.recorder.on = False
    driver.lifecycle.skip_on_terminate()
    driver.begin(driver.machine.end(status, was.failure), None, status)


def _go_on(driver: Driver, point: StartPoint) -> None:
    branch, edits, was = point.branch, point.edits, RunState(point.snapshot).status
    driver.calls.continues = not isinstance(branch, NewBranch)
    _warn_of_refs(driver, "The edit", point, {"inputs": edits.inputs})
    commands = driver.machine.proceed()
    status = driver.machine.status
    if status == was == "completed":
        driver.lifecycle.skip_on_terminate()
    is_saved = not (isinstance(branch, NewBranch) or branch.head is None or edits)
    if is_saved and status != "failed" and (status != "running" or was == "running"):
        driver.begin(commands, None, was)
        return
    edited = [f"context.{key}" for key in edits.context] + [f"{path}.state" for path in edits.states]
    edited += [f"{path}.inputs" for path in edits.inputs]
    # A failure here is a new one, to be saved and logged.
    driver.begin(commands, "edited" if edits else "started", "running" if status == "failed" else status, edited)


def _warn_of_refs(driver: Driver, who: str, point: StartPoint, more: dict[str, Tree]) -> None:
    parts = {child_path("context", key): tree for key, tree in point.edits.context.items()} | more
    states = {child_path("states", path): node.state for path, node in driver.state.nodes.items()}
    driver.warn_of_refs(who, parts | states)

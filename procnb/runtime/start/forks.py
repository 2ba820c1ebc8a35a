"""The start points of `fork` and `rerun`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from procnb.engine.snapshot.loading import Edits, drawn_as
from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.reading import RunState
from procnb.engine.spec import Flow
from procnb.errors import InvalidState, RestoreError, check_name, hint
from procnb.runtime.driver import Driver
from procnb.runtime.start.point import NewBranch, StartPoint, new_epoch
from procnb.timeline.index import ref_of
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Row, Span
from procnb.timeline.thread import Thread
from procnb.values import Tree, freeze, same


def fork_point(
    thread: Thread,
    tree: Tree,
    parent: str | None,
    branch: str,
    edits: Edits,
    *,
    mends: str | None = None,
    epoch: str | None = None,
) -> StartPoint:
    """A fork is never held, and leaves the current branch as it is.

    An experiment gives the `epoch`, so that it finds the row again, and knows that the branch's name is free.
    """
    was = RunState(tree).taken_up(only_asking=True)
    info = was.info._replace(epoch=epoch or new_epoch(), forked=True, mends=mends)
    if edits.inputs:  # new inputs make new work, which owes nothing to a call of the old
        info = info._replace(rewind=None)
    new = NewBranch(check_name(branch, "A branch's name"), parent, is_current=False, is_unused=epoch is not None)
    return StartPoint(thread, new, info, was.tree, edits=edits, keeps_hold=False)


def rerun_point(
    driver: Driver, flow: Flow, step: str | None, at: str | None, inputs: Mapping[str, Any], branch: str | None
) -> StartPoint:
    """A fork from just before the step last ran, up to entry `at`."""
    step, tree, parent, earlier = _rewind(driver, flow, step, at, bool(inputs))
    edits = _edited_inputs(flow, step, inputs, earlier)
    mends = driver.recorder.writer.branch if driver.status == "failed" else None
    return fork_point(driver.recorder.thread, tree, parent, branch or f"rerun-{step}", edits, mends=mends)


def moment(driver: Driver, at: str | None) -> tuple[Tree, str | None]:
    """The snapshot of an entry, or else of now, and the entry that a fork from it descends from."""
    if at is None:
        return driver.now()
    reader = driver.recorder.reader()
    tree = reader.tree(reader.row(at))
    if not is_run(tree):
        raise RestoreError(f"Entry {at} holds saved data, not a run. Choose one from run.history().")
    return tree, at


def _rewind(
    driver: Driver, flow: Flow, step: str | None, at: str | None, new_inputs: bool
) -> tuple[str, Tree, str | None, Tree]:
    """The step (by default the last to fail), the snapshot from just before it last ran up to entry `at`, that
    snapshot's entry, and the step's inputs if an earlier rerun edited them after that entry."""
    steps = dict(flow.walk())
    if step is not None and drawn_as(step) not in steps:
        raise ValueError(f"There is no step {step!r} to run again. {hint(step, steps, 'steps')}")
    if step is not None and steps[drawn_as(step)].child:
        inner = next(path for path in steps if path.startswith(f"{drawn_as(step)}/"))
        raise ValueError(f"{step!r} is a sub-process. Name a step inside it, such as {inner!r}.")
    tree, last_id = moment(driver, at)
    edited: Tree = {}
    now = RunState(tree)
    failed, at_work = now.error and now.error.step, now.steps_at_work
    if failed and step in (None, failed) and not _is_failed_attempt(driver, last_id):
        step = str(failed)  # a failed run's last snapshot still holds the work that failed
        tree = now.taken_up().tree
    elif step in at_work and step != failed and not at:
        tree = (now.taken_up() if now.status in ("failed", "stopped") else now.from_scratch(str(step))).tree
    else:
        if last_id is None:
            raise InvalidState("This run has no entries to go back to. Start it with checkpoint='step'.")
        reader = driver.recorder.reader()
        spans = reader.index().lineage(ref_of(reader.row(last_id)))
        step, last = _last_attempt(reader, spans, step)
        # A failure is taken up where it happened, so that no answer or finished item is asked for again.
        # New inputs void a step's earlier attempts and answers, but only those items of a map that they change.
        mapped = drawn_as(step) in steps and steps[drawn_as(step)].map
        first = (
            last if last.outcome == "failed" and (mapped or not new_inputs) else _first_of_visit(reader, spans, last)
        )
        row, latest = _parent(reader, first), _parent(reader, last)
        tree, last_id = reader.tree(row), row.id
        if latest.id != row.id:
            inputs = RunState(reader.tree(latest)).inputs_of(step)
            edited = {} if same(inputs, RunState(tree).inputs_of(step)) else inputs
        before = RunState(tree).taken_up(only_asking=True)
        if last.outcome == "failed":
            tree = before.taken_up(step, own_fault=_was_own_fault(reader, last)).tree
        else:
            tree = before.from_scratch(step).tree
    assert step
    return step, RunState(tree).with_fresh_attempts(step), last_id, edited


def _edited_inputs(flow: Flow, step: str, inputs: Mapping[str, Any], earlier: Tree) -> Edits:
    spec = dict(flow.walk()).get(drawn_as(step))
    for slot in inputs:
        if spec and slot not in spec.slots:
            raise ValueError(f"Step {step!r} has no slot {slot!r}. {hint(slot, spec.slots, 'slots')}")
    edits = earlier | {slot: freeze(value) for slot, value in inputs.items()}
    return Edits(inputs={step: edits} if edits else {})


def _was_own_fault(reader: Reader, failed: Row) -> bool:
    [row] = reader.rows(seqs=[failed.seq], heavy=True)
    attempts = reader.record(row).get("activations", ())
    return any(one.get("own_fault", True) for one in attempts if (one["step"], one["status"]) == (row.step, "failed"))


def _is_failed_attempt(driver: Driver, entry_id: str | None) -> bool:
    """Whether the entry holds just a failure. That of a guard or transform comes with another step's commit."""
    return entry_id is not None and driver.recorder.reader().row(entry_id).outcome == "failed"


def _last_attempt(reader: Reader, spans: list[Span], step: str | None) -> tuple[str, Row]:
    """The step, which by default is the last to fail, and the entry that records its last attempt."""
    found = _last(reader, spans, step)
    if found is None and step is None:
        raise InvalidState("No step has failed in this run. Name the one to run again, as in run.rerun('draft').")
    if found is None:
        raise InvalidState(
            f"No entry of this run records an activation of {step!r}. Either it has not run, its entries were "
            "pruned, or the run was not started with checkpoint='step'. run.history() shows what there is."
        )
    assert found.step
    return found.step, found


def _parent(reader: Reader, row: Row) -> Row:
    parent = None if row.parent_id is None else reader.row(row.parent_id)
    if parent and parent.reason is None and parent.version == row.version - 1 and not is_run(reader.tree(parent)):
        return _parent(reader, parent._replace(step=row.step))  # `thread.save` put it there
    if parent is None or parent.version != row.version - 1:  # lineage steps over gaps
        raise InvalidState(
            f"The entries before {row.step!r} ran were pruned, so it cannot be run again from there. "
            "To repeat the earlier steps too, use run.fork(at=...) with an id from run.history()."
        )
    return parent


def _last(reader: Reader, spans: list[Span], step: str | None) -> Row | None:
    offset = 0
    # `each/fry` stands for `each[3]/fry` too, which only the rows themselves show.
    narrow = {"status": "failed"} if step is None else {"within": step.partition("/")[0]}
    while rows := reader.rows(spans=spans, newest_first=True, limit=500, offset=offset, **narrow):
        for row in rows:
            wanted = row.outcome == "failed" if step is None else step in (row.step, drawn_as(row.step or ""))
            if wanted and row.outcome:
                return row
        offset += len(rows)
    return None


def _first_of_visit(reader: Reader, spans: list[Span], last: Row) -> Row:
    """One visit has an entry for each retry, resume and map item."""
    visit, first, offset, size = None, last, 0, 8
    while rows := reader.rows(spans=spans, step=last.step, newest_first=True, limit=size, offset=offset, heavy=True):
        for row in rows:
            for activation in reader.record(row).get("activations", ()):
                if activation["step"] == last.step:
                    visit = visit or activation["visit"]
                    if activation["visit"] != visit:
                        return first
                    first = row
        offset, size = offset + size, size * 4
    return first

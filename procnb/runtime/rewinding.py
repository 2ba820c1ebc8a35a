"""Finding the entry just before a step's last activation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from procnb.engine.loading import Edits, drawn_as
from procnb.engine.spec import Flow
from procnb.errors import InvalidState, hint
from procnb.runtime.driver import Driver
from procnb.timeline.index import mark_of
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Row, Span
from procnb.values import Tree, freeze


def rewind(driver: Driver, flow: Flow, step: str | None) -> tuple[str, Tree, str | None]:
    """The step (by default the last to fail), the snapshot from just before it ran, and that snapshot's entry."""
    steps = dict(flow.walk())
    if step is not None and drawn_as(step) not in steps:
        raise ValueError(f"There is no step {step!r} to run again. {hint(step, steps, 'steps')}")
    if step is not None and steps[drawn_as(step)].child:
        inner = next(path for path in steps if path.startswith(f"{drawn_as(step)}/"))
        raise ValueError(f"{step!r} is a sub-process. Name a step inside it, such as {inner!r}.")
    tree, last_id = driver.now()
    failed = tree["error"] and tree["error"]["step"]
    at_work = [job["step"] for job in tree["$work"].values() if job.get("phase") in ("ready", "running")]
    if failed and step in (None, failed) and driver.recorder.policy != "step":
        step = failed  # a failed run's last snapshot still holds the work that failed
    elif step is None or step == failed or step not in at_work:
        if last_id is None:
            raise InvalidState("This run has no entries to go back to. Start it with checkpoint='step'.")
        reader = driver.recorder.reader()
        step, row = _before_last_activation(reader, last_id, step)
        tree, last_id = reader.tree(row), row.id
    assert step
    return step, _with_fresh_attempts(tree, step), last_id


def edited_inputs(flow: Flow, step: str, inputs: Mapping[str, Any]) -> Edits:
    spec = dict(flow.walk()).get(drawn_as(step))
    for slot in inputs:
        if spec and slot not in spec.slots:
            raise ValueError(f"Step {step!r} has no slot {slot!r}. {hint(slot, spec.slots, 'slots')}")
    return Edits(inputs={step: {slot: freeze(value) for slot, value in inputs.items()}} if inputs else {})


def _before_last_activation(reader: Reader, last_id: str, step: str | None) -> tuple[str, Row]:
    """Among the ancestors of entry `last_id`: the step, which by default is the last to fail, and that entry."""
    spans = reader.index().lineage(mark_of(reader.row(last_id)))
    found = _last(reader, spans, step)
    if found is None and step is None:
        raise InvalidState("No step has failed in this run. Name the one to run again, as in run.rerun('draft').")
    if found is None:
        raise InvalidState(
            f"No entry of this run records an activation of {step!r}. Either it has not run, its entries were "
            "pruned, or the run was not started with checkpoint='step'. run.history() shows what there is."
        )
    assert found.step
    first = found if found.outcome == "failed" else _first_of_visit(reader, spans, found)
    if first.parent_id is None:
        raise InvalidState(f"The entries before {found.step!r} ran were pruned, so it cannot be run again from there.")
    return found.step, reader.row(first.parent_id)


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


def _with_fresh_attempts(tree: Tree, step: str) -> Tree:
    """The snapshot, with the step's retries given back and its backoff waived."""
    work = dict(tree["$work"])
    for id, job in work.items():
        if job["step"] == step and "attempt" in job:
            kept = {key: item for key, item in job.items() if key not in ("attempt", "due")}
            work[id] = kept | {"phase": "ready"}
    return tree | {"$work": work}

"""Maps: one visit is a batch, and each item is a job, or an instance of a sub-process."""

from __future__ import annotations

from collections import deque
from itertools import filterfalse

from procnb.engine import routing
from procnb.engine.commands import Ended, Made
from procnb.engine.messages import failure_of
from procnb.engine.state import State
from procnb.engine.work import Batch, Job, Scope
from procnb.values import MISSING, Tree, thaw


def items_of(batch: Batch) -> list[Tree] | None:
    given = batch.inputs.get(batch.node.spec.map, [])
    if type(given) is dict and given.get("$") == "tuple":
        given = given["items"]
    return given if type(given) is list else None


def begin(state: State, batch: Batch) -> None:
    """Work out the items that are left, and queue them."""
    node = batch.node
    items = items_of(batch)
    if items is None:
        given = type(thaw(batch.inputs[node.spec.map])).__name__
        error = TypeError(
            f"Step {node.path!r} maps over {node.spec.map!r}, which needs a list or tuple, not a {given}. "
            "Convert it first, with list(...) or transform=list on the binding."
        )
        _fail(state, batch, error)
        return
    batch.items = items
    started = {job.index for job in batch.jobs.values()} | batch.results.keys()
    batch.todo = deque(() if batch.abandoned else filterfalse(started.__contains__, range(len(items))))
    go_on(state, batch)


def has_room(batch: Batch) -> bool:
    limit = batch.node.spec.max_concurrency
    return bool(batch.todo) and (limit is None or len(batch.jobs) - batch.asking < limit)


def item_job(batch: Batch, index: int) -> Job:
    inputs = batch.inputs | {batch.node.spec.map: batch.items[index]}
    return Job(batch.node, batch.origin, inputs, batch, index, carryover=batch.carryover)


def next_item(state: State, batch: Batch) -> Job:
    job = item_job(batch, batch.todo.popleft())
    state.add(job)
    batch.jobs[job.id] = job
    return job


def start_instance(state: State, job: Job) -> None:
    node, batch = job.node, job.batch
    assert batch and job.index is not None
    try:
        scope = state.instantiate(node, job.index, node.visits + 1, {})
    except BaseException as error:
        state.forget(node.inner.pop())
        _fail(state, batch, error)
        return
    state.commands += [Made(inner, "state", inner.state) for inner in scope.walk() if inner.spec.init]
    scope.item = job
    state.move(job, "instance")
    state.drained.append(scope)  # in case nothing takes the item
    origin = job.origin.entering(state.new_id())
    for event, data in job.inputs.items():
        routing.route(state, scope, event, data, None, origin, False)


def end_instance(state: State, scope: Scope) -> None:
    """An instance has nothing left to do: its output is the item's result."""
    job = scope.item
    assert job and job.batch
    if job.answer is MISSING and state.closed_by is None:
        message = (
            f"{scope.prefix[:-1]} ended without emitting its output {job.node.spec.output!r}. "
            "Make every path through the sub-process emit it."
        )
        if job.node.spec.errors != "collect":
            _fail(state, job.batch, RuntimeError(message))
            return
        job.answer = failure_of(job.node.path, RuntimeError(message), job.inputs)
    routing.close_instance(state, scope, "its instance ended")
    if job.answer is not MISSING:
        job.node.count += 1
        state.dirty_nodes[job.node.path] = None
    end_item(state, job, job.answer)


def end_item(state: State, job: Job, result: Tree) -> None:
    """An item is over. With no result, the map will never be done, so it starts no more."""
    batch = job.batch
    assert batch and job.index is not None
    routing.release(state, job)
    if result is MISSING:
        batch.abandoned = True
        batch.todo.clear()
    else:
        batch.results[job.index] = result
        if batch.saved:
            batch.unsaved.append(job.index)
    state.dirty_work[batch.id] = batch
    go_on(state, batch)


def go_on(state: State, batch: Batch) -> None:
    if batch.todo or batch.jobs:
        state.feed(batch)
        return
    node = batch.node
    routing.release(state, batch)
    if not batch.abandoned:
        results = [batch.results[index] for index in range(len(batch.items))]
        node.failed = False
        routing.emit_result(state, node, results, batch.origin)


def _fail(state: State, batch: Batch, error: BaseException) -> None:
    failure = failure_of(batch.node.path, error, batch.inputs)
    state.commands.append(Ended(batch.node, None, "failed", None, failure))
    routing.fail(state, batch.node, failure, batch.origin, batch)

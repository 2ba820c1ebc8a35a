"""The end of an attempt: a commit, a retry, or an error."""

from __future__ import annotations

from procnb.engine import maps, routing
from procnb.engine.commands import Ended, Made
from procnb.engine.context import tree_of
from procnb.engine.messages import Outcome, failure_of
from procnb.engine.state import State
from procnb.engine.work import Job, Timer, Value
from procnb.errors import ContextConflict
from procnb.values import MISSING, Tree, child_path


def commit(state: State, job: Job, outcome: Outcome) -> None:
    node = job.node
    if outcome.writes:
        try:
            _write_context(state, job, outcome)
        except BaseException as error:
            fail_attempt(state, job, failure_of(node.path, error, job.inputs))
            return
    if outcome.state is not MISSING:
        node.state = outcome.state
    node.failed = False
    state.dirty_nodes[node.path] = None
    paused = outcome.kind == "paused"
    state.commands.append(Ended(node, job, "paused" if paused else "done", outcome.value))
    state.move(job, "ready", pause=None)  # no longer running, in case one of its events ends the run
    if not paused:
        node.count += 1
    for event, data, kind, delay in outcome.events:
        if delay is None:
            routing.emit_own(state, node, event, data, kind, job.wave)
        elif state.closed_by is None and job.id in state.work:
            state.add(Timer(node, job.wave, event, data, kind, state.now + delay))
    if job.id not in state.work:
        return  # one of its events failed the map that it is part of
    if paused:
        _pause(state, job, outcome.value)
    elif outcome.kind == "terminated":
        _terminate(state, job, outcome.value)
    elif job.batch:
        maps.end_item(state, job, outcome.value)
    else:
        if outcome.value is not None and state.closed_by is None:
            state.result = outcome.value
        routing.emit(state, node, node.spec.done, outcome.value, "internal", job.wave)
        if job.id in state.work:
            routing.release(state, job)


def _write_context(state: State, job: Job, outcome: Outcome) -> None:
    path = job.node.path
    conflicts = state.context.conflicts(outcome.writes, job.since)
    if conflicts and state.rules.strict:
        raise _conflict(*next(iter(conflicts.items())), path)
    state.context.commit(outcome.writes, path)
    if state.context.reducers:
        for key in {key: None for op, key, _ in outcome.writes if op == "merge"}:
            state.commands.append(Made(job.node, child_path("context", key), tree_of(state.context.held.get(key))))
    for key in conflicts:
        state.warn(("conflict", key, job.node.drawn_as), _conflict(key, conflicts[key], path))


def _conflict(key: str, earlier: str, later: str) -> ContextConflict:
    return ContextConflict(
        f"Steps {earlier!r} and {later!r} both wrote ctx[{key!r}] while they overlapped, and the later, {later!r}, "
        "overwrites it. Use ctx.append, ctx.merge with a reducer, or separate keys."
    )


def _pause(state: State, job: Job, pause: Tree) -> None:
    if state.closed_by is not None:
        _abandon(state, job)
        return
    job.answer, job.attempt = MISSING, 1
    state.move(job, "paused", pause=pause, due=None if pause["timeout"] is None else state.now + pause["timeout"])
    if job.batch:
        state.feed(job.batch)


def _abandon(state: State, job: Job) -> None:
    if job.batch:
        maps.end_item(state, job, MISSING)
    else:
        routing.release(state, job)


def _terminate(state: State, job: Job, value: Tree) -> None:
    node, scope = job.node, job.node.scope
    if scope.owner is None:
        if state.closed_by is None:
            state.closed_by, state.result = node.path, value
        for asking in [job, *state.pauses.values()]:
            _abandon(state, asking)
        routing.discard(state, [work for work in state.work.values() if type(work) is Timer], "")
        return
    if scope.owner.spec.output == node.spec.done:
        routing.give_output(state, scope, value, job.wave)
    own = [w for inner in scope.walk() for w in inner.work.values() if w.wave[: scope.depth] <= job.wave]
    left = [w for w in own if not (type(w) is Value and w.slot in w.node.spec.keep and w.taken)]
    routing.discard(state, left, "its sub-process terminated")


def fail_attempt(state: State, job: Job, failure: Tree) -> None:
    spec = job.node.spec
    retrying = job.attempt <= spec.retries
    state.commands.append(Ended(job.node, job, "retrying" if retrying else "failed", None, failure))
    if retrying:
        state.move(job, "backoff", due=state.now + spec.backoff * 2 ** min(job.attempt - 1, 60))
        job.attempt += 1
    else:
        state.move(job, "ready")
        job.attempt = 1
        routing.fail(state, job.node, failure, job.wave, job.batch or job)

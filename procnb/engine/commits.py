"""The end of an attempt: a commit, a retry, or an error."""

from __future__ import annotations

from procnb.engine import asking, maps, routing
from procnb.engine.commands import Ended, Made
from procnb.engine.context import tree_of
from procnb.engine.messages import Outcome, failure_of
from procnb.engine.origins import Origin
from procnb.engine.state import State
from procnb.engine.work import Ask, Carryover, Job, Timer, Value
from procnb.values import MISSING, Tree, child_path


def commit(state: State, job: Job, outcome: Outcome) -> None:
    node, job.live = job.node, False
    if job.phase == "asking":
        state.close_asks(job)
    if outcome.writes:
        try:
            _write_context(state, job, outcome)
        except BaseException as error:
            if fail_attempt(state, job, failure_of(node.path, error, job.inputs)) and outcome.tallies:
                count_calls(state, outcome.tallies)
            return
    if outcome.tallies:
        count_calls(state, outcome.tallies)
    if outcome.state is not MISSING:
        node.state = outcome.state
    node.failed = False
    state.dirty_nodes[node.path] = None
    paused = outcome.kind == "paused"
    state.commands.append(Ended(node, job, "paused" if paused else "done", outcome.value))
    state.move(job, "ready", pause=None)  # no longer running, in case one of its events ends the run
    if not paused:
        node.count += 1
    taken, ways = False, _ways_out(state, job, outcome) if state.root.flow.has_joins else ()
    for event, data, kind, delay in outcome.events:
        origin = _leaving(job, event, ways) if ways else job.origin
        if delay is None:
            taken |= routing.emit_own(state, node, event, data, kind, origin)
        elif state.closed_by is None and job.id in state.work:
            state.add(Timer(node, origin, event, data, kind, state.now + delay))
    if job.id not in state.work:
        return  # one of its events failed the map that it is part of
    if paused:
        _pause(state, job, outcome.value)
    elif outcome.kind == "terminated":
        _terminate(state, job, outcome.value)
    elif job.batch:
        maps.end_item(state, job, outcome.value)
    else:
        origin = _leaving(job, node.spec.done, ways) if ways else job.origin
        routing.emit_result(state, node, outcome.value, origin, taken)
        if job.id in state.work:
            routing.release(state, job)


def _ways_out(state: State, job: Job, outcome: Outcome) -> tuple[str, ...]:
    """The events of this activation. Even one with only `.done` is a pass, if the step's next may emit more."""
    spec = job.node.spec
    if not (outcome.events or spec.takes_ctx or state.root.flow.binds_named_events):  # a tool may emit for its step
        return ()
    return tuple(dict.fromkeys([*(event[0] for event in outcome.events), *(() if job.batch else (spec.done,))]))


def _leaving(job: Job, event: str, ways: tuple[str, ...]) -> Origin:
    return job.origin.through(job.node.drawn_as, job.id, event, ways)


def count_calls(state: State, tallies: dict[str, int]) -> None:
    state.tallies |= tallies
    state.new_tallies |= tallies


def _write_context(state: State, job: Job, outcome: Outcome) -> None:
    context, path = state.context, job.node.path
    overwritten = context.overwrites(outcome.writes, path, job.since) if job.since != context.tick else {}
    if overwritten and state.rules.strict:
        raise next(iter(overwritten.values()))
    context.commit(outcome.writes, path, job.since)
    if context.reducers:
        for key in {write.key: None for write in outcome.writes if write.op == "merge"}:
            state.commands.append(Made(job.node, child_path("context", key), tree_of(context.held.get(key))))
    for key, warning in overwritten.items():
        state.warn(("conflict", key, job.node.drawn_as), warning)


def _pause(state: State, job: Job, pause: Tree) -> None:
    if state.closed_by is not None:
        asking.abandon(state, job)
        return
    job.answer, job.attempt, job.carryover = MISSING, 1, Carryover()
    state.move(job, "paused", pause=pause, due=None if pause["timeout"] is None else state.now + pause["timeout"])
    if job.batch:
        state.feed(job.batch)


def _terminate(state: State, job: Job, value: Tree) -> None:
    node, scope = job.node, job.node.scope
    if scope.owner is None:
        if state.closed_by is None:
            state.closed_by, state.result = node.path, value
        for waiting in dict.fromkeys(
            [job, *(one.job if isinstance(one, Ask) else one for one in state.pauses.values())]
        ):
            asking.abandon(state, waiting)
        routing.discard(state, [work for work in state.work.values() if type(work) is Timer], "")
        return
    if scope.owner.spec.output == node.spec.done:
        routing.give_output(state, scope, value, job.origin)
    own = [w for inner in scope.walk() for w in inner.work.values() if w.origin.wave[: scope.depth] <= job.origin.wave]
    left = [w for w in own if not (type(w) is Value and w.slot in w.node.spec.keep and w.taken)]
    routing.discard(state, left, "its sub-process terminated")


def fail_attempt(state: State, job: Job, failure: Tree, *, own_fault: bool = False) -> bool:
    """Returns whether the activation is over and the flow goes on without it.

    `own_fault` says that the step's own code raised, perhaps at a bad answer, so a retry makes its calls afresh.
    """
    spec, job.live, kept = job.node.spec, False, job.carryover
    state.close_asks(job)
    retrying = job.attempt <= spec.retries
    # After its last attempt a step is mended by hand, and so may its tools be. Its model calls still stand.
    job.carryover = kept._replace(
        model_round=kept.model_round + (retrying and own_fault), tool_round=kept.tool_round + own_fault
    )
    state.commands.append(Ended(job.node, job, "retrying" if retrying else "failed", None, failure))
    if retrying:
        state.move(job, "backoff", due=state.now + spec.backoff * 2 ** min(job.attempt - 1, 60))
        job.attempt += 1
        return False
    state.move(job, "ready")
    if job.batch and spec.errors == "collect":
        maps.end_item(state, job, failure)
        return True
    job.attempt = 1
    return routing.fail(state, job.node, failure, job.origin, job.batch or job)

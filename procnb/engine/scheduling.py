"""Starting what is ready, oldest first, and telling when nothing is."""

from __future__ import annotations

from procnb.engine import endings, maps, routing, slots
from procnb.engine.commands import Ended, Start
from procnb.engine.messages import failure_of
from procnb.engine.pairing import UnclearPairing
from procnb.engine.state import State, Status
from procnb.engine.work import Ask, Batch, Job, Node
from procnb.values import Tree


def schedule(state: State) -> None:
    ready, limit = state.ready, state.rules.max_concurrency
    while not state.ended:
        if state.drained:
            scope = state.drained.pop()
            if scope.item and not scope.live:
                maps.end_instance(state, scope)
            continue
        if state.answered:
            job = state.answered.popleft()
            if job.id in state.work:
                _start(state, job)
            continue
        if not ready or state.blockers or (limit is not None and state.phases["running"] >= limit):
            break
        head = ready[0]
        if isinstance(head, Node):
            ready.popleft()
            head.queued = False
            _open_visit(state, head)
            if head.scope.instance:
                state.count_live(head, -1)
        elif head.id not in state.work or (type(head) is Batch and not maps.has_room(head)):
            ready.popleft()
            if isinstance(head, Batch):
                head.queued = False
        elif _debugger_allows(state, head):
            if isinstance(head, Job):
                ready.popleft()
                _start(state, head)
            else:
                _start(state, maps.next_item(state, head))
        else:
            break
    if not state.ended and not state.phases["running"] and not ready:
        endings.come_to_rest(state)


def _debugger_allows(state: State, work: Job | Batch) -> bool:
    visit = work.batch if type(work) is Job and work.batch else work
    if not visit.cleared:
        visit.cleared = True
        if work.node.drawn_as in state.breakpoints:
            state.held = True
    if not state.held or work.node.spec.child:
        return True
    if not state.advances:
        return False
    state.advances -= 1
    return True


def _start(state: State, job: Job) -> None:
    if job.node.spec.child:
        maps.start_instance(state, job)
        return
    job.since = state.context.tick
    state.move(job, "running")
    state.commands.append(Start(job))


def _open_visit(state: State, node: Node) -> None:
    """If the step can activate, take its inputs and put the new work at the head of the queue."""
    if node.busy or node.path == state.closed_by:
        return
    try:
        values = slots.choose(state, node)
    except slots.GuardError as raised:
        failure = failure_of(node.path, raised.error, slots.inputs_of(raised.values))
        state.commands.append(Ended(node, None, "failed", None, failure))
        if not blows_fuse(state, node) and routing.fail(state, node, failure, slots.origin_of(raised.values)):
            slots.take(state, [value for value in raised.values if value.id in state.work])
            state.wake(node)
        return
    except UnclearPairing as unclear:  # no handler could settle it, and the values must stay for a rerun
        failure = failure_of(node.path, RuntimeError(str(unclear)), slots.inputs_of(unclear.values))
        node.failed, state.dirty_nodes[node.path] = True, None
        state.end("failed", failure | {"traceback": ""})  # none of the user's code raised it
        return
    if values is None or blows_fuse(state, node):
        return
    inputs: Tree = slots.inputs_of(values)
    if state.edited_inputs:
        inputs |= state.edited_inputs.pop(node.path, {})
    origin = slots.origin_of(values)
    slots.take(state, values)
    if not node.spec.map:
        job = node.busy = Job(node, origin, inputs)
        state.add(job)
        state.ready.appendleft(job)
        return
    work = node.busy = Batch(node, origin, inputs)
    state.add(work)
    while node.inner:
        state.forget(node.inner.pop())
    work.queued = True
    state.ready.appendleft(work)
    maps.begin(state, work)


def blows_fuse(state: State, node: Node) -> bool:
    # Each instance has a count of its own: a whole map is one activation, yet a loop inside it must end.
    scope, limit = node.scope.instance or state.root, state.rules.max_activations
    scope.activations += 1
    if limit is None or scope.activations <= limit:
        return False
    message = (
        f"Over max_activations={limit} without outside input; {node.path!r} was next. "
        "End the loop, or start with a higher max_activations."
    )
    state.end("failed", failure_of(None, RuntimeError(message)))
    return True


def _is_blocked_by_a_pause(state: State) -> bool:
    """Or by an `on_resume` that has gone on to ask."""
    return any((work.job if isinstance(work, Ask) else work).id in state.blockers for work in state.pauses.values())


def status_of(state: State) -> Status:
    if state.ended:
        return state.ended
    if state.phases["running"]:
        return "running"
    if state.held or (state.blockers and state.pauses and _is_blocked_by_a_pause(state)):
        return "paused"
    if state.ready or state.phases["backoff"]:
        return "running"
    if state.pauses:
        return "paused"
    return "idle" if state.root.flow.externals else "running"

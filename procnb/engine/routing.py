"""Where events and errors go: through bindings, into and out of sub-processes, or to the end of the run."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

from procnb.engine import slots
from procnb.engine.commands import Emitted, Ended, Made
from procnb.engine.messages import failure_of
from procnb.engine.origins import Origin, event_fork
from procnb.engine.spec import Binding
from procnb.engine.state import Ending, State
from procnb.engine.work import Batch, Job, Node, Scope, Undelivered, Value, Work
from procnb.errors import FlowWarning
from procnb.values import MISSING, Tree, child_path, freeze, thaw


def emit(state: State, node: Node, event: str, data: Tree, kind: str, origin: Origin, id: str | None = None) -> bool:
    """Route an event in its step's scope and, if public, outwards. Returns whether anything took it."""
    id = id or state.new_event_id()
    state.commands.append(Emitted(id, event, data, node.path, kind))
    if state.closed_by is not None:
        return True
    if kind != "error" and node.scope.owner is None and event not in node.scope.flow.routes:
        return False  # as for most `.done` events
    taken, origin = False, Origin(origin.wave, origin.forks, (id,))
    while True:
        scope = node.scope
        bound = event in scope.flow.routes
        if (bound or kind == "error") and event != node.spec.done and (node.drawn_as, event) not in state.emitted:
            state.emitted[node.drawn_as, event] = None
            state.looping.clear()
        if bound:
            taken |= route(state, scope, event, data, node.spec.name, origin, kind == "error")
        if scope.owner is None:
            return taken
        if event == scope.owner.spec.output:
            give_output(state, scope, data, origin)
            taken = True
        if kind != "public":
            return taken
        node, origin = scope.owner, origin.at_depth(scope.depth - 1)


def emit_result(state: State, node: Node, value: Tree, origin: Origin, taken: bool = False) -> None:
    """Emit a step's `.done`. `taken` tells whether anything took one of the activation's own events."""
    id, counts = state.new_event_id(), value is not None and state.closed_by is None
    if counts:
        state.result = value
    taken |= emit(state, node, node.spec.done, value, "internal", origin, id)
    if counts and state.root.flow.can_leave_values:
        state.ending = state.ending._replace(event=id) if taken else Ending(id, value, state.last_id)


def emit_own(state: State, node: Node, event: str, data: Tree, kind: str, origin: Origin) -> bool:
    """Route an event that the step's code named, and so may have misspelt."""
    taken = emit(state, node, event, data, kind, origin)
    if (node.drawn_as, event) not in state.seen:
        state.seen.add((node.drawn_as, event))
        _first_seen(state, node, event, taken)
    return taken


def _first_seen(state: State, node: Node, event: str, taken: bool) -> None:
    if taken:
        if event not in node.spec.emits:
            state.edges.append([node.drawn_as, event])
        return
    family = re.sub(r"\d", "", event)  # "page1" is no misspelling of "page2"
    bound = [name for name in node.scope.flow.routes if re.sub(r"\d", "", name) != family and "." not in name]
    if event not in node.scope.flow.routes and (close := difflib.get_close_matches(event, bound, 1, 0.8)):
        message = f"Step {node.path!r} emitted {event!r}, which nothing is bound to. Did you mean {close[0]!r}?"
        state.warn(event, FlowWarning(message))


def give_output(state: State, scope: Scope, data: Tree, origin: Origin) -> None:
    owner = scope.owner
    assert owner
    if scope is not scope.instance:
        owner.count += 1
        owner.failed = False
        state.dirty_nodes[owner.path] = None
        emit(state, owner, owner.spec.done, data, "internal", origin.at_depth(scope.depth - 1))
    elif scope.item and scope.item.answer is MISSING:
        scope.item.answer = data
        state.dirty_work[scope.item.id] = scope.item


def route(
    state: State,
    scope: Scope,
    event: str,
    data: Tree,
    source: str | None,
    origin: Origin,
    error: bool,
    sent: bool = False,
) -> bool:
    """Deliver an event to its bindings in one scope. Returns whether there was one."""
    bindings = scope.flow.routes.get(event, [])
    if len(bindings) > 1 and state.root.flow.has_joins:
        for binding, own in (ways := _fan_out(state, scope, bindings, source, origin)):
            deliver(state, scope, binding, data, source, own, error, sent)
        return bool(ways)
    taken = False
    for binding in bindings:
        if binding.source is None or binding.source == source:
            taken = True
            deliver(state, scope, binding, data, source, origin, error, sent)
    return taken


def _fan_out(
    state: State, scope: Scope, bindings: list[Binding], source: str | None, origin: Origin
) -> list[tuple[Binding, Origin]]:
    """The bindings that an event reaches, each with the origin of its value.

    To a binding with a `source`, the same name from another step is another event, so each source has its own fork.
    """
    reached = [binding for binding in bindings if binding.source in (None, source)]
    open_to_all = [binding for binding in reached if binding.source is None]
    forks = {None: open_to_all} | ({source: reached} if len(reached) > len(open_to_all) else {})
    id, origins = state.new_id(), {binding.way: origin for binding in reached}
    for by, members in forks.items():
        fork, ways = event_fork(scope.drawn_prefix, bindings[0].event, by), tuple(one.way for one in members)
        for way in ways if len(ways) > 1 else ():
            origins[way] = origins[way].through(fork, id, way, ways)
    return [(binding, origins[binding.way]) for binding in reached]


def deliver(
    state: State,
    scope: Scope,
    binding: Binding,
    data: Tree,
    source: str | None,
    origin: Origin,
    error: bool,
    sent: bool,
) -> None:
    if scope.instance and scope.instance.item is None:
        return  # an earlier delivery of this event failed the map
    node = scope.nodes[binding.step]
    try:
        value = data
        if binding.transform:
            value = freeze(binding.transform(thaw(data)))
            state.commands.append(Made(node, child_path("inputs", binding.slot), value))
        if node.spec.child is None or node.spec.map:
            slots.put(state, Value(node, origin, binding.slot, value, sent))
            return
    except BaseException as raised:
        failure = failure_of(node.path, raised, {binding.slot: data})
        state.commands.append(Ended(node, None, "failed", None, failure))
        if error:  # routing this one too could go round for ever
            state.end("failed", failure)
        if error or not fail(state, node, failure, origin):
            state.add(Undelivered(node, origin, binding.slot, binding.event, source, data))
        return
    route(state, node.inner[0], binding.slot, value, None, origin.entering(state.new_id()), error, sent)


def _catches(node: Node) -> bool:
    return _is_bound(node) or node.scope.flow.handler not in (None, node.spec.name)


def _is_bound(node: Node) -> bool:
    return any(b.source in (None, node.spec.name) for b in node.scope.flow.routes.get(node.spec.failed, ()))


def _collects(scope: Scope) -> bool:
    return scope.item is not None and scope.item.node.spec.errors == "collect"


def _up_to_catcher(node: Node) -> list[Node]:
    """The step and the sub-processes around it, as far as the first that catches its error, or else the outermost."""
    chain = [node]
    while not _catches(chain[-1]) and chain[-1].scope.owner and not _collects(chain[-1].scope):
        chain.append(chain[-1].scope.owner)
    return chain


def fail(state: State, node: Node, failure: Tree, origin: Origin, lost: Work | None = None) -> bool:
    """Hand an error to the nearest binding or handler and discard `lost`; or fail the run and keep everything.

    Returns whether the error was handled.
    """
    chain = _up_to_catcher(node)
    for link in chain:
        link.failed = True
        state.dirty_nodes[link.path] = None
    catcher = chain[-1]
    if not _catches(catcher) and _collects(catcher.scope) and (item := catcher.scope.item):
        item.answer, state.dirty_work[item.id] = failure, item
        discard(state, [work for inner in catcher.scope.walk() for work in inner.work.values()], "its instance failed")
        state.drained.append(catcher.scope)
        return True
    if not _catches(catcher):
        state.commands.append(Emitted(state.new_event_id(), catcher.spec.failed, failure, catcher.path, "error"))
        state.end("failed", failure)
        return False
    maps = [link.busy for link in chain[1:] if link.busy]
    discard(state, [work for work in (lost, *maps) if work], "its step failed")
    scope, origin = catcher.scope, origin.at_depth(catcher.scope.depth)
    state.handled[catcher] = None
    id = state.new_event_id()
    emit(state, catcher, catcher.spec.failed, failure, "error", origin, id)
    if state.closed_by is not None:
        message = f"Step {node.path!r} failed after Terminate, so no handler ran: {thaw(failure['reason'])}"
        state.warn(message, FlowWarning(message))
    elif not _is_bound(catcher):
        handler = scope.flow.steps[scope.flow.handler or ""]
        binding = Binding(catcher.spec.failed, handler.name, handler.main_slot or "")
        deliver(state, scope, binding, failure, catcher.spec.name, origin._replace(events=(id,)), True, False)
    return True


def discard(state: State, works: Iterable[Work], why: str) -> None:
    """Give up pieces of work and everything under them."""
    for work in list(works):
        if work.id not in state.work:
            continue
        if type(work) is Value:
            slots.drop(state, work, why)
            state.wake(work.node)
            continue
        if type(work) is Batch:
            for scope in work.node.inner:
                close_instance(state, scope, why)
            discard(state, work.jobs.values(), why)
        elif type(work) is Job:
            state.cancel(work)
            state.close_asks(work)
        release(state, work)


def close_instance(state: State, scope: Scope, why: str) -> None:
    if scope.item:
        scope.item = None
        discard(state, [work for node in scope.walk() for work in node.work.values()], why)


def release(state: State, work: Work) -> None:
    """Take finished work off the books, and free its step for the next visit."""
    node = work.node
    if node.busy is work:
        node.busy = None
        node.visits += 1
        state.dirty_nodes[node.path] = None
        state.wake(node)
    elif type(work) is Job and work.batch:
        del work.batch.jobs[work.id]
    state.remove(work)

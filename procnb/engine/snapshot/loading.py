"""A machine's state from nothing, or from a snapshot tree under the flow's current code."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache

from procnb.engine import asking, maps, routing, slots
from procnb.engine.snapshot.saving import carryover_of, origin_of
from procnb.engine.spec import Binding, Flow
from procnb.engine.state import Ending, Rules, State
from procnb.engine.work import Ask, Batch, Job, Node, Scope, Timer, Value
from procnb.errors import RestoreError, hint
from procnb.values import MISSING, Tree, child_path, same, unrestorable

_ITEM = re.compile(r"\[\d+\](?=/)")


@dataclass(frozen=True)
class Edits:
    """Frozen values to start or continue with, by context key or step path."""

    context: dict[str, Tree] = field(default_factory=dict)
    states: dict[str, Tree] = field(default_factory=dict)
    inputs: dict[str, Tree] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.context or self.states or self.inputs)


@lru_cache(maxsize=2**15)  # each redraw of a mapped sub-process asks for every step of every instance
def drawn_as(path: str) -> str:
    """`each[0]/fry` is drawn as `each/fry`."""
    return _ITEM.sub("", path) if "/" in path else path


def fresh(flow: Flow, rules: Rules, edits: Edits, epoch: str = "") -> State:
    state = State(flow, rules, epoch=epoch)
    state.context.fill(edits.context)
    state.populate(state.root, edits.states)
    _check_edited_states(state, edits)
    return state


def restored(flow: Flow, rules: Rules, tree: Tree, edits: Edits, epoch: str = "") -> State:
    """Raises RestoreError if the flow has no place for some pending work, or a value cannot be rebuilt."""
    state = State(flow, rules, epoch=epoch)
    # A step that had no state then, and has been given a state= or init since, starts from that.
    given = set(flow.stateful).difference(tree.get("$stateful", flow.stateful))
    states = {path: saved["state"] for path, saved in tree["step_states"].items()}
    states = {path: s for path, s in states.items() if s is not None or drawn_as(path) not in given} | edits.states
    state.context.fill(tree["context"] | edits.context)
    state.populate(state.root, states)
    instances = _restore_nodes(state, tree, states)
    _check_edited_states(state, edits)
    state.result, state.last_id = tree["result"], tree["$about"]["last_id"]
    state.tallies = dict(tree.get("$tallies", {}))
    state.ending = Ending(**tree.get("$ending", {}))
    if not (tree["status"] == "completed" and flow.externals):
        state.closed_by = tree["$closed_by"]
    state.edited_inputs = dict(edits.inputs)
    state.edges = list(tree["$edges"])
    state.seen = {(step, event) for step, event in state.edges}
    state.emitted = dict.fromkeys(map(tuple, tree.get("$emitted", state.edges)))

    works = sorted((int(id), saved) for id, saved in tree["$work"].items())
    works = [(id, saved) for id, saved in works if not saved.get("taken") or _still_kept(state, saved)]
    for _, saved in works:
        _check_place(state, saved)
    # Jobs first: they were taken up before any value that still waits.
    void: dict[int, set[int]] = {}
    stale: list[Ask] = []
    for id, saved in works:
        if saved["kind"] in ("batch", "job", "timer"):
            _restore_work(state, id, saved, instances, void)
    for id, saved in works:
        if saved["kind"] == "ask" and isinstance(job := state.work.get(saved["job"]), Job):
            state.add(ask := Ask(job.node, job.origin, job, saved["key"], saved["pause"], saved.get("due"), id=id))
            stale += [ask] * bool(edits)
    for ask in stale:  # an edit may change the question, so the step runs again to put it
        asking.close(state, ask)
    for work in list(state.work.values()):
        if isinstance(work, Batch) and work.id in state.work:
            maps.begin(state, work)
    for id, saved in works:
        if saved["kind"] in ("value", "undelivered"):
            # A guard may have said no because of the very thing that is edited, so it is asked again.
            _restore_value(state, id, saved | {"rejected": False} if edits.context or edits.states else saved)
    _check_values(state)
    return state


def _restore_nodes(state: State, tree: Tree, states: dict[str, Tree]) -> dict[str, Scope]:
    """Counts, and the instances of mapped sub-processes, outermost first."""
    instances: dict[str, Scope] = {}
    open_maps = {saved["step"] for saved in tree["$work"].values() if saved["kind"] == "batch"}
    for path in sorted(tree["step_states"], key=lambda path: path.count("/")):
        item = re.fullmatch(r"(.*)\[(\d+)\]/[^/]*", path, re.DOTALL)
        owner = item and state.nodes.get(item[1])
        if item and owner and owner.spec.child and owner.spec.map and f"{item[1]}[{item[2]}]" not in instances:
            visit = owner.visits + (owner.path in open_maps)
            instances[f"{item[1]}[{item[2]}]"] = state.instantiate(owner, int(item[2]), visit, states)
        if node := state.nodes.get(path):
            node.count = tree["step_states"][path]["activation_count"]
            node.visits, node.failed = tree["$visits"][path]
    return instances


def _check_edited_states(state: State, edits: Edits) -> None:
    for path in edits.states:
        if path not in state.nodes:
            raise ValueError(f"states= names {path!r}, which is not a step. {hint(path, state.nodes, 'steps')}")
        if state.nodes[path].spec.map or state.nodes[path].spec.child:
            raise ValueError(f"states= names {path!r}, but a mapped step or sub-process has no private state.")


def _still_kept(state: State, saved: Tree) -> bool:
    return saved["step"] in state.nodes and saved["slot"] in state.nodes[saved["step"]].spec.keep


def _check_place(state: State, saved: Tree) -> None:
    path, kind = saved["step"], saved["kind"]
    node = state.nodes.get(path)
    if node is None:
        raise RestoreError(
            f"The snapshot has work pending for step {path!r}, which this flow lacks. "
            f"{hint(path, state.nodes, 'steps')} Add the step again, or restore an entry with no work for it."
        )
    spec = node.spec
    mapped = kind == "batch" or "batch" in saved
    if kind in ("job", "batch") and (mapped != bool(spec.map) or (spec.child and not spec.map)):
        raise RestoreError(f"Step {path!r} was at work, and has changed between plain, mapped and sub-process since.")
    if spec.child and not spec.map and kind == "value":
        raise RestoreError(f"The snapshot has a value waiting for step {path!r}, which is now a sub-process.")
    if "slot" in saved and saved["slot"] not in spec.slots:
        raise RestoreError(
            f"The snapshot has a value for slot {saved['slot']!r} of step {path!r}, which no longer has that slot. "
            f"{hint(saved['slot'], spec.slots, 'slots')}"
        )


def _inputs(state: State, node: Node, saved: Tree) -> Tree:
    inputs = saved["inputs"] | state.edited_inputs.pop(node.path, {})
    missing = [slot for slot in node.spec.required if slot not in inputs]
    gone = [slot for slot in inputs if slot not in node.spec.slots]
    if len(missing) == len(gone) == 1:  # the parameter was renamed
        inputs[missing[0]] = inputs.pop(gone[0])
    elif missing:
        raise RestoreError(
            f"Step {node.path!r} now needs {missing[0]!r}, which it did not have when it was at work. "
            f"Give that parameter a default, or use run.rerun({node.path!r}, inputs={{{missing[0]!r}: ...}})."
        )
    return inputs


def _edited_items(batch: Batch, saved: Tree) -> set[int]:
    """The items whose saved result or progress came from inputs that have been edited since."""
    before = Batch(batch.node, batch.origin, saved["inputs"])
    before.items = maps.items_of(before) or []
    return {
        index
        for index in range(len(before.items))
        if index >= len(batch.items)
        or not same(maps.item_job(before, index).inputs, maps.item_job(batch, index).inputs)
    }


def _restore_work(state: State, id: int, saved: Tree, instances: dict[str, Scope], void: dict[int, set[int]]) -> None:
    """`void` collects, for each map, the items that must start afresh."""
    node, origin = state.nodes[saved["step"]], origin_of(saved)
    if saved["kind"] == "timer":
        state.add(Timer(node, origin, saved["event"], saved["data"], saved["type"], saved["due"], id=id))
        return
    if saved["kind"] == "batch":
        edited = node.path in state.edited_inputs
        batch = node.busy = Batch(node, origin, _inputs(state, node, saved), id=id, abandoned=saved["abandoned"])
        batch.items, batch.carryover = maps.items_of(batch) or [], carryover_of(saved)
        if edited:
            void[id] = _edited_items(batch, saved)
        batch.results = {int(i): result for i, result in saved["results"].items() if int(i) not in void.get(id, ())}
        state.add(batch)
        return
    if isinstance(node.busy, Batch):
        if saved["index"] in void.get(node.busy.id, ()):
            return
        job = node.busy.jobs[id] = maps.item_job(node.busy, saved["index"])
    else:
        job = node.busy = Job(node, origin, _inputs(state, node, saved))
    job.id, job.phase = id, "ready" if saved["phase"] == "running" else saved["phase"]
    job.attempt, job.due, job.resumes = saved.get("attempt", 1), saved.get("due"), saved.get("resumes", 0)
    job.carryover = carryover_of(saved)
    if not same(job.inputs, saved.get("inputs", job.inputs)):  # an approval of the old inputs is none of the new
        job.carryover = job.carryover._replace(answers={})
    job.pause, job.answer = saved.get("pause"), saved.get("answer", MISSING)
    state.add(job)
    if job.phase == "ready":
        state.queue(job)
    elif job.phase == "instance":
        scope = instances.get(f"{node.path}[{job.index}]")
        if scope is None:
            raise RestoreError(f"Step {node.path!r} was at work as a sub-process, and is no longer one.")
        scope.item = job
        state.drained.append(scope)


def _restore_value(state: State, id: int, saved: Tree) -> None:
    node, origin = state.nodes[saved["step"]], origin_of(saved)
    if saved["kind"] == "undelivered":
        plain = Binding(saved["event"], node.spec.name, saved["slot"])
        routes = node.scope.flow.routes.get(plain.event, ())
        fits = (
            b for b in routes if (b.step, b.slot) == (plain.step, plain.slot) and b.source in (None, saved["source"])
        )
        routing.deliver(state, node.scope, next(fits, plain), saved["data"], saved["source"], origin, False, False)
        return
    flags = (saved.get(flag, False) for flag in ("sent", "rejected", "taken"))
    value = Value(node, origin, saved["slot"], saved["data"], *flags, id=id)
    value.rejected &= node.spec.can_activate is not None and saved.get("guard") == node.spec.guard_version
    slots.put(state, value)


def _check_values(state: State) -> None:
    needed = [(child_path("context", key), value) for key, value in state.context.held.items()]
    needed += [(f"the state of step {path!r}: state", node.state) for path, node in state.nodes.items()]
    for work in state.work.values():
        where = f"the work pending for step {work.node.path!r}: "
        needed += [(where + part, getattr(work, part, None)) for part in ("inputs", "data", "answer")]
        if isinstance(work, (Job, Ask)) and work.pause:
            needed.append((where + "pause.data", work.pause["data"]))
        elif isinstance(work, Batch):
            needed.append((where + "results", list(work.results.values())))
    for path, tree in needed:
        for where, placeholder in unrestorable(tree, path):
            raise RestoreError(
                f"Cannot restore {where}, a {placeholder.type}, because {placeholder.reason}. "
                "A context key or a state can also be replaced, with context= or states=."
            )

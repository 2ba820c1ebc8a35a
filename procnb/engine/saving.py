"""The machine's state as a snapshot tree: whole, or as the changes since the last checkpoint."""

from __future__ import annotations

from typing import Any

from procnb.engine.context import Log, tree_of
from procnb.engine.state import State
from procnb.engine.work import Batch, Job, Node, Timer, Undelivered, Value, Work
from procnb.values import MISSING, Change, Tree, changes

LISTED_ITEMS = 500  # a larger map implies its running items, so that no entry takes long to make


def implies_running(saved: Tree) -> bool:
    """Whether saved work is a map with running items that the snapshot may not list."""
    return bool(saved["kind"] == "batch" and saved["size"] > LISTED_ITEMS and not saved["abandoned"])


def _is_listed(work: Work) -> bool:
    """A restore starts every item that has no result, so one that is on its first try needs no record."""
    if type(work) is not Job or work.batch is None or len(work.batch.items) <= LISTED_ITEMS:
        return True
    return work.phase != "running" or work.attempt > 1 or work.pause is not None or work.batch.abandoned


def whole(state: State, status: str, about: dict[str, Any]) -> Tree:
    """`about` holds what the machine does not know: the time, the reason, and the like."""
    return {
        "$": "snapshot",
        "process_name": state.root.flow.name,
        "status": status,
        "context": {key: tree_of(held) for key, held in state.context.held.items()},
        "step_states": {path: _step_state(node) for path, node in state.nodes.items()},
        "result": state.result,
        "error": state.error,
        "$about": about,
        "$closed_by": state.closed_by,
        "$stateful": state.root.flow.stateful,
        "$edges": list(state.edges),
        "$visits": {path: [node.visits, node.failed] for path, node in state.nodes.items()},
        "$work": {str(id): _work(work) for id, work in state.work.items() if _is_listed(work)},
    }


def _step_state(node: Node) -> Tree:
    return {"state": node.state, "activation_count": node.count}


def _work(work: Work) -> Tree:
    tree: dict[str, Tree] = {"step": work.node.path}
    if isinstance(work, Job):
        tree["kind"] = "job"
        tree["phase"] = work.phase
        tree |= {"batch": work.batch.id, "index": work.index} if work.batch else {"inputs": work.inputs}
        if work.attempt > 1:
            tree["attempt"] = work.attempt
        if work.due is not None:
            tree["due"] = work.due
        if work.pause is not None:
            tree |= {"pause": work.pause, "resumes": work.resumes}
        if work.answer is not MISSING:
            tree["answer"] = work.answer
    elif isinstance(work, Value):
        tree |= {"kind": "value", "slot": work.slot, "data": work.data}
        tree |= {flag: True for flag in ("sent", "rejected", "taken") if getattr(work, flag)}
        if work.rejected:
            tree["guard"] = work.node.spec.guard_version
    elif isinstance(work, Batch):
        results = {str(index): result for index, result in work.results.items()}
        tree |= {"kind": "batch", "inputs": work.inputs, "size": len(work.items), "results": results}
        tree["abandoned"] = work.abandoned
    elif isinstance(work, Timer):
        tree |= {"kind": "timer", "event": work.event, "data": work.data, "type": work.type, "due": work.due}
    elif isinstance(work, Undelivered):
        tree |= {"kind": "undelivered", "slot": work.slot, "event": work.event, "source": work.source}
        tree["data"] = work.data
    if work.wave:
        tree["wave"] = list(work.wave)
    return tree


class Journal:
    """Remembers the last checkpoint, so that the next costs only as much as has changed."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._context: dict[str, Tree | Log] = {}
        self._steps: dict[str, Tree] = {}
        self._rest: dict[str, Tree] = {}
        self._edges = 0

    def changes(self, status: str, about: dict[str, Any]) -> tuple[list[Change], list[str]]:
        """The changes since the last call, and the names of the context keys and states among them."""
        state = self._state
        found: list[Change] = [["set", ["$about"], about]]
        named = self._context_changes(found) + self._step_changes(found)
        rest = {"status": status, "result": state.result, "error": state.error, "$closed_by": state.closed_by}
        for key, value in rest.items():
            if value is not self._rest.get(key, MISSING):
                found.append(["set", [key], value])
        self._rest = rest
        if len(state.edges) > self._edges:
            found.append(["append", ["$edges"], state.edges[self._edges :]])
            self._edges = len(state.edges)
        for id, work in state.dirty_work.items():
            path = ["$work", str(id)]
            if id not in state.work or not _is_listed(work):
                if work.saved:
                    found.append(["del", path])
                work.saved = False
            elif isinstance(work, Batch) and work.saved:
                found += [["set", [*path, "results", str(i)], work.results[i]] for i in work.unsaved]
                if work.abandoned:
                    found.append(["set", [*path, "abandoned"], True])
                work.unsaved.clear()
            else:
                found.append(["set", path, _work(work)])
                work.saved = True
        state.dirty_work.clear()
        return found, named

    def _context_changes(self, found: list[Change]) -> list[str]:
        context, named = self._state.context, []
        for key in context.dirty:
            path, count = ["context", key], len(found)
            old, new = self._context.pop(key, MISSING), context.held.get(key, MISSING)
            if new is not MISSING:
                self._context[key] = new
                if type(old) is Log and type(new) is Log and old.items is new.items:
                    found.append(["append", path, new.items[old.size : new.size]])
                else:
                    found += changes(tree_of(old), tree_of(new), path)
            elif old is not MISSING:
                found.append(["del", path])
            if len(found) > count:
                named.append(f"context.{key}")
        context.dirty.clear()
        return named

    def _step_changes(self, found: list[Change]) -> list[str]:
        state, named = self._state, []
        for path in state.dirty_nodes:
            old, node = self._steps.pop(path, MISSING), state.nodes.get(path)
            if node is None:
                if old is not MISSING:
                    found += [["del", ["step_states", path]], ["del", ["$visits", path]]]
                continue
            self._steps[path] = node.state
            found.append(["set", ["$visits", path], [node.visits, node.failed]])
            if old is MISSING:
                found.append(["set", ["step_states", path], _step_state(node)])
                continue
            found.append(["set", ["step_states", path, "activation_count"], node.count])
            if edits := changes(old, node.state, ["step_states", path, "state"]):
                found += edits
                named.append(f"{path}.state")
        state.dirty_nodes.clear()
        return named

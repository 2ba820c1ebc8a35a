"""The machine's state as a snapshot tree: whole, or as the changes since the last checkpoint."""

from __future__ import annotations

from typing import Any

from procnb.engine.context import Log, tree_of
from procnb.engine.snapshot.saving import work_tree
from procnb.engine.state import Ending, State
from procnb.engine.work import Batch, Node, Work
from procnb.values import MISSING, Change, Tree, changes


class Journal:
    """It keeps a tree for each step and piece of work, and remakes only those that have changed.

    So a checkpoint costs what has changed, however much the run holds.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._steps: dict[str, Tree] = {}
        self._visits: dict[str, Tree] = {}
        self._work: dict[str, Tree] = {}
        self._results: dict[str, dict[str, Tree]] = {}  # what the maps in `_work` have gained since their trees
        # As of the last checkpoint:
        self._context: dict[str, Tree | Log] = {}
        self._rest: dict[str, Tree] = {}
        self._edges = self._emitted = 0
        self._ending: Ending | None = None
        # Since then, by step path or work id: what it was (None if it was not), and the changes from that.
        self._before: dict[str | int, Tree] = {}
        self._changes: dict[str | int, list[Change]] = {}
        self._named: dict[str, str] = {}

    def _catch_up(self) -> None:
        state = self._state
        for path in state.dirty_nodes:
            self._step_changed(path, state.nodes.get(path))
        state.dirty_nodes.clear()
        for work in state.dirty_work.values():
            self._work_changed(work)
        state.dirty_work.clear()

    def whole(self, status: str, about: dict[str, Any]) -> Tree:
        """`about` holds what the machine does not know: the time, the reason, and the like."""
        self._catch_up()
        while self._results:
            key, more = self._results.popitem()
            self._work[key] = self._work[key] | {"results": self._work[key]["results"] | more}
        state = self._state
        return {
            "$": "snapshot",
            "process_name": state.root.flow.name,
            "status": status,
            "context": {key: tree_of(held) for key, held in state.context.held.items()},
            "step_states": self._steps.copy(),
            "result": state.result,
            "error": state.error,
            "$about": about,
            "$closed_by": state.closed_by,
            "$tallies": state.tallies.copy(),
            "$held": state.held,
            "$ending": state.ending._asdict(),
            "$stateful": state.root.flow.stateful,
            "$edges": list(state.edges),
            "$emitted": list(map(list, state.emitted)),
            "$visits": self._visits.copy(),
            "$work": self._work.copy(),
        }

    def changes(self, status: str, about: dict[str, Any]) -> tuple[list[Change], list[str]]:
        """The changes since the last call, and the names of the context keys and states among them."""
        self._catch_up()
        state = self._state
        found: list[Change] = [["set", ["$about"], about]]
        named = [*self._context_changes(found), *self._named.values()]
        rest = {"status": status, "result": state.result, "error": state.error, "$closed_by": state.closed_by}
        if state.new_tallies:
            found += [["set", ["$tallies", key], count] for key, count in state.new_tallies.items()]
            state.new_tallies.clear()
        rest["$held"] = state.held
        if state.ending is not self._ending:
            found += changes(self._ending and self._ending._asdict(), state.ending._asdict(), ["$ending"])
            self._ending = state.ending
        for key, value in rest.items():
            if value is not self._rest.get(key, MISSING):
                found.append(["set", [key], value])
        self._rest = rest
        if len(state.edges) > self._edges:
            found.append(["append", ["$edges"], state.edges[self._edges :]])
            self._edges = len(state.edges)
        if len(state.emitted) > self._emitted:
            found.append(["set", ["$emitted"], list(map(list, state.emitted))])  # an older format has none to extend
            self._emitted = len(state.emitted)
        for group in self._changes.values():
            found += group
        self._before, self._changes, self._named = {}, {}, {}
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

    def _step_changed(self, path: str, node: Node | None) -> None:
        old = self._before.setdefault(path, self._steps.get(path))
        self._named.pop(path, None)
        if node is None:
            self._steps.pop(path, None)
            self._visits.pop(path, None)
            self._gone(path, [["del", ["step_states", path]], ["del", ["$visits", path]]])
            return
        new = self._steps[path] = {"state": node.state, "activation_count": node.count}
        visits = self._visits[path] = [node.visits, node.failed]
        found = self._changes[path] = [["set", ["$visits", path], visits]]
        if old is None:
            found.append(["set", ["step_states", path], new])
            return
        found.append(["set", ["step_states", path, "activation_count"], node.count])
        if edits := changes(old["state"], node.state, ["step_states", path, "state"]):
            found += edits
            self._named[path] = f"{path}.state"

    def _work_changed(self, work: Work) -> None:
        id, key = work.id, str(work.id)
        self._before.setdefault(id, self._work.get(key))
        if id not in self._state.work:
            work.saved = False
            self._work.pop(key, None)
            self._results.pop(key, None)
            self._gone(id, [["del", ["$work", key]]])
        elif type(work) is Batch and work.saved:
            found, results = self._changes.setdefault(id, []), self._results.setdefault(key, {})
            for index in work.unsaved:
                results[str(index)] = work.results[index]
                found.append(["set", ["$work", key, "results", str(index)], work.results[index]])
            work.unsaved.clear()
            if work.abandoned and not self._work[key]["abandoned"]:
                self._work[key] = self._work[key] | {"abandoned": True}
                found.append(["set", ["$work", key, "abandoned"], True])
        else:
            work.saved = True
            tree = self._work[key] = work_tree(work)
            self._changes[id] = [["set", ["$work", key], tree]]

    def _gone(self, key: str | int, removal: list[Change]) -> None:
        if self._before[key] is None:
            del self._before[key]
            self._changes.pop(key, None)
        else:
            self._changes[key] = removal

"""What each node of a graph shows of a snapshot."""

from __future__ import annotations

from typing import NamedTuple

from procnb.engine.snapshot.loading import drawn_as
from procnb.engine.snapshot.saving import implies_running
from procnb.render.markup import GLYPHS
from procnb.values import Tree


class NodeStatus(NamedTuple):
    state: str  # waiting, running, paused, done or failed
    text: str
    filled: list[str]  # slots that hold a value


def marks_of(tree: Tree) -> dict[str, NodeStatus]:
    """By the path that each step is drawn as. A mapped sub-process may have tens of thousands of steps and jobs."""
    drawn = {path: drawn_as(path) for path in tree["step_states"]}
    counts = dict.fromkeys(drawn.values(), 0)
    for path, saved in tree["step_states"].items():
        counts[drawn[path]] += saved["activation_count"]
    failed = {drawn[path] for path, visits in tree["$visits"].items() if visits[1]}
    phases: dict[str, set[str]] = {}
    progress: dict[str, str] = {}
    filled: dict[str, dict[str, None]] = {}
    jobs = set()
    for work in tree["$work"].values():
        path, kind = drawn[work["step"]], work["kind"]
        if kind == "job":
            jobs.add((path, work["phase"]))
        elif kind == "value":
            filled.setdefault(path, {})[work["slot"]] = None
        elif kind == "batch":
            progress[path] = f"{len(work['results'])}/{work['size']}"
            phases.setdefault(path, set()).add("ready")
            if implies_running(work) and tree["status"] == "running":
                jobs.add((path, "running"))
    for path, phase in jobs:
        while path:  # a sub-process shows what its steps do
            phases.setdefault(path, set()).add(phase)
            path = path.rpartition("/")[0]
    ran = {path[:end] for path, count in counts.items() if count for end, c in enumerate(f"{path}/") if c == "/"}
    marks = {}
    for path, count in counts.items():
        state, word = _state(phases.get(path, set()), tree["status"], path in failed, path in ran)
        amount = progress.get(path) or (f"×{count}" if count else "")
        if path in progress and word in ("failed", "stopped"):
            word += " at"
        marks[path] = NodeStatus(state, f"{GLYPHS[state]} {word} {amount}".rstrip(), list(filled.get(path, ())))
    return marks


def _state(phases: set[str], status: str, failed: bool, ran: bool) -> tuple[str, str]:
    if status in ("failed", "stopped") and phases:
        return ("failed", "failed") if failed else ("waiting", "stopped")
    if "running" in phases:
        return "running", "running"
    if "paused" in phases:
        return "paused", "paused"
    if "backoff" in phases:
        return "running", "retrying"
    if phases:
        return "waiting", "next"
    return ("failed", "failed") if failed else ("done", "done") if ran else ("waiting", "waiting")

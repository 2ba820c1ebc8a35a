"""What each node of a graph shows of a snapshot."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from procnb.engine.loading import drawn_as
from procnb.engine.saving import implies_running
from procnb.render.markup import GLYPHS
from procnb.values import Tree


class Mark(NamedTuple):
    state: str  # waiting, running, paused, done or failed
    text: str
    filled: list[str]  # slots that hold a value


def marks_of(tree: Tree) -> dict[str, Mark]:
    """By the path that each step is drawn as."""
    counts: Counter[str] = Counter()
    failed = set()
    for path, saved in tree["step_states"].items():
        counts[drawn := drawn_as(path)] += saved["activation_count"]
        if tree["$visits"][path][1]:
            failed.add(drawn)
    phases: dict[str, set[str]] = {}
    progress: dict[str, str] = {}
    filled: dict[str, dict[str, None]] = {}
    for work in tree["$work"].values():
        path = drawn_as(work["step"])
        if work["kind"] == "value":
            filled.setdefault(path, {})[work["slot"]] = None
        elif work["kind"] == "batch":
            progress[path] = f"{len(work['results'])}/{work['size']}"
            phases.setdefault(path, set()).add("ready")
        if work["kind"] == "job" or (implies_running(work) and tree["status"] == "running"):
            while path:  # a sub-process shows what its steps do
                phases.setdefault(path, set()).add(work.get("phase", "running"))
                path = path.rpartition("/")[0]
    ran = {path[:end] for path, count in counts.items() if count for end, c in enumerate(f"{path}/") if c == "/"}
    marks = {}
    for path, count in counts.items():
        state, word = _state(phases.get(path, set()), tree["status"], path in failed, path in ran)
        amount = progress.get(path) or (f"×{count}" if count else "")
        if path in progress and word in ("failed", "stopped"):
            word += " at"
        marks[path] = Mark(state, f"{GLYPHS[state]} {word} {amount}".rstrip(), list(filled.get(path, ())))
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

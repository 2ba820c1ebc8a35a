"""What each node of a graph shows of a snapshot."""

from __future__ import annotations

from typing import NamedTuple

from procnb.engine.snapshot.reading import RunState
from procnb.render.markup import GLYPHS


class NodeStatus(NamedTuple):
    state: str  # waiting, running, paused, done or failed
    text: str
    filled: list[str]  # slots that hold a value


def marks_of(run: RunState) -> dict[str, NodeStatus]:
    """By the path that each step is drawn as. A sub-process shows what its steps do."""
    steps = run.progress()
    phases, ran = {path: set(step.phases) for path, step in steps.items()}, set()
    failed = {path for path, step in steps.items() if step.failed}
    for path, step in steps.items():
        while path:
            failed |= {path} if step.failed and run.status == "failed" else set()
            phases[path] |= step.phases
            ran |= {path} if step.count else set()
            path = path.rpartition("/")[0]
    marks = {}
    for path, step in steps.items():
        state, word = _state(phases[path], run.status, path in failed, path in ran)
        amount = "{}/{}".format(*step.items) if step.items else f"×{step.count}" if step.count else ""
        if step.items and word in ("failed", "stopped"):
            word += " at"
        marks[path] = NodeStatus(state, f"{GLYPHS[state]} {word} {amount}".rstrip(), list(step.filled))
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

"""A run at one moment, as users read it."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from procnb.engine import expects
from procnb.engine.messages import StepFailure
from procnb.engine.state import Status
from procnb.values import Copies, Document, Tree, same, thaw, tree_of


@dataclass(frozen=True)
class StepState:
    """A copy of a step's private state, and the number of its activations that have ended well."""

    state: Any
    activation_count: int


@dataclass(frozen=True)
class OpenPause:
    """A question that waits for `run.resume(answer, pause=...)`."""

    id: str
    step: str
    reason: str
    data: Any
    expects: Any
    item: int | None = None  # its place in the map, if its step is one


def is_run(tree: Tree) -> bool:
    return type(tree) is dict and tree.get("$") == "snapshot"


def pause_id(job: int | str, resumes: int) -> str:
    return f"pause-{job}-{resumes}"


def open_pause(job: int | str, resumes: int, step: str, pause: Tree, item: int | None) -> OpenPause:
    wanted = expects.original(pause["expects"])
    return OpenPause(pause_id(job, resumes), step, thaw(pause["reason"]), thaw(pause["data"]), wanted, item)


def asking_jobs(tree: Tree) -> Iterator[tuple[str, Tree]]:
    """The jobs of a snapshot tree whose pause can be answered, oldest first."""
    if tree["status"] not in ("failed", "stopped"):
        jobs = [(id, work) for id, work in tree["$work"].items() if work.get("phase") == "paused"]
        yield from sorted(jobs, key=lambda pair: int(pair[0]))


def _question(pause: Tree) -> Tree:
    return {"reason": pause["reason"], "data": pause["data"]}


def unconsumed(tree: Tree) -> Tree:
    found: dict[str, dict[str, list[Tree]]] = {}
    waiting = [id for id, work in tree["$work"].items() if "slot" in work and not work.get("taken")]
    for work in map(tree["$work"].get, sorted(waiting, key=int)):
        found.setdefault(work["step"], {}).setdefault(work["slot"], []).append(work["data"])
    return found


class _ByStep(Copies):
    """Its keys are paths, and a `Step` stands for its name."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(getattr(key, "name", key))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(getattr(key, "name", key))


class Snapshot(Document, tag="snapshot"):
    """Everything that a run held at one moment, pending work included. `flow.restore(snapshot)` continues it."""

    __slots__ = ()

    @property
    def process_name(self) -> str:
        """The name of the process that ran."""
        return str(self._tree["process_name"])

    @property
    def status(self) -> Status:
        """The run's status."""
        status: Status = self._tree["status"]
        return status

    @property
    def reason(self) -> str:
        """Why it was taken: started, step_done, input, edited, quiescent, or a status."""
        return str(self._tree["$about"]["reason"])

    @property
    def step(self) -> str | None:
        """The step that it was taken after, if any."""
        step: str | None = self._tree["$about"]["step"]
        return step

    @property
    def created_at(self) -> dt.datetime:
        """When it was taken, in UTC."""
        return dt.datetime.fromtimestamp(self._tree["$about"]["at"], dt.UTC)

    @property
    def context(self) -> Mapping[str, Any]:
        """The shared context: a read-only mapping of copies."""
        return Copies(self._tree["context"])

    @property
    def step_states(self) -> Mapping[str, StepState]:
        """Each step's `state` and `activation_count`, by path: a read-only mapping of copies."""
        return _ByStep(self._tree["step_states"], lambda saved: StepState(**thaw(saved)))

    @property
    def pauses(self) -> list[OpenPause]:
        """The open pauses, oldest first."""
        jobs = asking_jobs(self._tree)
        return [open_pause(id, job["resumes"], job["step"], job["pause"], job.get("index")) for id, job in jobs]

    @property
    def paused_step(self) -> str | None:
        """The step of the first open pause."""
        return next((job["step"] for _, job in asking_jobs(self._tree)), None)

    @property
    def pause_reason(self) -> str | None:
        """The reason of the first open pause."""
        return next((thaw(job["pause"]["reason"]) for _, job in asking_jobs(self._tree)), None)

    @property
    def unconsumed(self) -> dict[str, dict[str, list[Any]]]:
        """The values that wait in slots: `{step: {slot: [values]}}`."""
        return {step: thaw(slots) for step, slots in unconsumed(self._tree).items()}

    @property
    def error(self) -> StepFailure | None:
        """Why the run failed, if it did."""
        error: StepFailure | None = thaw(self._tree["error"])
        return error

    def _readable(self) -> Tree:
        pauses = [{"step": job["step"]} | _question(job["pause"]) for _, job in asking_jobs(self._tree)]
        shown = {key: item for key, item in self._tree.items() if not key.startswith("$")}
        return shown | {"pauses": pauses, "unconsumed": unconsumed(self._tree)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and same(self._tree, tree_of(other))

    def __hash__(self) -> int:
        return hash(self._tree["$about"]["at"])

    def __repr__(self) -> str:
        after = f", step={self.step!r}" if self.step else ""
        return f"Snapshot({self.process_name!r}, status={self.status!r}, reason={self.reason!r}{after})"

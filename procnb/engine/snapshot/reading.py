"""Questions that other packages ask of a snapshot tree, so that they need not know its keys."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from procnb.engine.messages import StepFailure
from procnb.engine.snapshot.loading import drawn_as
from procnb.engine.snapshot.public import asking_jobs, pause_id, unconsumed
from procnb.engine.snapshot.saving import carryover_of, carryover_tree
from procnb.engine.snapshot.shape import Shape
from procnb.engine.state import Status
from procnb.engine.work import Carryover, activation_name
from procnb.values import Tree, children, digest, thaw


class RunInfo(NamedTuple):
    """What a snapshot says of its run as a whole."""

    epoch: str = ""  # the start of its activation and event ids
    graph: str | None = None  # the hash under which its graph is stored
    began: str | None = None  # see `beginning`; None in format 1
    forked: bool = False  # `fork` or `rerun` made its branch
    mends: str | None = None  # the branch whose failure it is a rerun of
    given_states: Sequence[str] = ()  # the steps whose first state `states=` gave
    rewind: Tree = None  # for a fork at a call: which call, and its edit
    rewrites: Sequence[Tree] = ()  # the changes that such forks have made to later requests
    stubbed: Sequence[str] = ()  # the tools that its experiment stood in for
    request: Tree = None  # its variant's changes to every request


def with_run_info(tree: Tree, info: RunInfo) -> Tree:
    lists = {"given_states": list(info.given_states), "rewrites": list(info.rewrites), "stubbed": list(info.stubbed)}
    return tree | {"$run": info._asdict() | lists}


def beginning(events: Mapping[str, Tree], context: Mapping[str, Tree], states: Mapping[str, Tree]) -> str:
    """A digest of what a run was started with."""
    return digest([dict(events), dict(context), dict(states)])


class Question(NamedTuple):
    """An open pause, with its values still frozen."""

    id: str
    step: str
    item: int | None  # of a map
    reason: str
    data: Tree
    form: Tree
    due: float | None
    default: Tree


@dataclass
class Progress:
    """How far a step is. For one in a mapped sub-process, all of its instances count together."""

    count: int = 0
    failed: bool = False
    phases: set[str] = field(default_factory=set)  # of its pending work
    items: tuple[int, int] | None = None  # of an open map: how many are done, and how many there are
    filled: dict[str, None] = field(default_factory=dict)  # the slots that hold a value


class RunState:
    """A run at one moment. The values that it gives are frozen."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.name: str = tree["process_name"]
        self.status: Status = tree["status"]
        self.context: dict[str, Tree] = tree["context"]
        self.result: Tree = tree["result"]
        self.failure: Tree = tree["error"]
        self.edges: list[list[str]] = tree["$edges"]  # each step and event that only running the flow has shown

    @property
    def info(self) -> RunInfo:
        saved = self.tree.get("$run", {})
        return RunInfo(**{name: saved[name] for name in RunInfo._fields if name in saved})

    @property
    def error(self) -> StepFailure | None:
        """Without its inputs, which may be large."""
        error: StepFailure | None = self.tree["error"] and thaw(self.tree["error"] | {"inputs": {}})
        return error

    @property
    def held(self) -> bool:
        """Format 1 did not record a hold, but only a hold pauses a run that has no open question."""
        return bool(self.tree.get("$held", self.status == "paused" and not self.questions))

    @property
    def states(self) -> dict[str, Tree]:
        return {path: saved["state"] for path, saved in self.tree["step_states"].items()}

    @property
    def unconsumed(self) -> Tree:
        return unconsumed(self.tree)

    @property
    def questions(self) -> list[Question]:
        return [_question(id, job) for id, job in asking_jobs(self.tree)]

    def map_items(self, question: Question, shape: Shape) -> list[Tree]:
        """The item of each map that the question was put in, outermost first."""
        found, path, inner, parts = [], "", shape, question.step.split("/")
        for depth, part in enumerate(parts, 1):
            is_last = depth == len(parts)
            name = part if is_last else drawn_as(f"{part}/")[:-1]
            index = question.item if is_last else part[len(name) + 1 : -1] or None
            step = next((one for one in inner["steps"] if one["name"] == name), None)
            if step is None:
                break
            if index is not None and (inputs := self._batches.get(path + name)):
                found.append((children(inputs[step["map"]]) or {})[int(index)])
            path, inner = f"{path}{part}/", step["child"]
        return found

    @cached_property
    def _batches(self) -> dict[str, Tree]:
        return {work["step"]: work["inputs"] for work in self.tree["$work"].values() if work["kind"] == "batch"}

    @property
    def closed_by(self) -> str | None:
        """The step that returned `Terminate`."""
        step: str | None = self.tree["$closed_by"]
        return step

    @property
    def taken_by_askers(self) -> list[tuple[str, str]]:
        """Each step that waits in an `ask`, with the id of each event that it took."""
        asking = [work for work in self.tree["$work"].values() if work.get("phase") == "asking"]
        return [(work["step"], id) for work in asking for id in work.get("events", ())]

    @property
    def steps_at_work(self) -> list[str]:
        return [
            work["step"] for work in self.tree["$work"].values() if work.get("phase") in ("ready", "running", "asking")
        ]

    @property
    def known_questions(self) -> set[tuple[int, str]]:
        """The job and key of each `ask` that is open, or whose answer its job still holds."""
        work = self.tree["$work"]
        held = {(int(id), key) for id, one in work.items() if one["kind"] == "job" for key in carryover_of(one).answers}
        return held | {(int(one["job"]), one["key"]) for one in work.values() if one["kind"] == "ask"}

    def inputs_of(self, step: str) -> Tree:
        """Those of the step's activation that is under way, if there is one."""
        return next((w["inputs"] for w in self.tree["$work"].values() if w["step"] == step and "inputs" in w), {})

    def with_fresh_attempts(self, step: str) -> Tree:
        """The snapshot, with the step's retries given back and its backoff waived."""
        work = dict(self.tree["$work"])
        for id, job in work.items():
            if job["step"] == step and "attempt" in job:
                work[id] = {key: item for key, item in job.items() if key != "attempt"}
                if job["phase"] == "backoff":  # one that waits for an answer goes on waiting
                    work[id] = {key: item for key, item in work[id].items() if key != "due"} | {"phase": "ready"}
        return self.tree | {"$work": work}

    def taken_up(self, step: str | None = None, *, only_asking: bool = False, own_fault: bool = False) -> RunState:
        """The same state, with its pending work allowed to use the calls that it made on this branch.

        That is all work, or one step's, or that which has asked something. Tools run again after an `own_fault`.
        """

        def changed(work: Tree) -> Carryover:
            kept = carryover_of(work)
            if step not in (None, work["step"]) or (only_asking and work.get("phase") != "asking" and not kept.answers):
                return kept
            epochs = tuple(dict.fromkeys((*kept.epochs, self.info.epoch)))
            return kept._replace(epochs=epochs, tool_round=kept.tool_round + own_fault)

        return self._with_carryover(changed)

    def from_scratch(self, step: str) -> RunState:
        """The same state, in which the step has made no call and asked nothing."""
        fresh = self._with_carryover(lambda work: Carryover() if work["step"] == step else carryover_of(work)).tree
        work = {id: one for id, one in fresh["$work"].items() if (one["step"], one["kind"]) != (step, "ask")}
        waiting = {id: one for id, one in work.items() if (one["step"], one.get("phase")) == (step, "asking")}
        return RunState(fresh | {"$work": work | {id: one | {"phase": "ready"} for id, one in waiting.items()}})

    def before_call(self, activation: str, heard: Collection[str] | None) -> RunState | None:
        """The same state, with that activation about to run again. None if it has none.

        It keeps only the answers whose keys are `heard`, if that is given.
        """
        work = self.tree["$work"]
        id = next((id for id, one in work.items() if one["kind"] == "job" and self._is(one, activation)), None)
        if id is None:
            return None
        kept = carryover_of(work[id])
        answers = {key: answer for key, answer in kept.answers.items() if heard is None or key in heard}
        kept = kept._replace(epochs=(), answers=answers)
        job = {key: item for key, item in work[id].items() if key != "due"}
        left = {key: one for key, one in work.items() if not (one["kind"] == "ask" and str(one["job"]) == id)}
        return RunState(self.tree | {"$work": left | {id: job | {"phase": "ready", "carryover": carryover_tree(kept)}}})

    def _is(self, job: Tree, activation: str) -> bool:
        """An activation's name also numbers the visits of the maps around it, which its step's path leaves out."""
        visit = f"{job['step']}.{self.tree['$visits'][job['step']][0] + 1}"
        name = activation_name(visit, job.get("index"), job["resumes"] if job.get("pause") else 0)
        return job["phase"] != "paused" and name == re.sub(r"\.\d+(?=\[\d+\]/)", "", activation)

    def _with_carryover(self, changed: Callable[[Tree], Carryover]) -> RunState:
        work = {id: one for id, one in self.tree["$work"].items() if one["kind"] in ("job", "batch")}
        work = {id: one | {"carryover": carryover_tree(changed(one))} for id, one in work.items()}
        return RunState(self.tree | {"$work": self.tree["$work"] | work})

    def progress(self) -> dict[str, Progress]:
        """By the path that each step is drawn as."""
        found: defaultdict[str, Progress] = defaultdict(Progress)
        for path, saved in self.tree["step_states"].items():
            step = found[drawn_as(path)]
            step.count += saved["activation_count"]
            step.failed |= self.tree["$visits"][path][1]
        for work in self.tree["$work"].values():
            step = found[drawn_as(work["step"])]
            if work["kind"] == "job":
                step.phases.add("paused" if work["phase"] == "asking" else work["phase"])
            elif work["kind"] == "value":
                step.filled[work["slot"]] = None
            elif work["kind"] == "batch":
                step.items = len(work["results"]), work["size"]
                step.phases.add("ready")
        return dict(found)


def _question(id: str, job: Tree) -> Question:
    pause, name = job["pause"], pause_id(id, job["resumes"])
    reason, due = thaw(pause["reason"]), job.get("due")
    return Question(name, job["step"], job.get("index"), reason, pause["data"], pause["expects"], due, pause["default"])

"""Everything that a run holds, and the few primitives that change it while keeping its counts true."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import InitVar, dataclass, field
from typing import Any, Literal, NamedTuple

from procnb.engine.commands import Command, Ended, SetTimer, Warn
from procnb.engine.context import Context
from procnb.engine.spec import Flow, StepSpec
from procnb.engine.work import Ask, Batch, Job, Node, Scope, Timer, Value, Work
from procnb.values import MISSING, Tree, freeze, thaw

Status = Literal["running", "idle", "paused", "completed", "failed", "stopped"]


@dataclass(frozen=True, slots=True)
class Rules:
    """The options of a run that the machine obeys."""

    guard_ctx: Callable[[State, Node, Tree], Any] = lambda state, node, inputs: None
    max_activations: int | None = 10_000
    max_concurrency: int | None = None
    breakpoints: frozenset[str] = frozenset()
    strict: bool = False


class Ending(NamedTuple):
    """What decides `result` and the status if the run ends with values left in slots."""

    event: str | None = None  # the one that carries the result so far
    value: Tree = None  # the last value that a step returned while nothing took any of its events
    at: int = 0  # the last id that had been given out then


def first_state(spec: StepSpec) -> Tree:
    if spec.init is None:
        return None if spec.state is MISSING else spec.state
    try:
        return freeze(spec.init.function(thaw(spec.config)) if spec.init.names else spec.init.function())
    except Exception as error:
        error.add_note(f"Raised by the init of step {spec.name!r}.")
        raise


@dataclass(eq=False, repr=False, slots=True)
class State:
    flow: InitVar[Flow]
    rules: Rules
    root: Scope = field(init=False)
    context: Context = field(init=False)
    nodes: dict[str, Node] = field(default_factory=dict)
    work: dict[int, Work] = field(default_factory=dict)
    last_id: int = 0
    epoch: str = ""  # starts the ids of its events and activations, and is the same along a branch
    result: Tree = None
    tallies: dict[str, int] = field(default_factory=dict)  # how often each call has been made along this branch
    new_tallies: dict[str, int] = field(default_factory=dict)  # since the last checkpoint
    ending: Ending = field(default_factory=Ending)
    error: Tree = None
    ended: Status | None = None
    closed_by: str | None = None  # the step that returned Terminate
    now: float = 0.0

    ready: deque[Node | Job | Batch] = field(default_factory=deque)
    answered: deque[Job] = field(default_factory=deque)  # these start at once, whatever holds the rest
    drained: list[Scope] = field(default_factory=list)
    phases: dict[str, int] = field(init=False)
    pauses: dict[int, Job | Ask] = field(default_factory=dict)
    blockers: set[int] = field(default_factory=set)  # jobs whose blocking pause is open or being answered
    timers: int = 0
    inbox: int = 0

    breakpoints: set[str] = field(init=False)
    held: bool = False
    advances: int = 0
    edited_inputs: dict[str, Tree] = field(default_factory=dict)  # for a step's next visit

    commands: list[Command] = field(default_factory=list)
    seen: set[tuple[str, str]] = field(default_factory=set)  # (step, event) pairs
    edges: list[list[str]] = field(default_factory=list)  # those that something took and the step's code did not show
    # Each step and event, `.done` aside, that was bound or an error. A sub-process emits what passes out of it.
    emitted: dict[tuple[str, str], None] = field(default_factory=dict)
    looping: dict[str, frozenset[str]] = field(default_factory=dict)  # worked out from `emitted`: see cycles.py
    handled: dict[Node, None] = field(default_factory=dict)  # steps whose error was handled since the run last rested
    warned: set[object] = field(default_factory=set)
    dirty_nodes: dict[str, None] = field(default_factory=dict)
    dirty_work: dict[int, Work] = field(default_factory=dict)

    def __post_init__(self, flow: Flow) -> None:
        self.root = Scope(flow)
        reducers = {key: fold for _, step in flow.walk() if step.child for key, fold in step.child.reducers.items()}
        self.context = Context(reducers | dict(flow.reducers))
        self.phases = dict.fromkeys(("ready", "running", "backoff", "paused", "asking", "instance"), 0)
        self.breakpoints = set(self.rules.breakpoints)

    def populate(self, scope: Scope, states: dict[str, Tree]) -> None:
        """Make the scope's nodes. A step with no entry in `states` gets its first state, so `init` may raise."""
        drawn_prefix = scope.drawn_prefix
        for name, spec in scope.flow.steps.items():
            path = scope.prefix + name
            state = states[path] if path in states else first_state(spec)
            node = self.nodes[path] = scope.nodes[name] = Node(spec, scope, path, drawn_prefix + name, state)
            self.dirty_nodes[path] = None
            if spec.child and not spec.map:
                inner = Scope(spec.child, node, None, f"{path}/", f"{scope.key}{name}/", scope.depth + 1)
                inner.instance = scope.instance
                node.inner.append(inner)
                self.populate(inner, states)

    def instantiate(self, node: Node, index: int, visit: int, states: dict[str, Tree]) -> Scope:
        """A fresh instance of a mapped sub-process."""
        assert node.spec.child
        key = f"{node.scope.key}{node.spec.name}.{visit}[{index}]/"
        scope = Scope(node.spec.child, node, None, f"{node.path}[{index}]/", key, node.scope.depth + 1)
        scope.instance = scope
        node.inner.append(scope)
        self.populate(scope, states)
        return scope

    def forget(self, scope: Scope) -> None:
        """Remove an instance that has no work left."""
        for node in scope.walk():
            del self.nodes[node.path]
            self.dirty_nodes[node.path] = None

    def new_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def new_event_id(self) -> str:
        self.last_id += 1
        return f"{self.epoch}:{self.last_id}"

    def add(self, work: Work) -> None:
        if not (id := work.id):
            id = work.id = self.last_id = self.last_id + 1
        self.work[id] = work.node.work[id] = self.dirty_work[id] = work
        if type(work) is Value:
            self.inbox += work.sent
        else:
            self._count(work, 1)

    def remove(self, work: Work) -> None:
        del self.work[work.id], work.node.work[work.id]
        if work.saved:
            self.dirty_work[work.id] = work
        else:
            self.dirty_work.pop(work.id, None)
        if type(work) is Value:
            self.inbox -= work.sent
        else:
            self._count(work, -1)

    def _count(self, work: Work, by: int) -> None:
        if type(work) is Job:
            self.phases[work.phase] += by
            if work.due is not None or work.pause is not None or work.phase == "asking":
                self._count_wait(work, by)
        elif type(work) is Ask:
            self._list_pause(work, by)
            if work.due is not None:
                self.commands.append(SetTimer(work.id, work.due if by > 0 else None))
        elif type(work) is Timer:
            self.timers += by
            self.commands.append(SetTimer(work.id, work.due if by > 0 else None))
        if work.node.scope.instance:
            self.count_live(work.node, by)

    def _count_wait(self, job: Job, by: int) -> None:
        if job.due is not None:
            self.commands.append(SetTimer(job.id, job.due if by > 0 else None))
        if job.batch and job.phase in ("paused", "asking"):
            job.batch.asking += by
        if job.pause is None:
            return
        if job.pause["blocking"]:
            (self.blockers.add if by > 0 else self.blockers.discard)(job.id)
        if job.phase == "paused":
            self._list_pause(job, by)

    def _list_pause(self, work: Job | Ask, by: int) -> None:
        if by > 0:
            self.pauses[work.id] = work
        else:
            del self.pauses[work.id]

    def asks_of(self, job: Job) -> list[Ask]:
        if job.phase != "asking":
            return []
        return [work for work in job.node.work.values() if type(work) is Ask and work.job is job]

    def close_asks(self, job: Job) -> None:
        for ask in self.asks_of(job):
            self.remove(ask)

    def cancel(self, job: Job) -> None:
        """End the job's attempt, if it has one. One that was asking goes on asking, and starts again when answered."""
        if job.phase == "running" or job.live:
            self.commands.append(Ended(job.node, job, "cancelled"))
            job.live = False
            if job.phase == "running":
                self.move(job, "ready")

    def move(self, job: Job, phase: Any, due: float | None = None, pause: Tree = MISSING) -> None:
        """Put a job in another phase, with or without a deadline."""
        self.phases[job.phase] -= 1
        if job.due is not None or job.pause is not None or job.phase == "asking":
            self._count_wait(job, -1)
        job.phase, job.due = phase, due
        if pause is not MISSING:
            job.pause = pause
        self.phases[phase] += 1
        if due is not None or job.pause is not None or phase == "asking":
            self._count_wait(job, 1)
        self.dirty_work[job.id] = job

    def count_live(self, node: Node, by: int) -> None:
        if instance := node.scope.instance:
            instance.live += by
            if not instance.live:
                self.drained.append(instance)

    def wake(self, node: Node) -> None:
        """Queue a step to be looked at, if it might activate."""
        if not node.queued and node.busy is None and (node.full or node.kept):
            node.queued = True
            self.ready.append(node)
            if node.scope.instance:
                self.count_live(node, 1)

    def queue(self, job: Job) -> None:
        (self.ready if job.pause is None else self.answered).append(job)

    def feed(self, batch: Batch) -> None:
        """Queue a map to start more of its items."""
        if batch.todo and not batch.queued:
            batch.queued = True
            self.ready.append(batch)

    def end(self, status: Status, error: Tree = None) -> None:
        """End the run. What was running is cancelled but stays as pending work, for a restore to take up."""
        if self.ended:
            return
        self.ended, self.error = status, error
        for work in self.work.values():
            if type(work) is Job:
                self.cancel(work)

    def warn(self, once: object, warning: Warning) -> None:
        if once not in self.warned:
            self.warned.add(once)
            self.commands.append(Warn(warning))

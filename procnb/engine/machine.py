"""The one entrance to the engine. Each method is a stimulus, and returns the commands that follow from it.

A job goes through these phases; docs/rules.md has the rules in prose.

    ready ─► running ─► (gone)       it returned, or failed for good
               ├─► backoff ─► ready  it failed, and has retries left
               ├─► paused ─► ready   it returned a Pause, and was answered
               └─► asking ─► running it called `ask`, and was answered; or ─► ready, if its code is no longer there
    ready ─► instance ─► (gone)      an item of a mapped sub-process
"""

from __future__ import annotations

from collections.abc import Mapping

from procnb.engine import asking, commits, routing, scheduling
from procnb.engine.commands import Command, Emitted
from procnb.engine.messages import Outcome
from procnb.engine.origins import Origin
from procnb.engine.state import State, Status
from procnb.engine.work import Ask, Job, Timer
from procnb.values import Tree


class Machine:
    def __init__(self, state: State) -> None:
        self.state = state

    @property
    def status(self) -> Status:
        return scheduling.status_of(self.state)

    def start(self, events: Mapping[str, Tree]) -> list[Command]:
        for name, data in events.items():
            self._from_outside(name, data, sent=False)
        return self.proceed()

    def proceed(self) -> list[Command]:
        state = self.state
        scheduling.schedule(state)
        commands, state.commands = state.commands, []
        return commands

    def commit(self, job: Job, outcome: Outcome, now: float) -> list[Command]:
        self.state.now = now
        commits.commit(self.state, job, outcome)
        return self.proceed()

    def fail(
        self, job: Job, failure: Tree, now: float, *, own_fault: bool = False, tallies: dict[str, int] | None = None
    ) -> list[Command]:
        """If the flow goes on after the failure, the attempt's `tallies` count along the branch."""
        self.state.now = now
        if commits.fail_attempt(self.state, job, failure, own_fault=own_fault) and tallies:
            commits.count_calls(self.state, tallies)
        return self.proceed()

    def ask(self, job: Job, key: str, pause: Tree, now: float) -> list[Command]:
        self.state.now = now
        asking.ask(self.state, job, key, pause)
        return self.proceed()

    def withdraw(self, question: Ask) -> list[Command]:
        asking.close(self.state, question)
        return self.proceed()

    def suspend(self, job: Job) -> list[Command]:
        asking.suspend(self.state, job)
        return self.proceed()

    def send(self, name: str, data: Tree) -> list[Command]:
        self.state.root.activations = 0
        self._from_outside(name, data, sent=True)
        return self.proceed()

    def resume(self, job: Job | Ask, answer: Tree) -> list[Command]:
        self.state.root.activations = (job.node.scope.instance or self.state.root).activations = 0
        self._answer(job, answer)
        return self.proceed()

    def timer(self, id: int) -> list[Command]:
        state = self.state
        work = state.work[id]
        if isinstance(work, Timer):
            routing.emit_own(state, work.node, work.event, work.data, work.type, work.origin)
            routing.discard(state, [work], "")
        elif isinstance(work, (Job, Ask)) and work.phase == "paused":
            # Nobody answered, so this is no outside input, and a loop of such pauses must meet the fuse.
            if not scheduling.blows_fuse(state, work.node):
                self._answer(work, work.pause["default"])
        elif isinstance(work, Job):
            state.move(work, "ready")
            state.queue(work)
        return self.proceed()

    def hold(self, *, advance: bool = False) -> list[Command]:
        self.state.held = True
        self.state.advances += advance
        return self.proceed()

    def release(self) -> list[Command]:
        self.state.held, self.state.advances = False, 0
        return self.proceed()

    def end(self, status: Status, failure: Tree = None) -> list[Command]:
        self.state.end(status, failure)
        return self.proceed()

    def _from_outside(self, name: str, data: Tree, *, sent: bool) -> None:
        id = self.state.new_event_id()
        self.state.commands.append(Emitted(id, name, data, None, "public"))
        routing.route(self.state, self.state.root, name, data, None, Origin(events=(id,)), False, sent)

    def _answer(self, job: Job | Ask, answer: Tree) -> None:
        if isinstance(job, Ask):
            asking.answer(self.state, job, answer)
            return
        job.answer = answer
        job.resumes += 1
        self.state.move(job, "ready")
        self.state.queue(job)

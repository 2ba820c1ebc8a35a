"""A run as the host of its steps' calls: it puts their questions, tells its subscribers, and fails for them."""

from __future__ import annotations

from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol

from procnb import clock
from procnb.engine.commands import Answered, Command
from procnb.engine.machine import Machine
from procnb.engine.messages import failure_of
from procnb.engine.state import Status
from procnb.engine.work import Batch, Job
from procnb.runtime.attempts import Attempts
from procnb.runtime.calls import inheriting, worker
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.host import Host
from procnb.runtime.calls.kept import Interruption
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.models import hooks
from procnb.runtime.calls.past import Past
from procnb.runtime.calls.reuse import Policy, WithoutStubs
from procnb.runtime.calls.store import ThreadStore
from procnb.runtime.calls.tools import oversight
from procnb.runtime.notes.subscribers import Subscribers
from procnb.runtime.options import Options
from procnb.runtime.recorder import Recorder
from procnb.runtime.step.attempt import Attempt
from procnb.runtime.trace import Trace, current
from procnb.values import Tree

_NOTED = (
    "kind",
    "tool",
    "provider",
    "model",
    "status",
    "reused",
    "duration_ms",
    "input_tokens",
    "output_tokens",
    "cost",
)


class Driving(Protocol):
    lock: Any
    machine: Machine
    attempts: Attempts
    recorder: Recorder
    subscribers: Subscribers
    options: Options

    def apply(self, commands: list[Command], reason: str | None, step: str | None = None) -> None: ...
    def end(self, status: Status, failure: Tree = None) -> None: ...
    def kick(self) -> None: ...
    def warn_soon(self, warning: Warning) -> None: ...


class RunHost(Host):
    store: ThreadStore

    def __init__(self, driver: Driving) -> None:
        options, recorder, state = driver.options, driver.recorder, driver.machine.state
        store = options.store(recorder.thread, recorder.writer, keeps=recorder.on)
        stubbed = recorder.info.stubbed
        policy = options.policy or (WithoutStubs(options.reuse, stubbed) if stubbed else Policy(options.reuse))
        super().__init__(policy, store, options.new_budget())
        self._driver, self.tallies = driver, state.tallies
        self.records_models, self.request = options.record_calls, options.request or recorder.info.request or {}
        self.outer = outer if (outer := current.get()) and outer.host else None
        pending = [work for work in state.work.values() if isinstance(work, (Job, Batch))]
        self.taken_up = {work.node.next_visit: work.carryover.epochs for work in pending}
        names = [work.name for work in pending if isinstance(work, Job)]
        rewind = rewind if (rewind := recorder.info.rewind) and rewind["work"] in names else None
        if rewind or recorder.info.rewrites:
            self.past = Past(store, rewind, recorder.info.rewrites, names)
        inheriting.install()
        oversight.adapt_libraries()
        if options.record_calls:
            hooks.install()

    def last_entry(self) -> str | None:
        return self._driver.recorder.writer.last_id

    def note(self, kind: str, call: Call) -> None:
        facts = {name: call.record[name] for name in _NOTED if name in call.record}
        self._driver.subscribers.note_of(kind, call.ledger.trace, facts | {"key": call.key})

    def warn(self, warning: Warning) -> None:
        self._driver.warn_soon(warning)
        self._driver.kick()

    def baggage(self, trace: Trace) -> worker.Baggage:
        trace.entry = self.last_entry()
        return worker.Baggage(self, self.store, trace)

    def receive(self, trace: Trace, sent: list[Tree]) -> None:
        worker.receive(self, trace, sent)

    def ask(self, ledger: Ledger, key: str, pause: Tree) -> Future[Tree]:
        driver = self._driver
        with driver.lock:
            if (attempt := driver.attempts.of_ledger(ledger)) is None:
                raise Interruption("The step has ended, so nobody would answer.")
            if (answer := ledger.waiting.get(key)) is None:
                answer = ledger.waiting[key] = Future()
                attempt.set_asking(True)
                driver.apply(driver.machine.ask(attempt.job, key, pause, clock.now()), "asked", attempt.trace.step)
        driver.kick()
        return answer

    def withdraw(self, ledger: Ledger, key: str) -> None:
        """The code has stopped waiting. If that is because its whole attempt is cancelled, the question stays."""
        driver = self._driver
        with driver.lock:
            attempt = driver.attempts.of_ledger(ledger)
            if attempt is None or (attempt.task and attempt.task.cancelling() and driver.attempts.loop_is_ending()):
                return
            ledger.waiting.pop(key, None)
            for question in driver.machine.state.asks_of(attempt.job):
                if question.key == key:
                    driver.apply(driver.machine.withdraw(question), None)
            attempt.set_asking(bool(ledger.waiting))
        driver.kick()

    def answered(self, command: Answered) -> None:
        """Under the lock."""
        attempt = self._driver.attempts.active[command.job.id]
        ledger = attempt.trace.ledger
        if answer := ledger.waiting.pop(command.key, None):
            attempt.set_asking(bool(ledger.waiting))
            self._driver.attempts.when_stored(partial(_give, answer, command.answer))

    def suspend(self, attempt: Attempt) -> None:
        """Under the lock: its code has ended without the answers that it needs."""
        machine, job, ledger = self._driver.machine, attempt.job, attempt.trace.ledger
        commands = []
        for key, pause in ledger.unanswered.items():
            if key not in ledger.waiting and key not in job.carryover.answers and job.id in machine.state.work:
                commands += machine.ask(job, key, pause, clock.now())
        commands += machine.suspend(job) if job.id in machine.state.work else []
        self._driver.apply(commands, "asked", attempt.trace.step)

    def fail(self, trace: Trace, error: BaseException) -> None:
        """The step's work stays pending, for a rerun to take up."""
        with self._driver.lock:
            self._driver.end("failed", failure_of(trace.step, error, trace.inputs))
        self._driver.kick()


def _give(answer: Future[Tree], given: Tree) -> None:
    if not answer.done():
        answer.set_result(given)

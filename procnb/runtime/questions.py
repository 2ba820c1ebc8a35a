"""What a step's calls ask of its run, from any thread: to put a question, take one back, or fail the run."""

from __future__ import annotations

from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol

from procnb import clock
from procnb.engine.commands import Answered, Command
from procnb.engine.machine import Machine
from procnb.engine.messages import failure_of
from procnb.engine.state import Status
from procnb.runtime.attempts import Attempts
from procnb.runtime.calls.ledger import Interruption, Ledger
from procnb.runtime.step.attempt import Attempt
from procnb.runtime.trace import Trace
from procnb.values import Tree


class Driving(Protocol):
    lock: Any
    machine: Machine
    attempts: Attempts

    def apply(self, commands: list[Command], reason: str | None, step: str | None = None) -> None: ...
    def end(self, status: Status, failure: Tree = None) -> None: ...
    def kick(self) -> None: ...


class Questions:
    def __init__(self, driver: Driving) -> None:
        self._driver = driver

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

"""`procnb.ask`: a pause from any depth inside a step."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import threading
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any

from procnb.engine.expects import AboutTool
from procnb.engine.messages import Pause, frozen_pause
from procnb.errors import InvalidState
from procnb.runtime.calls.jobs import jobs_now, making_room
from procnb.runtime.calls.kept import Interruption, key_of
from procnb.runtime.calls.ledger import ledger_of
from procnb.runtime.threads import finished, step_threads
from procnb.runtime.trace import current
from procnb.values import Tree, digest, thaw_for_step

_OWN = {about.value for about in AboutTool}


def ask(
    reason: str, data: Any = None, expects: Any = None, *, timeout: float | None = None, default: Any = None
) -> Asking:
    """Put a question from inside a step: `await` it for the answer, or call `.wait()` in plain code.

    The arguments are those of `Pause`. Only this step waits, and the wait counts against no timeout.
    """
    return Asking(
        frozen_pause(Pause(reason, data=data, expects=expects, blocking=False, timeout=timeout, default=default))
    )


@functools.cache
def _exiting() -> Future[None]:
    """Python joins a pool's threads as it ends, so one that waits for an answer gives up. Its question stays open."""
    exiting: Future[None] = Future()
    try:
        threading._register_atexit(exiting.set_result, None)  # type: ignore[attr-defined]
    except RuntimeError:  # it has begun to end
        exiting.set_result(None)
    return exiting


class Asking:
    """A question that is put when it is awaited, or waited for."""

    def __init__(self, pause: Tree) -> None:
        if (ledger := ledger_of(current.get())) is None:
            raise InvalidState("procnb.ask works only inside a step of a run, or in something that the step calls.")
        base = digest([pause["reason"], pause["data"], pause["expects"]])
        self._ledger, self._pause, self.key = ledger, pause, key_of(base, ledger.take(base, counted=False))
        self._is_own = pause["expects"]["kind"] in _OWN

    def of_procnb(self) -> Asking:
        """The question is not the step's, so its answer does not make other work of what follows."""
        self._is_own = True
        return self

    def __bool__(self) -> bool:
        raise TypeError(
            "This is the question, not its answer. Write `await procnb.ask(...)` or `procnb.ask(...).wait()`."
        )

    def __await__(self) -> Generator[Any, None, Any]:
        return self._awaited().__await__()

    def wait(self) -> Any:
        """Block until it is answered."""
        if self.key not in self._ledger.answers:
            answer = self._put()
            if asyncio._get_running_loop() is self._ledger.trace.loop:  # blocking here would keep the answer out
                raise self._interruption()
            for one in (given_up := [job.given_up for job in jobs_now()]):
                one.add_done_callback(lambda _: self._withdraw(answer))
            with step_threads(self._ledger.trace.depth).one_more(), making_room():
                concurrent.futures.wait([answer, _exiting(), *given_up], return_when=concurrent.futures.FIRST_COMPLETED)
            if not answer.done():
                raise asyncio.CancelledError if any(one.done() for one in given_up) else self._interruption()
            self._ledger.answers[self.key] = answer.result()
        return self._answer()

    async def _awaited(self) -> Any:
        if self.key not in self._ledger.answers:
            answer = self._put()
            try:
                await finished(answer)
            except asyncio.CancelledError:
                self._ledger.host.withdraw(self._ledger, self.key)
                raise
            self._ledger.answers[self.key] = answer.result()
        return self._answer()

    def _withdraw(self, answer: Future[Tree]) -> None:
        """The code that awaited this thread was cancelled, so nobody waits for what the answer would allow."""
        if not answer.done():
            self._ledger.host.withdraw(self._ledger, self.key)

    def _answer(self) -> Any:
        answer = self._ledger.answers[self.key]
        self._ledger.hear(self.key, digest(answer), is_own=self._is_own)
        return thaw_for_step(answer, "the answer")

    def _put(self) -> Future[Tree]:
        for tool in self._ledger.tools_under_way():
            tool.is_asking()
        if (answer := self._ledger.host.ask(self._ledger, self.key, self._pause)) is None:
            raise self._interruption()
        return answer

    def _interruption(self) -> Interruption:
        self._ledger.unanswered[self.key] = self._pause
        return Interruption("The step ends here, and runs again from its start once its question is answered.")

"""What a run waits for besides its steps: its store before a step starts, and its clean-up before it settles."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from procnb.engine.state import State
from procnb.engine.work import Node
from procnb.errors import TimelineError
from procnb.runtime.attempts import AbandonedAttempts
from procnb.runtime.notes.subscribers import Subscribers
from procnb.runtime.pump import Pump
from procnb.runtime.recorder import Recorder
from procnb.runtime.step.ctx import read_only_ctx
from procnb.runtime.threads import Threads, finished

GRACE = 5.0  # seconds that a cancelled step gets to clean up
_threads = Threads(64, "procnb-settle")  # apart from the steps', which may all be busy


class Saver:
    """Holds a run's next steps back until the entries that must come first are stored."""

    def __init__(self, state: State, recorder: Recorder, pump: Pump, wake: Callable[[], None]) -> None:
        self.error: str | None = None  # why the last write failed
        self._state, self._recorder, self._pump, self._wake = state, recorder, pump, wake

    def lets_steps_start(self) -> bool:
        """Under the driver's lock. If the answer is no, the gate stays shut until it would be yes."""
        recorder = self._recorder
        if recorder.is_held:
            return True
        if recorder.unflushed and recorder.urgent:
            recorder.unflushed = not recorder.queue.flush_if_quick(recorder.writer)
        if recorder.unflushed and (recorder.urgent or recorder.queue.behind):
            self._pump.shut_gate(self._save_first())
            return False
        recorder.urgent = recorder.sync
        return True

    async def flush(self, *, hurry: bool = False) -> None:
        self._recorder.unflushed = False
        try:
            await self._pump.loop.run_in_executor(_threads, partial(self._recorder.queue.flush, hurry=hurry))
            self.error = None
        except TimelineError as error:
            self._recorder.unflushed, self.error = True, str(error)

    async def _save_first(self) -> None:
        recorder = self._recorder
        while True:
            await self.flush(hurry=recorder.urgent)
            must_wait = (recorder.urgent and recorder.queue.waiting) or recorder.queue.behind
            if not self.error or self._state.ended or not must_wait:
                self.error = None
                return
            self._wake()
            await finished(recorder.queue.next_turn())


class Lifecycle:
    """A run has settled when it is not running, its clean-up is done and its entries are saved."""

    def __init__(
        self, state: State, recorder: Recorder, pump: Pump, subscribers: Subscribers, lock: threading.RLock
    ) -> None:
        self.running = True
        self.transitions = 0
        self.settling = False
        self.wakers: set[Callable[[], None]] = set()  # called when it settles
        self.saver = Saver(state, recorder, pump, self.wake)
        self._settled_at = -1
        self._unterminated = _to_terminate(state)
        self._state, self._recorder, self._pump, self._subscribers, self._lock = (
            state,
            recorder,
            pump,
            subscribers,
            lock,
        )

    @property
    def settled(self) -> bool:
        return self._settled_at == self.transitions

    def skip_on_terminate(self) -> None:
        self._unterminated = iter(())

    def wake(self) -> None:
        for wake in list(self.wakers):
            wake()
        self._subscribers.watchers.notify()

    async def settle(self, abandoned: AbandonedAttempts, resources: Any, settled: Callable[[], None]) -> None:
        """`settled` is called under the lock once it has, before anyone is woken."""
        try:
            while True:
                with self._lock:  # a control on another thread must not come between these reads
                    if self.running or self.settled:
                        break
                    seen, is_over, dying = self.transitions, self._state.ended, abandoned.dying()
                await abandoned.calls_ended()
                if dying:
                    await asyncio.wait(dying, timeout=GRACE)
                if is_over:
                    await self._terminate(resources)
                recorder = self._recorder
                if recorder.durable and not recorder.is_held and (recorder.unflushed or recorder.queue.waiting):
                    await self.saver.flush()
                if self._pump.gates and not self._state.ended:
                    return  # an async hook is still at work, and drains when it is done
                with self._lock:
                    self._settled_at = seen
                    if self.settled:
                        settled()
        finally:
            self.settling = False
        self.wake()

    async def _terminate(self, resources: Any) -> None:
        """If the loop ends in the middle, a later call goes on with the steps that are left."""
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        for node in self._unterminated:
            if hook := node.spec.on_terminate:
                call: Callable[[], Any] = partial(
                    self._subscribers.call,
                    f"The on_terminate of step {node.path!r}",
                    hook.function,
                    **hook.arguments({}, read_only_ctx(self._state, node, {}, resources)),
                )
                on_loop = hook.is_async or node.spec.inline
                if rest := call() if on_loop else await loop.run_in_executor(_threads, context.run, call):
                    await rest


def _to_terminate(state: State) -> Iterator[Node]:
    """Lazily, since the instances of mapped sub-processes come and go."""
    if any(step.on_terminate for _, step in state.root.flow.walk()):
        yield from state.root.walk()

"""Everyone who follows a run: subscribers, views, the warnings system and the log."""

from __future__ import annotations

import inspect
import logging
import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from procnb import clock
from procnb.engine.commands import Ended
from procnb.engine.snapshot.public import open_pause
from procnb.runtime.notes.note import Kept, Note, opened
from procnb.runtime.notes.note_log import NoteLog
from procnb.runtime.pump import Pump
from procnb.runtime.trace import Trace
from procnb.tracebacks import format_error
from procnb.values import Tree, thaw
from procnb.watching import Watchers

log = logging.getLogger("procnb")


class Subscribers:
    def __init__(self, name: str, pump: Pump) -> None:
        self.callbacks: dict[object, Callable[[Note], object]] = {}
        self.listening = True  # also until the first delivery, for those who subscribe just after start()
        self.watchers = Watchers()
        self.shows_prints = Watchers()
        self.notices: deque[str] = deque(maxlen=20)
        self.recent: deque[Trace] = deque(maxlen=50)  # ended attempts that printed, streamed or failed
        self.log = NoteLog()
        self._name, self._pump = name, pump
        self._notes: deque[Kept] = deque()

    def note(self, kind: str, data: Tree, trace: Trace | None = None, step: str | None = None) -> None:
        if not (self.listening or self.log.wanted):
            return
        if trace is None:
            kept: Kept = kind, step, data, clock.now(), None, None, None
        else:
            kept = kind, trace.step, data, clock.now(), trace.id, trace.attempt, trace.item
        if self.log.wanted:
            self.log.add(kept)
        if self.listening:
            self._notes.append(kept)

    def note_of(self, kind: str, trace: Trace, data: Tree) -> None:
        """For what a step's own code does, on any thread."""
        self.note(kind, data, trace)
        self.log.trim()
        if (self.listening or self.log.readers) and not self._pump.loop.is_closed():
            self._pump.kick()
        else:
            self.watchers.notify()

    def attempt_ended(self, trace: Trace, ended: Ended) -> None:
        if trace.output or trace.stream or trace.failure:
            self.recent.append(trace)
        if ended.failure:
            self.note("failed", ended.failure, trace)
        elif ended.status == "done":
            self.note("finished", ended.result, trace)
        elif ended.status == "paused" and (job := ended.job):
            self.note("finished", partial(open_pause, job.id, job.resumes, trace.step, ended.result, job.index), trace)

    def deliver(self) -> None:
        """On the loop."""
        while self._notes:
            kept = self._notes.popleft()
            for subscriber in list(self.callbacks.values()):
                if awaitable := self.call("A subscriber", subscriber, opened(kept)):
                    self._pump.spawn(awaitable)
        self.listening = bool(self.callbacks)
        if self.log.wanted:
            self.log.trim()
        self.watchers.notify()

    def call(self, who: str, function: Callable[..., object], *args: Any, **kwargs: Any) -> Any:
        """Call a hook whose errors are logged and ignored. If it is async, returns a coroutine that finishes it."""
        try:
            returned = function(*args, **kwargs)
        except BaseException as error:
            self._ignore(who, error)
            return None
        return self._finish(who, returned) if inspect.isawaitable(returned) else None

    async def _finish(self, who: str, awaitable: Any) -> None:
        try:
            await awaitable
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            self._ignore(who, error)

    def _ignore(self, who: str, error: BaseException) -> None:
        self.notices.append(f"{who} raised {error!r}.")
        log.error("%s of %r raised, which the run ignores:\n%s", who, self._name, format_error(error))

    def warn(self, warning: Warning) -> None:
        """Raises it if the user's filters make it an error."""
        self.notices.append(str(warning))
        warnings.warn_explicit(warning, type(warning), f"<process {self._name}>", 1)

    def failed(self, failure: Tree) -> None:
        error = thaw(failure)
        log.error("%s%s", error, f"\n{error.traceback}".rstrip() if error.step else "")

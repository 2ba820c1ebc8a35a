"""Everyone who follows a run: subscribers, views, the warnings system and the log."""

from __future__ import annotations

import datetime as dt
import inspect
import logging
import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from procnb import clock
from procnb.engine.commands import Emitted, Ended
from procnb.engine.messages import Event
from procnb.engine.snapshot.public import open_pause
from procnb.runtime.notes import Note, NoteKind
from procnb.runtime.step.trace import Trace
from procnb.tracebacks import format_error
from procnb.values import Tree, thaw
from procnb.watching import Watchers

log = logging.getLogger("procnb")


class Subscribers:
    def __init__(self, name: str, spawn: Callable[[Any], object]) -> None:
        self.callbacks: dict[object, Callable[[Note], object]] = {}
        self.listening = True  # also until the first delivery, for those who subscribe just after start()
        self.watchers = Watchers()
        self.shows_prints = Watchers()
        self.notices: deque[str] = deque(maxlen=20)
        self.recent: deque[Trace] = deque(maxlen=50)  # ended attempts that printed, streamed or failed
        self._name, self._spawn = name, spawn
        self._notes: deque[tuple[NoteKind, str | None, Any, float]] = deque()

    def note(self, kind: Any, step: str | None, data: Tree | Emitted | Callable[[], Any]) -> None:
        if self.listening:
            self._notes.append((kind, step, data, clock.now()))

    def attempt_ended(self, trace: Trace, ended: Ended) -> None:
        if trace.output or trace.stream or trace.failure:
            self.recent.append(trace)
        if not self.listening:
            return
        step = ended.node.path
        if ended.failure:
            self.note("failed", step, ended.failure)
        elif ended.status == "done":
            self.note("finished", step, ended.result)
        elif ended.status == "paused" and (job := ended.job):
            self.note("finished", step, partial(open_pause, job.id, job.resumes, step, ended.result))

    def deliver(self) -> None:
        """On the loop."""
        while self._notes:
            kind, step, data, at = self._notes.popleft()
            for subscriber in list(self.callbacks.values()):
                note = Note(kind, step, _value(data), dt.datetime.fromtimestamp(at, dt.UTC))
                if awaitable := self.call("A subscriber", subscriber, note):
                    self._spawn(awaitable)
        self.listening = bool(self.callbacks)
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


def _value(data: Any) -> Any:
    if type(data) is Emitted:
        return Event(data.name, thaw(data.data), data.source, data.type)
    return data() if callable(data) else thaw(data)

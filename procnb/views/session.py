"""What keeps the views of one object in step: it hears of changes, redraws the panels, and takes the clicks."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from procnb.builder.process import Process, newest_of, watchers_of
from procnb.builder.runnable import Runnable
from procnb.errors import ProcnbError, TimelineError
from procnb.experiments.blame.blaming import Verdict, inquiry_of
from procnb.experiments.experiment import Experiment, log_of
from procnb.inspect.live import LiveRun
from procnb.runtime.run import Run
from procnb.timeline.access import queue_of
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline
from procnb.values.validating import Misfit, Place
from procnb.views import (
    actions,
    blame_panel,
    call_actions,
    comparing,
    experiment_panel,
    inspection,
    live_panels,
    painter,
    stops,
    stored_panels,
)
from procnb.views.focus import Blamed, Focus, Trial
from procnb.views.frames import LiveFrame, StoredFrame
from procnb.watching import Watchers

STORED: dict[str, Callable[[StoredFrame], str]] = {
    panel.__name__: panel
    for panel in (
        *(stored_panels.threads, stored_panels.slider, stored_panels.history, stored_panels.branches),
        *(stored_panels.outcomes, blame_panel.blame),
        *(stored_panels.timing, inspection.inspector, inspection.why, comparing.compare, experiment_panel.experiment),
    )
}
_ACTIONS = actions.STORED | stops.ACTIONS | call_actions.ACTIONS | experiment_panel.ACTIONS | blame_panel.ACTIONS
Done = Callable[[dict[Place, str]], None]


class Screen(Protocol):
    _panels: tuple[str, ...]

    def _show(self, panels: dict[str, str]) -> None: ...


def session_of(subject: object) -> Session:
    if not isinstance(subject, (Runnable, Run, Thread, Timeline, Experiment, Verdict)):
        raise TypeError(
            f"A view shows a Process, a Run, a Thread, a Timeline, an Experiment or a Verdict, not {subject!r}."
        )
    # A thread's handles come and go, so its timeline holds their session.
    owner, key = (subject.timeline, subject.name) if isinstance(subject, Thread) else (subject, None)
    sessions: dict[str | None, Session] = vars(owner).setdefault("_sessions", {})
    if key not in sessions:
        sessions[key] = Session(_focus_on(subject))
    return sessions[key]


def _focus_on(subject: Runnable | Run | Thread | Timeline | Experiment | Verdict) -> Focus:
    if isinstance(subject, Verdict):
        return Focus(blamed=Blamed(subject))
    if isinstance(subject, Experiment):
        return Focus(trial=Trial(subject))
    if isinstance(subject, Run):
        return Focus(thread=subject.thread, runs=[subject])
    if isinstance(subject, Runnable):
        return Focus(process=subject, newest=newest_of(subject) if isinstance(subject, Process) else None)
    return Focus(thread=subject) if isinstance(subject, Thread) else Focus(timeline=subject)


class _Listener:
    def __init__(self, touched: Callable[[], None]) -> None:
        self.touched = touched


class Session:
    def __init__(self, focus: Focus) -> None:
        self.focus = focus
        self.screens: list[Screen] = []  # those that may be on a page
        self.default: Any = None  # the widget that displaying the object shows
        self.saved: Any = None  # what renews the saved form of that widget
        self._live_lock, self.store_lock = threading.RLock(), threading.RLock()
        self._on_run = _Listener(partial(painter.live.soon, partial(self.as_cell, self.paint_live)))
        self._on_store = _Listener(partial(painter.stored.soon, partial(self.as_cell, self.paint_stored)))
        self._heard: list[tuple[Watchers, _Listener]] = []
        self._status: object = None
        self._cell = contextvars.copy_context()

    def attach(self, screen: Screen) -> None:
        self.screens = [*(other for other in self.screens if other is not screen), screen]

    def detach(self, screen: Screen) -> None:
        self.screens = [other for other in self.screens if other is not screen]
        self._listen()

    def paint(self) -> None:
        """From a cell."""
        self._cell = contextvars.copy_context()
        self.paint_stored()
        self.paint_live()

    def as_cell(self, job: Callable[..., None], *args: Any) -> None:
        """On ipykernel 7.0, a thread that lacks a cell's context variables cannot send anything to the page."""
        self._cell.copy().run(job, *args)

    def paint_live(self) -> None:
        with self._live_lock:
            if self.focus.newest:
                self.focus.process = self.focus.newest()
            self._listen()
            frame = LiveFrame(self.focus)
            self._show({name: live_panels.PANELS[name](frame) for name in self._wanted(live_panels.PANELS)})
            status = frame.run and (frame.run, frame.run.status)
            if status != self._status:
                self._status = status
                self._on_store.touched()

    def paint_stored(self) -> None:
        focus = self.focus
        if focus.process is not None or not self.screens:
            return
        with self.store_lock:
            frame, panels = StoredFrame(focus), {}
            try:
                self.catch_up(frame)
                if focus.thread and self._wanted(["header"]):
                    frame.read_conversation()
                panels = {name: STORED[name](frame) for name in self._wanted(STORED)}
                focus.errors.pop("store", None)
            except ProcnbError as error:
                focus.errors["store"] = {(): str(error)}
                focus.compared = None
            self._show(panels)
        self._on_run.touched()

    def touch(self) -> None:
        self._on_run.touched()

    def catch_up(self, frame: StoredFrame) -> None:
        focus, run = self.focus, self.focus.run
        if focus.thread is None:
            return
        queue = queue_of(focus.thread)
        if queue.waiting and not queue.trouble and not (queue.store.durable and run and run.status == "running"):
            with suppress(TimelineError):  # it shows as the queue's trouble
                queue.flush()
        frame.load_selected()

    def act(self, name: str, argument: Any, value: Any, done: Done = lambda _: None) -> None:
        """Take a click, on whichever thread the kernel delivers it. `done` hears of its faults, if any."""
        if name in actions.IMMEDIATE:  # here and now, since a painter may be busy with a layout or a slow store
            self._do(actions.IMMEDIATE[name], name, argument, value, done)
        elif found := _ACTIONS.get(name):
            action = self._with_store(found)
            painter.stored.now(partial(self.as_cell, self._do, action, name, argument, value, done))

    def _with_store(self, action: actions.Action) -> actions.Action:
        def locked(*args: Any) -> None:
            with self.store_lock:
                action(*args)

        return locked

    def _do(self, action: actions.Action, name: str, argument: Any, value: Any, done: Done) -> None:
        self.focus.errors, said = {}, dict[Place, str]()
        try:
            action(self.focus, argument, value)
        except Exception as error:  # a step's init or a user's validator may raise anything
            known = isinstance(error, (ProcnbError, ValueError))
            misfit = next((one for one in (error, error.__cause__) if isinstance(one, Misfit)), None)
            said = misfit.places if misfit else {(): str(error) if known else repr(error)}
            # The page shows a form's faults by its fields. But if the run has moved on, the form is about to go.
            if not isinstance(value, dict) or isinstance(error, ProcnbError):
                self.focus.errors[actions.place_of_error(name)] = said
        done(said)
        self._on_store.touched()
        self._on_run.touched()
        painter.live.now(lambda: None)
        if name in actions.IMMEDIATE:
            painter.stored.now(lambda: None)

    def _wanted(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if any(name in screen._panels for screen in self.screens)]

    def _show(self, panels: dict[str, str]) -> None:
        for screen in self.screens:
            screen._show(panels)

    def _listen(self) -> None:
        """Hear from what is in view, and from nothing once no view is left."""
        focus, run, wanted = self.focus, self.focus.run, []
        if isinstance(focus.process, Process):
            wanted.append((watchers_of(focus.process), self._on_run))
        if focus.trial:
            wanted.append((log_of(focus.trial.experiment).watchers, self._on_store))
        if focus.blamed:
            wanted.append((inquiry_of(focus.blamed.verdict).watchers, self._on_store))
        if source := focus.thread or focus.timeline:
            wanted.append((queue_of(source).watchers, self._on_store))
        if run:
            wanted.append((LiveRun(run).watchers, self._on_run))
            if self._wanted(["output"]):
                wanted.append((LiveRun(run).print_watchers, self._on_run))
        with self._live_lock:
            wanted = wanted if self.screens else []
            if wanted != self._heard:
                for watchers, listener in self._heard:
                    if (watchers, listener) not in wanted:
                        watchers.discard(listener)
                for watchers, listener in wanted:
                    watchers.add(listener)
                self._heard = wanted

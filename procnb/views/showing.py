"""Displaying an object: each has one dashboard, however often it is shown."""

from __future__ import annotations

import secrets
import sys
import time
import weakref
from functools import partial
from typing import Any

from procnb.inspect.live import LiveRun
from procnb.runtime.run import Run
from procnb.views import actions, painter
from procnb.views.session import Session, session_of
from procnb.views.widgets import Dashboard

GRACE = 10.0  # seconds that a dashboard on no page is kept: a cell that is being moved shows it again
WIDGET = "application/vnd.jupyter.widget-view+json"
_open: list[Session] = []
_hooked: weakref.WeakSet[Any] = weakref.WeakSet()


def bundle(subject: object) -> Any:
    session = session_of(subject)
    if session.default is None or session.default.comm is None:
        session.default = Dashboard(subject)
    elif session.focus.runs and session.focus.run is not subject and session.focus.runs[0] is subject:
        session.focus.branch = None  # it was looking at a fork, and the cell asks for this run
        actions.choose(session.focus, None)
    data, metadata = session.default._repr_mimebundle_()
    _close_abandoned(session)
    if (shell := _shell()) and shell not in _hooked:
        _hooked.add(shell)
        shell.events.register("post_run_cell", _after_cell)
    return data | {"text/plain": repr(subject)}, metadata


def show(subject: object) -> None:
    """The widget, and below it the saved form, which the widget hides for as long as it is on the page.

    A front end shows one form of an output, and for a widget whose kernel has gone that is an error. It also draws a
    renewed output anew, which would take the keyboard from someone who types in it. So these are two outputs.
    """
    if not _shell():
        raise NotImplementedError  # so IPython asks for the bundle
    from IPython.display import display

    session, renewal = session_of(subject), None
    if isinstance(subject, Run) and LiveRun(subject).alive:
        renewal = session.saved = session.saved or Renewal(subject, session)
        renewal.moment = _moment(subject)
    data, metadata = bundle(subject)
    display({WIDGET: data[WIDGET], "text/html": ""}, metadata=metadata, raw=True)  # type: ignore[no-untyped-call]
    display(_saved_form(subject, data), raw=True, display_id=renewal and renewal.id)  # type: ignore[no-untyped-call]
    if renewal and isinstance(subject, Run):
        LiveRun(subject).watchers.add(renewal)


def _saved_form(subject: object, data: dict[str, Any]) -> dict[str, Any]:
    still = f'<div data-still-of="{session_of(subject).default._id}">{data["text/html"]}</div>'
    return {kind: data[kind] for kind in data if kind != WIDGET} | {"text/html": still, "text/plain": repr(subject)}


class Renewal:
    """Renews a run's saved form when the run first settles, when it ends, and after a cell."""

    def __init__(self, run: Run, session: Session) -> None:
        self.id, self.moment = secrets.token_hex(8), _moment(run)
        self._run, self._session = run, session
        self._renew_soon = partial(session.as_cell, self.renew)

    def touched(self) -> None:
        if self._run.status != "running" and (self.moment[0] == "running" or not LiveRun(self._run).alive):
            painter.stored.soon(self._renew_soon)

    def renew(self) -> None:
        from IPython.display import update_display

        run, view = self._run, self._session.default
        if run.status != "running" and self.moment != (now := _moment(run)) and view in self._session.screens:
            self.moment = now
            update_display(_saved_form(run, view._repr_mimebundle_()[0]), raw=True, display_id=self.id)  # type: ignore[no-untyped-call]


def _moment(run: Run) -> tuple[str, str | None]:
    return run.status, LiveRun(run).last_entry


def _shell() -> Any:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return shell if getattr(shell, "kernel", None) else None


def _after_cell(_: object) -> None:
    """A cell may have made a flow anew, or given a run a variable."""
    for session in _open:
        session.touch()
        if session.saved:
            session.saved.renew()


def _close_abandoned(shown: Session) -> None:
    """ipywidgets keeps each widget for ever, and with it the run and its in-memory timeline."""
    for session in _open:
        left_at = session.default._left_at
        if left_at is not None and time.monotonic() - left_at > GRACE:
            session.default.layout.close()
            session.default.close()
    _open[:] = [shown, *(session for session in _open if session is not shown and session.default.comm is not None)]

"""Displaying an object: each has one dashboard, however often it is shown."""

from __future__ import annotations

import time
from typing import Any

from procnb.views import actions
from procnb.views.session import Session, session_of
from procnb.views.widgets import Dashboard

GRACE = 10.0  # seconds that a dashboard on no page is kept: a cell that is being moved shows it again
_open: list[Session] = []


def bundle(subject: object) -> Any:
    session = session_of(subject)
    if session.default is None or session.default.comm is None:
        session.default = Dashboard(subject)
    elif session.focus.runs and session.focus.run is not subject and session.focus.runs[0] is subject:
        session.focus.branch = None  # it was looking at a fork, and the cell asks for this run
        actions.choose(session.focus, None)
    data, metadata = session.default._repr_mimebundle_()
    _close_abandoned(session)
    return data | {"text/plain": repr(subject)}, metadata


def _close_abandoned(shown: Session) -> None:
    """ipywidgets keeps each widget for ever, and with it the run and its in-memory timeline."""
    for session in _open:
        left_at = session.default._left_at
        if left_at is not None and time.monotonic() - left_at > GRACE:
            session.default.layout.close()
            session.default.close()
    _open[:] = [shown, *(session for session in _open if session is not shown and session.default.comm is not None)]

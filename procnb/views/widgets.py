"""The public widgets. Each is a choice of panels, which the kernel renders and a small script keeps on the page."""

from __future__ import annotations

import secrets
import time
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import anywidget
import traitlets

from procnb.errors import InvalidState, hint
from procnb.inspect.branch_calls import Call
from procnb.inspect.stored import step_paths
from procnb.runtime.run import Run
from procnb.timeline.access import reader_of
from procnb.timeline.entry import Entry
from procnb.timeline.thread import entry_id
from procnb.values.validating import Place
from procnb.views import actions, stills, stops
from procnb.views.comparing import Comparer
from procnb.views.frames import StoredFrame
from procnb.views.session import session_of


@dataclass(frozen=True)
class Selection:
    """What the views of one object have selected. `entry` is None while they follow the newest."""

    entry: Entry | Any
    step: str | None
    branch: str | None
    compared: Entry | None
    run: Run | None  # the run on that branch, if this kernel has one
    call: Call | None = None  # `entry` is then the last one before it began


def _panel() -> Any:
    return traitlets.Unicode("").tag(sync=True)


class View(anywidget.AnyWidget):
    _esm = stills.joined("js")
    _css = stills.joined("css")
    _panels: tuple[str, ...] = ()
    _id = traitlets.Unicode().tag(sync=True)
    _order: Any = traitlets.List().tag(sync=True)
    # One trait for each panel, so that a redraw sends only those that changed.
    _p_threads, _p_header, _p_notices, _p_canvas, _p_marks = (_panel() for _ in range(5))
    _p_slider, _p_pauses, _p_sender, _p_output, _p_history = (_panel() for _ in range(5))
    _p_branches, _p_inspector, _p_compare, _p_timing, _p_script = (_panel() for _ in range(5))
    _p_conversation, _p_why, _p_experiment, _p_outcomes, _p_blame = (_panel() for _ in range(5))

    def __init__(self, subject: object, **kwargs: Any) -> None:
        """`subject` is a Process, Run, Thread, Timeline, Experiment or Verdict. Keywords go to ipywidgets."""
        self._session, self._subject = session_of(subject), subject
        self._pages: set[str] = set()  # where it is shown now
        self._left_at: float | None = None  # when it was last taken off a page
        super().__init__(_id=secrets.token_hex(8), _order=stills.grouped(self._panels), **kwargs)
        self.on_msg(self._heard)
        self._session.attach(self)
        self._session.paint()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self, '_subject', None)!r})"

    @property
    def selection(self) -> Selection:
        """The selection, which all views of this object share."""
        focus = self._session.focus
        if focus.thread is None:
            return Selection(None, None, None, None, None)
        entry = focus.entry and focus.thread.load(focus.entry.id)
        compared = focus.compared.thread.load(focus.compared.row.id) if focus.compared else None
        calls = focus.thread.calls(focus.viewed_branch) if focus.stop else ()
        call = next((one for one in calls if one.id == focus.call_id), None)
        return Selection(entry, focus.step, focus.viewed_branch, compared, focus.run, call)

    def select(self, entry: Entry | Call | str | None = None, *, step: Any = None) -> Self:
        """Select an entry or a call, and a step, as clicks would. With no entry, the views follow the newest."""
        focus, name = self._session.focus, getattr(step, "name", step)
        with self._session.store_lock:
            row = None if entry is None or isinstance(entry, Call) else reader_of(self._thread()).row(entry_id(entry))
            if name is not None and name not in (known := step_paths(focus.shape)):
                raise ValueError(f"There is no step {name!r}. {hint(name, known, 'steps')}")
            if not isinstance(entry, Call):
                actions.choose(focus, row)
            elif entry.thread == self._thread():
                stops.call(focus, (entry.id, None), None)
            else:
                raise ValueError(f"That call is of the thread {entry.thread.name!r}, which this view does not show.")
            focus.step = name
        self._session.paint()
        return self

    def compare(self, a: Entry | Run | str, b: Entry | Run | str, *, at: Call | None = None) -> Self:
        """Show two entries side by side. A run or a branch's name stands for the head of that branch.

        `at` is a call of either, at which the comparison opens.
        """
        if at is not None and not isinstance(at, Call):
            raise TypeError(f"at= takes a call, such as run.calls[3], not {at!r}.")
        sides = [actions.side_of(one, self._thread()) for one in (a, b)]
        with self._session.store_lock:
            comparer = Comparer(StoredFrame(self._session.focus))
            if at and not any(line.call.id == at.id for side in sides for line in comparer.calls(side)):
                raise ValueError(f"{at!r} is a call of neither side. Take it from the calls of one of the two runs.")
            actions.set_side_by_side(self._session.focus, *sides, at=at.id if at else None)
        self._session.paint()
        return self

    def close(self) -> None:
        """Stop redrawing, and remove it from the page."""
        if session := getattr(self, "_session", None):
            session.detach(self)
            super().close()

    def _thread(self) -> Any:
        if self._session.focus.thread is None:
            raise InvalidState("This view shows no thread, so it has no entries. Make one of a Run or a Thread.")
        return self._session.focus.thread

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        self._left_at = None
        self._session.attach(self)
        self._session.paint()
        data, metadata = super()._repr_mimebundle_(**kwargs) or ({}, {})
        return data | stills.bundle(self._session, self._panels, repr(self)), metadata

    def _show(self, panels: dict[str, str]) -> None:
        changed = {
            f"_p_{n}": str(body) for n, body in panels.items() if n in self._panels and body != getattr(self, f"_p_{n}")
        }
        if changed and self.comm is not None:
            self._trait_values.update(changed)  # `hold_sync` is not safe across threads
            self.send_state(list(changed))

    def _heard(self, _: object, message: dict[str, Any], buffers: object) -> None:
        name = message["action"]
        if name == "shown":
            self._pages.add(message["arg"])
            self._left_at = None
            self._session.attach(self)
            self._session.act("refresh", None, None)
        elif name == "removed":
            self._pages.discard(message["arg"])
            if not self._pages:
                self._left_at = time.monotonic()
                self._session.detach(self)
        else:
            self._session.act(
                name, message.get("arg"), message.get("value"), partial(self._answer, message.get("ticket"))
            )

    def _answer(self, ticket: str | None, faults: dict[Place, str]) -> None:
        if ticket is not None:
            self.send({"ticket": ticket, "faults": list(faults.items())})


class GraphView(View):
    """The graph with each step's state, and the time slider."""

    _panels = ("threads", "canvas", "marks", "slider")


class Controls(View):
    """The status and its buttons, the conversation, the event sender, the pause cards, and what steps printed."""

    _panels = ("threads", "header", "notices", "conversation", "sender", "pauses", "output")


class HistoryTable(View):
    """The entries, a page at a time, with filters."""

    _panels = ("threads", "history")


class BranchExplorer(View):
    """The branches as a table that can be sorted, and the entries as a tree with a lane for each."""

    _panels = ("threads", "outcomes", "branches")


class Inspector(View):
    """The selected entry in full, the actions on it, and the comparison of two entries."""

    _panels = ("threads", "inspector", "why", "compare", "script")


class Dashboard(View):
    """All the views in one. This is what displaying a Process, Run, Thread, Timeline, Experiment or Verdict shows."""

    _panels = (
        *(
            "experiment",
            "blame",
            "threads",
            "header",
            "notices",
            "canvas",
            "marks",
            "slider",
            "conversation",
            "sender",
            "pauses",
            "output",
        ),
        *("outcomes", "history", "branches", "inspector", "why", "compare", "timing", "script"),
    )

"""The start points of `flow.start`."""

from __future__ import annotations

import secrets
import time
from typing import Any

from procnb.engine.messages import freeze_event
from procnb.engine.snapshot.loading import Edits
from procnb.engine.snapshot.reading import RunInfo, beginning
from procnb.engine.spec import Flow
from procnb.errors import check_name
from procnb.runtime.start.point import NewBranch, StartPoint, new_epoch
from procnb.runtime.start.tips import along, branch_to_continue
from procnb.timeline import access
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline
from procnb.values import MISSING, Tree


def start_point(
    flow: Flow, data: Any, edits: Edits, timeline: object = None, name: object = None, restore: bool = False
) -> StartPoint:
    """A first start. With `restore`, the thread's run that began the same way goes on instead, if there is one."""
    if restore and name is None:
        raise ValueError("restore=True needs thread=, the name of the thread to continue.")
    thread, events = thread_for(flow, timeline, name), first_events(flow, data)
    if restore:
        given = data is not MISSING or edits or flow.initial
        reader = access.reader_of(thread)
        if tip := reader.steadily(lambda: branch_to_continue(reader, (events, edits) if given else None)):
            return along(thread, tip.branch, tip.tree, takes_over=True)
    wanted = thread.current_branch if restore and thread.latest() is None else "main"
    return afresh(thread, NewBranch(wanted, is_unused=name is None), events, edits)


def afresh(
    thread: Thread, branch: NewBranch, events: dict[str, Tree], edits: Edits, epoch: str | None = None
) -> StartPoint:
    began = beginning(events, edits.context, edits.states)
    info = RunInfo(epoch or new_epoch(), began=began, given_states=list(edits.states))
    return StartPoint(thread, branch, info, events=events, edits=edits)


def first_events(flow: Flow, data: Any) -> dict[str, Tree]:
    events = dict(flow.initial)
    events["start"] = events.get("start") if data is MISSING else freeze_event(data)
    return events


def thread_for(flow: Flow, timeline: object, name: object, default: Thread | None = None) -> Thread:
    """The thread that `timeline=` and `thread=` stand for."""
    if isinstance(name, Thread):
        if timeline is not None and not (
            isinstance(timeline, Timeline) and access.queue_of(timeline) is access.queue_of(name)
        ):
            raise ValueError(f"Thread {name.name!r} belongs to another timeline. Pass its name, or drop timeline=.")
        return name.timeline.thread(name.name)
    if timeline is None:
        timeline = default.timeline if default else Timeline()
    if not isinstance(timeline, Timeline):
        raise TypeError(f"timeline must be a Timeline, as in timeline=Timeline('runs.duckdb'); not {timeline!r}.")
    if name is None:
        name = default.name if default else f"{flow.name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    return timeline.thread(check_name(name, "A thread's name"))

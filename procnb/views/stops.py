"""Moving along a branch. The slider stops at each entry, and at each call of the steps that are unfolded."""

from __future__ import annotations

from typing import Any

from procnb.errors import NotFound
from procnb.views.actions import Action, choose
from procnb.views.focus import Focus, Side, Stop
from procnb.views.frames import StoredFrame


def go_to(focus: Focus, stop: Stop | None) -> None:
    """A call is shown with the run as it was when that call began."""
    if stop is None or stop.call is None:
        choose(focus, stop and stop.row)
        return
    frame, call = StoredFrame(focus), stop.call
    is_in_view = call.id in focus.places.numbers(frame.thread, focus.viewed_branch)
    branch = focus.branch if is_in_view or call.branch == focus.viewed_branch else call.branch
    against = focus.against or (focus.loaded and focus.thread and Side(focus.thread, focus.loaded.row))
    before = call.entry or (stop.row and stop.row.parent_id)
    choose(focus, next(iter(frame.thread.reader.rows(ids=[before]) if before else ()), stop.row))
    focus.branch, focus.stop = branch, stop
    if focus.compared:  # it stays as it is, and marks the call
        focus.against, focus.compared_at = against or None, call.id


def call(focus: Focus, which: tuple[str, str | None], _: Any) -> None:
    """`which` is the call's id, and that of the entry that records it, if the page knows it."""
    frame = StoredFrame(focus)
    if (found := frame.calls.outlines.get(str(which[0]))) is None:
        raise NotFound("This thread has no such call.")
    row = frame.thread.reader.row(str(which[1])) if which[1] else focus.places.entry_of(frame.thread, found)
    focus.unfolded_calls[row.id if row else ""] = True
    go_to(focus, Stop(row, found))


def unfold_calls(focus: Focus, change: tuple[str | None, bool], _: Any) -> None:
    """Those of one entry; with "", those of the steps that have not ended; with None, all."""
    entry, is_open = change[0], bool(change[1])
    if entry is None:
        focus.unfolded_calls, focus.unfolds_calls = {}, is_open
    else:
        focus.unfolded_calls[str(entry)] = is_open
    if focus.stop and not focus.shows_calls_of(focus.stop.row):
        choose(focus, focus.stop.row)


def scrub(focus: Focus, _: Any, at: str) -> None:
    frame, offset = StoredFrame(focus), max(0, int(at) - 1)
    if stops := frame.stops:
        go_to(focus, stops[min(offset, len(stops) - 1)])
        return
    for row in frame.thread.reader.rows(spans=frame.lineage, limit=1, offset=offset):
        choose(focus, row)


def nudge(focus: Focus, by: int, _: Any) -> None:
    frame = StoredFrame(focus)
    if frame.selected is None:
        return
    if stops := frame.stops:
        at = max(0, frame.stop_number + (1 if by > 0 else -1))
        go_to(focus, stops[at] if at < len(stops) else None)
    elif by < 0:
        spans = frame.index.lineage(frame.selected)
        choose(focus, frame.thread.reader.rows(spans=spans, newest_first=True, limit=2)[-1])
    else:
        ahead = [span._replace(first=frame.selected.seq + 1) for span in frame.lineage]
        choose(focus, next(iter(frame.thread.reader.rows(spans=ahead, limit=1)), None))


ACTIONS: dict[str, Action] = {one.__name__: one for one in (call, unfold_calls, scrub, nudge)}

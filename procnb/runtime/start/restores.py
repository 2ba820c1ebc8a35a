"""The start points of `flow.restore`."""

from __future__ import annotations

from procnb.engine.snapshot.loading import Edits
from procnb.engine.snapshot.public import Snapshot, is_run
from procnb.engine.snapshot.reading import RunInfo, RunState
from procnb.engine.spec import Flow
from procnb.errors import NotFound, RestoreError, check_name, hint
from procnb.runtime.start.point import NewBranch, StartPoint, new_epoch
from procnb.runtime.start.starts import thread_for
from procnb.runtime.start.tips import along, last_snapshot, writers_of
from procnb.timeline import access
from procnb.timeline.entry import Entry
from procnb.timeline.index import Index
from procnb.timeline.thread import Thread
from procnb.values import Tree, tree_of


def restore_point(
    flow: Flow, source: object, branch: str | None, edits: Edits, timeline: object, name: object
) -> StartPoint:
    """It goes on along the source's branch if the source is its tip and no run here writes to it."""
    if isinstance(source, Snapshot):
        return _branch_off(thread_for(flow, timeline, name), tree_of(source), None, branch or "main", edits)
    if isinstance(source, Thread):
        index = access.reader_of(source).index()  # read once, or another process could move the head in between
        home, on, (at, tree) = source, index.current, _position(source, index)
    elif isinstance(source, Entry):
        on, at, (home, tree) = source.branch, source.id, access.opened(source)
        index = access.reader_of(home).index()
        if not is_run(tree):
            raise RestoreError(f"Entry {at} of thread {home.name!r} holds saved data, not a run. Choose a run's.")
    else:
        raise TypeError(
            f"restore takes a Thread, an Entry, a Snapshot or a Call, not {source!r}. Try timeline.thread(name)."
        )
    thread = thread_for(flow, timeline, name, home)
    if thread != home:
        return _branch_off(thread, tree, None, branch or "main", edits)
    line = index.line(on)
    is_cut_off = line.tip is not None and line.tip.id == at and not writers_of(thread, on)
    if is_cut_off and branch is None:
        return along(thread, line, tree, edits)
    return _branch_off(thread, tree, at, branch or on, edits, is_cut_off)


def _branch_off(
    thread: Thread, tree: Tree, at: str | None, branch: str, edits: Edits, is_cut_off: bool = False
) -> StartPoint:
    """Work that was cut off keeps its calls. Work that went on after this snapshot is done again, as in a fork."""
    was = RunState(tree)
    tree = was.taken_up(only_asking=not is_cut_off and was.status not in ("failed", "stopped")).tree
    info = RunInfo(new_epoch(), began=was.info.began, rewind=was.info.rewind, rewrites=was.info.rewrites)
    info = info._replace(stubbed=was.info.stubbed, request=was.info.request)
    return StartPoint(thread, NewBranch(check_name(branch, "A branch's name"), at), info, tree, edits=edits)


def _position(thread: Thread, index: Index) -> tuple[str, Tree]:
    """The id of the thread's position, and the last snapshot at or before it."""
    if index.position is None:
        known = hint(thread.name, thread.timeline.threads(), "threads")
        raise NotFound(f"Thread {thread.name!r} has no entries to restore. {known}")
    if found := last_snapshot(access.reader_of(thread), index, index.position):
        return index.position.id, found[1]
    raise RestoreError(
        f"Thread {thread.name!r} holds saved data, not a run, up to its position. Choose a run's thread."
    )

"""Going on along a branch from its tip, and finding the branch that `restore=True` goes on along."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from procnb.engine.snapshot import reading
from procnb.engine.snapshot.loading import Edits
from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.reading import RunState
from procnb.runtime.driver import Driver, live
from procnb.runtime.start.point import StartPoint, new_epoch
from procnb.timeline import access
from procnb.timeline.index import BranchState, EntryRef, Index
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Row
from procnb.timeline.thread import Thread
from procnb.values import Tree


@dataclass(frozen=True)
class Tip:
    """A branch, and the last snapshot in its lineage."""

    branch: BranchState
    row: Row
    tree: Tree


def along(
    thread: Thread,
    branch: BranchState,
    tree: Tree,
    edits: Edits | None = None,
    *,
    epoch: str | None = None,
    takes_over: bool = False,
) -> StartPoint:
    """`tree` is the branch's last snapshot.

    Activation ids stay the same along a branch, so that a step can use them to avoid acting twice.
    """
    info = RunState(tree).info
    info = info._replace(epoch=epoch or (branch.head and info.epoch) or new_epoch())
    return StartPoint(thread, branch, info, tree, edits=edits or Edits(), takes_over=takes_over)


def as_it_ended(thread: Thread, tip: Tip) -> StartPoint:
    return StartPoint(thread, tip.branch, RunState(tip.tree).info, tip.tree, is_over=True)


def writers_of(thread: Thread, branch: str) -> list[Driver]:
    """This kernel's runs that write to a branch. One whose timeline was closed counts as given up."""
    return [
        driver
        for driver in list(live)
        if driver.recorder.on
        and not driver.state.ended
        and not access.settings_of(driver.recorder.thread.timeline).closed
        if (driver.recorder.thread, driver.recorder.writer.branch) == (thread, branch)
    ]


def last_snapshot(reader: Reader, index: Index, at: EntryRef | None) -> tuple[Row, Tree] | None:
    """The nearest run's entry at or before `at`. What `thread.save` put in between is passed over."""
    offset = 0
    while rows := reader.rows(spans=index.lineage(at), newest_first=True, limit=20, offset=offset):
        for row in rows:
            if is_run(tree := reader.tree(row)):
                return row, tree
        offset += len(rows)
    return None


def branch_to_continue(reader: Reader, start: tuple[dict[str, Tree], Edits] | None) -> Tip | None:
    """The current branch if it began with these events and edits, else the newest that did; then the rerun, if any,
    that mended its failure. With no `start`, any beginning will do."""
    index = reader.index()

    @cache
    def tip_of(name: str) -> Tip | None:
        found = last_snapshot(reader, index, index.lines[name].tip)
        return Tip(index.lines[name], *found) if found else None

    for name in dict.fromkeys([index.current, *reversed(index.lines)]):
        tip = tip_of(name) if name in index.lines else None
        if tip is None or (name != index.current and RunState(tip.tree).info.forked):
            continue
        if start is None or _began_with(reader, index, tip, *start):
            if RunState(tip.tree).status != "failed":
                return tip
            names = list(index.lines)
            return _mended(tip, list(filter(None, map(tip_of, names[names.index(name) + 1 :]))))
    return None


def _began_with(reader: Reader, index: Index, tip: Tip, events: dict[str, Tree], edits: Edits) -> bool:
    if began := RunState(tip.tree).info.began:
        return began == reading.beginning(events, edits.context, edits.states)
    # Format 1 kept no digest. Its first entry holds the same facts, unless that was pruned or never saved.
    [first] = reader.rows(spans=index.lineage(tip.branch.tip), limit=1, heavy=True)
    sent = {event["name"]: event["data"] for event in reader.record(first).get("events", ()) if not event["source"]}
    if first.reason != "started" or "start" not in sent:
        return True
    context = RunState(reader.tree(first)).context
    return reading.beginning(sent, context, {}) == reading.beginning(events, edits.context, {})


def _mended(failed: Tip, later: list[Tip]) -> Tip:
    """The newest rerun of the failure, or of a rerun that failed too. One that has not failed comes first."""
    tries = {failed.branch.name: failed}
    for tip in later:
        info, fork = RunState(tip.tree).info, tip.branch.fork
        old_rerun = info.began is None and tip.branch.name.startswith("rerun-")  # format 1 has only the name
        if (fork.branch if old_rerun and fork else info.mends) in tries:
            tries[tip.branch.name] = tip
    return max(reversed(tries.values()), key=lambda tip: RunState(tip.tree).status != "failed")

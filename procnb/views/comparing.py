"""The panel that sets two entries side by side. They may be of different threads."""

from __future__ import annotations

from typing import Any, NamedTuple

from procnb.engine.snapshot.loading import drawn_as
from procnb.engine.snapshot.public import is_run
from procnb.inspect.call_differences import lined_up
from procnb.inspect.records import LoadedEntry
from procnb.inspect.stored import StoredThread
from procnb.render import call_comparison, comparison
from procnb.render.call_comparison import Match
from procnb.render.call_rows import CallLine
from procnb.render.folds import Folds
from procnb.render.history import reason
from procnb.render.markup import Html, counted, h, join, link, section
from procnb.timeline.index import ref_of
from procnb.timeline.stores.base import Row
from procnb.timeline.thread import Thread
from procnb.values import MISSING, Tree, differences, readable
from procnb.views.focus import Focus, Side
from procnb.views.frames import StoredFrame

RECENT = 300  # entries of each side that are searched for results and code
_TICK = 1e-4  # seconds; a call's duration is rounded


class _Latest(NamedTuple):
    """One side's state and, by step, the newest of each of the rest."""

    state: Tree
    results: dict[str, Tree]
    code: dict[str, str | None]


def compare(frame: StoredFrame) -> Html:
    focus, old = frame.focus, frame.focus.compared
    if old is None or focus.thread is None:
        return Html()
    new = focus.against or (focus.loaded and Side(focus.thread, focus.loaded.row))
    if not new or (new.thread, new.row.id) == (old.thread, old.row.id):
        return _section(h("div.empty", f"Select another entry to compare with {_label(old.row)}."))
    return Comparer(frame).panel(old, new, focus.compared_at)


class Comparer:
    """It reads each side once."""

    def __init__(self, frame: StoredFrame) -> None:
        self._focus, self._frames = frame.focus, {frame.focus.thread: frame}
        self._sides: dict[tuple[Thread, str], _Latest] = {}

    def panel(self, old: Side, new: Side, at: str | None = None) -> Html:
        """`at` is the id of the call to open it at."""
        folds, is_here = self._focus.folds(), [side.thread == self._focus.thread for side in (old, new)]

        def name(side: Side) -> Html:
            label = _label(side.row) if old.thread == new.thread else f"{side.thread.name}: {_label(side.row)}"
            return link(label, "entry", side.row.id) if side.thread == self._focus.thread else h("b", label)

        matches, rows = self._matches(old, new), _rows(self._read(old), self._read(new), folds)
        calls = bool(matches) and [
            h("div.pair.heads", h("b", "Calls")),
            call_comparison.rows(matches, at, is_here, folds),
        ]
        parted = h("div.pad", _parted(old, new), " ", call_comparison.parting(matches))
        return _section(parted, _table(name(old), name(new), rows, old.row.id), calls)

    def _frame(self, thread: Thread) -> StoredFrame:
        if thread not in self._frames:
            self._frames[thread] = StoredFrame(Focus(thread=thread))
        return self._frames[thread]

    def calls(self, side: Side) -> list[CallLine]:
        """Those of its branch. An entry before the head has only those that had ended by then."""
        frame, row = self._frame(side.thread), side.row
        outlines, tip = frame.calls.outlines, frame.index.line(row.branch).tip
        calls = [outlines[id] for id in frame.focus.places.numbers(frame.thread, row.branch)]
        is_head = tip is not None and tip.id == row.id
        return frame.lines([call for call in calls if is_head or call.ended_at <= row.created_at + _TICK], row.branch)

    def _matches(self, a: Side, b: Side) -> list[Match]:
        old, new = self.calls(a), self.calls(b)
        pairs = lined_up([line.call for line in old], [line.call for line in new])
        lines = [(None if i is None else old[i], None if j is None else new[j]) for i, j in pairs]
        both = [(ours.call, theirs.call) for ours, theirs in lines if ours and theirs]
        found = iter(self._focus.differences.of(both, [self._frame(side.thread).thread.reader for side in (a, b)]))
        return [Match(ours, theirs, next(found) if ours and theirs else []) for ours, theirs in lines]

    def _read(self, side: Side) -> _Latest:
        if (key := (side.thread, side.row.id)) not in self._sides:
            self._sides[key] = _latest(side)
        return self._sides[key]


def with_parent(loaded: LoadedEntry, folds: Folds) -> Html:
    """The values that one entry changed."""
    rows = comparison.values(differences(_compared(loaded.before), _compared(loaded.tree)), "state", folds)
    return _section(_table("its parent", h("b", _label(loaded.row)), rows, loaded.row.id))


def _label(row: Row) -> str:
    return f"{row.branch} #{row.version}"


def _section(*body: Any) -> Html:
    return section("Compare", *body, tools=link("Close", "compare", None, aria_label="Close the comparison"))


def _table(left: Any, right: Any, rows: list[Html], key: str) -> Html:
    """The page scrolls to it when `key` changes."""
    head = h("div.pair.heads", h("div.path"), h("div.side", left), h("div.side", right), data_reveal=key)
    return join(head, rows or h("div.empty", "No value differs."))


def _parted(a: Side, b: Side) -> Html:
    if a.thread != b.thread:
        return join("They are of different threads.")
    stored = StoredThread(a.thread)
    reach = {span.branch: span.last for span in stored.index.lineage(ref_of(b.row))}
    spans = [span for span in stored.index.lineage(ref_of(a.row)) if span.branch in reach]
    for row in stored.reader.rows(seqs=[min(span.last, reach[span.branch]) for span in spans[:1]] or [0]):
        place = link(_label(row), "entry", row.id)
        if row.id in (a.row.id, b.row.id):
            gap = counted(abs(a.row.version - b.row.version), "entry", "entries")
            return join(place, f" is an ancestor of the other, {gap} earlier.")
        return join("They parted after ", place, f" ({' '.join(filter(None, (reason(row), row.step)))}).")
    return join("They share no entry.")


def _rows(old: _Latest, new: _Latest, folds: Folds) -> list[Html]:
    rows = comparison.values(differences(old.state, new.state), "state", folds)
    shared = [step for step in old.results if step in new.results]
    found = (one for step in shared for one in differences(old.results[step], new.results[step], f"{step} returned"))
    rows += comparison.values(found, "results", folds)
    changed = [step for step, text in old.code.items() if new.code.get(step, text) != text]
    return rows + [comparison.code(step, old.code[step] or "", new.code[step] or "") for step in changed]


def _compared(tree: Tree) -> Tree:
    """What a person cares to see first comes first."""
    if not is_run(tree):
        return tree
    shown = readable(tree)
    keys = "context", "result", "status", "error", "pauses", "unconsumed", "step_states"
    return {key: shown[key] for key in keys if key != "result" or shown["status"] == "completed"}


def _latest(side: Side) -> _Latest:
    stored, results, code = StoredThread(side.thread), {}, {}
    for _, record in stored.records(spans=stored.index.lineage(ref_of(side.row)), newest_first=True, limit=RECENT)[
        ::-1
    ]:
        for one in record.activations:
            if one.status == "done":
                results[one.label] = one.result
            if one.source:
                code[drawn_as(one.step) + ("" if one.answer is MISSING else " (on_resume)")] = one.source
    sources = {step: stored.reader.text(key) for step, key in code.items()}
    return _Latest(_compared(stored.reader.tree(side.row)), results, sources)

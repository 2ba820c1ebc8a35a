"""The panel that sets two entries side by side. They may be of different threads."""

from __future__ import annotations

from typing import Any, NamedTuple

from procnb.engine.snapshot.loading import drawn_as
from procnb.engine.snapshot.public import is_run
from procnb.inspect.calls import CallLog, in_full
from procnb.inspect.chat_messages import asked_in
from procnb.inspect.records import CallRecord, LoadedEntry
from procnb.inspect.stored import StoredThread
from procnb.render import comparison
from procnb.render.folds import Folds
from procnb.render.history import reason
from procnb.render.markup import Html, counted, h, join, link, section
from procnb.timeline.index import ref_of
from procnb.timeline.stores.base import Row
from procnb.timeline.thread import Thread
from procnb.values import MISSING, Tree, differences, readable
from procnb.views.focus import Side
from procnb.views.frames import StoredFrame

RECENT = 300  # entries of each side that are searched for results, prompts and code


class _Latest(NamedTuple):
    """One side's state and, by step, the newest of each of the rest."""

    state: Tree
    results: dict[str, Tree]
    prompts: dict[str, str]
    code: dict[str, str | None]


def compare(frame: StoredFrame) -> Html:
    focus, old = frame.focus, frame.focus.compared
    if old is None or focus.thread is None:
        return Html()
    new = focus.against or (focus.loaded and Side(focus.thread, focus.loaded.row))
    if not new or (new.thread, new.row.id) == (old.thread, old.row.id):
        return _section(h("div.empty", f"Select another entry to compare with {_label(old.row)}."))
    return Comparer().panel(old, new, focus.thread, focus.folds())


class Comparer:
    """It reads each side once."""

    def __init__(self) -> None:
        self._sides: dict[tuple[Thread, str], _Latest] = {}

    def panel(self, old: Side, new: Side, viewed: Thread, folds: Folds) -> Html:
        def name(side: Side) -> Html:
            label = _label(side.row) if old.thread == new.thread else f"{side.thread.name}: {_label(side.row)}"
            return link(label, "entry", side.row.id) if side.thread == viewed else h("b", label)

        rows = _rows(self._read(old), self._read(new), folds)
        return _section(h("div.pad", _parted(old, new)), _table(name(old), name(new), rows, old.row.id))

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
    for name, ours, theirs in (("prompt of {}", old.prompts, new.prompts), ("{} returned", old.results, new.results)):
        shared = [step for step in ours if step in theirs]
        found = (one for step in shared for one in differences(ours[step], theirs[step], name.format(step)))
        rows += comparison.values(found, name, folds)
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
    log, calls = CallLog().catch_up(stored.reader, stored.index), dict[str, CallRecord]()
    for _, record in stored.records(spans=stored.index.lineage(ref_of(side.row)), newest_first=True, limit=RECENT)[
        ::-1
    ]:
        for one in record.activations:
            if one.status == "done":
                results[one.label] = one.result
            if one.source:
                code[drawn_as(one.step) + ("" if one.answer is MISSING else " (on_resume)")] = one.source
            calls.update((one.label, call) for call in log.among(one.calls) if call.kind == "model")
    whole = zip(calls, in_full(stored.reader, list(calls.values())), strict=True)
    prompts = {step: comparison.as_text(asked_in(call.request, call.format)) for step, call in whole}
    return _Latest(
        _compared(stored.reader.tree(side.row)),
        results,
        prompts,
        {step: stored.reader.text(key) for step, key in code.items()},
    )

"""The panel that sets two entries side by side. They may be of different threads."""

from __future__ import annotations

from typing import NamedTuple

from procnb.engine.snapshot.loading import drawn_as
from procnb.engine.snapshot.public import is_run
from procnb.inspect.calls import CallLog, in_full
from procnb.inspect.chat_messages import asked_in
from procnb.inspect.records import Call
from procnb.inspect.stored import StoredThread
from procnb.render import comparison
from procnb.render.folds import Folds
from procnb.render.history import reason
from procnb.render.markup import Html, counted, h, join, link, section
from procnb.timeline.index import ref_of
from procnb.values import MISSING, Tree, differences, readable
from procnb.views.focus import Side
from procnb.views.frames import StoredFrame

RECENT = 300  # entries of each side that are searched for results, prompts and code


class _Latest(NamedTuple):
    """By step, the newest of each on one side."""

    results: dict[str, Tree]
    prompts: dict[str, str]
    code: dict[str, str | None]


def compare(frame: StoredFrame) -> Html:
    focus, old = frame.focus, frame.focus.compared
    if old is None or focus.thread is None:
        return Html()
    close = link("Close", "compare", None, aria_label="Close the comparison")
    new = focus.against or (focus.loaded and Side(focus.thread, focus.loaded.row))
    if not new or (new.thread, new.row.id) == (old.thread, old.row.id):
        waiting = f"Select another entry to compare with {old.row.branch} #{old.row.version}."
        return section("Compare", h("div.empty", waiting), tools=close)

    def name(side: Side) -> Html:
        label = f"{side.row.branch} #{side.row.version}"
        label = label if old.thread == new.thread else f"{side.thread.name}: {label}"
        return link(label, "entry", side.row.id) if side.thread == focus.thread else h("b", label)

    head = h(
        "div.pair.heads", h("div.path"), [h("div.side", name(side)) for side in (old, new)], data_reveal=old.row.id
    )
    rows = _rows(old, new, focus.folds()) or h("div.empty", "No value differs.")
    return section("Compare", h("div.pad", _parted(old, new)), head, rows, tools=close)


def _parted(a: Side, b: Side) -> Html:
    if a.thread != b.thread:
        return join("They are of different threads.")
    stored = StoredThread(a.thread)
    reach = {span.branch: span.last for span in stored.index.lineage(ref_of(b.row))}
    spans = [span for span in stored.index.lineage(ref_of(a.row)) if span.branch in reach]
    for row in stored.reader.rows(seqs=[min(span.last, reach[span.branch]) for span in spans[:1]] or [0]):
        place = link(f"{row.branch} #{row.version}", "entry", row.id)
        if row.id in (a.row.id, b.row.id):
            gap = counted(abs(a.row.version - b.row.version), "entry", "entries")
            return join(place, f" is an ancestor of the other, {gap} earlier.")
        return join("They parted after ", place, f" ({' '.join(filter(None, (reason(row), row.step)))}).")
    return join("They share no entry.")


def _rows(a: Side, b: Side, folds: Folds) -> list[Html]:
    trees = [_compared(StoredThread(side.thread).reader.tree(side.row)) for side in (a, b)]
    old, new = _latest(a), _latest(b)
    rows = comparison.values(differences(*trees), "state", folds)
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
    log, calls = CallLog().catch_up(stored.reader, stored.index), dict[str, Call]()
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
    return _Latest(results, prompts, {step: stored.reader.text(key) for step, key in code.items()})

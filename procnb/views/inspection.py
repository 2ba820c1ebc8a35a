"""The panels about the selection: the inspector, with its actions, and the comparison."""

from __future__ import annotations

from procnb.engine.snapshot.loading import drawn_as
from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.reading import RunState
from procnb.inspect.live import LiveRun
from procnb.inspect.records import Activation, LoadedEntry
from procnb.inspect.stored import step_filter
from procnb.render import activations, comparison
from procnb.render.activations import part
from procnb.render.history import clock_time, reason, tone
from procnb.render.markup import (
    Html,
    act,
    badge,
    button,
    counted,
    cut,
    duration,
    h,
    join,
    link,
    problem,
    section,
    select,
)
from procnb.render.values import Folds, items, summary, value
from procnb.timeline.index import ref_of
from procnb.timeline.stores.base import Row, Span
from procnb.values import MISSING, Tree, child_path, differences, loads, readable
from procnb.views.focus import breaks_at
from procnb.views.frames import StoredFrame

RECENT = 300  # entries of each side that a comparison searches for results and code


def inspector(frame: StoredFrame) -> Html:
    focus, loaded, run = frame.focus, frame.focus.loaded, frame.focus.run
    if focus.thread is None or not (loaded or run):
        return Html()
    folds, of_step = focus.folds(can_edit=bool(loaded and loaded.shape and focus.forker)), _step(frame)
    if loaded is None:
        assert run
        return section(
            "Inspector",
            of_step,
            h("div.parts", _state(LiveRun(run).state(), None, folds)),
            tools=h("span.hint", "live"),
        )
    row, parts = loaded.row, []
    for number, record in list(enumerate(loaded.record.activations))[-3:]:
        editable = record.step == row.step and row.outcome is not None
        parts.append(activations.details(record, number, frame.thread.reader.text(record.source), folds, editable))
    parts.append(activations.traffic(loaded.record, folds))
    if meta := loads(row.meta):
        parts.append(part("Meta", value(meta, ("meta",), folds)))
    state = (
        _state(loaded.state, RunState(loaded.before) if is_run(loaded.before) else None, folds)
        if loaded.state
        else part("Data", value(loaded.tree, ("data",), folds, loaded.before))
    )
    title = h(
        "span.row",
        h("span.mono", f"{cut(row.branch, 40)} #{row.version}"),
        badge(tone(row), reason(row)),
        h("span.hint", row.id, title=clock_time(row.created_at)),
    )
    columns = h("div.halves", any(parts) and h("div.parts", parts), bool(state) and h("div.parts", state))
    return section(
        "Inspector", of_step, _actions(frame, loaded), problem(focus.errors.get("inspector")), columns, tools=title
    )


def _state(now: RunState, before: RunState | None, folds: Folds) -> Html:
    def states(state: RunState) -> dict[str, Tree]:
        return {path: tree for path, tree in state.states.items() if tree is not None}

    context = items(now.context, before and before.context, ("context",), folds, True)
    asks = enumerate(now.questions[:5])
    return join(
        part("Context", context if now.context or (before and before.context) else h("span.hint", "empty")),
        bool(states(now)) and part("States", items(states(now), before and states(before), ("states",), folds, True)),
        bool(now.unconsumed) and part("Waiting", items(now.unconsumed, None, ("waiting",), folds)),
        [part("Asks", items({one.step: one.reason}, None, ("asks", i), folds)) for i, one in asks],
        now.status == "completed" and part("Last result", value(now.result, ("outcome",), folds)),
    )


def _actions(frame: StoredFrame, loaded: LoadedEntry) -> Html:
    focus, row, index = frame.focus, loaded.row, frame.index
    can_fork = bool(loaded.shape and focus.forker)
    why = None if can_fork else "Needs the flow's code: use flow.restore(entry)."
    heads = [(line.tip.id, cut(name, 30)) for name, line in index.lines.items() if line.tip and line.tip.id != row.id]
    others = [("", "Compare with…"), *([(row.parent_id, "its parent")] if row.parent_id else []), *heads[-200:]]
    branch = focus.viewed_branch
    return h(
        "div.row.actions",
        loaded.shape is not None
        and button("Fork here", "fork", row.id, kind="primary", disabled=not can_fork, title=why),
        row.outcome is not None and button("Rerun this step", "rerun", row.id, disabled=not can_fork, title=why),
        select("Compare with", "compare", [*others, (row.id, "the next entry I select")], ""),
        button(
            "Go to",
            "goto",
            row.id,
            disabled=bool(index.position and index.position.id == row.id),
            title="Move the thread's position here",
        ),
        button(
            "Switch branch",
            "switch",
            branch,
            disabled=branch == index.current,
            title=f"Make {branch} the thread's current branch",
        ),
    )


def _step(frame: StoredFrame) -> Html | None:
    """The chosen step's activations, along the branch in view."""
    focus, run = frame.focus, frame.focus.run
    if focus.step is None:
        return None
    where = step_filter(focus.step, focus.shape)
    room = focus.folds().room(("step",), 5)
    rows = frame.thread.records(spans=frame.lineage, newest_first=True, limit=4 * room, **where)
    found = [
        (row, record)
        for row, whole in rows
        for record in whole.activations[::-1]
        if f"{drawn_as(record.step)}/".startswith(f"{focus.step}/")
    ]
    listed = [
        h(
            "button.knot",
            h("span.hint", f"#{row.version}"),
            badge(record.status),
            h("span.words", ", ".join(map(summary, record.inputs.values())), " → ", _ending(record)),
            h("span.hint", duration(record.duration_ms)),
            type="button",
            aria_current=bool(focus.entry and focus.entry.id == row.id) and "true",
            **act("entry", row.id),
        )
        for row, record in found[:room]
    ]
    toggle = None
    if run and LiveRun(run).alive:
        label = "Remove breakpoint" if breaks_at(run, focus.step) else "Set breakpoint"
        toggle = button(label, "toggle_breakpoint", focus.step, title="Or double-click its node")
    head = h(
        "div.row",
        h("span.mono", "Activations of ", h("b", focus.step)),
        h("span.row.push", toggle, link("Close", "step", None, aria_label="Close the step")),
    )
    more = (len(found) > room or len(rows) == 4 * room) and focus.folds().more(("step",), "Earlier")
    return h("div.of-step", head, listed or h("div.hint", "None on this branch yet."), more)


def _ending(record: Activation) -> str:
    if record.error:
        return record.error.type
    return summary(record.result) if record.status == "done" else record.status


def compare(frame: StoredFrame) -> Html:
    focus, loaded = frame.focus, frame.focus.loaded
    if focus.compared is None:
        return Html()
    close, other = link("Close", "compare", None, aria_label="Close the comparison"), focus.compared
    if loaded is None or loaded.row.id == other.id:
        return section(
            "Compare",
            h("div.empty", f"Select another entry to compare with {other.branch} #{other.version}."),
            tools=close,
        )
    reader, folds = frame.thread.reader, focus.folds()
    sides = [frame.index.lineage(ref_of(row)) for row in (other, loaded.row)]
    reach = {span.branch: span.last for span in sides[1]}
    shared = next((min(span.last, reach[span.branch]) for span in sides[0] if span.branch in reach), 0)
    parted = [_parted(row, other, loaded.row) for row in reader.rows(seqs=[shared])] or "They share no entry."
    (old_results, old_code), (new_results, new_code) = (_latest(frame, spans) for spans in sides)
    rows = comparison.values(differences(_compared(reader.tree(other)), _compared(loaded.tree)), "state", folds)
    results = (
        found
        for step in old_results
        if step in new_results
        for found in differences(old_results[step], new_results[step], f"{step} returned")
    )
    rows += comparison.values(results, "results", folds)
    for key in old_code:
        if new_code.get(key, old_code[key]) != old_code[key]:
            rows.append(comparison.code(key, reader.text(old_code[key]) or "", reader.text(new_code[key]) or ""))
    names = [link(f"{row.branch} #{row.version}", "entry", row.id) for row in (other, loaded.row)]
    head = h("div.pair.heads", h("div.path"), [h("div.side", name) for name in names])
    return section("Compare", h("div.pad", parted), head, rows or h("div.empty", "No value differs."), tools=close)


def _parted(row: Row, a: Row, b: Row) -> Html:
    place = link(f"{row.branch} #{row.version}", "entry", row.id)
    if row.id in (a.id, b.id):
        return join(
            place, f" is an ancestor of the other, {counted(abs(a.version - b.version), 'entry', 'entries')} earlier."
        )
    return join("They parted after ", place, f" ({' '.join(filter(None, (reason(row), row.step)))}).")


def _compared(tree: Tree) -> Tree:
    """What a person cares to see first comes first."""
    if not is_run(tree):
        return tree
    shown = readable(tree)
    keys = "context", "result", "status", "error", "pauses", "unconsumed", "step_states"
    return {key: shown[key] for key in keys if key != "result" or shown["status"] == "completed"}


def _latest(frame: StoredFrame, spans: list[Span]) -> tuple[dict[str, Tree], dict[str, str]]:
    """Each step's newest result, and the hash of its newest code."""
    results, code = {}, {}
    for _, record in frame.thread.records(spans=spans, newest_first=True, limit=RECENT)[::-1]:
        for one in record.activations:
            if one.status == "done":
                results[one.step if one.item is None else child_path(one.step, one.item)] = one.result
            if one.source:
                code[drawn_as(one.step) + ("" if one.answer is MISSING else " (on_resume)")] = one.source
    return results, code

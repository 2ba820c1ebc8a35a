"""The panels about the selection: the inspector, with its actions, and the comparison."""

from __future__ import annotations

from procnb.engine.snapshot.loading import drawn_as
from procnb.engine.snapshot.public import is_run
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
from procnb.views.focus import Scene, breaks_at
from procnb.views.reading import Reading, shape_in_view, step_filter

RECENT = 300  # entries of each side that a comparison searches for results and code


def inspector(reading: Reading) -> Html:
    focus, scene, run = reading.focus, reading.focus.scene, reading.focus.run
    if focus.thread is None or not (scene or run):
        return Html()
    folds, of_step = focus.folds(can_edit=bool(scene and scene.shape and focus.forker)), _step(reading)
    if scene is None:
        assert run
        return section(
            "Inspector",
            of_step,
            h("div.parts", _state(run._driver.now()[0], MISSING, folds)),
            tools=h("span.hint", "live"),
        )
    row, parts = scene.row, []
    records = scene.record.get("activations", ())
    for number, record in list(enumerate(records))[-3:]:
        editable = record["step"] == row.step and row.outcome is not None
        parts.append(activations.details(record, number, reading.reader.text(record.get("source")), folds, editable))
    parts.append(activations.traffic(scene.record, folds))
    if meta := loads(row.meta):
        parts.append(part("Meta", value(meta, ("meta",), folds)))
    state = (
        _state(scene.tree, scene.before, folds)
        if is_run(scene.tree)
        else part("Data", value(scene.tree, ("data",), folds, scene.before))
    )
    title = h(
        "span.row",
        h("span.mono", f"{cut(row.branch, 40)} #{row.version}"),
        badge(tone(row), reason(row)),
        h("span.hint", row.id, title=clock_time(row.created_at)),
    )
    columns = h("div.halves", any(parts) and h("div.parts", parts), bool(state) and h("div.parts", state))
    return section(
        "Inspector", of_step, _actions(reading, scene), problem(focus.errors.get("inspector")), columns, tools=title
    )


def _state(tree: Tree, before: Tree, folds: Folds) -> Html:
    def states(snapshot: Tree) -> dict[str, Tree]:
        return {path: saved["state"] for path, saved in snapshot["step_states"].items() if saved["state"] is not None}

    compared, shown = is_run(before), readable(tree)
    context = items(tree["context"], before["context"] if compared else None, ("context",), folds, True)
    return join(
        part("Context", context if tree["context"] or (compared and before["context"]) else h("span.hint", "empty")),
        bool(states(tree))
        and part("States", items(states(tree), states(before) if compared else None, ("states",), folds, True)),
        bool(shown["unconsumed"]) and part("Waiting", items(shown["unconsumed"], None, ("waiting",), folds)),
        [
            part("Asks", items({pause["step"]: pause["reason"]}, None, ("asks", i), folds))
            for i, pause in enumerate(shown["pauses"][:5])
        ],
        tree["status"] == "completed" and part("Last result", value(tree["result"], ("outcome",), folds)),
    )


def _actions(reading: Reading, scene: Scene) -> Html:
    focus, row, index = reading.focus, scene.row, reading.index
    can_fork = bool(scene.shape and focus.forker)
    why = None if can_fork else "Needs the flow's code: use flow.restore(entry)."
    heads = [(line.tip.id, cut(name, 30)) for name, line in index.lines.items() if line.tip and line.tip.id != row.id]
    others = [("", "Compare with…"), *([(row.parent_id, "its parent")] if row.parent_id else []), *heads[-200:]]
    branch = focus.viewed_branch
    return h(
        "div.row.actions",
        scene.shape is not None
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


def _step(reading: Reading) -> Html | None:
    """The chosen step's activations, along the branch in view."""
    focus, run = reading.focus, reading.focus.run
    if focus.step is None:
        return None
    where = step_filter(focus.step, shape_in_view(focus))
    room = focus.folds().room(("step",), 5)
    rows = reading.reader.rows(spans=reading.lineage, newest_first=True, limit=4 * room, heavy=True, **where)
    found = [
        (row, record)
        for row in rows
        for record in reading.reader.record(row).get("activations", ())[::-1]
        if f"{drawn_as(record['step'])}/".startswith(f"{focus.step}/")
    ]
    listed = [
        h(
            "button.knot",
            h("span.hint", f"#{row.version}"),
            badge(record["status"]),
            h("span.words", ", ".join(map(summary, record["inputs"].values())), " → ", _ending(record)),
            h("span.hint", duration(record["duration_ms"])),
            type="button",
            aria_current=bool(focus.entry and focus.entry.id == row.id) and "true",
            **act("entry", row.id),
        )
        for row, record in found[:room]
    ]
    toggle = None
    if run and not run._driver.state.ended:
        label = "Remove breakpoint" if breaks_at(run, focus.step) else "Set breakpoint"
        toggle = button(label, "toggle_breakpoint", focus.step, title="Or double-click its node")
    head = h(
        "div.row",
        h("span.mono", "Activations of ", h("b", focus.step)),
        h("span.row.push", toggle, link("Close", "step", None, aria_label="Close the step")),
    )
    more = (len(found) > room or len(rows) == 4 * room) and focus.folds().more(("step",), "Earlier")
    return h("div.of-step", head, listed or h("div.hint", "None on this branch yet."), more)


def _ending(record: Tree) -> str:
    if "error" in record:
        return str(record["error"]["type"])
    return summary(record["result"]) if record["status"] == "done" else str(record["status"])


def compare(reading: Reading) -> Html:
    focus, scene = reading.focus, reading.focus.scene
    if focus.compared is None:
        return Html()
    close, other = link("Close", "compare", None, aria_label="Close the comparison"), focus.compared
    if scene is None or scene.row.id == other.id:
        return section(
            "Compare",
            h("div.empty", f"Select another entry to compare with {other.branch} #{other.version}."),
            tools=close,
        )
    reader, folds = reading.reader, focus.folds()
    sides = [reading.index.lineage(ref_of(row)) for row in (other, scene.row)]
    reach = {span.branch: span.last for span in sides[1]}
    shared = next((min(span.last, reach[span.branch]) for span in sides[0] if span.branch in reach), 0)
    parted = [_parted(row, other, scene.row) for row in reader.rows(seqs=[shared])] or "They share no entry."
    (old_results, old_code), (new_results, new_code) = (_latest(reading, spans) for spans in sides)
    rows = comparison.values(differences(_compared(reader.tree(other)), _compared(scene.tree)), "state", folds)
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
    names = [link(f"{row.branch} #{row.version}", "entry", row.id) for row in (other, scene.row)]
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
    return {key: shown[key] for key in keys if key != "result" or tree["status"] == "completed"}


def _latest(reading: Reading, spans: list[Span]) -> tuple[dict[str, Tree], dict[str, str]]:
    """Each step's newest result, and the hash of its newest code."""
    results, code = {}, {}
    for row in reading.reader.rows(spans=spans, newest_first=True, limit=RECENT, heavy=True)[::-1]:
        for record in reading.reader.record(row).get("activations", ()):
            item = record["id"].removesuffix("]").rpartition("[")[2] if record["id"].endswith("]") else ""
            if record["status"] == "done":
                results[child_path(record["step"], int(item)) if item else record["step"]] = record["result"]
            if "source" in record:
                code[drawn_as(record["step"]) + (" (on_resume)" if "answer" in record else "")] = record["source"]
    return results, code

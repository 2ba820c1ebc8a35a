"""The panels about the selection: the inspector with its actions, and why a value is what it is."""

from __future__ import annotations

from procnb.engine.snapshot.loading import drawn_as
from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.reading import RunState
from procnb.inspect.conversation import of_calls
from procnb.inspect.evidence import evidence
from procnb.inspect.live import LiveRun
from procnb.inspect.records import Activation, CallRecord, LoadedEntry
from procnb.inspect.stored import step_filter
from procnb.inspect.turns import Turn, turn_of
from procnb.render import activations
from procnb.render.activations import part
from procnb.render.call_cards import Cards
from procnb.render.folds import Folds
from procnb.render.history import clock_time, reason, tone
from procnb.render.markup import (
    Html,
    act,
    badge,
    button,
    cut,
    duration,
    h,
    join,
    link,
    problem,
    section,
    select,
)
from procnb.render.values import items, summary, value, why_link
from procnb.render.why import rows as why_rows
from procnb.values import Tree, loads
from procnb.views.focus import breaks_at
from procnb.views.frames import StoredFrame

_AT_A_CALL = "Keep the calls before this one, and make it again"


def inspector(frame: StoredFrame, actions: Html | None = None) -> Html:
    """`actions` stand in for its own where no kernel listens."""
    focus, loaded, run = frame.focus, frame.focus.loaded, frame.focus.run
    if focus.thread is None or not (loaded or run):
        return Html()
    folds, of_step = (
        focus.folds(can_edit=bool(loaded and loaded.shape and focus.forker), explains=bool(loaded and loaded.state)),
        _step(frame),
    )
    if focus.stop and focus.stop.call:
        return _of_call(frame, focus.stop.call, of_step)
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
        reader, room = frame.thread.reader, folds.room(("activation", number, "calls"), activations.CALLS)
        made = _first_calls(frame, record, room + 1)
        parts.append(activations.details(record, number, reader.text(record.source), made, folds, editable))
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
        "Inspector",
        of_step,
        actions if focus.still else _actions(frame, loaded),
        problem(focus.error_at("inspector")),
        columns,
        tools=title,
    )


def _of_call(frame: StoredFrame, call: CallRecord, of_step: Html | None) -> Html:
    """The call, beside the run as it was when the call began."""
    focus, folds = frame.focus, frame.focus.folds()
    [line] = frame.lines([call], focus.viewed_branch)
    turns = of_calls(frame.thread.reader, [call])
    why = None if focus.forker else "Needs the flow's code: use flow.restore(call)."
    fork = button("Fork here", "fork_call", call.id, kind="primary", disabled=bool(why), title=why or _AT_A_CALL)
    others = [("", "Compare with…"), *_heads(frame, frame.tip and frame.tip.id)]
    tools = h("div.row.actions", line.number is not None and fork, select("Compare with", "compare", others, ""))
    state = focus.loaded and focus.loaded.state
    columns = h(
        "div.halves",
        h("div.parts", part("Call", Cards(folds, ("chosen",)).of(turns))),
        state and h("div.parts", _state(state, None, folds)),
    )
    title = h("span.mono", f"{cut(focus.viewed_branch, 40)} {line.title}")
    trouble = problem(focus.error_at("inspector"))
    return section("Inspector", of_step, not focus.still and tools, trouble, columns, tools=title)


def _heads(frame: StoredFrame, but: str | None) -> list[tuple[str, str]]:
    lines = frame.index.lines.items()
    return [(line.tip.id, cut(name, 30)) for name, line in lines if line.tip and line.tip.id != but][-200:]


def _first_calls(frame: StoredFrame, record: Activation, most: int) -> list[Turn]:
    turns = of_calls(frame.thread.reader, frame.calls.among(record.calls)[:most])
    return sorted([*map(turn_of, record.tools), *turns], key=lambda turn: turn.at)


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
        now.status == "completed"
        and part("Last result", value(now.result, ("outcome",), folds), " ", why_link(("outcome",), folds)),
    )


def _actions(frame: StoredFrame, loaded: LoadedEntry) -> Html:
    focus, row, index = frame.focus, loaded.row, frame.index
    can_fork = bool(loaded.shape and focus.forker)
    why = None if can_fork else "Needs the flow's code: use flow.restore(entry)."
    heads = _heads(frame, row.id)
    others = [("", "Compare with…"), *([(row.parent_id, "its parent")] if row.parent_id else []), *heads]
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


def why(frame: StoredFrame) -> Html:
    focus, folds = frame.focus, frame.focus.folds()
    if focus.why is None:
        return Html()
    (subject, causes), room = focus.why, folds.room(("why",), 12)
    if new := causes[len(focus.evidence) : room]:
        focus.evidence = focus.evidence + evidence(frame.thread.reader, frame.calls, new)
    rows = why_rows(focus.evidence, folds, focus.entry.id if focus.entry else None)
    more = len(causes) > room and folds.more(("why",), f"{len(causes) - room:,} earlier")
    tools = h("span.row", h("span.mono", subject, data_reveal=subject), link("Close", "why", aria_label="Close why"))
    return section("Why", h("div.pad.causes", rows or h("span.hint", "No step has made it."), more), tools=tools)

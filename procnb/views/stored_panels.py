"""The panels that page through the store: threads, slider, history, outcomes, branches and timing."""

from __future__ import annotations

from typing import Any

from procnb.experiments.blame.copying import is_of_a_blame
from procnb.inspect.calls import CallLog
from procnb.inspect.live import LiveRun
from procnb.inspect.records import CallRecord
from procnb.inspect.stored import step_filter, step_paths
from procnb.render import branch_table, call_rows
from procnb.render import branch_tree as tree
from procnb.render import history as table
from procnb.render import timing as lanes
from procnb.render.markup import Html, act, counted, cut, h, join, link, section, select
from procnb.runtime.calls.usage import Usage
from procnb.timeline.access import queue_of
from procnb.timeline.index import BranchState, Index
from procnb.timeline.stores.base import Head, Row, Span
from procnb.views.frames import StoredFrame

PAGE, THREADS, BRANCHES, KNOTS, BARS, CALLS = 10, 12, 5, 40, 150, 100
_STATUSES = ("running", "paused", "idle", "completed", "failed", "stopped", "retrying")


def _search(label: str, name: str, text: str) -> Html:
    return h(
        "input.input", type="search", placeholder="Search", aria_label=label, data_value=text, **act("filter", name)
    )


def threads(frame: StoredFrame) -> Html:
    focus = frame.focus
    if focus.timeline is None or focus.thread is not None:
        return Html()
    queue, text = queue_of(focus.timeline), focus.filters.get("thread", "")
    heads = queue.store.heads()
    listed = (name for name in heads if not (name.endswith("/experiment") or is_of_a_blame(name)))
    names = sorted(name for name in listed if text.lower() in name.lower())
    offset = min(focus.offsets.get("threads", 0), max(0, len(names) - 1))
    rows = [row for name in names[offset : offset + THREADS] for row in _of_thread(frame, name, heads[name])]
    head = h("tr", h("th.named", "Thread"), h("th", "Branch"), h("th.took", "Entries"), h("th.at", "Saved"))
    place = queue.store.name if queue.store.durable else "in memory"
    return join(
        h(
            "div.bar-top",
            h("span.name", "Timeline"),
            h("span.where", h("span.hint", place.rpartition("/")[2], title=place)),
            h("span.push", _search("Search threads", "thread", text)),
        ),
        h("table.history", h("thead", head), h("tbody", rows))
        if rows
        else h(
            "div.empty",
            "No thread matches." if heads else "No threads yet. Start a run with timeline=, or save to a thread.",
        ),
        table.pager("page_threads", offset, min(THREADS, len(names) - offset), len(names), THREADS, "threads"),
    )


def _of_thread(frame: StoredFrame, name: str, head: Head) -> list[Html]:
    """A row for its current branch, for each of its newest others, and for each that failed."""
    assert frame.focus.timeline
    reader, index = queue_of(frame.focus.timeline).reader(name), Index.read(head)
    log, rows = frame.focus.logs.setdefault(name, CallLog()).catch_up(reader, index), list[Html]()
    lines = [index.lines[one] for one in dict.fromkeys([index.current, *reversed(index.lines)]) if one in index.lines]
    older = [line.tip.seq for line in lines[BRANCHES:] if line.tip]
    failed = {row.id for row in reader.rows(seqs=older) if row.status == "failed"} if older else set()
    for line in lines[:BRANCHES] + [line for line in lines[BRANCHES:] if line.tip and line.tip.id in failed]:
        how = tree.standing(frame.standing(reader, line.tip), log.by_branch.get(line.name))
        cells = [
            h("td.step", not rows and link(name, "open", name), title=name),
            h("td", h("div.standing", h("b.words", line.name), how)),
            h("td.took", f"{line.count:,}"),
            h("td.at", line.tip and table.clock_time(reader.marked(line.tip).created_at)),
        ]
        rows.append(h("tr", cells, data_thread=not rows and name, **act("open", [name, line.name])))
    if (rest := len(index.lines) - len(rows)) > 0:
        rows.append(h("tr", h("td"), h("td.on", counted(rest, "more branch", "more branches")), **act("open", name)))
    return rows


def slider(frame: StoredFrame) -> Html:
    focus = frame.focus
    if focus.thread is None or frame.tip is None:
        return Html()
    if frame.stops:
        at, total = frame.stop_number + 1, len(frame.stops)
    else:
        total = frame.thread.reader.count(spans=frame.lineage)
        at = frame.thread.reader.count(spans=frame.index.lineage(frame.selected)) if focus.entry else total
    row = focus.entry
    moment = row and f"#{row.version} {row.step or ''} {table.reason(row)}"
    if call := focus.stop and focus.stop.call:
        moment = f"{frame.lines([call], focus.viewed_branch)[0].title} {call.name}"
    return table.slider(at, total, moment, focus.unfolds_calls if frame.calls.outlines else None)


def history(frame: StoredFrame) -> Html:
    focus = frame.focus
    if focus.thread is None:
        return Html()
    reader, filters, shape = frame.thread.reader, focus.filters, focus.shape
    where: dict[str, Any] = {"status": filters.get("status") or None, "text": filters.get("text") or None}
    where["hashes"] = reader.holders_of(where["text"]) if where["text"] else ()
    where |= step_filter(focus.step, shape) if focus.step else {}
    branch = filters.get("branch", focus.viewed_branch)  # "" stands for all
    spans = frame.lineage if branch else None
    total = reader.count(spans=spans, **where) if frame.index.lines and spans != [] else 0
    offset = focus.offsets.get("history", 0)
    if "history" not in focus.offsets and (chosen := focus.stop.row if focus.stop else focus.entry):
        newer = [one._replace(first=chosen.seq + 1) for one in spans or map(Span, frame.index.lines)]
        offset = reader.count(spans=newer, **where) // PAGE * PAGE
    offset = min(offset, max(0, total - 1) // PAGE * PAGE)
    rows = reader.rows(spans=spans, newest_first=True, limit=PAGE, offset=offset, **where) if total else []

    def choice(name: str, every: str, options: list[str], chosen: str | None) -> Html:
        listed = [(option, cut(option, 30)) for option in dict.fromkeys([*options[:200], *filter(None, [chosen])])]
        return select(f"Filter by {name}", "filter", [("", every), *listed], chosen or "", name)

    tools = h(
        "div.filters",
        choice("branch", "All branches", list(frame.index.lines), branch),
        choice("step", "All steps", step_paths(shape), focus.step),
        choice("status", "Any status", list(_STATUSES), filters.get("status")),
        _search("Search the history", "text", filters.get("text", "")),
    )
    off = bool(focus.runs) and not LiveRun(focus.runs[0]).is_recorded
    nothing = (
        "No entry matches." if frame.index.lines else "This run has checkpoint='off'." if off else "No entries yet."
    )
    is_at_head = bool(branch) and not offset and not any(where.values())
    listed = _history_rows(frame, rows, frame.under_way if is_at_head else [], branch or None)
    body = h("div.scroll.tall", table.table(listed)) if rows else h("div.empty", nothing)
    return section("History", tools, body, tools=table.pager("page_history", offset, len(rows), total, PAGE, "entries"))


def _history_rows(frame: StoredFrame, rows: list[Row], under_way: list[CallRecord], branch: str | None) -> list[Html]:
    focus, made, found = frame.focus, frame.made_in(rows), list[Html]()
    for row in (None, *rows):
        id, calls = (row.id, made.get(row.id, [])) if row else (None, under_way)
        toggle = call_rows.toggle(id, len(calls), focus.shows_calls_of(row)) if calls else None
        if row:
            found.append(table.entry_row(row, not focus.stop and bool(focus.entry and focus.entry.id == id), toggle))
        elif toggle:
            found.append(table.under_way_row(", ".join(dict.fromkeys(call.label for call in calls)), toggle))
        if calls and focus.shows_calls_of(row):
            shown = _newest(frame, calls, id)
            found += [table.call_row(line, id, focus.call_id) for line in frame.lines(shown[::-1], branch)]
            if rest := len(calls) - len(shown):
                found.append(table.wide_row(focus.folds().more(("calls", id or ""), f"{rest:,} earlier")))
    return found


def _newest(frame: StoredFrame, calls: list[CallRecord], entry: str | None) -> list[CallRecord]:
    """As many as there is room for, and those back to the selected one."""
    room = frame.focus.folds().room(("calls", entry or ""), CALLS)
    chosen = next((at for at, call in enumerate(calls) if call.id == frame.focus.call_id), len(calls))
    return calls[max(0, min(chosen, len(calls) - room)) :]


def outcomes(frame: StoredFrame) -> Html:
    focus = frame.focus
    if focus.thread is None or len(frame.index.lines) < 2:
        return Html()
    found = [
        branch_table.Outcome(
            name,
            _origin(frame, line),
            frame.standing(frame.thread.reader, line.tip),
            frame.calls.by_branch.get(name, Usage()),
        )
        for name, line in frame.index.lines.items()
    ]
    return section("Outcomes", branch_table.table(found, focus.order, focus.viewed_branch, focus.folds()))


def _origin(frame: StoredFrame, line: BranchState) -> str:
    if call := frame.departures.get(line.name):
        return f"{call.branch}, {frame.lines([call])[0].title}"
    return f"{line.fork.branch} #{line.fork.version}" if line.fork else ""


def branches(frame: StoredFrame) -> Html:
    focus = frame.focus
    if focus.thread is None or not frame.index.lines:
        return Html()
    index, rows = frame.index, _landmarks(frame)
    made = frame.made_in(list(filter(focus.shows_calls_of, rows)))
    calls = {id: _since_fork(frame, own) for id, own in made.items()}
    going = _since_fork(frame, frame.under_way) if focus.shows_calls_of(None) else []
    knots = tree.knots(index, rows, frame.departures, calls, going)
    ids = [knot.id for knot in knots]
    at = next((ids.index(id) for id in (focus.call_id, frame.selected and frame.selected.id) if id and id in ids), None)
    offset = min(focus.offsets.get("branches", (at or 0) // KNOTS * KNOTS), (len(knots) - 1) // KNOTS * KNOTS)
    window = range(offset, min(len(knots), offset + KNOTS))
    drawn = tree.tree(
        knots, window, index, None if at is None else knots[at], labels(frame, knots[offset : window.stop])
    )
    pager = table.pager("page_branches", offset, len(window), len(knots), KNOTS, "rows of the tree")
    return section(
        "Branches",
        h("div.scroll.tall", drawn),
        tools=pager or h("span.hint", counted(len(index.lines), "branch", "branches")),
    )


def _since_fork(frame: StoredFrame, calls: list[CallRecord]) -> list[CallRecord]:
    """A fork at a call files the calls before it again, and the tree has those on the branch that it left."""
    left_at = frame.departures.get(calls[0].branch) if calls else None
    return calls[next((at for at, call in enumerate(calls) if left_at and call.rewound == left_at.id), 0) :]


def labels(frame: StoredFrame, knots: list[tree.Knot]) -> tree.Labels:
    focus, made = frame.focus, frame.made_in([knot.row for knot in knots if knot.row])
    return tree.Labels(
        focus.call_id or (focus.entry and focus.entry.id),
        lambda line: tree.standing(frame.standing(frame.thread.reader, line.tip), frame.calls.by_branch.get(line.name)),
        {line.call.id: line for line in frame.lines([knot.call for knot in knots if knot.call])},
        {
            row.id: call_rows.toggle(row.id, len(made[row.id]), focus.shows_calls_of(row))
            for knot in knots
            if (row := knot.row) and row.id in made and not focus.still
        },
    )


def _landmarks(frame: StoredFrame) -> list[Row]:
    """The entries that the tree shows; the stretches between them fold."""
    reader, index, focus = frame.thread.reader, frame.index, frame.focus
    if sum(line.count for line in index.lines.values()) <= 12:
        return reader.rows()
    marks = [
        index.position,
        frame.selected,
        *(mark for line in index.lines.values() for mark in (line.head, line.fork)),
    ]
    rows = reader.rows(seqs=sorted({mark.seq for mark in marks if mark}))
    rows += reader.rows(spans=index.lineage(frame.selected), newest_first=True, limit=5)
    rows += [focus.stop.row] if focus.stop and focus.stop.row else []
    opened = [id for id, is_open in focus.unfolded_calls.items() if id and is_open][-20:]
    rows += reader.rows(ids=opened) if opened else []
    notable = reader.rows(notable=True, newest_first=True, limit=200)
    rows += [row for row in notable if table.tone(row) in ("paused", "failed", "stopped")]
    for name, above in list(focus.unfolded)[-20:]:
        rows += reader.rows(spans=[Span(name, 0, above - 1)], newest_first=True, limit=10)
    found = {row.id: row for row in rows if row.branch in index.lines}
    short = [
        Span(knot.line.name, knot.parent.row.seq + 1 if knot.parent and knot.parent.row else 0, knot.above - 1)
        for knot in tree.knots(index, found.values(), {})
        if 0 < knot.folded <= 2
    ]
    return [*found.values(), *(reader.rows(spans=short[:100]) if short else ())]


def timing(frame: StoredFrame) -> Html:
    focus = frame.focus
    if focus.thread is None or frame.tip is None or focus.shape is None:
        return Html()
    if not focus.levels.get(("timing",), 1):
        return section("Timing", tools=link("Show", "fold", [["timing"], 1], aria_label="Show the timing"))
    # The newest stretch, unless the selection lies before it.
    near = frame.selected and frame.tip.version - frame.selected.version < BARS
    spans = frame.lineage if near else frame.index.lineage(frame.selected)
    rows = frame.thread.reader.rows(spans=spans, newest_first=True, limit=BARS)
    bars = frame.bars(rows, BARS)
    if not bars:
        return Html()
    chosen = focus.stop.row if focus.stop else focus.entry
    hide = link("Hide", "fold", [["timing"], 0], aria_label="Hide the timing")
    stretch = rows[-1].parent_id is not None and h("span.hint", f"#{rows[-1].version:,} to #{rows[0].version:,}")
    return section("Timing", lanes.chart(bars, chosen and chosen.id, frame.calls), tools=h("span.row", stretch, hide))

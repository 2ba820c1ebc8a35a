"""The panels that page through the store: threads, slider, history, branches and timing."""

from __future__ import annotations

from typing import Any

from procnb.render import branches as tree
from procnb.render import history as table
from procnb.render import timing as lanes
from procnb.render.markup import Html, act, badge, counted, cut, h, join, link, section, select
from procnb.timeline.index import Index
from procnb.timeline.stores.base import LAST, Row, Span
from procnb.views.reading import Reading, shape_in_view, step_filter, step_paths

PAGE, THREADS, KNOTS, BARS = 10, 12, 40, 150
_STATUSES = ("running", "paused", "idle", "completed", "failed", "stopped", "retrying")


def _search(label: str, name: str, text: str) -> Html:
    return h(
        "input.input", type="search", placeholder="Search", aria_label=label, data_value=text, **act("filter", name)
    )


def threads(reading: Reading) -> Html:
    focus = reading.focus
    if focus.timeline is None or focus.thread is not None:
        return Html()
    queue, text = focus.timeline._queue, focus.filters.get("thread", "")
    heads = queue.store.heads()
    names = sorted(name for name in heads if text.lower() in name.lower())
    offset = min(focus.offsets.get("threads", 0), max(0, len(names) - 1))
    rows = []
    for name in names[offset : offset + THREADS]:
        index = Index.read(heads[name])
        last = queue.reader(name).rows(seqs=[index.latest.seq]) if index.latest else []
        cells = [
            h("td.step", link(name, "open", name), title=name),
            h("td.why", [badge(row.status) for row in last if row.status]),
            h("td.took", f"{sum(line.count for line in index.lines.values()):,}"),
            h("td.took", len(index.lines)),
            h("td.at", [table.clock_time(row.created_at) for row in last]),
        ]
        rows.append(h("tr", cells, data_thread=name, **act("open", name)))
    head = h(
        "tr",
        h("th.step", "Thread"),
        h("th.why", "Status"),
        h("th.took", "Entries"),
        h("th.took", "Branches"),
        h("th.at", "Saved"),
    )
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
        table.pager("page_threads", offset, len(rows), len(names), THREADS, "threads"),
    )


def slider(reading: Reading) -> Html:
    focus = reading.focus
    if focus.thread is None or reading.tip is None:
        return Html()
    total = reading.reader.count(spans=reading.lineage)
    at = reading.reader.count(spans=reading.index.lineage(reading.selected)) if focus.entry else total
    return table.slider(at, total, focus.entry)


def history(reading: Reading) -> Html:
    focus = reading.focus
    if focus.thread is None:
        return Html()
    reader, filters, shape = reading.reader, focus.filters, shape_in_view(focus)
    where: dict[str, Any] = {"status": filters.get("status") or None, "text": filters.get("text") or None}
    where |= step_filter(focus.step, shape) if focus.step else {}
    branch = filters.get("branch")
    spans = [Span(branch)] if branch else None
    total = reader.count(spans=spans, **where) if reading.index.lines else 0
    offset = focus.offsets.get("history", 0)
    if "history" not in focus.offsets and focus.entry:
        newer = [Span(name, focus.entry.seq + 1, LAST) for name in ([branch] if branch else reading.index.lines)]
        offset = reader.count(spans=newer, **where) // PAGE * PAGE
    offset = min(offset, max(0, total - 1) // PAGE * PAGE)
    rows = reader.rows(spans=spans, newest_first=True, limit=PAGE, offset=offset, **where) if total else []

    def choice(name: str, every: str, options: list[str], chosen: str | None) -> Html:
        listed = [(option, cut(option, 30)) for option in dict.fromkeys([*options[:200], *filter(None, [chosen])])]
        return select(f"Filter by {name}", "filter", [("", every), *listed], chosen or "", name)

    tools = h(
        "div.filters",
        choice("branch", "All branches", list(reading.index.lines), branch),
        choice("step", "All steps", step_paths(shape), focus.step),
        choice("status", "Any status", list(_STATUSES), filters.get("status")),
        _search("Search the history", "text", filters.get("text", "")),
    )
    off = bool(focus.runs) and not focus.runs[0]._driver.recorder.on
    nothing = (
        "No entry matches." if reading.index.lines else "This run has checkpoint='off'." if off else "No entries yet."
    )
    body = table.table(rows, focus.entry and focus.entry.id) if rows else h("div.empty", nothing)
    return section("History", tools, body, tools=table.pager("page_history", offset, len(rows), total, PAGE, "entries"))


def branches(reading: Reading) -> Html:
    focus = reading.focus
    if focus.thread is None or not reading.index.lines:
        return Html()
    index, mark = reading.index, reading.selected
    knots = tree.knots(index, _landmarks(reading))
    at = next((i for i, knot in enumerate(knots) if knot.row and mark and knot.row.id == mark.id), 0)
    offset = min(focus.offsets.get("branches", at // KNOTS * KNOTS), (len(knots) - 1) // KNOTS * KNOTS)
    window = range(offset, min(len(knots), offset + KNOTS))
    drawn = tree.tree(knots, window, index, focus.entry and focus.entry.id, index.lineage(mark))
    pager = table.pager("page_branches", offset, len(window), len(knots), KNOTS, "rows of the tree")
    return section(
        "Branches",
        h("div.scroll.tall", drawn),
        tools=pager or h("span.hint", counted(len(index.lines), "branch", "branches")),
    )


def _landmarks(reading: Reading) -> list[Row]:
    """The entries that the tree shows; the stretches between them fold."""
    reader, index, focus = reading.reader, reading.index, reading.focus
    if sum(line.count for line in index.lines.values()) <= 12:
        return reader.rows()
    marks = [
        index.position,
        reading.selected,
        *(mark for line in index.lines.values() for mark in (line.head, line.fork)),
    ]
    rows = reader.rows(seqs=sorted({mark.seq for mark in marks if mark}))
    rows += reader.rows(spans=index.lineage(reading.selected), newest_first=True, limit=5)
    notable = reader.rows(notable=True, newest_first=True, limit=200)
    rows += [row for row in notable if table.tone(row) in ("paused", "failed", "stopped")]
    for name, above in list(focus.unfolded)[-20:]:
        rows += reader.rows(spans=[Span(name, 0, above - 1)], newest_first=True, limit=10)
    found = {row.id: row for row in rows if row.branch in index.lines}
    short = [
        Span(knot.line.name, knot.parent.row.seq + 1 if knot.parent and knot.parent.row else 0, knot.above - 1)
        for knot in tree.knots(index, found.values())
        if 0 < knot.folded <= 2
    ]
    return [*found.values(), *(reader.rows(spans=short[:100]) if short else ())]


def timing(reading: Reading) -> Html:
    focus = reading.focus
    if focus.thread is None or reading.tip is None or shape_in_view(focus) is None:
        return Html()
    if not focus.levels.get(("timing",), 1):
        return section("Timing", tools=link("Show", "fold", [["timing"], 1], aria_label="Show the timing"))
    # The newest stretch, unless the selection lies before it.
    near = reading.selected and reading.tip.version - reading.selected.version < BARS
    spans = reading.lineage if near else reading.index.lineage(reading.selected)
    rows = reading.reader.rows(spans=spans, newest_first=True, limit=BARS)
    records = reading.timings(rows, BARS)
    if not records:
        return Html()
    hide = link("Hide", "fold", [["timing"], 0], aria_label="Hide the timing")
    partial = rows[-1].parent_id is not None and h("span.hint", f"#{rows[-1].version:,} to #{rows[0].version:,}")
    return section("Timing", lanes.chart(records, focus.entry and focus.entry.id), tools=h("span.row", partial, hide))

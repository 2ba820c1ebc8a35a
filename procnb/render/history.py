"""Entries as a table, and the slider that moves through them."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from typing import Any

from procnb.render.call_rows import CallLine, described, selecting
from procnb.render.markup import Html, act, badge, button, cut, duration, h
from procnb.timeline.stores.base import Row

_COLUMNS = {"v": "#", "step": "Step", "why": "Reason", "on": "Branch", "at": "Time", "took": "Took", "what": "Changed"}


def tone(row: Row) -> str:
    """The one word that says most about an entry."""
    if row.status in ("failed", "stopped") or row.outcome is None:
        return "waiting" if row.status in (None, "running") else row.status or ""
    return "done" if row.outcome == "paused" else row.outcome


def reason(row: Row) -> str:
    if row.outcome in ("failed", "retrying") and row.reason == "step_done":
        return row.outcome
    return row.reason or "saved"


def clock_time(seconds: float) -> str:
    at = time.localtime(seconds)
    return time.strftime("%H:%M:%S" if at[:3] == time.localtime()[:3] else "%b %d %H:%M", at)


def table(rows: Sequence[Html]) -> Html:
    head = h("tr", [h(f"th.{name}", label, scope="col") for name, label in _COLUMNS.items()])
    return h("table.history", h("thead", head), h("tbody", rows), aria_label="History")


def entry_row(row: Row, selected: bool = False, toggle: Html | None = None) -> Html:
    """`toggle` unfolds its calls."""
    changed = cut(", ".join(json.loads(row.changed)), 200)
    return h(
        "tr",
        h("td.v", row.version, data_wide=row.version > 999),
        h("td.step", h("div.with-calls", h("span.words", row.step), toggle) if toggle else row.step, title=row.step),
        h("td.why", badge(tone(row), reason(row))),
        h("td.on", row.branch, title=row.branch),
        h("td.at", clock_time(row.created_at)),
        h("td.took", duration(row.duration_ms)),
        h("td.what", changed.replace("context.", ""), title=changed or None),
        tabindex=0,
        data_entry=row.id,
        data_key=row.id,
        aria_current=selected and "true",
        **act("entry", row.id),
    )


def under_way_row(steps: str, toggle: Html) -> Html:
    cells = h("td.v"), h("td.step", h("div.with-calls", h("span.words", steps), toggle), title=steps)
    return h("tr", cells, h("td.why", badge("running", "not ended")), h("td.on"), data_key="under way")


def call_row(line: CallLine, entry: str | None, selected: str | None) -> Html:
    return wide_row(h("div.knot", described(line)), tabindex=0, **selecting(line, entry, selected))


def wide_row(body: Html, **attributes: Any) -> Html:
    return h("tr.of-call", h("td.v"), h("td", body, colspan=len(_COLUMNS) - 1), **attributes)


def pager(action: str, offset: int, shown: int, total: int, size: int, what: str) -> Html | None:
    if total <= size and not offset:
        return None
    return h(
        "div.row.pager",
        h("span.hint", f"{offset + 1:,}–{offset + shown:,} of {total:,}"),
        button("‹", action, max(0, offset - size), kind="icon", aria_label=f"Previous {what}", disabled=not offset),
        button("›", action, offset + size, kind="icon", aria_label=f"Next {what}", disabled=offset + size >= total),
    )


def slider(at: int, total: int, moment: str | None, unfolds: bool | None) -> Html:
    """With no `moment` selected, the view follows the newest. `unfolds` is None for a thread that has no calls."""
    caption, is_last = moment or f"{total:,} of {total:,}", moment is None
    calls = unfolds is not None and button(
        "Calls", "unfold_calls", [None, not unfolds], aria_pressed=str(unfolds).lower(), title="Stop at each call too"
    )
    return h(
        "div.row.scrubber",
        button("◀", "nudge", -1, kind="icon", aria_label="Back one entry", title="Back (←)", disabled=at <= 1),
        h(
            "input.range",
            type="range",
            min=1,
            max=total,
            value=at,
            data_value=at,
            aria_label="Time",
            aria_valuetext=caption,
            **act("scrub"),
        ),
        button("▶", "nudge", 1, kind="icon", aria_label="Forward one entry", title="Forward (→)", disabled=is_last),
        h("span.moment", caption, title=caption),
        calls,
        button("Latest", "entry", None, disabled=is_last, title="Follow the newest entry (Esc)"),
    )

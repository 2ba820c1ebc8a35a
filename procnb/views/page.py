"""A thread as one HTML file. Its panels are drawn here, for every entry and branch, and a small script swaps them."""

from __future__ import annotations

import base64
import hashlib
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from procnb.errors import InvalidState, NotFound
from procnb.render import branch_tree, graph, history
from procnb.render.folds import PageFolds
from procnb.render.layout import CannotDraw
from procnb.render.markup import Html, h, inert, section
from procnb.timeline import exporting
from procnb.timeline.access import reader_of
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline
from procnb.views import inspection, live_panels, stills, stored_panels
from procnb.views.focus import Focus
from procnb.views.frames import LiveFrame, StoredFrame

MAX_ENTRIES = 5000
_PANELS = ("header", "notices", "canvas", "conversation", "pauses", "history", "branches", "inspector", "timing")
_DARK = "@media (prefers-color-scheme: dark) { :root { --jp-layout-color1: #212121; --jp-ui-font-color1: #e8e8e8; } }"
_BODY = "body { max-width: 1300px; margin: 0 auto; padding: 12px; background: var(--jp-layout-color1, #fff); }"


def export(thread: Thread, path: Path) -> None:
    reader = reader_of(thread)
    if not (count := reader.count()):
        raise NotFound(f"Thread {thread.name!r} has no entries to export. timeline.threads() lists those that have.")
    if count > MAX_ENTRIES:
        raise InvalidState(
            f"Thread {thread.name!r} has {count:,} entries, and a page holds up to {MAX_ENTRIES:,}. "
            "Use thread.export_jsonl(), or prune a copy of the thread."
        )
    with tempfile.TemporaryDirectory() as folder:  # the page is drawn from a masked copy, so no cut can halve a secret
        masker = exporting.write_masked(reader, copy := Path(folder, "thread.jsonl"))
        page = _page(Timeline().import_jsonl(copy))
    exporting.write_whole(path, [page])
    exporting.report_masked(masker, path)


def _page(thread: Thread) -> str:
    data = json.dumps(_drawn(thread), separators=(",", ":")).replace("<", "\\u003c")
    script = "".join(Path(stills.STATIC, name).read_text(encoding="utf-8") for name in ("2-graph.js", "page/page.js"))
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{allowed}'"
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8">{h("title", thread.name)}'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width"><style>{stills.joined("css")}{_BODY}{_DARK}</style>'
        f"{h('div.root.page', stills.laid_out(dict.fromkeys(_PANELS, '')))}"
        f'<script type="application/json">{data}</script><script type="module">{script}</script></html>'
    )


def _drawn(thread: Thread) -> dict[str, Any]:
    folds = PageFolds()
    focus = Focus(thread=thread, still=folds)
    frame, entries, lines = StoredFrame(focus), {}, {}
    index, reader = frame.index, frame.thread.reader

    def held(markup: str) -> Html:
        return folds.held(inert(markup, but=("entry", "look")))

    for loaded in frame.thread.every():
        focus.entry, focus.loaded = loaded.row, loaded
        live = LiveFrame(focus)
        panels = {"inspector": held(inspection.inspector(frame)), "canvas": held(_canvas(live))}
        entries[loaded.row.id] = {"panels": panels, "marks": live.marks, "branch": loaded.row.branch}
    for name, line in index.lines.items():
        focus.entry, focus.branch, frame = None, name, StoredFrame(focus)
        frame.load_selected()
        frame.read_conversation()
        live, rows = LiveFrame(focus), reader.rows(spans=frame.lineage, newest_first=True)
        panels = {one: held(live_panels.PANELS[one](live)) for one in ("header", "notices", "conversation", "pauses")}
        panels["history"] = held(section("History", h("div.scroll.tall", history.table(rows, None))))
        panels["timing"] = held(stored_panels.timing(frame))
        lines[name] = {"panels": panels, "tip": line.tip and line.tip.id}
    knots = branch_tree.knots(index, reader.rows())
    tree = branch_tree.tree(knots, range(len(knots)), index, None, [], partial(stored_panels.caption, frame))
    return {
        "entries": list(entries.items()),
        "branches": list(lines.items()),
        "current": index.current,
        "tree": section("Branches", h("div.scroll.tall", tree)),
        "parts": [inert(part, but=("entry", "look")) for part in folds.parts],
    }


def _canvas(frame: LiveFrame) -> Html:
    try:
        return h("div.stage", h("div.viewport", graph.svg(frame.diagram, {}))) if frame.diagram else Html()
    except CannotDraw as error:
        return h("div.notice", str(error))

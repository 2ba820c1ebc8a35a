"""A thread as one HTML file. Its panels are drawn here, for every entry and branch, and a small script swaps them."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import re
import tempfile
from itertools import combinations
from pathlib import Path
from typing import Any

from procnb.errors import InvalidState, NotFound
from procnb.inspect.calls import in_full
from procnb.inspect.records import LoadedEntry
from procnb.inspect.search_texts import SearchTexts
from procnb.render import branch_tree, history
from procnb.render.branch_table import Order
from procnb.render.folds import PageFolds
from procnb.render.layout import CannotDraw
from procnb.render.markup import Html, cut, h, inert, link, section, select
from procnb.timeline import exporting
from procnb.timeline.access import reader_of
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline
from procnb.values import MISSING
from procnb.views import inspection, live_panels, stills, stored_panels
from procnb.views.canvas import stage
from procnb.views.comparing import Comparer, with_parent
from procnb.views.focus import Focus, Side
from procnb.views.frames import LiveFrame, StoredFrame
from procnb.views.page_why import Reasons

MAX_ENTRIES = 5000
ALL_PAIRS = 16  # with more branches, each is compared only with the current one and with the one that it left
_PANELS = (
    *("header", "notices", "canvas", "conversation", "pauses", "outcomes"),
    *("history", "branches", "inspector", "why", "compare", "timing"),
)
_ACTIONS = ("entry", "look", "why", "compare", "sort")  # those that the page's script takes
_SCRIPTS = ("2-graph.js", "2-reveal.js", "page/page.js")
_DARK = "@media (prefers-color-scheme: dark) { :root { --jp-layout-color1: #212121; --jp-ui-font-color1: #e8e8e8; } }"
_BODY = "body { max-width: 1300px; margin: 0 auto; padding: 12px; background: var(--jp-layout-color1, #fff); }"


def export(thread: Thread, path: Path) -> None:
    reader = reader_of(thread)
    if not (count := reader.count()):
        if thread.name.endswith("/experiment") and reader.index().calls:
            raise InvalidState(
                f"Thread {thread.name!r} holds an experiment's scores, which have no page. Export a case's thread, "
                "such as trial.run(case, variant).thread, or use trial.table.to_html()."
            )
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
    # Nothing else can end a script element, or hide its end.
    data = json.dumps(_Drawing(thread).saved(), separators=(",", ":"), ensure_ascii=False)
    data = data.replace("</", "<\\/").replace("<!", "\\u003c!").encode(errors="backslashreplace").decode()
    script = "".join(Path(stills.STATIC, name).read_text(encoding="utf-8") for name in _SCRIPTS)
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{allowed}'"
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8">{h("title", thread.name)}'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width"><style>{stills.joined("css")}{_BODY}{_DARK}</style>'
        f"{h('div.root.page', stills.laid_out(dict.fromkeys(_PANELS, '')))}"
        f'<script type="application/json">{data}</script><script type="module">{script}</script></html>'
    )


class _Drawing:
    """All that the page's script reads. HTML is given by the number of its part."""

    def __init__(self, thread: Thread) -> None:
        self._thread, self._folds = thread, PageFolds(explains=True)
        self._focus = Focus(thread=thread, still=self._folds)
        self._frame = frame = StoredFrame(self._focus)
        self._reasons = Reasons(frame, self._held)
        calls = in_full(frame.thread.reader, list(frame.calls.outlines.values()))
        self._texts = SearchTexts({call.id: call for call in calls})
        self._comparer = Comparer(frame)

    def _held(self, markup: str) -> int:
        return self._folds.parts.of_markup(inert(markup, but=_ACTIONS))

    def saved(self) -> dict[str, Any]:
        frame, menus = self._frame, self._comparisons()
        every = sorted(frame.thread.every(), key=lambda loaded: loaded.row.branch)  # a branch's causes are read once
        entries = {loaded.row.seq: (loaded.row.id, self._entry(loaded, menus)) for loaded in every}
        self._focus.entry = None
        knots = branch_tree.knots(frame.index, frame.thread.reader.rows(), frame.departures)
        tree = branch_tree.tree(knots, range(len(knots)), frame.index, None, stored_panels.labels(frame, knots))
        search = h("input.input", type="search", placeholder="Search all branches", aria_label="Search the history")
        listed = h("div.scroll.tall", history.table([]))
        panels = {
            "history": section("History", listed, tools=h("span.row", h("span.hint", aria_live="polite"), search)),
            "branches": section("Branches", h("div.scroll.tall", tree)),
            "outcomes": stored_panels.outcomes(frame),
        }
        causes = h("div.pad.causes", h("span.hint", "No step has made it."), h("button.link", data_earlier=True))
        why = section("Why", causes, tools=h("span.row", h("span.mono"), link("Close", "why", aria_label="Close why")))
        return {
            "entries": [entries[seq] for seq in sorted(entries)],
            "panels": {name: self._held(markup) for name, markup in panels.items()},
            "sorted": self._sorted(panels["outcomes"]),
            "branches": [(name, self._branch(name)) for name in frame.index.lines],
            "current": frame.index.current,
            "why": self._folds.parts.of_markup(why),
            **self._reasons.saved(),
            "parts": self._folds.parts.all(),
        }

    def _entry(self, loaded: LoadedEntry, menus: dict[str, list[tuple[str, str]]]) -> dict[str, Any]:
        row, parts = loaded.row, self._folds.parts
        self._focus.entry, self._focus.loaded = row, loaded
        others = [("", "Compare with…"), *menus.get(row.id, ())]
        if loaded.before is not MISSING:
            others.insert(1, (str(self._held(with_parent(loaded, self._folds))), "its parent"))
        menu = h("div.row.actions", select("Compare with", "compare", others, "")) if others[1:] else None
        live, inspector = LiveFrame(self._focus), inspection.inspector(self._frame, menu)
        return {
            "branch": row.branch,
            "parent": row.parent_id,
            "row": self._held(history.entry_row(row)),
            "panels": {"inspector": self._held(inspector), "canvas": parts.of_markup(_canvas(live))},
            "marks": parts.of_list(map(parts.of_text, re.split(r"(?<=\],)", json.dumps(live.marks)))),
            "why": self._reasons.at(row, inspector),
            "texts": parts.of_list(map(parts.of_text, self._texts.of(loaded))),
        }

    def _branch(self, name: str) -> dict[str, Any]:
        self._focus.entry, self._focus.branch, frame = None, name, StoredFrame(self._focus)
        frame.load_selected()
        frame.read_conversation()
        live = LiveFrame(self._focus)
        panels = {one: live_panels.PANELS[one](live) for one in ("header", "notices", "conversation", "pauses")}
        panels["timing"] = stored_panels.timing(frame)
        return {"panels": {one: self._held(body) for one, body in panels.items()}, "tip": frame.tip and frame.tip.id}

    def _sorted(self, table: str) -> dict[str, int]:
        """The table of branches in each order, by the argument of the heading that asks for it."""
        found = {}
        for argument in re.findall(r'data-action="sort" data-arg="([^"]*)"', table):
            for is_descending in (False, True):
                order = self._focus.order = Order(json.loads(html.unescape(argument))[0], is_descending)
                found[json.dumps(order)] = self._held(stored_panels.outcomes(self._frame))
        return found

    def _comparisons(self) -> dict[str, list[tuple[str, str]]]:
        """By the id of a branch's head: the part and the name of each branch that it can be compared with."""
        index, reader = self._frame.index, self._frame.thread.reader
        heads = {name: Side(self._thread, reader.marked(line.head)) for name, line in index.lines.items() if line.head}
        menus: dict[str, list[tuple[str, str]]] = {}
        for (a, old), (b, new) in combinations(heads.items(), 2):
            fork = index.lines[b].fork
            if len(heads) <= ALL_PAIRS or index.current in (a, b) or (fork and fork.branch == a):
                part = str(self._held(self._comparer.panel(old, new)))
                menus.setdefault(old.row.id, []).append((part, cut(b, 30)))
                menus.setdefault(new.row.id, []).append((part, cut(a, 30)))
        return menus


def _canvas(frame: LiveFrame) -> Html:
    try:
        return stage(frame.diagram, True, has_kernel=False) if frame.diagram else Html()
    except CannotDraw as error:
        return h("div.notice", str(error))

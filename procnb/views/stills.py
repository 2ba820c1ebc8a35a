"""A view where no kernel or script runs: static HTML, SVG and plain text, for nbconvert, GitHub and terminals."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from procnb.errors import ProcnbError
from procnb.render import graph
from procnb.render.folds import StillFolds
from procnb.render.layout import CannotDraw
from procnb.render.markup import Html, h, inert
from procnb.views import live_panels
from procnb.views.frames import LiveFrame, StoredFrame
from procnb.views.session import STORED, Session

STATIC = Path(__file__).with_name("static")
_LEFT_OUT = ("marks", "sender", "slider", "script")
_COLUMNS = {"conversation": "talk", "sender": "talk", "pauses": "asks", "output": "asks"}


def joined(kind: str) -> str:
    """All the css or js files as one, in the order of their names."""
    return "\n".join(path.read_text(encoding="utf-8") for path in sorted(STATIC.glob(f"*.{kind}")))


def grouped(panels: Iterable[str]) -> list[list[str]]:
    """Those in one group stand one above another, and beside the next group if there is room."""
    return [list(names) for _, names in groupby(panels, lambda name: _COLUMNS.get(name, name))]


def laid_out(panels: Mapping[str, str]) -> Html:
    def group(names: list[str]) -> Html | list[Html]:
        each = [h("div.panel", Html(panels[name]), data_panel=name) for name in names]
        return h("div.column", each) if len(each) > 1 else each

    return h("div.panels", map(group, grouped(panels)))


def bundle(session: Session, names: Iterable[str], text: str) -> dict[str, str]:
    with session.store_lock:
        focus = dataclasses.replace(session.focus, still=StillFolds())
        live, stored, shown = LiveFrame(focus), StoredFrame(focus), {}
        for name in (name for name in names if name not in _LEFT_OUT):
            with suppress(ProcnbError):  # the notices say what is wrong with the store
                shown[name] = inert(STORED[name](stored) if name in STORED else live_panels.PANELS[name](live))
    found = {"text/plain": text}
    if "canvas" in shown and live.diagram:
        with suppress(CannotDraw):  # the HTML says why
            found["image/svg+xml"] = graph.svg(live.diagram, live.marks)
    # The last two classes keep MathJax away from a user's dollar signs.
    root = f'<div class="pn-root pn-still tex2jax_ignore mathjax_ignore">{laid_out(shown)}</div>'
    return found | {"text/html": f"<style>{joined('css')}</style>{root}"}

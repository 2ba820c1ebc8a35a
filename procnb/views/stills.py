"""A view where no kernel or script runs: static HTML, SVG and plain text, for nbconvert, GitHub and terminals."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from procnb.render import graph
from procnb.render.layout import CannotDraw
from procnb.render.markup import Html, h
from procnb.views import live_panels
from procnb.views.focus import Focus
from procnb.views.frames import LiveFrame

STATIC = Path(__file__).with_name("static")
_LEFT_OUT = ("marks", "sender", "slider", "script")


def joined(kind: str) -> str:
    """All the css or js files as one, in the order of their names."""
    return "\n".join(path.read_text(encoding="utf-8") for path in sorted(STATIC.glob(f"*.{kind}")))


def bundle(focus: Focus, panels: Mapping[str, str], text: str) -> dict[str, str]:
    frame, shown = LiveFrame(focus), {name: body for name, body in panels.items() if name not in _LEFT_OUT}
    found = {"text/plain": text}
    if "pauses" in shown:
        shown["pauses"] = live_panels.pauses(frame, static=True)
    if "canvas" in shown:
        shown["canvas"] = live_panels.canvas(frame, static=True)
        try:
            if frame.diagram:
                found["image/svg+xml"] = graph.svg(frame.diagram, frame.marks)
        except CannotDraw:
            pass  # the HTML says why
    body = h("div.panels", [h("div.panel", Html(part), data_panel=name) for name, part in shown.items() if part])
    # The last two classes keep MathJax away from a user's dollar signs.
    found["text/html"] = (
        f'<style>{joined("css")}</style><div class="pn-root pn-still tex2jax_ignore mathjax_ignore">{body}</div>'
    )
    return found

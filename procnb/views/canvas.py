"""The panel that holds the graph."""

from __future__ import annotations

import json
from functools import lru_cache

from procnb.render import graph
from procnb.render.diagram import Diagram
from procnb.render.layout import CannotDraw
from procnb.render.markup import Html, h, join
from procnb.views.frames import LiveFrame

WIDTHS = (560, graph.WIDTH, 1130, 1600)  # the page picks one, so that it needs no kernel when its size changes
MAX_REWRAPPED = 100  # boxes; a larger graph is sent at one width
_ZOOMS = (("−", "out", "Zoom out"), ("+", "in", "Zoom in"), ("Fit", "fit", "Fit the graph"))


def canvas(frame: LiveFrame) -> Html:
    """In a widget it is sent once for each shape, and `marks` then colours it."""
    shape, drawing = frame.painted[0], frame.diagram
    found = list(dict.fromkeys([*shape["faults"], *shape.get("mismatches", ()), *frame.warnings])) if shape else []
    faults = h("ul.faults", [h("li", "⚠ ", fault) for fault in found[:20]]) if found else None
    if drawing is None:
        return join(faults)
    try:
        if frame.focus.still:
            return join(h("div.stage", h("div.viewport", graph.svg(drawing, frame.marks))), faults)
        return join(stage(drawing, frame.marks is not None), faults)
    except CannotDraw as error:
        return join(h("div.notice", str(error)), faults)


@lru_cache(maxsize=8)
def stage(drawing: Diagram, ran: bool, *, has_kernel: bool = True) -> Html:
    """The graph with no marks, for a page that has a script. Raises CannotDraw."""
    widths = WIDTHS if len(drawing.boxes) <= MAX_REWRAPPED else (graph.WIDTH,)
    drawn = {
        graph.width_of(drawing, room): graph.svg(
            drawing, {} if ran else None, room, clickable=ran and has_kernel, foldable=has_kernel
        )
        for room in widths
    }
    layouts = len(drawn) > 1 and json.dumps(sorted(drawn.items()), ensure_ascii=False)
    zooms = [h("button.button.icon", sign, type="button", data_zoom=how, aria_label=name) for sign, how, name in _ZOOMS]
    first = drawn[graph.width_of(drawing, graph.WIDTH)]
    return h("div.stage", h("div.viewport", first, data_layouts=layouts), h("div.zoom", zooms))

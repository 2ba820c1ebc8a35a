"""A diagram as SVG. It carries light colours of its own, which a view's style sheet replaces with the theme's."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache

from procnb.render.diagram import Arrow, Box, Diagram
from procnb.render.dot import COLOURS, PILLS
from procnb.render.layout import HEADER, LONGEST, SLOT, TOGGLE, Layout, Point, layout, size_of
from procnb.render.marks import NodeStatus
from procnb.render.markup import Html, act, counted, cut, h
from procnb.render.wrapping import wrapped

MONO = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"
INK, MUTED, SHADE, MARGIN = "#1f2429", "#5f6b76", "#f6f7f9", 6
WIDTH = 860  # pixels: what JupyterLab leaves of a small laptop's screen, with its file browser open
_MEANINGS = {
    "entry": "Sent when the run starts",
    "external": "May be sent from outside, with run.send",
    "errors": "Errors that no binding takes",
    "unknown": "Nothing is known to emit this",
    "unbound": "Emitted, but nothing is bound to it",
}


def width_of(drawing: Diagram, room: int) -> int:
    """That of its SVG. Raises CannotDraw."""
    return math.ceil(_placed(drawing, room).width) + 2 * MARGIN


@lru_cache(maxsize=16)
def _placed(drawing: Diagram, room: int) -> Layout:
    return wrapped(drawing, layout(drawing), room - 2 * MARGIN)


def svg(
    drawing: Diagram,
    marks: Mapping[str, NodeStatus] | None,
    room: int = WIDTH,
    *,
    clickable: bool = False,
    foldable: bool = False,
) -> Html:
    """With `marks=None` it is a flow that has not run. It wraps to fit `room` pixels. Raises CannotDraw."""
    placed = _placed(drawing, room)
    width, height = width_of(drawing, room), math.ceil(placed.height) + 2 * MARGIN
    return h(
        "svg.svg",
        h("rect.paper", x=-MARGIN, y=-MARGIN, width=width, height=height, fill="#fff"),
        [_cluster(*place) for place in placed.clusters],
        [_arrow(drawing.arrows[number], *curve) for number, curve in placed.curves.items()],
        [
            _pill(box, placed.corners[box.id])
            if box.kind in PILLS
            else _step(box, placed.corners[box.id], marks, clickable)
            for box in drawing.boxes
        ],
        foldable and [_toggle(box, placed.corners[box.id]) for box in drawing.boxes if box.steps],
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"{-MARGIN} {-MARGIN} {width} {height}",
        width=width,
        height=height,
        font_family=MONO,
        role="group",
        aria_label=f"The graph of {drawing.name}",
    )


def _cluster(x: float, y: float, w: float, tall: float) -> Html:
    return h(
        "rect.cluster",
        x=round(x, 1),
        y=round(y, 1),
        width=round(w),
        height=round(tall),
        rx=10,
        fill=SHADE,
        stroke="#ccd",
    )


def _text(text: str, x: float, y: float, size: int, fill: str) -> Html:
    return h("text", text, x=x, y=y, text_anchor="middle", font_size=size, fill=fill)


def _arrow(arrow: Arrow, points: list[Point], tip: Point, label: Point | None) -> Html:
    (x, y), colour = points[-1], COLOURS["failed" if arrow.error else "waiting"][0]
    dx, dy = (tip[0] - x) * 0.45, (tip[1] - y) * 0.45
    curve = "M{},{}C".format(*points[0]) + " ".join(f"{px},{py}" for px, py in points[1:])
    return h(
        "g.edge.error" if arrow.error else "g.edge",
        h("path", d=curve, fill="none", stroke=colour, stroke_width=1.3, stroke_dasharray=arrow.error and "4 3"),
        h("polygon", points=f"{tip[0]},{tip[1]} {x - dy:.1f},{y + dx:.1f} {x + dy:.1f},{y - dx:.1f}", fill=colour),
        label and _text(cut(arrow.label, LONGEST), label[0], label[1] + 3, 11, MUTED),
    )


def _pill(box: Box, corner: Point) -> Html:
    width, height = size_of(box)
    colour = COLOURS["failed" if box.faults or box.kind == "errors" else "waiting"][0]
    dashes = box.kind != "entry" and "3 2"
    return h(
        "g.pill",
        h("title", " ".join(box.faults) or f"{box.label}: {_MEANINGS[box.kind]}"),
        h("rect", width=width, height=height, rx=height / 2, fill="#fff", stroke=colour, stroke_dasharray=dashes),
        _text(f"{PILLS[box.kind]} {cut(box.label, LONGEST)}", width / 2, 15, 11, INK),
        transform="translate({},{})".format(*corner),
        data_kind="errors" if box.faults else box.kind,
    )


def _toggle(box: Box, corner: Point) -> Html:
    is_open = box.kind == "process"
    words = f"Fold {box.path}" if is_open else f"Unfold {box.path}"
    return h(
        "g.toggle",
        h("title", f"{words}: {counted(box.steps, 'step')}"),
        h("rect", width=TOGGLE - 4, height=16, rx=4),
        _text("−" if is_open else "+", TOGGLE / 2 - 2, 12, 13, INK),
        transform=f"translate({corner[0] + size_of(box)[0] - TOGGLE:.1f},{corner[1] + 23:.1f})",
        tabindex=0,
        role="button",
        aria_label=words,
        **act("fold", [["graph", box.path], int(not is_open)]),
    )


def _step(box: Box, corner: Point, marks: Mapping[str, NodeStatus] | None, clickable: bool) -> Html:
    width, height = size_of(box)
    mark = (marks or {}).get(box.path) or NodeStatus("waiting", "○ waiting", [])
    unrun = box.warning if box.faults else counted(box.steps, "step") if box.steps else ""
    text = unrun if marks is None else mark.text
    line, fill = COLOURS["failed" if box.faults else mark.state]
    baseline = 19 if text else 26
    slots = [
        h(
            "g.slot",
            h(
                "circle",
                cx=0,
                cy=HEADER + SLOT * (i + 0.5),
                r=3.5,
                stroke=line,
                fill=line if name in mark.filled else "#fff",
            ),
            h("text", cut(label, LONGEST), x=12, y=HEADER + SLOT * i + 13, font_size=11, fill=MUTED),
            data_slot=name,
            data_filled=name in mark.filled,
        )
        for i, (name, label) in enumerate(box.slots)
    ]
    control = {"tabindex": 0, "role": "button", "aria_label": box.path, **act("step", box.path)} if clickable else {}
    return h(
        "g.node",
        h("title", "\n".join((box.path, *box.faults))),
        box.kind == "folded" and h("rect", x=3, y=3, width=width, height=height, rx=7, fill=fill, stroke=line),
        h(
            "rect",
            width=width,
            height=height,
            rx=7,
            fill=fill,
            stroke=line,
            stroke_width=1.3,
            stroke_dasharray=bool(box.faults) and "5 3",
        ),
        h("text.name", cut(box.label, LONGEST), x=12, y=baseline, font_size=13, font_weight=600, fill=INK),
        box.tags and h("text.tags", box.tags, x=width - 9, y=baseline - 1, text_anchor="end", font_size=11, fill=MUTED),
        h("text.state", text, x=12, y=35, font_size=11, fill=MUTED),
        bool(slots) and h("line", x1=0, x2=width, y1=HEADER - 1, y2=HEADER - 1, stroke=line, stroke_opacity=0.35),
        slots,
        clickable and h("circle.breakpoint", h("title", "Breakpoint"), cx=1, cy=1, r=6),
        transform="translate({},{})".format(*corner),
        data_step=box.path,
        data_state=mark.state,
        data_folded=box.kind == "folded",
        data_fault=bool(box.faults),
        **control,
    )

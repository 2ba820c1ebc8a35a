"""Where a diagram's parts go. Graphviz sees only sizes, never a user's text, and is asked once for each shape."""

from __future__ import annotations

import functools
import json
import shutil
from dataclasses import dataclass
from typing import NamedTuple

import graphviz

from procnb.render.diagram import Arrow, Box, Diagram
from procnb.render.dot import PILLS, Attributes, assemble
from procnb.render.markup import columns, cut

MAX_PARTS = 2000  # boxes and arrows together
HEADER, SLOT, PILL = 44, 18, 22  # heights
LONGEST = 32  # characters of a label
TOGGLE = 22  # the width of a sub-process's button
Point = tuple[float, float]
Rectangle = tuple[float, float, float, float]  # left, top, width and height


class CannotDraw(Exception):
    """The message says why, and what to do."""


class Curve(NamedTuple):
    points: list[Point]  # its start, then three for each cubic Bézier piece
    tip: Point
    label: Point | None  # its centre


@dataclass(frozen=True)
class Layout:
    """In pixels from the top left."""

    width: float
    height: float
    corners: dict[str, Point]
    clusters: list[Rectangle]
    curves: dict[int, Curve]  # by the arrow's number


def size_of(box: Box) -> tuple[int, int]:
    name = columns(cut(box.label, LONGEST))
    if box.kind in PILLS:
        return round(name * 6.7) + 36, PILL
    slots = max((columns(cut(label, LONGEST)) for _, label in box.slots), default=0)
    least = 160 if "map" in box.tags else 116
    tags = len(box.tags) * 6.7 + 8 if box.tags else 0
    width = max(least + TOGGLE * bool(box.steps), name * 7.9 + 24 + tags, slots * 6.7 + 24)
    return round(width), HEADER + (SLOT * len(box.slots) + 4 if box.slots else 0)


def size_of_label(arrow: Arrow) -> tuple[int, int]:
    return round(columns(cut(arrow.label, LONGEST)) * 6.7) + 4, 15


def _table(*cells: tuple[int, int, str]) -> str:
    rows = (f'<TR><TD FIXEDSIZE="TRUE" WIDTH="{w}" HEIGHT="{h}" PORT="{port}"></TD></TR>' for w, h, port in cells)
    return f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="0">{"".join(rows)}</TABLE>>'


def _box(box: Box) -> Attributes:
    width, height = size_of(box)
    if not box.slots:
        return {"label": "", "shape": "box", "fixedsize": "true", "width": str(width / 72), "height": str(height / 72)}
    slots = [(width, SLOT, f"s{i}") for i in range(len(box.slots))]
    return {"label": _table((width, HEADER, "top"), *slots, (width, 4, "end")), "shape": "plain"}


@functools.lru_cache(maxsize=32)
def layout(drawing: Diagram) -> Layout:
    if (parts := len(drawing.boxes) + len(drawing.arrows)) > MAX_PARTS:
        raise CannotDraw(
            f"This graph has {parts:,} boxes and arrows; views draw up to {MAX_PARTS:,}. Use flow.graph()."
        )
    numbers = {arrow: number for number, arrow in enumerate(drawing.arrows)}

    def arrow(one: Arrow) -> Attributes:
        label = {"label": _table((*size_of_label(one), "p"))} if one.label else {}
        return label | {"id": str(numbers[one]), "arrowsize": "0.7"}

    settings = {"rankdir": "LR", "ranksep": "0.36", "nodesep": "0.18", "nslimit": "20", "mclimit": "0.5"}
    placed = json.loads(_run(assemble(drawing, graphviz.Digraph(graph_attr=settings), _box, arrow, {"margin": "10"})))
    _, _, width, height = map(float, placed["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return float(x), round(height - float(y), 1)

    sizes = {box.id: size_of(box) for box in drawing.boxes}
    result = Layout(width, height, {}, [], {})
    for part in placed.get("objects", ()):
        if part["name"] in sizes:
            (x, y), (w, h) = point(part["pos"]), sizes[part["name"]]
            result.corners[part["name"]] = round(x - w / 2, 1), round(y - h / 2, 1)
        elif "bb" in part:
            left, bottom, right, top = map(float, part["bb"].split(","))
            result.clusters.append((left, height - top, right - left, top - bottom))
    for edge in placed.get("edges", ()):
        if "pos" in edge:
            tip, *points = map(point, edge["pos"].split(";")[0].split())
            result.curves[int(edge["id"])] = Curve(points, tip, point(edge["lp"]) if "lp" in edge else None)
    return result


def _run(graph: graphviz.Digraph) -> bytes:
    if shutil.which("dot"):
        return bytes(graph.pipe("json0", quiet=True))
    try:
        import pygraphviz
    except ImportError:
        raise CannotDraw(
            "Drawing needs Graphviz. Install it so that `dot` is on PATH, or install pygraphviz."
        ) from None
    return bytes(pygraphviz.AGraph(string=graph.source).draw(format="json0", prog="dot"))

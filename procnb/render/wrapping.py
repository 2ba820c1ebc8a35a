"""A layout that is too wide, cut into rows like a text into lines. An arrow that is cut runs back to the next row."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from procnb.render.diagram import Diagram
from procnb.render.layout import Curve, Layout, Point, Rectangle, size_of, size_of_label

LANE = 6  # pixels between the arrows that run back side by side
CLEAR = 10  # between those and a row
HEAD = 11  # before a box, so that a cut spares the heads of its arrows
Piece = list[Point]  # the four points of a cubic Bézier curve


@dataclass
class _Row:
    """The part of the layout between two cuts."""

    left: float
    right: float
    top: float = math.inf
    bottom: float = -math.inf
    crossings: list[float] = field(default_factory=list)  # the heights at which arrows cross its right end
    shift: Point = 0, 0

    def hold(self, *heights: float) -> None:
        self.top, self.bottom = min(self.top, *heights), max(self.bottom, *heights)

    def moved(self, point: Point) -> Point:
        return round(point[0] + self.shift[0], 1), round(point[1] + self.shift[1], 1)


def wrapped(drawing: Diagram, flat: Layout, room: float) -> Layout:
    """It is wider than `room` only if some one column is."""
    if flat.width <= room:
        return flat
    solids = list(_solids(drawing, flat))
    cuts = _best_cuts(_rows(flat, solids, _gaps(solids)), room)
    rows = _rows(flat, solids, cuts)
    margin, y = LANE * max(len(row.crossings) for row in rows) + LANE, 0.0
    for row in rows:
        row.shift = margin - row.left, y - row.top
        y += row.bottom - row.top + _gap_below(row)

    def moved(point: Point) -> Point:
        return rows[bisect_right(cuts, point[0])].moved(point)

    def rerouted(curve: Curve) -> Curve:
        points = [moved(curve.points[0])]
        pieces = list(_pieces(curve, cuts))
        for (before, _), (at, piece) in pairwise([pieces[0], *pieces]):
            if at != before:
                way = _way_back(rows[min(before, at)], rows[max(before, at)], piece[0][1])
                points += _rounded(way if before < at else way[::-1])
            points += map(rows[at].moved, piece[1:])
        return Curve(points, rows[pieces[-1][0]].moved(curve.tip), curve.label and moved(curve.label))

    clusters = [
        (*row.moved((max(x, row.left), top)), min(x + width, row.right) - max(x, row.left), height)
        for x, top, width, height in flat.clusters
        for row in rows
        if x < row.right and x + width > row.left
    ]
    return Layout(
        margin + max(row.right - row.left + LANE * (len(row.crossings) + 1) for row in rows),
        y - _gap_below(rows[-1]),
        {id: moved(corner) for id, corner in flat.corners.items()},
        clusters,
        {number: rerouted(curve) for number, curve in flat.curves.items()},
    )


def _solids(drawing: Diagram, flat: Layout) -> Iterator[Rectangle]:
    """What no cut may pass through."""
    for box in drawing.boxes:
        yield *flat.corners[box.id], *size_of(box)
    for number, curve in flat.curves.items():
        if curve.label:
            width, height = size_of_label(drawing.arrows[number])
            yield curve.label[0] - width / 2, curve.label[1] - height / 2, width, height


def _gaps(solids: list[Rectangle]) -> list[float]:
    """Where a cut could go."""
    found, reached = [], math.inf
    for number, (left, _, width, _) in enumerate(sorted(solids)):
        if left - reached > HEAD + 4:
            found.append(min((left + reached) / 2, left - HEAD - 2))
        reached = max(reached, left + width) if number else left + width
    return found


def _rows(flat: Layout, solids: list[Rectangle], cuts: list[float]) -> list[_Row]:
    rows = [_Row(left, right) for left, right in pairwise([0, *cuts, flat.width])]
    for left, top, _, height in solids:
        rows[bisect_right(cuts, left)].hold(top, top + height)
    for left, top, width, height in flat.clusters:
        for row in rows[bisect_right(cuts, left) : bisect_right(cuts, left + width) + 1]:
            row.hold(top, top + height)
    for curve in flat.curves.values():
        pieces = list(_pieces(curve, cuts))
        for (before, _), (at, piece) in pairwise([pieces[0], *pieces]):
            rows[at].hold(*(_split(piece, t)[1][0][1] for t in (0, 0.25, 0.5, 0.75, 1)))
            if at != before:
                rows[min(before, at)].crossings.append(piece[0][1])
    return rows


def _gap_below(row: _Row) -> float:
    return 2 * CLEAR + LANE * max(0, len(row.crossings) - 1)


def _best_cuts(columns: list[_Row], room: float) -> list[float]:
    """Those that leave it lowest, with the fewest arrows cut; and of equals, those with the evenest rows."""
    best: list[tuple[float, int]] = [(0, 0)]  # for each count of columns: the cost, and where their last row starts
    for end, last in enumerate(columns, 1):
        options, row = list[tuple[float, int]](), _Row(0, 0)
        for start in reversed(range(end)):
            entering = len(columns[start - 1].crossings) if start else 0
            width = last.right - columns[start].left + 2 * LANE * (max(entering, len(last.crossings)) + 1)
            if options and width > room:
                break
            row.hold(columns[start].top, columns[start].bottom)
            cost = row.bottom - row.top + _gap_below(last) + 4 * LANE * len(last.crossings) + 10 * (width / room) ** 2
            options.append((best[start][0] + cost, start))
        best.append(min(options))
    cuts, end = [], len(columns)
    while end := best[end][1]:
        cuts.append(columns[end].left)
    return cuts[::-1]


def _pieces(curve: Curve, cuts: list[float]) -> Iterator[tuple[int, Piece]]:
    """Each with the number of the row that it lies in."""
    for first in range(0, len(curve.points) - 1, 3):
        piece = curve.points[first : first + 4]
        at, last = (bisect_right(cuts, x) for x, _ in (piece[0], piece[3]))
        while at != last:
            way, low, high = 1 if at < last else -1, 0.0, 1.0
            for _ in range(16):
                middle = (low + high) / 2
                is_past = (_split(piece, middle)[1][0][0] - cuts[min(at, at + way)]) * way > 0
                low, high = (low, middle) if is_past else (middle, high)
            done, piece = _split(piece, high)
            yield at, done
            at += way
        yield at, piece


def _between(a: Point, b: Point, t: float) -> Point:
    return a[0] + (b[0] - a[0]) * t, a[1] + (b[1] - a[1]) * t


def _split(piece: Piece, t: float) -> tuple[Piece, Piece]:
    a, b, c = (_between(*pair, t) for pair in pairwise(piece))
    d, e = _between(a, b, t), _between(b, c, t)
    return [piece[0], a, d, middle := _between(d, e, t)], [middle, e, c, piece[3]]


def _way_back(above: _Row, below: _Row, height: float) -> list[Point]:
    """The corners from one row's end to the next one's start. The lowest arrow turns first, so that none cross."""
    lower = sum(other > height for other in above.crossings)
    start, end = above.moved((above.right, height)), below.moved((below.left, height))
    right, left = start[0] + LANE * (lower + 1), end[0] - LANE * (len(above.crossings) - lower)
    y = above.bottom + above.shift[1] + CLEAR + LANE * lower
    return [start, (right, start[1]), (right, y), (left, y), (left, end[1]), end]


def _rounded(corners: list[Point]) -> list[Point]:
    """A line through the corners as Bézier pieces, less its start."""
    points = [corners[0]]
    for before, corner, after in zip(corners, corners[1:], corners[2:], strict=False):
        enter, leave = (_between(corner, to, min(1, LANE / max(math.dist(corner, to), 1))) for to in (before, after))
        points += [points[-1], enter, enter, corner, corner, leave]
    return [(round(x, 1), round(y, 1)) for x, y in (*points[1:], points[-1], corners[-1], corners[-1])]

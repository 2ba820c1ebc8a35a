"""One look at the store, from which all the stored panels of one redraw are made."""

from __future__ import annotations

import json
from functools import cached_property

from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.shape import Shape
from procnb.errors import NotFound
from procnb.timeline.index import EntryRef, Index, ref_of
from procnb.timeline.reader import Reader
from procnb.timeline.stores.base import Row, Span
from procnb.values import MISSING, Tree
from procnb.views.focus import Focus, Scene, shape_of_run

READ_AT_ONCE = 2**24  # characters; each read of a DuckDB file unpacks its rows' neighbours too
_TIMING = ("step", "status", "started_at", "duration_ms")


class Reading:
    def __init__(self, focus: Focus) -> None:
        self.focus = focus

    @cached_property
    def reader(self) -> Reader:
        return self.focus.reader()

    @cached_property
    def index(self) -> Index:
        index = self.reader.index()
        self.focus.branch_names, self.focus.current_branch = list(index.lines), index.current
        return index

    @cached_property
    def tip(self) -> EntryRef | None:
        line = self.index.lines.get(self.focus.viewed_branch)
        return line.tip if line else None

    @cached_property
    def lineage(self) -> list[Span]:
        """Of the branch in view."""
        return self.index.lineage(self.tip)

    @property
    def selected(self) -> EntryRef | None:
        return ref_of(self.focus.entry) if self.focus.entry else self.tip

    def timings(self, rows: list[Row], most: int) -> list[tuple[str, Tree]]:
        """The first `most` activations of the rows, each with its row's id and without its values.

        Rows that hold large values are slow to read, so each is read only once, and with few others.
        """
        known = self.focus.timings = {
            row.id: self.focus.timings[row.id] for row in rows if row.id in self.focus.timings
        }
        unread, count = [row.seq for row in rows if row.id not in known], 3
        while unread:
            read, unread = self.reader.rows(seqs=unread[:count], heavy=True), unread[count:]
            for row in read:
                activations = self.reader.record(row).get("activations", ())[-most:]
                known[row.id] = [{name: one[name] for name in _TIMING} for one in activations]
            count = 1 + READ_AT_ONCE // max((row.size for row in read), default=1)
        return [(row.id, one) for row in rows for one in known.get(row.id, ())][:most]

    def load_scene(self) -> None:
        """Load what is selected, unless that is loaded already."""
        focus, mark, run = self.focus, self.selected, self.focus.run
        if mark is None or (focus.entry is None and run and run.status == "running"):
            focus.scene = None  # the run itself is at hand, and its head would be stale at once
        elif focus.scene is None or focus.scene.row.id != mark.id:
            try:
                focus.scene = self._scene(self.reader.row(mark.id, heavy=True))
            except NotFound:  # it was pruned
                focus.entry = focus.scene = None

    def _scene(self, row: Row) -> Scene:
        reader = self.reader
        parents = reader.rows(ids=[row.parent_id]) if row.parent_id else []
        links = reader.links([*parents, row])
        *before, tree = (reader.replayed(*links[one.id], one.id) for one in (*parents, row))
        return Scene(row, tree, before[0] if before else MISSING, reader.record(row), self._shape(tree))

    def _shape(self, tree: Tree) -> Shape | None:
        key = tree["$run"]["graph"] if is_run(tree) else None
        known = self.focus.scene
        if key and known and known.shape and known.tree["$run"]["graph"] == key:
            return known.shape
        text = self.reader.text(key)
        return json.loads(text) if text else None


def step_filter(step: str, shape: Shape | None) -> dict[str, str]:
    """The query conditions that find a step's entries, or a sub-process's, in every instance of a map."""
    pieces, steps, child = [""], shape["steps"] if shape else [], None  # the path, cut at each item's number
    for name in step.split("/"):
        found = next((one for one in steps if one["name"] == name), None)
        child = found and found["child"]
        if found and child and found["map"]:
            pieces[-1] += f"{name}["
            pieces.append("]/")
        else:
            pieces[-1] += f"{name}/"
        steps = child["steps"] if child else []
    if len(pieces) > 1:
        return {"within": pieces[0], "through": pieces[-1] if pieces[-1] != "]/" else pieces[-2]}
    return {"within": pieces[0]} if child else {"step": step}


def shape_in_view(focus: Focus) -> Shape | None:
    run = focus.run
    return focus.scene.shape if focus.scene else shape_of_run(run) if run else None


def step_paths(shape: Shape | None, prefix: str = "") -> list[str]:
    found = []
    for step in shape["steps"] if shape else ():
        found += [prefix + step["name"], *step_paths(step["child"], f"{prefix}{step['name']}/")]
    return found

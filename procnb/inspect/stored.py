"""A stored thread, a page at a time. It sees what is written, and never waits for what is not."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.reading import RunState
from procnb.engine.snapshot.shape import Shape
from procnb.inspect.records import LoadedEntry, Record, record_from
from procnb.timeline.access import queue_of
from procnb.timeline.index import Index
from procnb.timeline.stores.base import Row
from procnb.timeline.thread import Thread
from procnb.values import MISSING, Tree


class StoredThread:
    def __init__(self, thread: Thread) -> None:
        self.reader = queue_of(thread).reader(thread.name)

    @cached_property
    def index(self) -> Index:
        return self.reader.index()

    def records(self, **conditions: Any) -> list[tuple[Row, Record]]:
        """`conditions` are the fields of a `Query`."""
        rows = self.reader.rows(heavy=True, **conditions)
        return list(zip(rows, map(record_from, self.reader.records(rows)), strict=True))

    def outlines(self, rows: list[Row]) -> list[tuple[Row, Record]]:
        """The rows' records without their large values, which stay as references."""
        heavy = self.reader.rows(seqs=[row.seq for row in rows], heavy=True) if rows else []
        return [(row, record_from(json.loads(row.record or "{}"))) for row in heavy]

    def every(self) -> Iterator[LoadedEntry]:
        """All entries, oldest first. What one has left unchanged is the very same object as in its parent."""
        reader, trees, shapes = self.reader, dict[str | None, Tree](), dict[str | None, Any]()
        rows = reader.rows(heavy=True)
        links = reader.links(rows)
        for row, record in zip(rows, reader.records(rows), strict=True):
            tree = trees[row.id] = reader.replayed(*links[row.id], row.id)
            state = RunState(tree) if is_run(tree) else None
            if (graph := state.info.graph if state else None) not in shapes:
                shapes[graph] = json.loads(reader.text(graph) or "null")
            yield LoadedEntry(row, tree, trees.get(row.parent_id, MISSING), record_from(record), state, shapes[graph])

    def load(self, id: str, last: LoadedEntry | None = None) -> LoadedEntry:
        """`last` is an entry that was loaded before, whose graph is likely the same."""
        reader = self.reader
        row = reader.row(id, heavy=True)
        parents = reader.rows(ids=[row.parent_id]) if row.parent_id else []
        links = reader.links([*parents, row])
        *before, tree = (reader.replayed(*links[one.id], one.id) for one in (*parents, row))
        state = RunState(tree) if is_run(tree) else None
        graph = state.info.graph if state else None
        if last and last.state and last.state.info.graph == graph:
            shape = last.shape
        else:
            shape = json.loads(reader.text(graph) or "null")
        return LoadedEntry(row, tree, before[0] if before else MISSING, record_from(reader.record(row)), state, shape)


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


def step_paths(shape: Shape | None, prefix: str = "") -> list[str]:
    found = []
    for step in shape["steps"] if shape else ():
        found += [prefix + step["name"], *step_paths(step["child"], f"{prefix}{step['name']}/")]
    return found

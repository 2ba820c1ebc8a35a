"""How each branch of a thread stands."""

from __future__ import annotations

from typing import NamedTuple

from procnb.engine.snapshot.public import is_run
from procnb.engine.snapshot.reading import RunState
from procnb.timeline.index import EntryRef
from procnb.timeline.reader import Reader
from procnb.values import MISSING, Tree


class Standing(NamedTuple):
    status: str | None = None  # None unless its last entry is a run's
    result: Tree = MISSING
    trouble: str | None = None  # its error, or the question that it waits on


def standing_at(reader: Reader, tip: EntryRef | None) -> Standing:
    if tip is None:
        return Standing()
    row = reader.marked(tip)
    if row.status not in ("completed", "failed", "paused") or not is_run(tree := reader.tree(row)):
        return Standing(row.status)
    state = RunState(tree)
    if error := state.error:
        return Standing(row.status, trouble=f"{error.type}: {error.reason}")
    asked = next((question.reason for question in state.questions), None)
    return Standing(row.status, state.result if row.status == "completed" else MISSING, asked)

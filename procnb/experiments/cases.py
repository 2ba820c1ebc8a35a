"""Cases: checking those that a user gives, and making them of past runs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from procnb.engine.snapshot.reading import RunState
from procnb.errors import NotFound, hint
from procnb.experiments.blame.copying import is_of_a_blame
from procnb.experiments.replies import replies_in
from procnb.runtime.start.tips import last_snapshot
from procnb.timeline import access
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline
from procnb.values import thaw

if TYPE_CHECKING:
    import pandas as pd

Case = dict[Any, Any]  # by column


def cases_of(given: Any) -> list[Case]:
    if hasattr(given, "columns") and hasattr(given, "iloc"):
        rows = _of_frame(given)
    elif isinstance(given, Iterable) and not isinstance(given, (str, bytes, Mapping, set, frozenset)):
        rows = [dict(one) if type(one) is dict else {"input": one} for one in given]
    else:
        raise TypeError(f"cases must be a list of inputs, or a DataFrame; not a {type(given).__name__}.")
    if not rows:
        raise ValueError("There are no cases. Give at least one input.")
    for at, row in enumerate(rows):
        if "input" not in row:
            raise ValueError(
                f"Case {at} has no key 'input', which holds what its run starts with. "
                f"{hint('input', map(str, row), 'keys')} To start a run with a whole dict, write {{'input': the_dict}}."
            )
    return rows


def _of_frame(frame: Any) -> list[Case]:
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    if "input" not in frame.columns:
        known = hint("input", map(str, frame.columns), "columns")
        raise ValueError(f"The cases have no column 'input', which holds what each run starts with. {known}")
    if not frame.columns.is_unique:
        raise ValueError("Two columns of the cases have the same name. Rename or drop one.")
    rows: list[Case] = frame.to_dict("records")
    return rows


def past_cases(timeline: Timeline, threads: Iterable[str | Thread] | str | Thread | None) -> pd.DataFrame:
    import pandas as pd

    with access.queue_of(timeline).store.kept_open():
        known = timeline.threads()
        if threads is None:
            own = tuple(f"{name.removesuffix('experiment')}case-" for name in known if name.endswith("/experiment"))
            names = [name for name in known if not (name.startswith(own) or is_of_a_blame(name))]
        else:
            given = [threads] if isinstance(threads, (str, Thread)) else threads
            names = [one.name if isinstance(one, Thread) else one for one in given]
        for name in set(names).difference(known):
            raise NotFound(f"This timeline has no thread {name!r}. {hint(name, known, 'threads')}")
        rows = [row for name in names for row in _runs_of(timeline.thread(name))]
    return pd.DataFrame(rows, columns=["input", "output", "status", "thread", "branch"], dtype=object)


def _runs_of(thread: Thread) -> Iterable[tuple[Any, ...]]:
    """Each run that was started in the thread. A fork is another ending of the same case, so it is left out."""
    reader = access.reader_of(thread)
    for line in (index := reader.index()).lines.values():
        if line.fork or not (found := last_snapshot(reader, index, line.tip)):
            continue
        state, rows = RunState(found[1]), reader.rows(spans=index.lineage(line.tip), heavy=True)
        records = reader.records(rows)
        sent = [event for record in records for event in record.get("events", ()) if not event["source"]]
        starts = [event["data"] for event in sent if event["name"] == "start"]
        if not starts or len(rows) < rows[-1].version:  # it was pruned, or restored from a snapshot
            continue
        shape = json.loads(reader.text(state.info.graph) or "null")
        if turns := [event["data"] for event in sent if shape and event["name"] in shape["externals"]]:
            yield thaw(turns), thaw(replies_in(records, shape)), state.status, thread.name, line.name
        else:
            output = thaw(state.result) if state.status == "completed" else None
            yield thaw(starts[0]), output, state.status, thread.name, line.name

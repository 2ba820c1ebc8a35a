"""What a step of a run last gave."""

from __future__ import annotations

from procnb.engine.snapshot.loading import drawn_as
from procnb.errors import InvalidState, NotFound, hint
from procnb.runtime.driver import Driver
from procnb.timeline.index import ref_of
from procnb.values import MISSING, Tree


def last_output(driver: Driver, step: str) -> Tree:
    """Read from the run's entries, so it reaches back past a fork or a restart."""
    steps = dict(driver.state.root.flow.walk())
    if (spec := steps.get(drawn_as(step))) is None:
        raise NotFound(f"There is no step {step!r}. {hint(step, steps, 'steps')}")
    if (last_id := driver.recorder.writer.last_id) is not None:
        reader, offset, size = driver.recorder.reader(), 0, 16
        spans = reader.index().lineage(ref_of(reader.row(last_id)))
        while rows := reader.rows(spans=spans, newest_first=True, limit=size, offset=offset, heavy=True):
            for record in reader.records(rows):
                if (found := _in(record, step, spec.done, bool(spec.map or spec.child))) is not MISSING:
                    return found
            offset, size = offset + size, size * 4
    raise InvalidState(
        f"No entry of this run records a result of {step!r}. Either it has not ended well, its entries were pruned, "
        "or the run has checkpoint='off'. run.step_states says how often each step ran."
    )


def _in(record: Tree, step: str, done: str, is_gathered: bool) -> Tree:
    """A map or a sub-process gives its result as an event. A step that returns `Terminate` gives it with none."""
    if is_gathered:
        found = [(one["source"], one["data"]) for one in record.get("events", ()) if one["name"] == done]
    else:
        found = [(one["step"], one["result"]) for one in record.get("activations", ()) if one["status"] == "done"]
    return next((value for path, value in reversed(found) if path and step in (path, drawn_as(path))), MISSING)

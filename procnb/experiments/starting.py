"""From `flow.experiment(...)` to an experiment under way."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

from procnb.builder.runnable import Runnable
from procnb.errors import check_name
from procnb.experiments.conductor import Conductor
from procnb.experiments.design import continuing, design
from procnb.experiments.experiment import Experiment
from procnb.experiments.experiment_log import Log
from procnb.experiments.limiter import Limiter
from procnb.runtime.options import Options
from procnb.timeline import access
from procnb.timeline.timeline import Timeline

_newest: weakref.WeakValueDictionary[tuple[int, str], Conductor] = weakref.WeakValueDictionary()  # by store and name
_at_work: set[Conductor] = set()  # what keeps one going when nobody holds it


def start(flow: Runnable, given: Mapping[str, Any]) -> Experiment:
    """`given` holds the arguments of `flow.experiment`."""
    timeline = Timeline() if given["timeline"] is None else given["timeline"]
    if not isinstance(timeline, Timeline):
        raise TypeError(f"timeline must be a Timeline, as in timeline=Timeline('trials.duckdb'); not {timeline!r}.")
    name = flow.name if given["name"] is None else check_name(given["name"], "An experiment's name")
    planned, options = design(flow, given), Options(timeout=given["timeout"], logs_failure=False)
    timeline.flush()
    if earlier := _newest.get(place := (id(access.queue_of(timeline)), name)):
        earlier.give_way()
    log = Log(timeline, name)
    for label in planned.scorers.keys() & log.label_names.keys():
        raise ValueError(f"This experiment has labels called {label!r}. Give the scorer another name.")
    planned = continuing(planned, log.manifests)
    log.begin(planned.manifest)
    conductor = _newest[place] = Conductor(log, planned, options, Limiter(given["max_concurrency"]))
    _at_work.difference_update([one for one in _at_work if one.limiter.is_over])
    if given["progress"]:
        conductor.progress = _bar(name, sum(1 for _ in planned.manifest.cells()))
    conductor.limiter.start(partial(conductor.hand_out, earlier))
    _at_work.add(conductor)
    return Experiment(log, conductor)


def _bar(name: str, total: int) -> Any:
    """A notebook has the view, so there the bar shows only once the wait grows long."""
    from tqdm import tqdm

    return tqdm(total=total, desc=name, unit="row", delay=10 if "ipykernel" in sys.modules else 0, smoothing=0)

"""From `flow.experiment(...)` to an experiment under way."""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Callable, Mapping
from typing import Any

from procnb.builder.runnable import Runnable
from procnb.errors import check_name, check_number
from procnb.experiments.conductor import Conductor
from procnb.experiments.design import design
from procnb.experiments.experiment import Experiment, is_running
from procnb.experiments.experiment_log import Log, model_calls
from procnb.experiments.rows import Branches
from procnb.runtime import loops
from procnb.runtime.calls.budget import Budget
from procnb.runtime.calls.models import hooks
from procnb.runtime.options import Options, check_cost
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline

_under_way: dict[Thread, tuple[Experiment, Conductor]] = {}  # also what keeps one going when nobody holds it


def start(
    flow: Runnable,
    cases: Any,
    variants: Mapping[str, Any] | None,
    scorers: Mapping[str, Callable[..., Any]] | None,
    given: Mapping[str, Any],
) -> Experiment:
    """`given` holds the other arguments of `flow.experiment`."""
    check_number(given["repeats"], "repeats", least=1, whole=True)
    check_number(given["max_concurrency"], "max_concurrency", least=1, whole=True)
    check_cost(given["max_cost"])
    timeline = Timeline() if given["timeline"] is None else given["timeline"]
    if not isinstance(timeline, Timeline):
        raise TypeError(f"timeline must be a Timeline, as in timeline=Timeline('trials.duckdb'); not {timeline!r}.")
    name = flow.name if given["name"] is None else check_name(given["name"], "An experiment's name")
    so_far = Log(timeline, name).manifests
    planned = design(flow, cases, variants, scorers, given["from_step"], given["repeats"], given, so_far)
    options = Options(timeout=given["timeout"], logs_failure=False)
    for thread, (earlier, conductor) in list(_under_way.items()):
        if thread == timeline.thread(f"{name}/experiment"):
            earlier.stop()
            if loops.running() is None:
                earlier.wait()
        if conductor.stopped or not (is_running(earlier) or conductor.runs):
            del _under_way[thread]
    log = Log(timeline, name)
    if given["max_cost"] is not None:
        spent = sum(call.get("cost") or 0 for call in model_calls(log))
        options.budget = Budget(given["max_cost"], spent, "call flow.experiment again with a higher max_cost")
    log.begin(planned.manifest)
    branches = Branches(log, planned, options, given["from_step"])
    conductor = Conductor(log, planned, branches, options.budget, given["answers"], given["retry_failed"])
    experiment = Experiment(log, conductor, branches)
    _under_way[log.thread] = experiment, conductor
    if given["progress"]:
        conductor.progress = _bar(name, sum(1 for _ in planned.manifest.cells()))
    hooks.install()
    loops.home().call_soon_threadsafe(conductor.begin, given["max_concurrency"], context=contextvars.copy_context())
    return experiment


def _bar(name: str, total: int) -> Any:
    """A notebook has the view, so there the bar shows only once the wait grows long."""
    from tqdm import tqdm

    return tqdm(total=total, desc=name, unit="row", delay=10 if "ipykernel" in sys.modules else 0, smoothing=0)

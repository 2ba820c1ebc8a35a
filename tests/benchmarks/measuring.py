"""Timing and printing. A workload takes an empty folder, prepares what is not timed, and returns the call to time."""

import cProfile
import gc
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    bytes: float
    ratio: float = 1.0  # of its time to the first workload's in the same round


def seconds_of(call):
    gc.collect()
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def once(workload):
    with tempfile.TemporaryDirectory() as name:
        seconds = seconds_of(workload(Path(name)))
        return Cost(seconds, sum(file.stat().st_size for file in Path(name).iterdir()))


def function_calls(workload):
    """How many calls it makes on this thread, to built-in functions too. Unlike a time, that hardly varies."""
    once(workload)  # so that imports are not counted
    with tempfile.TemporaryDirectory() as name:
        profile = cProfile.Profile()
        profile.runcall(workload(Path(name)))
    return sum(function.callcount for function in profile.getstats())


def in_turns(*measures, rounds=5):
    """Each measure's median cost. They take turns, so that a slow spell falls on all; the first round warms up."""
    samples = [[measure() for measure in measures] for _ in range(rounds + 1)][1:]
    samples = [[cost._replace(ratio=cost.seconds / costs[0].seconds) for cost in costs] for costs in samples]
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*samples, strict=True)]


def interleaved(*workloads, rounds=5):
    return in_turns(*(partial(once, workload) for workload in workloads), rounds=rounds)


class Apart(ProcessPoolExecutor):
    """A process of its own, for a library that patches others, or for the procnb that is in the folder `source`."""

    def __init__(self, source):
        super().__init__(1, multiprocessing.get_context("spawn"), _import_from, (source,))

    def measure(self, how, make_workload):
        """What `once` or `function_calls` gives there. `make_workload` must be something that can be pickled."""
        return self.submit(_measure, how, make_workload).result()


def _import_from(source):
    sys.path.insert(0, str(source))
    import procnb

    assert Path(procnb.__file__).is_relative_to(source)


def _measure(how, make_workload):
    return how(make_workload())


def duration(seconds):
    return f"{seconds * 1e6:,.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.{2 if seconds < 0.01 else 0}f} ms"


def verdict(ratio, limit=None):
    return f"{ratio:.2f} ×", "" if limit is None else f"{limit:g} ×" + ("" if ratio <= limit else ", missed")


def header(*names):
    print(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)

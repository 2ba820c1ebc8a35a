"""Timing and printing. A workload takes an empty folder, prepares what is not timed, and returns the call to time."""

import gc
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    bytes: float
    ratio: float = 1.0  # of its time to the first workload's in the same round


def seconds_of(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def once(workload):
    with tempfile.TemporaryDirectory() as name:
        call = workload(Path(name))
        gc.collect()
        return Cost(seconds_of(call), sum(file.stat().st_size for file in Path(name).iterdir()))


def interleaved(*workloads, rounds=5):
    """Each workload's median cost. They take turns, so that a slow spell falls on all; the first round warms up."""
    samples = [[once(workload) for workload in workloads] for _ in range(rounds + 1)][1:]
    samples = [[cost._replace(ratio=cost.seconds / costs[0].seconds) for cost in costs] for costs in samples]
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*samples, strict=True)]


def duration(seconds):
    return f"{seconds * 1e6:,.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.{2 if seconds < 0.01 else 0}f} ms"


def verdict(ratio, limit):
    return f"{ratio:.2f} ×", f"{limit:g} ×" + ("" if ratio <= limit else ", missed")


def header(*names):
    print(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)

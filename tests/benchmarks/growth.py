"""What a step costs at ten times the size, and in other settings."""

import subprocess
import sys
from functools import partial

from tests.benchmarks import flows
from tests.benchmarks.measuring import duration, header, interleaved, row, verdict

SIZED = {
    "Loop, nothing saved": (flows.loop, 2000),
    "Loop, saved": (partial(flows.loop, store="batch"), 2000),
    "Chat, appended and saved": (partial(flows.loop, store="batch", chat="append"), 2000),
    "Map of items that do not wait, nothing saved": (partial(flows.mapped, nap=0), 1000),
    "The same, saved": (partial(flows.mapped, store="batch", nap=0), 1000),
    "Chain of distinct steps, nothing saved": (flows.chain, 500),
    "The same, saved ": (partial(flows.chain, store="batch"), 500),
    "The same, each making 100 kB of new text": (flows.passing, 200),
}
PEAK = """
import sys
from tests.benchmarks import flows, measuring
measuring.once(flows.loop(int(sys.argv[1]), "batch"))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def main():
    header("Workload", "Size", "A step", "At ten times the size", "Time", "Target", "Bytes", "Target")
    for name, (workload, size) in SIZED.items():
        small, large = interleaved(workload(size), workload(10 * size), rounds=3)
        disk = verdict(large.bytes / 10 / small.bytes, 1.5) if small.bytes else ("", "")
        times = duration(small.seconds / size), duration(large.seconds / size / 10)
        row(name.strip(), f"{size:,}", *times, *verdict(large.ratio / 10, 1.5), *disk)

    header("Loop of 2,000 steps", "Nothing saved", "In memory", "In a file")
    for name, plain in (("`async def`", False), ("Plain `def`", True)):
        costs = interleaved(*(flows.loop(2000, store, plain=plain) for store in (None, "memory", "batch")), rounds=3)
        row(name, *(duration(cost.seconds / 2000) for cost in costs))

    header("Entries in a file", "Peak memory of the process")
    for steps in (10_000, 100_000, 300_000):
        kilobytes = int(subprocess.check_output([sys.executable, "-c", PEAK, str(steps)]))
        row(f"{steps:,}", f"{kilobytes / 1000:.0f} MB")

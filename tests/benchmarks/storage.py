"""What large values, edits and many runs cost."""

import asyncio
import os
import random
import subprocess
import sys

from procnb import Process, Timeline, any_of
from tests.benchmarks import flows
from tests.benchmarks.measuring import duration, header, interleaved, once, row, verdict

MANY = """
import sys
from procnb import Process
flow = Process("p").add_step("s", lambda n: n).on_event("start", "s")
runs = [flow.run(n) for n in range(int(sys.argv[1]))]
assert all(len(run.thread.timeline.sql("FROM entries")) == 3 for run in runs)
status = open("/proc/self/status").read()
print(*(status.split(name)[1].split()[0] for name in ("VmRSS:", "Threads:")))
"""


def passed_on(length, value, forks=0):
    async def work(value):
        return value

    flow = flows.add_chain(Process("passing"), length, work).build()

    def prepare(folder):
        async def call():
            run = await flow.start(value, timeline=Timeline(folder / "runs.duckdb"))
            for _ in range(forks):
                assert (await run.fork()).result == value

        return lambda: asyncio.run(call())

    return prepare


def edited(turns, first, edit):
    async def work(ctx):
        edit(ctx)
        ctx["n"] += 1
        if ctx["n"] < turns:
            ctx.emit("again")

    flow = Process("edits").add_step("work", work).on_event(any_of("start", "again"), "work")
    context = {"n": 0, "chat": [flows.message() for _ in range(first)]}
    return lambda folder: flows.timed(flow, folder, "batch", lambda run: run.context["n"] == turns, context=context)


def short_runs(scheme):
    flow = flows.counter(3).build()

    def prepare(folder):
        timeline = Timeline(f"{scheme}{folder}/runs")
        return lambda: [flow.run(context={"n": 0}, timeline=timeline).raise_for_status() for _ in range(60)]

    return prepare


def megabytes(size, limit):
    return f"{size / 1e6:.1f} MB", "", "", f"{limit} MB" + ("" if size < limit * 1e6 else ", missed")


def main():
    def beside(name, theirs, ours, per, limit):
        peer, cost = interleaved(theirs, ours)
        row(name, duration(cost.seconds / per), duration(peer.seconds / per), *verdict(cost.ratio, limit))
        return cost.bytes, peer.bytes

    header("Workload", "Cost", "Compared with", "Ratio", "Target")
    grown = once(passed_on(20, os.urandom(500_000).hex(), 50)).bytes - once(passed_on(1, 0)).bytes
    row("1 MB of text passed down 20 steps, then 50 forks", *megabytes(grown, 2))
    beside("Passing on 100 kB, beside an int", passed_on(500, 1), passed_on(500, os.urandom(50_000).hex()), 500, 3)
    appended = edited(2000, 0, lambda ctx: ctx.append("chat", flows.message()))
    window = edited(2000, 0, lambda ctx: ctx.update(chat=[*ctx["chat"], flows.message()][-200:]))
    ours, theirs = beside("A window of 200 messages, beside appending", appended, window, 2000, 4)
    row("The same, on disk", f"{ours / 1e6:.1f} MB", f"{theirs / 1e6:.1f} MB", *verdict(ours / theirs, 1.2))
    short, long = (edited(2000, size, lambda ctx: ctx.tail("chat", 5)) for size in (10, 10_000))
    beside("Reading the last 5 of 10,000 messages, beside of 10", short, long, 2000, 2)
    changed = edited(300, 3000, lambda ctx: ctx["chat"][random.randrange(3000)].update(flows.message()))
    row("One item changed in a list of 3,000, 300 times", *megabytes(once(changed).bytes, 3))
    one, many = (list(map(int, subprocess.check_output([sys.executable, "-c", MANY, n]).split())) for n in ("1", "100"))
    row("100 runs on default timelines, each queried: more than one run", *megabytes((many[0] - one[0]) * 1000, 100))
    row("The same, in threads", str(many[1] - one[1]), "", "", "30" + ", missed" * (many[1] - one[1] >= 30))
    beside("60 short runs on a DuckDB file, beside SQLite", short_runs("sqlite:///"), short_runs(""), 60, None)

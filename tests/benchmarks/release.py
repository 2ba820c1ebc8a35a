"""The targets that a release is held to, each beside its peer, in one run of a few minutes."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks import agents, calls, flows
from tests.benchmarks.measuring import (
    Apart,
    Cost,
    duration,
    function_calls,
    header,
    in_turns,
    interleaved,
    once,
    row,
    verdict,
)
from tests.calls.server import counting_server

CHECKOUT = Path(__file__).resolve().parents[2]
FIRST_RELEASE = "8db0162"  # the commit of 0.1.0
STEPS, MAX_CALLS, FORK_AT = 2000, 150, 200
LOOPS = {  # with their rounds
    "Loop, nothing saved": (partial(flows.loop, STEPS), 31),
    "Loop, saved to a file": (partial(flows.loop, STEPS, "batch"), 9),
    "Chat, appended and saved": (partial(flows.loop, STEPS, "batch", chat="append"), 9),
    "Chat, read whole at each step": (partial(flows.loop, STEPS, "batch", chat="read"), 3),
}
REQUESTS = {"a 20 kB request": (agents.long_prompts, 50), "2,000 messages": (agents.long_chats, 10)}
IMPORT = "import time; began = time.perf_counter(); import procnb; print(time.perf_counter() - began)"


def beside(name, cost, peer, theirs, limit, per=1):
    row(name, duration(cost.seconds / per), f"{peer} {duration(theirs.seconds / per)}", *verdict(cost.ratio, limit))


def loops(old_source):
    with Apart(old_source) as old, Apart(CHECKOUT) as new:
        for name, (workload, rounds) in LOOPS.items():
            theirs, ours = in_turns(*(partial(side.measure, once, workload) for side in (old, new)), rounds=rounds)
            beside(name, ours, "0.1.0", theirs, 1, STEPS)
            theirs, ours = (side.measure(function_calls, workload) / STEPS for side in (old, new))
            target = f"{MAX_CALLS}" + ", missed" * (ours > MAX_CALLS) if name == "Loop, nothing saved" else ""
            row("... function calls for each step", f"{ours:.0f}", f"0.1.0 {theirs:.0f}", "", target)


def imports(old_source):
    def imported(source, cache):
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        return Cost(float(subprocess.check_output([sys.executable, "-c", IMPORT], cwd=source, env=settings)), 0)

    with tempfile.TemporaryDirectory() as cache:
        theirs, ours = in_turns(*(partial(imported, source, cache) for source in (old_source, CHECKOUT)), rounds=21)
    beside("`import procnb`", ours, "0.1.0", theirs, 1)


def experiments():
    bare, first, again = interleaved(calls.bare, calls.experiment(calls.ROWS), calls.unchanged(calls.ROWS), rounds=3)
    beside("An experiment of 1,000 rows in a file", first, "asyncio", bare, 1.5)
    beside("... the same again, unchanged", again, "asyncio", bare, 1.5)


def recorded_calls():
    with counting_server() as server, Apart(CHECKOUT) as apart:
        for name, (requests, count) in REQUESTS.items():
            work = server.url, requests, count
            plain, in_memory = agents.bare_calls(*work), agents.recorded_calls(*work, on_disk=False)
            bare, ours = interleaved(plain, in_memory, rounds=7)
            beside(f"A recorded call in memory, with {name}", ours, "bare", bare, 1.25, count)
            on_disk = partial(once, agents.recorded_calls(*work, on_disk=True))
            autologged = partial(apart.measure, once, partial(agents.autologged_calls, *work))
            bare, ours, theirs = in_turns(partial(once, plain), on_disk, autologged, rounds=3)
            beside("... in a file", ours, "bare", bare, None, count)
            beside("... by MLflow's autolog to SQLite, instead of procnb", theirs, "bare", bare, None, count)
            server.requests.clear()


def forks():
    with counting_server() as server:
        server.say = agents.always_a_tool
        forked = (agents.forked_agent(server, FORK_AT, on_disk=on_disk) for on_disk in (False, True))
        bare, in_memory, on_disk = interleaved(agents.bare_agent(server, FORK_AT), *forked, rounds=3)
    beside("A fork at an agent's 200th call, in memory", in_memory, "bare agent", bare, 1.25)
    beside("... in a file", on_disk, "bare agent", bare, 1.25)


def main():
    header("Workload", "procnb", "Peer", "Ratio", "Target")
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, "procnb"], cwd=CHECKOUT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"This group compares with commit {FIRST_RELEASE}. Run it in a clone that has the whole history.")
    with tempfile.TemporaryDirectory() as old_source:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(old_source, filter="data")
        loops(old_source)
        imports(old_source)
    experiments()
    recorded_calls()
    forks()

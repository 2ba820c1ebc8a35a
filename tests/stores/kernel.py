"""Another kernel. For each line `[action, location]` on stdin it gets ready, says so, waits for a line, and acts."""

import json
import sys

from procnb import InvalidState, Pause, Process, Timeline

STEPS = 12


def counting(name):
    flow = Process("counting")

    @flow.step(on="start")
    def ask():
        return Pause("Go?")

    @flow.step(on=ask)
    async def count(n, ctx):
        ctx.append("log", [name, n])
        if n + 1 < STEPS:
            ctx.emit("again", n + 1)

    return flow.on_event("again", count)


def together():
    print("null", flush=True)
    input()


def create_and_save(location, name):
    together()
    with Timeline(location) as timeline:
        return [timeline.thread("t").save([name, n]).id for n in range(STEPS)]


def resume(location, name):
    with Timeline(location, durability="batch" if name == "0" else "sync") as timeline:
        run = counting(name).restore(timeline.thread("t")).wait()
        together()
        try:
            run.resume(0)
        except InvalidState:
            return "refused"
        run.wait().raise_for_status()
        return run.branch


def list_branches(location, name):
    together()
    with Timeline(location) as timeline:
        return {branch.name: branch.head for branch in timeline.thread("t").branches()}


if __name__ == "__main__":
    for line in sys.stdin:
        action, location = json.loads(line)
        print(json.dumps(globals()[action](location, sys.argv[1])), flush=True)

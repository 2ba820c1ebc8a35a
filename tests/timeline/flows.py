"""Small flows, and other processes, for the timeline's tests."""

import subprocess
import sys
import textwrap
from pathlib import Path

from procnb import Pause, Process

ROOT = Path(__file__).parents[2]


def counter(steps, each=lambda n, ctx: ctx.append("seen", n)):
    """A step that calls `each` with 1, 2, … `steps`."""
    flow = Process("counter")

    @flow.step(on="start")
    async def count(n, ctx):
        each(n or 1, ctx)
        if (n or 1) < steps:
            ctx.emit("start", (n or 1) + 1)

    return flow


def question():
    flow = Process("question")

    @flow.step(on="start")
    async def ask():
        return Pause("Which?")

    @flow.step(on=ask)
    async def keep(answer, ctx):
        ctx["answer"] = answer

    return flow


def python(source, *args):
    """Start another process, in which `args` holds the arguments. Talk to it through its stdin and stdout."""
    head = "import os, sys\nfrom procnb import *\nfrom tests.timeline.flows import *\nargs = sys.argv[1:]\n"
    command = [sys.executable, "-u", "-c", head + textwrap.dedent(source), *map(str, args)]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def output(process, line=""):
    """What the process prints until it ends, which it must do without an error."""
    try:
        text, _ = process.communicate(line, timeout=150)
    finally:
        process.kill()
    assert process.returncode == 0
    return text


def together(*processes):
    """Wait until each has printed a line, send each a line, and return what they print then."""
    for process in processes:
        assert process.stdout.readline()
    for process in processes:
        process.stdin.write("\n")
        process.stdin.flush()
    return [output(process) for process in processes]

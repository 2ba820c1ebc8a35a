"""Random agents, with retries, maps, questions, forks, edits and restores, against a reference that records nothing.

A program is a list of operations. The reference works out from it alone what a step returns and which effects it means.
"""

import collections
import datetime as dt
import logging
import random
import threading
import time
from zlib import crc32

import pytest

from procnb import Process, ask, tool
from procnb.runtime.run import driver_of

OPERATIONS = ["add", "note", "rate", "log", "ask", "confirm", "send", "send", "flaky", "bug"]


def reference(program, place, given, rate, answers):
    """The step's result, what it adds to the log, and its effects."""
    total, notes, heard, log, effects, seen = 0, [], [], [], [], None
    for at, operation in enumerate(program):
        total += given * (operation == "add")
        notes += [at] * (operation == "note")
        log += [(*place, at)] * (operation == "log")
        if operation == "rate":
            total, seen = total + rate, rate
        elif operation in ("ask", "confirm"):
            heard.append(answers[*place, at])
        elif operation == "send":
            effects.append((place, at, given, seen, tuple(sorted(heard))))
    return {"total": total, "notes": notes, "heard": heard, "rate": rate}, log, effects


class World:
    """What is outside the flow: the effects that have happened, and the luck of each attempt."""

    def __init__(self, seed):
        self.random, self.fired, self.meant, self.here = random.Random(seed), [], {}, threading.local()
        self.faults = 0

    def goes_wrong(self):
        self.faults -= (wrong := self.faults > 0 and self.random.random() < 0.3)
        return wrong


WORLD = World(0)


class Till:
    total = 0

    @tool
    def add(self, price):
        self.total += price


@tool
def rate_now(ctx):
    return ctx.get("rate", 1)


@tool
def write(line, ctx):
    ctx.append("log", line)


@tool
def confirm(question):
    return ask("Yours", question).wait()


@tool
def word(at):
    """As a model does, it may word a message anew."""
    return WORLD.random.choice("aaab")


@tool
def flaky():
    if WORLD.goes_wrong():
        raise ConnectionError


@tool(once=True)
def send(to, body):
    flaky.__wrapped__()
    WORLD.fired.append((WORLD.here.effect, {"to": to, "body": body}, time.time()))
    flaky.__wrapped__()


def perform(program, place, given, ctx):
    till, notes, heard, total, seen = Till(), [], [], 0, None
    note = tool(lambda at: notes.append(at))
    for at, operation in enumerate(program):
        if operation == "add":
            till.add(given)
        elif operation == "note":
            note(at)
        elif operation == "rate":
            total += (seen := rate_now())
        elif operation == "log":
            write((*place, at))
        elif operation in ("ask", "confirm"):
            heard.append(ask("Yours", (*place, at)).wait() if operation == "ask" else confirm((*place, at)))
        elif operation == "send":
            WORLD.here.effect = effect = (place, at, given, seen, tuple(sorted(heard)))
            WORLD.meant[ctx.activation_id] = effect
            send(at, word(at))
        elif operation == "flaky":
            flaky()
        else:
            assert not WORLD.goes_wrong()
    return {"total": total + till.total, "notes": notes, "heard": heard, "rate": ctx.get("rate", 1)}


def flow_of(programs):
    flow = Process("agent")

    @flow.step(on="start", map=True, retries=1, backoff=0)
    def each(pair, ctx):
        return perform(programs["each"], ("each", pair[0]), pair[1], ctx)

    @flow.step(on=each, retries=1, backoff=0)
    def last(results, ctx):
        return [*results, perform(programs["last"], ("last", None), crc32(str(results).encode()), ctx)]

    return flow


def meant_at(run, pause):
    """The effect that the step was about to have. A question may have been put on an earlier branch."""
    state = driver_of(run).state
    job = state.pauses[int(pause.id.split("-")[1])].job
    ids = [f"{epoch}:{job.name}" for epoch in (state.epoch, *reversed(job.carryover.epochs))]
    known = pause.id, repr(pause.data)
    if ids[0] in WORLD.meant or known not in WORLD.meant:
        WORLD.meant[known] = next(WORLD.meant[id] for id in ids if id in WORLD.meant)
    return WORLD.meant[known]


def truly(pause, effect):
    """Skip it if its effect has happened, and say which of the listed calls that was."""
    listed = [pause.data, *pause.data["others"]]
    places = [
        (began, at)
        for fired, arguments, when in WORLD.fired
        for at, one in enumerate(listed)
        if (fired, arguments) == (effect, one["earlier"])
        if (began := dt.datetime.fromisoformat(one["began"]).timestamp()) <= when
    ]
    return pause.expects[max(places, default=(0, 0))[1]] if isinstance(pause.expects, list) else bool(places)


def drive(run, answers, moments):
    """To its end. It notes each question, with the answers so far, as a moment to come back to."""
    while run.wait(60).status != "completed":
        if run.status == "failed":
            assert run.error.type in ("ConnectionError", "AssertionError"), run.error.traceback
            run = run.rerun()
            continue
        moments.append((run.thread.entries(run.branch)[-1], dict(answers)))
        effects = {pause.id: meant_at(run, pause) for pause in run.pauses if pause.reason != "Yours"}
        pause = WORLD.random.choice(run.pauses)
        if pause.id in effects:
            answer = truly(pause, effects[pause.id])
        else:
            answer = answers[pause.data] = WORLD.random.choice([True, False])
        run.resume(answer, pause=pause)
    return run


@pytest.mark.parametrize("seed", range(60))
def test_each_effect_happens_once_and_a_run_that_skips_tools_ends_as_one_that_runs_them(seed, caplog):
    global WORLD
    WORLD, choose = World(seed), random.Random(seed)
    caplog.set_level(logging.CRITICAL, "procnb")
    programs = {name: choose.choices(OPERATIONS, k=choose.randint(2, 7)) for name in ("each", "last")}
    flow, items = flow_of(programs), list(enumerate(choose.choices([1, 2], k=choose.randint(1, 3))))
    moments, answers, run = [], {}, None
    for move in ["start", *choose.choices(["start", "fork", "edit", "restore", "call"], k=4)]:
        WORLD.faults, edits = choose.randint(0, 3), {"rate": choose.choice([1, 5])} if move != "fork" else {}
        if move == "call" and run.calls:
            run = run.fork(at=choose.choice(run.calls))
        elif move in ("start", "call") or not moments:
            run, answers = flow.start(items, context=edits, thread=run and run.thread), {}
        else:
            entry, known = choose.choice(moments)
            answers = dict(known)
            run = flow.restore(entry) if move == "restore" else run.fork(at=entry, context=edits)
        run = drive(run, answers, moments)

        *results, final = run.result
        steps = [("each", at, given, result) for (at, given), result in zip(items, results, strict=True)]
        log, fired = [], collections.Counter(effect for effect, *_ in WORLD.fired)
        for name, at, given, result in [*steps, ("last", None, crc32(str(results).encode()), final)]:
            wanted, lines, effects = reference(programs[name], (name, at), given, result["rate"], answers)
            assert result == wanted
            assert [fired[effect] for effect in effects] == [1] * len(effects)
            log += lines
        assert sorted(run.context.get("log", []), key=str) == sorted(log, key=str)
        assert set(fired.values()) <= {1}

"""Questions that a step puts from inside its code. Its job is `asking` for as long as any of them is open."""

from __future__ import annotations

from procnb.engine import maps, routing
from procnb.engine.commands import Answered
from procnb.engine.state import State
from procnb.engine.work import Ask, Job
from procnb.values import MISSING, Tree


def ask(state: State, job: Job, key: str, pause: Tree) -> None:
    if state.closed_by is not None:  # nobody can answer any more
        abandon(state, job)
        return
    if job.phase == "running":
        job.live = True
        state.move(job, "asking")
        if job.batch:
            state.feed(job.batch)
    state.add(
        Ask(job.node, job.origin, job, key, pause, None if pause["timeout"] is None else state.now + pause["timeout"])
    )


def answer(state: State, question: Ask, given: Tree) -> None:
    job = question.job
    job.carryover = job.carryover._replace(answers={**job.carryover.answers, question.key: given})
    state.dirty_work[job.id] = job
    if job.live:
        state.commands.append(Answered(job, question.key, given))
    close(state, question)


def close(state: State, question: Ask) -> None:
    job = question.job
    state.remove(question)
    if state.asks_of(job):
        return
    state.move(job, "running" if job.live else "ready")
    if not job.live:
        state.queue(job)
    job.live = False


def suspend(state: State, job: Job) -> None:
    """The step's code cannot wait where it is, so it ends. It runs again from its start when it has its answers."""
    state.cancel(job)
    if job.phase == "ready":
        state.queue(job)


def abandon(state: State, job: Job) -> None:
    """Give up a job whose question will never be answered."""
    state.cancel(job)
    state.close_asks(job)
    if job.batch:
        maps.end_item(state, job, MISSING)
    else:
        routing.release(state, job)

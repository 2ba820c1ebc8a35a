"""Plain code that a step awaits on a thread goes on when the step gives it up."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from procnb import Process, ask, tool

paid, begun, gate = [], threading.Event(), threading.Event()


@tool(once=True)
def pay(amount):
    paid.append(amount)
    begun.set()
    assert gate.wait(60)
    return f"receipt {len(paid)}"


@pytest.fixture(autouse=True)
def nothing_paid():
    for one in (paid, begun, gate):
        one.clear()


async def give_up(job, when):
    await asyncio.to_thread(when)
    job.cancel()
    await asyncio.wait([job])


@pytest.mark.parametrize(("skip", "receipts"), [(True, 1), (False, 2)])
def test_a_once_only_call_that_the_step_gave_up_brings_a_question(skip, receipts):
    async def step():
        await give_up(asyncio.create_task(asyncio.to_thread(pay, 5)), begun.wait)
        gate.set()
        return await asyncio.to_thread(pay, 5)

    run = Process.of(step).run()
    assert (run.status, paid) == ("paused", [5])
    run.resume(skip)
    assert (run.wait().result, paid) == (f"receipt {receipts}", [5] * receipts)


def test_calls_that_the_step_waits_for_all_fire():
    async def step():
        gate.set()
        await asyncio.gather(*(asyncio.to_thread(pay, 5) for _ in range(2)))
        await asyncio.to_thread(pay, 5)

    assert (Process.of(step).run().status, paid) == ("completed", [5] * 3)


def test_its_question_is_withdrawn():
    def approved():
        try:
            paid.append(ask("Pay?").wait())
        finally:
            begun.set()

    async def step():
        await give_up(asyncio.create_task(asyncio.to_thread(approved)), gate.wait)
        await asyncio.to_thread(begun.wait)
        return await ask("Anything else?")

    run = Process.of(step).run()
    assert [one.reason for one in run.pauses] == ["Pay?"]
    asked = threading.Event()
    run.subscribe(lambda _: "Anything else?" in [one.reason for one in run.pauses] and asked.set())
    gate.set()
    assert asked.wait(60)
    assert ([one.reason for one in run.pauses], paid) == (["Anything else?"], [])
    run.stop()


def test_open_questions_leave_room_in_the_loops_pool():
    async def asking():
        return await asyncio.to_thread(lambda: ask("Go on?").wait())

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        runs = [await Process.of(asking).start() for _ in range(3)]
        assert await asyncio.to_thread(int) == 0
        for number, run in enumerate(runs):
            run.resume(number)
        return [(await run).result for run in runs]

    assert asyncio.run(asyncio.wait_for(main(), 60)) == [0, 1, 2]

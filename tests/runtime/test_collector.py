"""A busy run puts off full garbage collections, and leaves the interpreter as it found it."""

import asyncio
import gc

import pytest

from procnb import Pause, Process
from procnb.runtime import collector

WIDE = list(range(2 * collector.BUSY))


@pytest.fixture(autouse=True)
def thresholds(monkeypatch):
    """Some Pythons ignore the third threshold, so these tests keep their own."""
    held = [700, 10, 10]
    monkeypatch.setattr(collector, "busy", set())
    monkeypatch.setattr(gc, "get_threshold", lambda: tuple(held))
    monkeypatch.setattr(gc, "set_threshold", lambda *new: held.__setitem__(slice(None), new))


def mapping(work, **options):
    return Process("map").add_step("work", work, map=True, **options).on_event("start", "work")


async def look(item):
    return gc.get_threshold()


def test_a_small_run_changes_nothing():
    assert set(mapping(look).run(WIDE[:20]).result) == {(700, 10, 10)}


def test_a_wide_map_is_busy_from_its_start():
    assert mapping(look).run(WIDE).result[30] == (700, 10, collector.RARITY)


def test_a_run_that_passes_on_a_large_value_is_busy():
    flow = Process("chain").add_step("one", lambda: list(range(10_000))).add_step("two", look)
    assert flow.on_event("start", "one").on_event("one.done", "two").run().result == (700, 10, collector.RARITY)


@pytest.mark.parametrize("status", ["completed", "failed", "paused"])
def test_the_threshold_is_raised_until_a_busy_run_settles(status):
    seen = []

    async def work(item):
        if item == WIDE[-1]:
            seen.append(gc.get_threshold())
            return Pause("Go on?") if status == "paused" else 1 / (status == "completed")

    run = mapping(work).run(WIDE)
    assert (run.status, seen, gc.get_threshold()) == (status, [(700, 10, collector.RARITY)], (700, 10, 10))
    run.stop()


def test_the_last_of_two_busy_runs_restores_it():
    async def main():
        arrived = asyncio.Event()

        async def hang(item):
            if item == WIDE[-1]:
                arrived.set()
            await asyncio.Event().wait()

        slow = mapping(hang).start(WIDE)
        await arrived.wait()
        await mapping(look).start(WIDE)
        between = gc.get_threshold()
        slow.stop()
        await slow
        return between, gc.get_threshold()

    assert asyncio.run(main()) == ((700, 10, collector.RARITY), (700, 10, 10))


@pytest.mark.parametrize(
    ("items", "enabled", "swept"), [(WIDE, True, True), (WIDE, False, False), (WIDE[:20], True, False)]
)
def test_a_busy_run_collects_young_garbage_unless_the_collector_is_off(monkeypatch, items, enabled, swept):
    generations = set()
    monkeypatch.setattr(collector, "SWEEP_EVERY", -1)
    monkeypatch.setattr(gc, "isenabled", lambda: enabled)
    monkeypatch.setattr(gc, "collect", generations.add)
    mapping(look).run(items).raise_for_status()
    assert generations == ({1} if swept else set())


def test_nothing_is_swept_while_no_run_is_busy(monkeypatch):
    generations = set()
    monkeypatch.setattr(collector, "SWEEP_EVERY", -1)
    monkeypatch.setattr(gc, "collect", generations.add)
    collector.sweep()
    assert generations == set()


def test_a_higher_threshold_of_the_users_stays():
    gc.set_threshold(500, 5, 5000)
    assert mapping(look).run(WIDE).result[-1] == gc.get_threshold() == (500, 5, 5000)


def test_a_threshold_that_is_set_during_the_run_stays():
    async def work(item):
        if item == WIDE[-1]:
            gc.set_threshold(500, 5, 3)

    mapping(work).run(WIDE).raise_for_status()
    assert gc.get_threshold() == (500, 5, 3)


def test_it_is_restored_when_the_loop_ends_under_the_run():
    async def main():
        arrived = asyncio.Event()

        async def fail(item):
            if item == WIDE[-1]:
                arrived.set()
            raise ValueError

        run = mapping(fail, retries=1, backoff=60).start(WIDE)
        await arrived.wait()
        await asyncio.sleep(0.01)
        return run, gc.get_threshold()

    run, during = asyncio.run(main())
    assert (during, gc.get_threshold()) == ((700, 10, collector.RARITY), (700, 10, 10))
    run.stop()

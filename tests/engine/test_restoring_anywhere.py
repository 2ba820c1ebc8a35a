"""A run restored at any entry ends as the unbroken run did, and repeats nothing that had committed."""

import asyncio
import json
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from procnb import Snapshot
from procnb.values import encoder
from tests.engine.random_flows import Orderly
from tests.virtual_time import virtual


async def outcome(run, rng):
    while (await run).status == "paused":
        await asyncio.sleep(rng.choice([0, 0, 4]))  # long enough, at times, for a pause to time out
        if run.pauses:
            pause = rng.choice(run.pauses)
            run.resume(pause.data[0] + 1, pause=pause)
    run.raise_for_status()
    return run.result, sorted(run.context["log"]), run.context["total"], dict(run.step_states), run.unconsumed


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32))
@virtual
async def test_restoring_at_every_entry(seed):
    rng = random.Random(seed)
    made = Orderly(rng)
    run = made.flow.start(rng.randint(0, 20))
    expected = await outcome(run, rng)
    every_call = sorted(made.calls)
    assert len(set(every_call)) == len(every_call)

    reader, ended = run._driver.recorder.reader(), set()
    for entry in run.thread.entries():
        for activation in reader.record(reader.row(entry.id, heavy=True)).get("activations", ()):
            ended.add((activation["id"].partition(":")[2], activation["attempt"]))
        made.calls.clear()
        stored = Snapshot(json.loads(encoder()(entry.data._tree)))
        restored = made.flow.restore(stored, timeline=run.thread.timeline, checkpoint="off")
        assert await outcome(restored, rng) == expected
        assert sorted(made.calls) == [call for call in every_call if call not in ended]

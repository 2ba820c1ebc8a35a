"""Several real processes on one store."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from procnb import Timeline
from procnb.timeline.stores import locate
from procnb.timeline.stores.base import Commit, Head, Query
from tests.stores.kernel import STEPS, counting
from tests.stores.test_interface import row

NAMES = ["0", "1", "2"]


@pytest.fixture(scope="module")
def kernels():
    """A function that has every kernel start an action at the same moment, and returns their results."""

    def exchange(line):
        for process in processes:
            print(line, file=process.stdin, flush=True)
        return [json.loads(process.stdout.readline()) for process in processes]

    def act(action, location):
        exchange(json.dumps([action, location]))
        return exchange("go")

    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": Path(__file__).parents[2]}
    with ExitStack() as stack:
        command = [sys.executable, "-m", "tests.stores.kernel"]
        processes = [stack.enter_context(subprocess.Popen([*command, name], **options)) for name in NAMES]
        yield act


def test_kernels_create_one_store_at_once_and_lose_nothing(durable_location, kernels):
    saved = kernels("create_and_save", durable_location)
    with Timeline(durable_location) as timeline:
        entries = timeline.thread("t").entries()
    assert len(entries) == len(NAMES) * STEPS
    expected = {id: [name, n] for name, ids in zip(NAMES, saved, strict=True) for n, id in enumerate(ids)}
    assert {entry.id: entry.data for entry in entries} == expected


def test_of_kernels_that_answer_one_pause_only_one_goes_on(durable_location, kernels):
    with Timeline(durable_location) as timeline:
        thread = counting("first").run(timeline=timeline, thread="t").thread
        assert len(timeline.sql("SELECT * FROM branches")) == 1
        branches = kernels("resume", durable_location)
        assert sorted(branches) == ["main", "refused", "refused"]
        assert thread.latest().data.context["log"] == [[NAMES[branches.index("main")], n] for n in range(STEPS)]
        counted = timeline.sql("SELECT count(*) AS n FROM activations WHERE step = 'count' GROUP BY branch")
        assert list(counted.n) == [STEPS]
        assert kernels("list_branches", durable_location) == [
            {branch.name: branch.head for branch in thread.branches()}
        ] * len(NAMES)


def test_of_rival_commits_exactly_one_is_stored(durable_location):
    rivals, rounds = 4, 5
    barrier = threading.Barrier(rivals, timeout=60)

    def rival(number):
        store, won = locate(durable_location)[1], []
        barrier.wait()
        store.open()
        for seq in range(1, rounds + 1):
            head = store.heads("t").get("t")
            barrier.wait()
            mine = row(seq, id=f"e{seq}by{number}")
            if store.commit(Commit("t", head and head.rev, Head(mine.id, "{}"), [mine])):
                won.append(mine)
            barrier.wait()
        store.close()
        return won

    with ThreadPoolExecutor(rivals) as pool:
        winners = sorted(each for won in pool.map(rival, range(rivals)) for each in won)
    assert [each.seq for each in winners] == list(range(1, rounds + 1))
    assert locate(durable_location)[1].scan(Query("t", heavy=True)) == winners

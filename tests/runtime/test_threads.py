"""The pool that plain steps run on."""

import random
import threading
import time
from contextlib import suppress

import pytest

from procnb.runtime import threads
from procnb.runtime.threads import Threads


def test_the_pool_grows_to_its_limit_and_queues_the_rest():
    pool, together = Threads(4, "test"), threading.Barrier(4)

    def meet():
        together.wait(10)
        return threading.current_thread()

    jobs = [pool.submit(meet) for _ in range(12)]
    assert len({job.result(10) for job in jobs}) == 4


def test_jobs_in_a_row_share_one_thread():
    pool = Threads(4, "test")
    assert len({pool.submit(threading.current_thread).result(10) for _ in range(50)}) == 1


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_no_job_is_lost_when_a_thread_does_not_start(monkeypatch, error):
    def refuse(thread):
        raise error

    pool, done = Threads(1, "test"), []
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", refuse)
        pool.submit(done.append, 1).result(0)
    pool.submit(done.append, 2).result(10)
    assert done == [1, 2]


def test_no_job_is_lost_while_idle_threads_leave(monkeypatch):
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.0005)
    pool, rng, used = Threads(3, "test"), random.Random(1), set()
    for _ in range(200):
        jobs = [pool.submit(threading.current_thread) for _ in range(rng.randint(1, 5))]
        used |= {job.result(10) for job in jobs}
        time.sleep(rng.random() / 1000)
    for thread in used:
        thread.join(10)
    assert not any(thread.is_alive() for thread in used)
    assert pool.submit(sum, [1, 2]).result(10) == 3

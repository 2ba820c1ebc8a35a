"""The jobs that a step's async code hands to threads, as with `asyncio.to_thread`. Cancelling one does not end it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, NamedTuple

_local = threading.local()  # `to_thread` runs its function in a context of its own, so a ContextVar would not do
_resizing = threading.Lock()


class Job(NamedTuple):
    given_up: Future[None]  # done when the code that awaited it was cancelled
    shared_pool: Callable[[], Any]  # the loop's default pool, if the job is on that


def jobs_now() -> tuple[Job, ...]:
    """Those that the running code is a part of, the innermost last."""
    return getattr(_local, "jobs", ())


@contextmanager
def as_part_of(jobs: tuple[Job, ...]) -> Iterator[None]:
    before, _local.jobs = jobs_now(), jobs
    try:
        yield
    finally:
        _local.jobs = before


@contextmanager
def making_room() -> Iterator[None]:
    """For code that is about to wait for a person. A few such waits would fill the pool, and hang every other run."""
    pools = [pool for job in jobs_now() if hasattr(pool := job.shared_pool(), "_max_workers")]
    _resize(pools, 1)
    try:
        for pool in pools:
            pool.submit(int)  # which calls a thread to the jobs that are queued
        yield
    finally:
        _resize(pools, -1)


def _resize(pools: list[Any], by: int) -> None:
    with _resizing:
        for pool in pools:
            pool._max_workers += by

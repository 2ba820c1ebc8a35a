"""Running today's code against a recorded run, offline."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from procnb.builder.runnable import Runnable
from procnb.errors import check_number
from procnb.runtime import loops
from procnb.runtime.run import Run, driver_of
from procnb.testing.player import Player
from procnb.testing.recording import Recording, Source

_T = TypeVar("_T")


def replay(
    flow: Runnable,
    source: Source,
    *,
    branch: str | None = None,
    ignore: Iterable[str] = (),
    allow: Iterable[str] = (),
    resources: Any = None,
    timeout: float = 20,
) -> Run:
    """Run the flow from the start, with the recorded sends, answers, model calls and tool results.

    Returns the new run if each step gives, asks and calls what it did, and else raises `AssertionError` at the first
    difference. `ignore` names paths that may differ, such as "context.started_at" or "request.messages[*].content".
    `allow` names the hosts that may be reached. A step may take `timeout` seconds more than it did.
    `branch` picks one of the source's branches, such as a fork.
    """
    check_number(timeout, "timeout")
    if resources is None and isinstance(source, Run):
        resources = driver_of(source).options.resources
    recording = Recording(source, branch)
    player = Player(flow, recording, _texts(ignore, "ignore"), _texts(allow, "allow"), resources, timeout)
    run, difference = _to_the_end(player.play())
    if difference:
        raise AssertionError(difference)
    return run


def _texts(given: Iterable[str], name: str) -> list[str]:
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"{name} takes a list of strings, not {given!r}.")
    return texts


def _to_the_end(work: Coroutine[Any, Any, _T]) -> _T:
    """On the loop where a run would be, since the flow's objects may belong to that loop."""
    loop, results = loops.running(), list[_T]()

    async def keeping() -> None:
        results.append(await work)

    if isinstance(loop, asyncio.BaseEventLoop):
        loops.nested_wait(loop, keeping())
        return results[0]
    future = asyncio.run_coroutine_threadsafe(work, loops.background())  # uvloop cannot be nested
    try:
        return future.result()
    finally:
        future.cancel()

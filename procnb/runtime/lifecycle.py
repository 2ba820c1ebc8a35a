"""The waits that a run makes for others: its store, its hook, its cancelled steps and its `on_terminate`s."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from procnb.engine.state import State
from procnb.engine.work import Node
from procnb.errors import TimelineError
from procnb.runtime.recorder import Recorder
from procnb.runtime.step.ctx import Ctx, Seed
from procnb.runtime.step.futures import finished
from procnb.runtime.step.threads import Threads
from procnb.runtime.subscribers import Subscribers
from procnb.timeline.branch_writer import PendingEntry
from procnb.values import MISSING, Tree

GRACE = 5.0  # seconds that a cancelled step gets to clean up
_threads = Threads(64, "procnb-settle")  # apart from the steps', which may all be busy
_encoders = Threads(1, "procnb-encoder")  # more would only crowd the GIL


async def flush(recorder: Recorder, *, hurry: bool = False) -> str | None:
    """Write the run's entries, off the loop. Returns what went wrong, if anything."""
    recorder.unflushed = False
    write = partial(recorder.queue.flush, hurry=True) if hurry else recorder.queue.flush_in_turn
    try:
        await asyncio.get_running_loop().run_in_executor(_threads, write)
    except TimelineError as error:
        recorder.unflushed = True
        return str(error)
    return None


async def encode(draft: PendingEntry) -> None:
    """Encode a large entry, off the loop. If that fails, it is left to the writer."""
    await finished(_encoders.submit(draft.encoded))


def read_only_ctx(state: State, node: Node, inputs: Tree, resources: Any) -> Ctx:
    own = MISSING if node.spec.map else node.state
    return Ctx(Seed(state.context.view(), state.context.reducers, own, node.spec.config, inputs), resources, None)


def to_terminate(state: State) -> Iterator[Node]:
    """Lazily, since the instances of mapped sub-processes come and go. There may be thousands to walk."""
    if any(step.on_terminate for _, step in state.root.flow.walk()):
        yield from state.root.walk()


async def terminate(nodes: Iterator[Node], state: State, subscribers: Subscribers, resources: Any) -> None:
    """If the loop ends in the middle, a later call goes on with the rest of `nodes`."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    for node in nodes:
        if hook := node.spec.on_terminate:
            call: Callable[[], Any] = partial(
                subscribers.call,
                f"The on_terminate of step {node.path!r}",
                hook.function,
                **hook.arguments({}, read_only_ctx(state, node, {}, resources)),
            )
            on_loop = hook.is_async or node.spec.inline
            if rest := call() if on_loop else await loop.run_in_executor(_threads, context.run, call):
                await rest

"""A thread or a pool's job that a step starts belongs to that step, as its tasks do. Elsewhere this only passes on."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from procnb.runtime.calls.call import inside
from procnb.runtime.trace import current


def _as_part_of_the_step(function: Callable[..., Any]) -> Callable[..., Any]:
    trace, tools = current.get(), inside.get()

    def run(*args: Any, **kwargs: Any) -> Any:
        tokens = current.set(trace), inside.set(tools)
        try:
            return function(*args, **kwargs)
        finally:
            current.reset(tokens[0])
            inside.reset(tokens[1])

    return run


@functools.cache
def install() -> None:
    plain_start: Any = threading.Thread.start
    plain_submit: Any = ThreadPoolExecutor.submit

    @functools.wraps(plain_start)
    def start(self: Any) -> None:
        if current.get() is not None and not self.name.startswith("procnb-"):
            run = _as_part_of_the_step(self.run)
            self.run = lambda: (vars(self).pop("run", None), run())[1]  # so that the thread does not keep the step
        plain_start(self)

    @functools.wraps(plain_submit)
    def submit(self: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if current.get() is None:
            return plain_submit(self, function, *args, **kwargs)
        job, token = _as_part_of_the_step(function), current.set(None)  # the pool's threads outlive the step
        try:
            return plain_submit(self, job, *args, **kwargs)
        finally:
            current.reset(token)

    threading.Thread.start, ThreadPoolExecutor.submit = start, submit  # type: ignore[method-assign]

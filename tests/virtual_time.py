"""An event loop whose clock jumps to the next timer, so that tests of timers never sleep."""

import asyncio
import functools
import selectors
from unittest import mock

from procnb import clock

EPOCH = 1_800_000_000.0


class _Selector(selectors.DefaultSelector):
    now = 0.0
    threads = 0  # while a thread works for the loop, time stands still

    def select(self, timeout=None):
        if timeout is None or (timeout and self.threads):
            return super().select(None)
        ready = super().select(0)
        if not ready:
            self.now += timeout
        return ready


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.clock = _Selector()
        super().__init__(self.clock)

    def time(self):
        return self.clock.now

    def run_in_executor(self, *args):
        future = super().run_in_executor(*args)
        self.clock.threads += 1
        future.add_done_callback(lambda _: setattr(self.clock, "threads", self.clock.threads - 1))
        return future


def virtual(test):
    """Run an async test on virtual time. Its steps must be async or inline: the clock does not wait for a plain one."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=_Loop) as runner:
            loop = runner.get_loop()
            with mock.patch.object(clock, "now", lambda: EPOCH + loop.time()):
                return runner.run(test(*args, **kwargs))

    return run


def elapsed():
    return round(clock.now() - EPOCH, 3)

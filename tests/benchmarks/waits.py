"""How long the event loop keeps another task waiting, and where that time goes. For Linux, on the main thread."""

import asyncio
import ctypes
import gc
import os
import time
from operator import sub
from typing import NamedTuple

_pread = ctypes.PyDLL(None).pread  # Python's own would let go of the GIL, and so lengthen what it measures


class Wait(NamedTuple):
    """In seconds. The parts overlap, since threads run side by side and a collection is some thread's work."""

    whole: float
    loop_works: float
    others_work: float
    collecting: float
    loop_lacks_core: float
    stolen: float  # from all cores by a virtual machine's host, in steps of 10 ms


class Clocks:
    def __enter__(self):
        self._files = [os.open(path, os.O_RDONLY) for path in ("/proc/thread-self/schedstat", "/proc/stat")]
        self._buffer = ctypes.create_string_buffer(200)
        self._collected, self._collecting_since = 0.0, None
        gc.callbacks.append(self._on_collection)
        return self

    def __exit__(self, *error):
        gc.callbacks.remove(self._on_collection)
        for file in self._files:
            os.close(file)

    def _on_collection(self, phase, info):
        now = time.perf_counter()
        self._collected, self._collecting_since = self._collecting(now), now if phase == "start" else None

    def _collecting(self, now):
        """After another thread's collection, the loop gets the GIL before the callback has run."""
        return self._collected + now - (self._collecting_since or now)

    def _fields(self, file):
        size = _pread(file, self._buffer, ctypes.c_size_t(len(self._buffer)), ctypes.c_long(0))
        return self._buffer.raw[:size].split()

    def read(self):
        thread, machine = map(self._fields, self._files)
        queued, stolen = int(thread[1]) / 1e9, int(machine[8]) / os.sysconf("SC_CLK_TCK")
        now, own = time.perf_counter(), time.thread_time()
        return now, own, time.process_time() - own, self._collecting(now), queued, stolen


async def longest_wait(work):
    """The longest that a 1 ms sleep takes, from before the coroutine's first line until after its last."""
    with Clocks() as clocks:
        task, before, longest = asyncio.ensure_future(work), clocks.read(), (0,)
        while not task.done():
            await asyncio.sleep(0.001)
            after = clocks.read()
            before, longest = after, max(longest, tuple(map(sub, after, before)))
    await task
    return Wait(*longest)

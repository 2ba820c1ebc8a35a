"""What a view may know of a run in this kernel, beyond its public API."""

from __future__ import annotations

import weakref

from procnb.engine.snapshot.reading import RunState
from procnb.engine.snapshot.shape import Shape, shape_of
from procnb.inspect.records import Activation, activation_from
from procnb.runtime.run import Run, driver_of

_shapes: weakref.WeakKeyDictionary[Run, Shape] = weakref.WeakKeyDictionary()


class LiveRun:
    def __init__(self, run: Run) -> None:
        self._run, self._driver = run, driver_of(run)
        self.alive = self._driver.state.ended is None
        self.is_recorded = self._driver.recorder.on
        self.last_entry = self._driver.recorder.writer.last_id
        self.externals = self._driver.state.root.flow.externals
        self.watchers = self._driver.subscribers.watchers  # told of every change
        self.print_watchers = self._driver.subscribers.shows_prints  # while it has any, prints skip the notebook

    @property
    def shape(self) -> Shape:
        if self._run not in _shapes:
            _shapes[self._run] = shape_of(self._driver.state.root.flow)
        return _shapes[self._run]

    def state(self) -> RunState:
        return RunState(self._driver.now()[0])

    def notices(self) -> list[str]:
        return list(self._driver.subscribers.notices)

    def output(self) -> list[Activation]:
        """The latest attempts that printed, streamed or failed, those that are still running included."""
        with self._driver.lock:
            running = [attempt.trace for attempt in self._driver.attempts.active.values()]
            traces = [*self._driver.subscribers.recent, *(one for one in running if one.output or one.stream)]
        return [activation_from(trace.record()) for trace in traces]

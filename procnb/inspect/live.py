"""What a view may know of a run in this kernel, beyond its public API."""

from __future__ import annotations

import types
import weakref
from collections.abc import Iterator
from typing import Any

from procnb.builder.callbacks import annotation_of
from procnb.engine.snapshot.reading import RunState
from procnb.engine.snapshot.shape import Shape, shape_of
from procnb.engine.spec import Flow
from procnb.inspect.records import Activation, activation_from
from procnb.inspect.turns import Turn, as_streamed, streamed
from procnb.runtime.run import Run, driver_of
from procnb.runtime.trace import Trace
from procnb.values import MISSING

_shapes: weakref.WeakKeyDictionary[Run, Shape] = weakref.WeakKeyDictionary()


class LiveRun:
    def __init__(self, run: Run) -> None:
        self._run, self._driver = run, driver_of(run)
        self.alive = self._driver.state.ended is None
        self.is_recorded = self._driver.recorder.on
        self.last_entry = self._driver.recorder.writer.last_id
        self.has_run_a_step = self._driver.recorder.activations > 0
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

    def takes(self, event: str) -> Any:
        """The annotation of the slot that an event goes to. MISSING if no step can see its data."""
        found = list(_annotations(self._driver.state.root.flow, event))
        return next((one for one in found if one is not Any), Any) if found else MISSING

    def notices(self) -> list[str]:
        return list(self._driver.subscribers.notices)

    def output(self) -> list[Activation]:
        """The latest attempts that printed, streamed or failed, those that are still running included."""
        return [activation_from(trace.record()) for trace in self._that_wrote()]

    def streams(self) -> Iterator[Turn]:
        """What those have streamed, unless they were cut off. A model's reply has the id of its call."""
        for trace in self._that_wrote():
            if trace.stream and trace.status in ("running", "done", "paused"):
                one = activation_from(trace.record())
                yield from (as_streamed(one, *reply) for reply in trace.replies())
                yield from streamed(one)

    def _that_wrote(self) -> list[Trace]:
        with self._driver.lock:
            running = [attempt.trace for attempt in self._driver.attempts.active.values()]
            return [*self._driver.subscribers.recent, *(one for one in running if one.output or one.stream)]


def _annotations(flow: Flow, event: str) -> Iterator[Any]:
    for binding in flow.routes.get(event, ()):
        step = flow.steps[binding.step]
        if binding.transform:
            found = [Any]
        elif step.child:
            found = list(_annotations(step.child, binding.slot))
        else:
            code = step.on_activate
            looks = code and (binding.slot in code.names or code.takes_any or code.takes_ctx)
            found = [annotation_of(code.function, binding.slot)] if code and looks else []
        is_mapped = step.map == binding.slot and not binding.transform
        yield from (types.GenericAlias(list, (one,)) if is_mapped else one for one in found)

"""`start`, `run` and `restore`, which the live builder and a built spec share."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from procnb.builder.step import Step
from procnb.builder.triggers import step_name
from procnb.display import Displayable
from procnb.engine.snapshot.public import Snapshot
from procnb.engine.snapshot.shape import shape_of
from procnb.engine.spec import Flow
from procnb.engine.validation import unreachable
from procnb.errors import BuildError, FlowWarning, hint
from procnb.runtime import launching
from procnb.runtime.options import Options, edits_of
from procnb.runtime.run import Run
from procnb.timeline.entry import Entry
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline
from procnb.values import MISSING

if TYPE_CHECKING:
    import graphviz

_START_OPTIONS = (
    *("data", "context", "states", "resources", "timeline", "thread", "restore", "checkpoint", "on_quiescent"),
    *("breakpoints", "timeout", "max_activations", "max_concurrency", "strict"),
)


class Runnable(Displayable):
    name: str

    def _flow(self) -> Flow:
        """The flow as it stands, which may have faults."""
        raise NotImplementedError

    def _built(self) -> Flow:
        flow = self._flow()
        if flow.faults:
            raise BuildError(flow.name, [fault.message for fault in flow.faults])
        for message in unreachable(flow):
            warnings.warn_explicit(FlowWarning(message), FlowWarning, f"<process {flow.name}>", 1)
        return flow

    def _current_code(self) -> Callable[[], Flow]:
        """What a later fork of a run calls to get its code."""
        return self._flow

    def graph(self) -> graphviz.Digraph:
        """The steps and bindings, as a `graphviz.Digraph`."""
        from procnb.render.dot import digraph

        return digraph(shape_of(self._flow()))

    def start(
        self,
        data: Any = MISSING,
        *,
        context: Mapping[str, Any] | None = None,
        states: Mapping[Any, Any] | None = None,
        resources: Any = None,
        timeline: Timeline | None = None,
        thread: str | Thread | None = None,
        restore: bool = False,
        checkpoint: str = "step",
        on_quiescent: Callable[[Snapshot], Any] | None = None,
        breakpoints: Iterable[str | Step] = (),
        timeout: float | None = None,
        max_activations: int | None = 10_000,
        max_concurrency: int | None = None,
        strict: bool = False,
        **misspelt: Any,
    ) -> Run:
        """Send the initial events, and "start" with `data`. Returns the `Run` at once; `await run` waits for it.

        With `restore=True`, a run of `thread` that began the same way is continued, so the cell is safe under Run All.
        """
        _refuse(misspelt, "start", _START_OPTIONS)
        options = Options(resources, checkpoint, on_quiescent, timeout, max_activations, max_concurrency, strict)
        launch = launching.Launch(self._built(), options, _names(breakpoints))
        driver = launch.start(data, edits_of(context, states), timeline, thread, restore)
        return Run(driver, self._current_code())

    def run(self, data: Any = MISSING, **options: Any) -> Run:
        """`start(...).wait()`: blocks until the run settles, which it also does at a pause."""
        return self.start(data, **options).wait()

    def restore(
        self,
        source: Thread | Entry | Snapshot,
        *,
        branch: str | None = None,
        context: Mapping[str, Any] | None = None,
        states: Mapping[Any, Any] | None = None,
        timeline: Timeline | None = None,
        thread: str | Thread | None = None,
        breakpoints: Iterable[str | Step] = (),
        **start_options: Any,
    ) -> Run:
        """Go on from a thread's position, an entry or a snapshot, with those context keys and states edited."""
        known = tuple(name for name in (*_START_OPTIONS, "branch") if name not in ("data", "restore"))
        _refuse([name for name in start_options if name not in known], "restore", known)
        launch = launching.Launch(self._built(), Options(**start_options), _names(breakpoints))
        return Run(launch.restore(source, branch, edits_of(context, states), timeline, thread), self._current_code())


def _names(steps: Iterable[str | Step]) -> list[str]:
    return [step_name(step) for step in ([steps] if isinstance(steps, (str, Step)) else steps or ())]


def _refuse(names: Iterable[str], call: str, known: Iterable[str]) -> None:
    for name in names:
        raise TypeError(f"{call}() has no option {name!r}. {hint(name, known, 'options')}")

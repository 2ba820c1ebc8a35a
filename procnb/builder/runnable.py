"""`start`, `run` and `restore`, which the live builder and a built spec share."""

from __future__ import annotations

import asyncio
import functools
import warnings
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypedDict, TypeVar, Unpack

from procnb.builder.step import AnyStep, Step
from procnb.builder.triggers import step_name
from procnb.display import Displayable
from procnb.engine.snapshot.public import Snapshot
from procnb.engine.snapshot.shape import shape_of
from procnb.engine.spec import Flow
from procnb.engine.validation import unreachable
from procnb.errors import BuildError, FlowWarning, hint
from procnb.runtime.calls.reuse import ReuseOption
from procnb.runtime.options import Checkpoint, Options, edits_of
from procnb.runtime.run import Run, runs
from procnb.runtime.start.launch import launch
from procnb.runtime.start.restores import restore_point
from procnb.runtime.start.rewinds import CallHandle, edit_of, rewind_point
from procnb.runtime.start.starts import start_point, thread_for
from procnb.timeline.entry import Entry
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline
from procnb.values import MISSING

if TYPE_CHECKING:
    import graphviz
    import pandas as pd

    from procnb.experiments.experiment import Experiment
    from procnb.inspect.branch_calls import Call

_turns: weakref.WeakValueDictionary[Thread, asyncio.Lock] = weakref.WeakValueDictionary()
_P = ParamSpec("_P")
_R = TypeVar("_R")


class RestoreOptions(TypedDict, total=False):
    """docs/api.md says what each one does."""

    context: Mapping[str, Any] | None
    states: Mapping[Any, Any] | None
    resources: Any
    timeline: Timeline | None
    thread: str | Thread | None
    checkpoint: Checkpoint
    on_quiescent: Callable[[Snapshot], Any] | None
    breakpoints: Iterable[str | AnyStep]
    timeout: float | None
    max_activations: int | None
    max_concurrency: int | None
    strict: bool
    record_calls: bool
    reuse: ReuseOption
    max_cost: float | None


class StartOptions(RestoreOptions, total=False):
    restore: bool


def _with_hints(start: Callable[_P, _R]) -> Callable[_P, _R]:
    """A misspelt option gets a hint, and the signature stays as it is for editors and type checkers."""

    @functools.wraps(start)
    def checked(*args: _P.args, **options: _P.kwargs) -> _R:
        _refuse(options, "start", ["data", *StartOptions.__annotations__])
        return start(*args, **options)

    return checked


class Runnable(Displayable):
    name: str

    def _flow(self) -> Flow:
        """The flow as it stands, which may have faults."""
        raise NotImplementedError

    def _built(self, strict: bool = False) -> Flow:
        flow = self._flow()
        if faults := [*flow.faults, *(flow.mismatches if strict else ())]:
            raise BuildError(flow.name, [fault.message for fault in faults])
        for message in [*unreachable(flow), *(mismatch.message for mismatch in flow.mismatches)]:
            warnings.warn_explicit(FlowWarning(message), FlowWarning, f"<process {flow.name}>", 1)
        return flow

    def _current_code(self) -> Callable[[], Flow]:
        """What a later fork of a run calls to get its code."""
        return self._flow

    def graph(self) -> graphviz.Digraph:
        """The steps and bindings, as a `graphviz.Digraph`."""
        from procnb.render.dot import digraph

        return digraph(shape_of(self._flow()))

    @_with_hints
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
        checkpoint: Checkpoint = "step",
        on_quiescent: Callable[[Snapshot], Any] | None = None,
        breakpoints: Iterable[str | AnyStep] = (),
        timeout: float | None = None,
        max_activations: int | None = 10_000,
        max_concurrency: int | None = None,
        strict: bool = False,
        record_calls: bool = True,
        reuse: ReuseOption = None,
        max_cost: float | None = None,
    ) -> Run:
        """Send the initial events, and "start" with `data`. Returns the `Run` at once; `await run` waits for it.

        With `restore=True`, a run of `thread` that began the same way is continued, so the cell is safe under Run All.
        """
        options = Options(
            resources,
            checkpoint,
            on_quiescent,
            timeout,
            max_activations,
            max_concurrency,
            strict,
            record_calls,
            reuse,
            max_cost,
        )
        flow = self._built(strict)
        point = start_point(flow, data, edits_of(context, states), timeline, thread, restore)
        return Run(launch(point, flow, options, _names(breakpoints)), self._current_code())

    def run(self, data: Any = MISSING, **options: Unpack[StartOptions]) -> Run:
        """`start(...).wait()`: blocks until the run settles, which it also does at a pause."""
        return self.start(data, **options).wait()

    @asynccontextmanager
    async def turn(self, data: Any = MISSING, **options: Unpack[RestoreOptions]) -> AsyncIterator[Run]:
        """For a server: the settled run of a `thread`, to one request at a time. Others wait until the block ends.

        It is this process's live run if there is one. Otherwise it is restored from `timeline`, or started. After a
        failure it goes on from where the run was last idle, so that one bad message does not block the later ones.
        """
        timeline, thread = options.get("timeline"), options.get("thread")
        if not isinstance(thread, Thread):
            if timeline is None or thread is None:
                raise ValueError("turn needs timeline= and thread=, so that a later request finds the same run.")
            thread = timeline.thread(thread)
        async with _turns.setdefault(thread, asyncio.Lock()):
            branch = thread.current_branch
            live = [run for run in runs() if (run.thread, run.branch) == (thread, branch)]
            if not live and (idle := _before_failure(thread)):
                options["context"] = options["states"] = None  # they are first values, and must not become edits
                live = [self.restore(idle, **options)]
            yield await (live[-1] if live else self.start(data, restore=True, **options))

    def experiment(
        self,
        cases: Iterable[Any] | pd.DataFrame,
        *,
        variants: Mapping[str, Mapping[str, Any] | Runnable] | None = None,
        scorers: Mapping[str, Callable[..., Any]] | None = None,
        from_step: str | AnyStep | None = None,
        repeats: int = 1,
        timeline: Timeline | None = None,
        name: str | None = None,
        context: Mapping[str, Any] | None = None,
        states: Mapping[Any, Any] | None = None,
        resources: Any = None,
        answers: Any = MISSING,
        turns: str | None = None,
        user: Callable[..., Any] | None = None,
        max_turns: int = 50,
        max_concurrency: int = 8,
        max_cost: float | None = None,
        timeout: float | None = None,
        stubs: Mapping[str, Callable[..., Any] | None] | None = None,
        reuse: bool | Literal["all"] = True,
        recheck: bool = True,
        retry_failed: bool = False,
        progress: bool = True,
    ) -> Experiment:
        """Run each variant on each case, and score the results. It returns at once; `await` it, or call `wait()`.

        The same call again runs every row under today's code, with its model calls reused. See docs/experiments.md.
        """
        given = locals() | {"from_step": None if from_step is None else step_name(from_step)}
        from procnb.experiments.starting import start

        return start(self, given)

    def restore(
        self,
        source: Thread | Entry | Snapshot | Call,
        *,
        result: Any = MISSING,
        reply: str | Sequence[Any] | None = None,
        request: Mapping[str, Any] | None = None,
        branch: str | None = None,
        **options: Unpack[RestoreOptions],
    ) -> Run:
        """Go on from a thread's position, an entry or a snapshot, with those context keys and states edited.

        From a call, it is `run.fork(at=call)`, and takes the same edits.
        """
        _refuse(options, "restore", ["branch", "result", "reply", "request", *RestoreOptions.__annotations__])
        rest: dict[str, Any] = dict(options)
        edits = edits_of(rest.pop("context", None), rest.pop("states", None))
        timeline, thread, breakpoints = (rest.pop(name, None) for name in ("timeline", "thread", "breakpoints"))
        flow, checked = self._built(options.get("strict", False)), Options(**rest)
        edit = edit_of(source, edits, result, reply, request)
        if not isinstance(source, CallHandle):
            point = restore_point(flow, source, branch, edits, timeline, thread)
        elif thread_for(flow, timeline, thread, source.thread) == source.thread:
            point = rewind_point(source, edit, branch or "fork")
        else:
            raise ValueError("A fork at a call stays in that call's thread. Leave out timeline= and thread=.")
        return Run(launch(point, flow, checked, _names(breakpoints)), self._current_code())


def _before_failure(thread: Thread) -> Entry | None:
    if (last := thread.latest()) is None or getattr(last.data, "status", None) != "failed":
        return None
    return next((one for one in reversed(thread.lineage(last)) if getattr(one.data, "status", None) == "idle"), None)


def _names(steps: Iterable[str | AnyStep] | None) -> list[str]:
    return [step_name(step) for step in ([steps] if isinstance(steps, (str, Step)) else steps or ())]


def _refuse(names: Iterable[str], call: str, known: list[str]) -> None:
    for name in set(names).difference(known):
        raise TypeError(f"{call}() has no option {name!r}. {hint(name, known, 'options')}")

"""`Run`: the handle that a user holds."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Literal, Self

from procnb import clock
from procnb.display import Displayable
from procnb.engine import expects
from procnb.engine.explain import explain
from procnb.engine.messages import StepFailure, freeze_event
from procnb.engine.snapshot.public import OpenPause, Snapshot, StepState, open_pause, pause_id
from procnb.engine.snapshot.reading import RunState
from procnb.engine.snapshot.shape import shape_of
from procnb.engine.spec import Flow
from procnb.engine.state import Status
from procnb.engine.work import Ask, Job
from procnb.errors import InboxFull, InvalidState, NotFound, RunFailed, TimelineError, hint
from procnb.runtime import waiting
from procnb.runtime.calls.reuse import ReuseOption
from procnb.runtime.calls.usage import Usage
from procnb.runtime.driver import Driver, live
from procnb.runtime.notes.note import Note
from procnb.runtime.options import Named, edits_of
from procnb.runtime.outputs import last_output
from procnb.runtime.start.breakpoints import breakpoint_steps
from procnb.runtime.start.forks import fork_point, moment, rerun_point
from procnb.runtime.start.launch import launch
from procnb.runtime.start.point import StartPoint
from procnb.runtime.start.rewinds import CallHandle, edit_of, rewind_point
from procnb.timeline import tables
from procnb.timeline.entry import Entry
from procnb.timeline.thread import Thread, entry_id
from procnb.values import MISSING, Ref, child_path, thaw

if TYPE_CHECKING:
    import graphviz
    import pandas as pd

    from procnb.experiments.blame.blaming import Verdict
    from procnb.inspect.branch_calls import Call, Calls

INBOX_LIMIT = 10_000
_made: weakref.WeakValueDictionary[int, Run] = weakref.WeakValueDictionary()
_RERUN = "A rerun is a new run: fix the step, then read the result of `await run.rerun()`."


def runs() -> list[Run]:
    """The runs in this kernel that have not ended, oldest first."""
    return [driver.handle for driver in list(live) if driver.handle and not driver.state.ended]


class Run(Displayable):
    """A flow at work. Its controls may be called from any thread, and a wait straight after one sees its effect."""

    def __init__(self, driver: Driver, current_code: Callable[[], Flow]) -> None:
        self._driver, self._current_code = driver, current_code
        driver.handle = _made[id(self)] = self

    def __repr__(self) -> str:
        at = f" at {self.paused_step!r}" if self.status == "paused" and self.paused_step else ""
        spent = f"; {self.usage}" if self.usage.calls else ""
        return f"<Run of {self._driver.state.root.flow.name!r} on branch {self.branch!r}: {self.status}{at}{spent}>"

    # What it is doing

    @property
    def status(self) -> Status:
        """idle, running, paused, completed, failed or stopped."""
        return self._driver.status

    @property
    def thread(self) -> Thread:
        """The `Thread` that it records to; `run.thread.timeline` is the timeline."""
        return self._driver.recorder.thread

    @property
    def branch(self) -> str:
        """The name of the branch that it records to."""
        return self._driver.recorder.writer.branch or ""

    @property
    def context(self) -> Mapping[str, Any]:
        """The shared context now: a read-only mapping of copies."""
        return self.snapshot().context

    @property
    def step_states(self) -> Mapping[str, StepState]:
        """Each step's `state` and `activation_count` now, by path: a read-only mapping of copies."""
        return self.snapshot().step_states

    @property
    def error(self) -> StepFailure | Any:  # not `| None`, which would make a type checker flag `error.reason`
        """Why the run failed, if it did."""
        error: StepFailure | None = thaw(self._driver.state.error)
        return error

    @property
    def result(self) -> Any:
        """`Terminate`'s value, else the last value other than None that a step returned and that waits in no slot."""
        if self.status != "completed":
            advice = {"running": "Wait for it with `await run`.", "failed": f"{self.error}\n{_RERUN}"}
            raise InvalidState(
                f"The run is {self.status}, so it has no result. {advice.get(self.status, 'See run.explain().')}"
            )
        return thaw(self._driver.state.result)

    @property
    def pauses(self) -> list[OpenPause]:
        """The open pauses, oldest first."""
        with self._driver.lock:
            return [open_pause(job.id, job.resumes, job.node.path, job.pause, _item(job)) for job in self._asking()]

    @property
    def paused_step(self) -> str | None:
        """The step of the first open pause."""
        with self._driver.lock:
            return next((job.node.path for job in self._asking()), None)

    @property
    def pause_reason(self) -> str | None:
        """The reason of the first open pause."""
        with self._driver.lock:
            return next((thaw(job.pause["reason"]) for job in self._asking()), None)

    @property
    def held(self) -> bool:
        """Whether the debugger holds it."""
        return self._driver.state.held and not self._driver.state.ended

    @property
    def breakpoints(self) -> frozenset[str]:
        """The steps that it holds before."""
        return frozenset(self._driver.state.breakpoints)

    @property
    def unconsumed(self) -> dict[str, dict[str, list[Any]]]:
        """The values that wait in slots: `{step: {slot: [values]}}`."""
        return self.snapshot().unconsumed

    @property
    def usage(self) -> Usage:
        """The model calls that it has made or reused since it began, with their tokens and cost."""
        return self._driver.calls.usage

    @property
    def calls(self) -> Calls:
        """The branch's model and tool calls, in the order in which they began."""
        from procnb.inspect.branch_calls import calls_up_to

        if self._driver.options.checkpoint == "off":
            raise InvalidState("A run with checkpoint='off' keeps no calls. Start it with checkpoint='step'.")
        return calls_up_to(self.thread, self.branch, self._driver.recorder.writer.last_id)

    def output(self, step: Named | str) -> Any:
        """The step's last result in this run's lineage. For a map, that is the list of its items' results."""
        return thaw(last_output(self._driver, _name(step)))

    def explain(self) -> str:
        """Who waits for what, in words."""
        with self._driver.lock:
            return explain(self._driver.state, self.status, clock.now())

    def snapshot(self) -> Snapshot:
        """The whole run as it is now."""
        return Snapshot(self._driver.now()[0])

    def history(self) -> pd.DataFrame:
        """This run's lineage, oldest first, with the columns of `Thread.history`."""
        last_id = self._driver.recorder.writer.last_id
        return tables.history([] if last_id is None else self._driver.recorder.reader().lineage(last_id))

    def why(self, key: str | None = None) -> pd.DataFrame:
        """What made a context key what it is, or else the result: each step and input behind it, newest first."""
        from procnb.inspect.evidence import why

        recorder = self._driver.recorder
        return why(recorder.reader(), recorder.writer.last_id, key, list(self.context))

    def on_branch(self, name: str) -> Run:
        """This kernel's run on another branch of the same thread, such as one that a click in a view made."""
        found = {run.branch: run for run in list(_made.values()) if run.thread == self.thread}
        if name not in found:
            raise NotFound(f"This kernel has no run on the branch {name!r}. {hint(name, found, 'branches')}")
        return found[name]

    def graph(self) -> graphviz.Digraph:
        """The steps and bindings, marked with their states now, as a `graphviz.Digraph`."""
        from procnb.render.dot import digraph

        return digraph(shape_of(self._driver.state.root.flow), RunState(self._driver.now()[0]))

    def subscribe(self, callback: Callable[[Note], object]) -> Callable[[], None]:
        """Call `callback(note)` on the run's loop as things happen. Returns a function that unsubscribes."""
        if not callable(callback):
            raise TypeError(f"subscribe takes a function of one Note, not {callback!r}.")
        subscribers, token = self._driver.subscribers, object()
        subscribers.callbacks[token] = callback
        subscribers.listening = True

        def unsubscribe() -> None:
            subscribers.callbacks.pop(token, None)

        return unsubscribe

    # Waiting

    def __await__(self) -> Generator[Any, None, Self]:
        return self._wait("settled", None).__await__()

    async def __aiter__(self) -> AsyncIterator[Note]:
        """Every `Note` since the run began or last settled, until it settles. Leaving early leaves the run alive."""
        async with aclosing(waiting.notes(self._driver)) as notes:
            async for note in notes:
                yield note
        if self._driver.lifecycle.saver.error:
            await self

    async def finished(self, timeout: float | None = None) -> Self:
        """Wait through pauses and idleness, until the run has completed, failed or been stopped."""
        return await self._wait("finished", timeout)

    def wait(self, timeout: float | None = None, *, until: Literal["settled", "finished"] = "settled") -> Self:
        """Block until the run settles: any status but running, with its clean-up done and its entries saved."""
        if until not in ("settled", "finished"):
            raise ValueError(f"until must be 'settled' or 'finished', not {until!r}.")
        self._retry_failed_write()
        waiting.block_until(self._driver, lambda: self._reached(until), timeout)
        return self

    def raise_for_status(self) -> Self:
        """Raise `RunFailed` if the run has failed."""
        if failure := self.error:
            error = RunFailed(f"{failure}\n\n{failure.traceback}".rstrip() if failure.step else str(failure))
            error.failure = failure
            raise error
        return self

    async def _wait(self, until: str, timeout: float | None) -> Self:
        if self._driver.lifecycle.saver.error:
            await asyncio.to_thread(self._retry_failed_write)
        await waiting.until(self._driver, lambda: self._reached(until), timeout)
        return self

    def _retry_failed_write(self) -> None:
        """So that a wait never raises an error whose cause has been mended."""
        if self._driver.lifecycle.saver.error:
            with suppress(TimelineError):
                self._driver.recorder.queue.flush()

    def _reached(self, until: str) -> bool:
        driver = self._driver
        if driver.lifecycle.saver.error and (trouble := driver.recorder.queue.trouble):
            error = TimelineError(f"The run is {self.status}, but not saved. {trouble}")
            error.run = self
            raise error
        with driver.lock:
            return driver.lifecycle.settled and (until == "settled" or driver.state.ended is not None)

    # Controls

    def send(self, name: str, data: Any = None) -> bool:
        """Send an external event. Returns False once the run has ended."""
        driver, state, refs = self._driver, self._driver.state, Ref.made
        if name not in state.root.flow.externals:
            raise ValueError(
                f"{name!r} is not an external event. {hint(name, state.root.flow.externals, 'external events')} "
                "Declare one with @flow.step(external=...) or flow.on_external_event."
            )
        tree = freeze_event(data)
        with self._control():
            if state.ended or state.closed_by is not None:
                return False
            if state.inbox >= INBOX_LIMIT:
                raise InboxFull(f"{INBOX_LIMIT:,} sent values are waiting. Use `await run.send_when_ready(...)`.")
            if Ref.made != refs:
                driver.warn_of_refs("send()", {child_path("events", name): tree})
            driver.apply(driver.machine.send(name, tree), "input")
        return True

    async def send_when_ready(self, name: str, data: Any = None, timeout: float | None = None) -> bool:
        """`send`, after waiting for room in the inbox. Returns False if the run ends or the time runs out first."""
        state, sent = self._driver.state, list[bool]()

        def try_to_send() -> bool:
            with self._driver.lock:
                if state.inbox < INBOX_LIMIT or state.ended or state.closed_by or name not in state.root.flow.externals:
                    sent.append(self.send(name, data))
            return bool(sent)

        try:
            await waiting.until(self._driver, try_to_send, timeout, for_room=True)
        except TimeoutError:
            return False
        return sent[0]

    def resume(self, answer: Any = None, *, pause: OpenPause | Named | str | None = None) -> None:
        """Answer a pause. If several are open, name one by `pause`: an `OpenPause`, its id, or its step."""
        driver = self._driver
        with self._control():
            job = self._pick(pause)
            try:
                tree = expects.accept(job.pause["expects"], answer)
            except ValueError as error:
                raise ValueError(f"{error} The pause at {job.node.path!r} is still open.") from error
            driver.warn_of_refs("resume()", {"answer": tree})
            key = job.key if isinstance(job, Ask) else None
            driver.recorder.answered(job.node.path, _item(job), key, job.pause, tree)
            driver.apply(driver.machine.resume(job, tree), "input", job.node.path)
            if driver.recorder.answer_was_refused():
                driver.give_way()
                raise InvalidState(
                    f"Another process has gone on from this pause on branch {self.branch!r}, so this answer was not "
                    "taken. Restore the thread to see what happened. To give another answer, fork at the pause."
                )

    def stop(self) -> bool:
        """Cancel the run now. What was running stays pending in its last entry, for a fork or restore to take up."""
        with self._control():
            self._driver.end("stopped")
        return True

    def hold(self) -> None:
        """Start nothing more until `advance` or `release`. What is running goes on to its commit."""
        with self._control("hold"):
            self._driver.apply(self._driver.machine.hold(), None)

    def advance(self) -> None:
        """Run the oldest activation that is ready, and hold again."""
        with self._control("advance"):
            self._driver.apply(self._driver.machine.hold(advance=True), "input")

    def release(self) -> None:
        """End a hold. The run goes on until its next breakpoint."""
        with self._control():
            if self.held:
                self._driver.apply(self._driver.machine.release(), "input")

    def set_breakpoint(self, step: Named | str, on: bool = True) -> None:
        """Hold before each later activation of a step; or, with `on=False`, no longer."""
        state = self._driver.state
        with self._control():
            steps = breakpoint_steps(state.root.flow, [_name(step)])
            state.breakpoints = state.breakpoints | steps if on else state.breakpoints - steps

    @contextmanager
    def _control(self, needs_life: str | None = None) -> Iterator[None]:
        with self._driver.lock:
            if needs_life and self._driver.state.ended:
                raise InvalidState(
                    f"Cannot {needs_life} a run that is {self.status}. Fork it, or start with breakpoints=."
                )
            yield
        self._driver.kick()

    def _asking(self) -> list[Job | Ask]:
        state = self._driver.state
        return [] if state.ended else [state.pauses[id] for id in sorted(state.pauses)]

    def _pick(self, pause: Any) -> Job | Ask:
        asking = self._asking()
        if not asking:
            advice = {
                "running": "Wait for one with `await run`.",
                "paused": "It is held: call run.advance() or run.release().",
                "idle": "Send it an event with run.send(name, data).",
            }.get(self.status, "To answer an earlier one again, use run.fork(at=...) with an id from run.history().")
            raise InvalidState(f"The run is {self.status}, and has no open pause. {advice}")
        name = pause.id if isinstance(pause, OpenPause) else pause and _name(pause)
        chosen = [job for job in asking if name in (None, pause_id(job.id, job.resumes), job.node.path)]
        if len(chosen) == 1:
            return chosen[0]
        listed = ", ".join(f"{pause_id(job.id, job.resumes)!r} at {job.node.path!r}" for job in (chosen or asking)[:8])
        if chosen:
            raise InvalidState(f"{len(chosen)} pauses are open. Say which with pause=, from run.pauses: {listed}.")
        raise NotFound(f"No open pause is {name!r}; it may have been answered. Open now: {listed}.")

    # Branching

    def fork(
        self,
        branch: str | None = None,
        *,
        at: Entry | Call | str | None = None,
        result: Any = MISSING,
        reply: str | Sequence[Any] | None = None,
        request: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        states: Mapping[Any, Any] | None = None,
        reuse: ReuseOption = None,
        max_cost: float | None = None,
    ) -> Run:
        """A new run on a new branch, with the flow's current code: from now, or from `at`. This one goes on.

        `at` is an entry, or one of `run.calls`. That call is made again, gives `result` or `reply`, or is sent with the
        changes in `request`.
        """
        flow, edits = self._current_code(), edits_of(context, states)
        edit = edit_of(at, edits, result, reply, request)
        if isinstance(at, CallHandle):
            if at.thread != self.thread:
                raise ValueError(f"That call is of the thread {at.thread.name!r}. Use flow.restore(call) for it.")
            return self._launch(rewind_point(at, edit, branch or "fork"), flow, reuse, max_cost)
        tree, parent = moment(self._driver, None if at is None else entry_id(at))
        return self._launch(fork_point(self.thread, tree, parent, branch or "fork", edits), flow, reuse, max_cost)

    def rerun(
        self,
        step: Named | str | None = None,
        *,
        branch: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        at: Entry | str | None = None,
        reuse: ReuseOption = None,
        max_cost: float | None = None,
    ) -> Run:
        """A fork from just before the step's last activation, or its last up to entry `at`.

        By default it is the step that failed. `inputs` replaces the values of those slots.
        """
        flow, name = self._current_code(), None if step is None else _name(step)
        until = None if at is None else entry_id(at)
        return self._launch(rerun_point(self._driver, flow, name, until, inputs or {}, branch), flow, reuse, max_cost)

    def blame(
        self,
        scorer: Callable[..., Any],
        *,
        live: Iterable[str] = (),
        stubs: Mapping[str, Callable[..., Any] | None] | None = None,
        answers: Any = MISSING,
        max_forks: int = 60,
        max_cost: float | None = None,
        max_concurrency: int = 4,
        progress: bool = True,
    ) -> Verdict:
        """Find the call after which the run could no longer satisfy `scorer`, by forking it. See docs/blame.md.

        It returns at once; `await` it, or call `wait()`. Only the tools in `live` may run.
        """
        given = dict(locals())
        from procnb.experiments.blame.blaming import start

        return start(self, given)

    def _launch(self, point: StartPoint, flow: Flow, reuse: ReuseOption, max_cost: float | None) -> Run:
        options, loop = self._driver.options.for_a_fork(reuse, max_cost), self._driver.pump.loop
        return Run(launch(point, flow, options, loop=None if loop.is_closed() else loop), self._current_code)


def driver_of(run: Run) -> Driver:
    """For procnb's other packages."""
    return run._driver


def code_of(run: Run) -> Callable[[], Flow]:
    """It gives the flow as it is defined now."""
    return run._current_code


def _name(step: Any) -> str:
    name = getattr(step, "name", step)
    if not isinstance(name, str):
        raise TypeError(f"A step is named by its Step or its name, not {step!r}.")
    return name


def _item(job: Job | Ask) -> int | None:
    return job.job.index if isinstance(job, Ask) else job.index

"""The live builder, and the immutable spec that it builds."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, Unpack, overload

from procnb.builder.assembly import SubProcess, assemble, default_slot
from procnb.builder.callbacks import check_callable
from procnb.builder.cells import Definitions, Key
from procnb.builder.redefinition import Birth
from procnb.builder.runnable import Runnable
from procnb.builder.step import AnyStep, Step, StepOptions, checked_options, plain
from procnb.builder.triggers import On, Trigger, event_names, slots_and_events, step_name
from procnb.engine.spec import Binding, Flow
from procnb.errors import NotFound, check_name, hint
from procnb.values import Tree, freeze
from procnb.values.types.instances import trust_module
from procnb.watching import Watchers

_Function = Callable[..., Any]
_P = ParamSpec("_P")
_R = TypeVar("_R")


class _Decorator(Protocol):
    def __call__(self, function: Callable[_P, _R]) -> Step[_P, _R]: ...


class ProcessSpec(Runnable):
    """A validated flow that no later cell can change. `Process.build()` makes one."""

    def __init__(self, flow: Flow) -> None:
        vars(self).update(name=flow.name, _frozen=flow)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A ProcessSpec cannot be changed. Change its Process, and build again.")

    def _flow(self) -> Flow:
        flow: Flow = vars(self)["_frozen"]
        return flow

    def __repr__(self) -> str:
        return f"<ProcessSpec {self.name!r}: {', '.join(self._flow().steps)}>"


class Process(Runnable):
    """A flow under construction. `reducers` maps a context key to the `fold(old, value)` that `ctx.merge` uses."""

    def __init__(self, name: str, *, reducers: Mapping[str, Callable[[Any, Any], Any]] | None = None) -> None:
        self.name = check_name(name, "A process's name")
        self._reducers = dict(reducers or {})
        for key, fold in self._reducers.items():
            check_callable(fold, f"The reducer for {key!r}")
        self._parts: dict[str, AnyStep | SubProcess] = {}
        self._children: dict[str, Process] = {}
        # By target step. True marks those that came with the step's definition, and go with it.
        self._bindings: dict[str, list[tuple[Binding, bool]]] = {}
        self._initial: dict[str, Tree] = {}
        self._handler: str | None = None
        self._version = 0
        self._assembled: tuple[int, Flow] | None = None
        self._parents: weakref.WeakSet[Process] = weakref.WeakSet()
        self._watchers = Watchers()
        self._birth = Birth(self.name)
        self._definitions = Definitions(self.name, self._changed, self._undefine)

    @classmethod
    def of(cls, function: _Function, *, name: str | None = None, **options: Unpack[StepOptions]) -> Process:
        """A flow of one step, which gets what `start` is given. Both are named after the function."""
        if not callable(function):
            raise TypeError(
                f"Process.of takes a function, not a {type(function).__name__}. "
                "Write one that takes the task, runs the agent and returns its answer."
            )
        own = getattr(function, "__name__", "<")
        flow = cls(name if name is not None else "agent" if own.startswith("<") else own)
        flow._decorator("start", None, flow.name, **options)(function)
        return flow

    def __repr__(self) -> str:
        return f"<Process {self.name!r}: {', '.join(self._parts) or 'no steps'}>"

    @overload
    def step(  # type: ignore[overload-overlap]
        self, on: On = None, external: On = None, name: str | None = None, **options: Unpack[StepOptions]
    ) -> _Decorator: ...
    @overload
    def step(self, function: Callable[_P, _R], /) -> Step[_P, _R]: ...
    def step(self, *given: Any, **options: Any) -> Any:
        """A decorator that adds a step and binds it. `external` events may also be sent with `run.send`.

        Each takes an event's name, a `Step` (its returned value), `any_of(a, b)`, or a dict from slot to one of
        those, which is a join.
        """
        if given and callable(given[0]) and not isinstance(given[0], Step) and not self._is_added(given[0]):
            return self._decorator(None, *given[1:], **options)(given[0])  # a bare @flow.step
        return self._decorator(*given, **options)

    def _decorator(self, on: On = None, external: On = None, name: str | None = None, **options: Any) -> _Decorator:
        checked = checked_options(options, ("on", "external", "name"))
        wanted = [(*pair, False) for pair in slots_and_events(on)]
        wanted += [(*pair, True) for pair in slots_and_events(external)]

        def decorate(function: Callable[_P, _R]) -> Step[_P, _R]:
            own = getattr(function, "__name__", "<")
            if name is None and own.startswith("<"):
                raise TypeError(f"{function!r} has no name to give its step. Pass name=.")
            step = self._make_step(own if name is None else name, function, checked)
            self._define(step, wanted)
            return step

        return decorate

    def add_step(self, name: str, on_activate: _Function, **options: Unpack[StepOptions]) -> Process:
        """Add a step with no binding, or replace the one of that name."""
        return self._define(self._make_step(name, on_activate, checked_options(options)), [])

    def add_process(
        self,
        name: str,
        child: Process | ProcessSpec,
        *,
        on: On = None,
        output: str | AnyStep | None = None,
        map: bool | str = False,
        max_concurrency: int | None = None,
        errors: Literal["raise", "collect"] = "raise",
        pair: Literal["round", "oldest"] | None = None,
    ) -> Process:
        """Add a sub-process. Its slots are its event names, and its `output` event becomes its ".done"."""
        if not isinstance(child, Runnable):
            raise TypeError(f"A sub-process must be a Process or a ProcessSpec, not {child!r}.")
        if isinstance(child, Process) and child._holds(self):
            raise ValueError(f"Process {self.name!r} cannot hold itself. For a loop, bind an event to an earlier step.")
        checked_options({"map": map, "max_concurrency": max_concurrency, "errors": errors, "pair": pair})
        event, *others = (None,) if output is None else event_names(output)
        if others:
            raise ValueError("output= is one event. Have each of those steps emit the same event, and name that.")
        part = SubProcess(check_name(name, "A step's name"), child._flow, event, map, max_concurrency, errors, pair)
        self._define(part, [(*pair, False) for pair in slots_and_events(on)])
        if isinstance(child, Process):
            self._children[name] = child
            child._parents.add(self)
        return self

    def on_event(
        self,
        event: Trigger,
        step: str | AnyStep,
        slot: str | None = None,
        *,
        transform: Callable[[Any], Any] | None = None,
        source: str | AnyStep | None = None,
    ) -> Process:
        """Bind an event to a slot, by default the step's only required one. `source` keeps one step's events."""
        return self._bind(event, step, slot, transform, None if source is None else step_name(source), False)

    def on_external_event(
        self,
        event: Trigger,
        step: str | AnyStep,
        slot: str | None = None,
        *,
        transform: Callable[[Any], Any] | None = None,
    ) -> Process:
        """Bind an event that may also be sent from outside, with `run.send`."""
        return self._bind(event, step, slot, transform, None, True)

    def set_initial_event(self, name: str, data: Any = None) -> Process:
        """Send this event when a run starts. Several names may be set; the same name replaces."""
        self._initial[check_name(name, "An event's name")] = freeze(data)
        self._definitions.made("initial", name)
        return self._changed()

    def set_error_handler(self, step: str | AnyStep | None) -> Process:
        """Give this step the `StepFailure` of each error that no binding takes. None unsets it."""
        self._handler = None if step is None else step_name(step)
        self._definitions.made("handler")
        return self._changed()

    def remove_step(self, step: str | AnyStep) -> Process:
        """Remove a step and the bindings into it."""
        name = step_name(step)
        if name not in self._parts:
            raise NotFound(f"Process {self.name!r} has no step {name!r}. {hint(name, self._parts, 'steps')}")
        del self._parts[name]
        self._children.pop(name, None)
        self._bindings.pop(name, None)
        if self._handler == name:
            self._handler = None
        return self._changed()

    def remove_binding(self, event: Trigger, step: str | AnyStep, slot: str | None = None) -> Process:
        """Remove the event's binding to that slot of the step; with no slot, to any of its slots."""
        name, events = step_name(step), event_names(event)
        held, default = self._bindings.get(name, []), default_slot(self._parts.get(name))
        kept = [(b, own) for b, own in held if b.event not in events or slot not in (None, b.slot or default)]
        if len(kept) == len(held):
            bound = ", ".join(f"{b.event!r} (slot {b.slot or default!r})" for b, _ in held) or "nothing"
            raise NotFound(f"Step {name!r} has no such binding of {events[0]!r}. It is bound to {bound}.")
        self._bindings[name] = kept
        return self._changed()

    def build(self) -> ProcessSpec:
        """A validated, immutable spec. Raises one `BuildError` that lists every fault."""
        return ProcessSpec(self._built())

    def _is_added(self, function: object) -> bool:
        return any(plain(part) is function for part in self._parts.values())

    def _holds(self, other: Process) -> bool:
        return self is other or any(child._holds(other) for child in self._children.values())

    def _make_step(self, name: str, function: Callable[_P, _R], options: dict[str, Any]) -> Step[_P, _R]:
        trust_module(getattr(function, "__module__", None) or "__main__")
        old = self._parts.get(check_name(name, "A step's name"))
        hooks = old._hooks if isinstance(old, Step) else {}
        step = Step(name, function, options, hooks, partial(self._hooked, name), self._reducers)
        for hook in options.keys() & hooks.keys():
            del hooks[hook]
        return step

    def _define(self, part: AnyStep | SubProcess, wanted: list[tuple[str, str, bool]]) -> Process:
        name = part.name
        self._parts[name] = part
        self._children.pop(name, None)
        kept = [(binding, own) for binding, own in self._bindings.get(name, ()) if not own]
        made = [(Binding(event, name, slot, external=external), True) for slot, event, external in wanted]
        self._bindings[name] = kept + made
        self._definitions.made("step", name)
        return self._changed()

    def _bind(
        self, event: Trigger, step: object, slot: str | None, transform: Any, source: str | None, external: bool
    ) -> Process:
        if transform is not None:
            check_callable(transform, "transform")
        name, slot = step_name(step), "" if slot is None else check_name(slot, "A slot's name")
        events, held = event_names(event), self._bindings.get(name, ())
        kept = [(b, own) for b, own in held if b.event not in events or (b.source, b.slot) != (source, slot)]
        self._bindings[name] = kept + [(Binding(one, name, slot, source, transform, external), False) for one in events]
        for one in events:
            self._definitions.made("binding", name, one, slot, source)
        return self._changed()

    def _hooked(self, step: str, hook: str) -> None:
        self._definitions.made("hook", step, hook)
        self._changed()

    def _undefine(self, key: Key) -> str | None:
        """Remove one part, and say what it was."""
        match key:
            case "step", name if name in self._parts:
                self.remove_step(name)
                return f"the step {name!r}"
            case "hook", name, hook if isinstance(step := self._parts.get(name), Step) and hook in step._hooks:
                del step._hooks[hook]
                return f"the {hook} of {name!r}"
            case "binding", name, event, *_ if key in map(_key_of, held := self._bindings.get(name, [])):
                self._bindings[name] = [one for one in held if _key_of(one) != key]
                return f"the binding of {event!r} to {name!r}"
            case "initial", name:
                del self._initial[name]
                return f"the initial event {name!r}"
            case ("handler",) if self._handler:
                self._handler = None
                return "the error handler"
        return None

    def _changed(self) -> Process:
        self._version += 1
        self._watchers.notify()
        for parent in list(self._parents):
            if self in parent._children.values():
                parent._changed()
        return self

    def _flow(self) -> Flow:
        # A view calls this on its own thread, perhaps while a cell adds a step. So it works on copies, and what it
        # makes counts only for the version that it began with.
        version, known = self._version, self._assembled
        if known is None or known[0] != version:
            stale = set(self._definitions.stale)
            parts = {
                name: part._without([key[2] for key in stale if key[:2] == ("hook", name)])
                if type(part) is Step
                else part
                for name, part in dict(self._parts).items()
                if ("step", name) not in stale
            }
            held = [one for name, own in dict(self._bindings).items() if ("step", name) not in stale for one in own]
            bindings = [one[0] for one in held if _key_of(one) not in stale]
            initial = {name: data for name, data in dict(self._initial).items() if ("initial", name) not in stale}
            handler = None if stale & {("handler",), ("step", self._handler)} else self._handler
            flow = assemble(self.name, parts, bindings, initial, handler, self._reducers)
            known = self._assembled = version, flow
        return known[1]

    def _current_code(self) -> Callable[[], Flow]:
        newest = newest_of(self)
        return lambda: newest()._built()


def newest_of(process: Process) -> Callable[[], Process]:
    """Running a cell again that holds `flow = Process(...)` makes a new object, which then stands for this one."""
    notebook = vars(sys.modules["__main__"])
    variables = [name for name, value in list(notebook.items()) if value is process and not name.startswith("_")]

    def newest() -> Process:
        held = [one for one in map(notebook.get, variables) if isinstance(one, Process) and one.name == process.name]
        return next((one for one in held if one._birth.redefines(process._birth)), process)

    return newest


def _key_of(held: tuple[Binding, bool]) -> Key:
    binding, is_the_steps_own = held
    return () if is_the_steps_own else ("binding", binding.step, binding.event, binding.slot, binding.source)


def flow_of(runnable: Runnable) -> Flow:
    """For procnb's other packages: the flow as it stands, which may have faults."""
    return runnable._flow()


def built(runnable: Runnable) -> Flow:
    """Raises BuildError if it has any."""
    return runnable._built()


def current_code(runnable: Runnable) -> Callable[[], Flow]:
    return runnable._current_code()


def watchers_of(process: Process) -> Watchers:
    return process._watchers

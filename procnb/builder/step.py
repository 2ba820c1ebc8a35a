"""A step as its author holds it, and its options."""

from __future__ import annotations

import concurrent.futures
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar

from procnb.builder.callbacks import callback, check_callable, emitted_by, is_async, shape_faults
from procnb.engine.context import Reducers
from procnb.engine.spec import Callback, Guards, StepSpec
from procnb.errors import check_name, check_number, hint
from procnb.values import MISSING, freeze

_F = TypeVar("_F", bound=Callable[..., Any])
_HOOKS = ("init", "can_activate", "on_resume", "on_terminate")
_NAME_LISTS = ("required_inputs", "emits", "keep", "approve")
_SETTINGS = ("join_on", "pair", "max_concurrency", "errors", "retries", "backoff", "timeout", "inline", "executor")
_P = ParamSpec("_P")
_R_co = TypeVar("_R_co", covariant=True)


class StepOptions(TypedDict, total=False):
    """docs/api.md says what each one does."""

    state: Any
    config: Any
    init: Callable[..., Any] | None
    can_activate: Callable[..., Any] | None
    on_resume: Callable[..., Any] | None
    on_terminate: Callable[..., Any] | None
    required_inputs: Collection[str] | None
    emits: Collection[str] | None
    keep: Collection[str] | None
    join_on: Callable[[Any], Any] | None
    pair: Literal["round", "oldest"] | None
    map: bool | str | None
    max_concurrency: int | None
    errors: Literal["raise", "collect"]
    retries: int
    backoff: float
    timeout: float | None
    inline: bool
    executor: concurrent.futures.Executor | None
    once: Collection[str] | Mapping[str, Callable[..., Any] | None] | None
    approve: Collection[str] | None


_OPTIONS = tuple(StepOptions.__annotations__)


def checked_options(options: Mapping[str, Any], also: tuple[str, ...] = ()) -> dict[str, Any]:
    """The options as a step keeps them. Raises for one that is misspelt or of the wrong kind."""
    for name in options:
        if name not in _OPTIONS:
            raise TypeError(f"A step has no option {name!r}. {hint(name, (*_OPTIONS, *also), 'options')}")
    found = {name: value for name, value in options.items() if value is not None}
    for name in found.keys() & _NAME_LISTS:
        names = [found[name]] if isinstance(found[name], str) else found[name]
        if not isinstance(names, (list, tuple, set, frozenset)):
            raise TypeError(f"{name} must be a list of names, not {names!r}.")
        found[name] = tuple(dict.fromkeys(check_name(item, f"Each name in {name}") for item in names))
    if "once" in found:
        found["once"] = _once_by_name(found["once"])
    for name in found.keys() & _HOOKS:
        found[name] = callback(plain(found[name]), name)
    for name in found.keys() & {"state", "config"}:
        found[name] = freeze(found[name])
    if "join_on" in found:
        check_callable(found["join_on"], "join_on")
    if found.get("pair", "round") not in ("round", "oldest"):
        raise ValueError(f"pair must be 'round' or 'oldest', not {found['pair']!r}. To pair by a key, use join_on=.")
    if not isinstance(found.get("map", False), (bool, str)):
        raise TypeError(f"map must be True or a slot's name, not {found['map']!r}.")
    if found.get("errors", "raise") not in ("raise", "collect"):
        raise ValueError(f"errors must be 'raise' or 'collect', not {found['errors']!r}.")
    check_number(found.get("max_concurrency"), "max_concurrency", least=1, whole=True, optional=True)
    check_number(found.get("retries", 0), "retries", whole=True)
    check_number(found.get("backoff", 0), "backoff")
    check_number(found.get("timeout"), "timeout", optional=True)
    if "executor" in found and not isinstance(found["executor"], concurrent.futures.Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not a {type(found['executor']).__name__}. "
            "For a Dask client, pass client.get_executor()."
        )
    return found


def _once_by_name(given: Any) -> dict[str, Callable[..., Any] | None]:
    if not isinstance(given, (str, list, tuple, set, frozenset, Mapping)):
        raise TypeError(f"once must be a list of tool names, or a dict from name to key function, not {given!r}.")
    keys = given if isinstance(given, Mapping) else dict.fromkeys([given] if isinstance(given, str) else given)
    for name, key in keys.items():
        if key is not None:
            check_callable(key, f"The key of {name!r} in once")
    return {check_name(name, "Each name in once"): key for name, key in keys.items()}


def plain(function: Any) -> Any:
    return function._on_activate.function if isinstance(function, Step) else function


class Step(Generic[_P, _R_co]):
    """A function in a flow. Calling it calls the plain function; its decorators attach the other callbacks."""

    def __init__(
        self,
        name: str,
        function: Callable[_P, _R_co],
        options: dict[str, Any],
        hooks: dict[str, Callback],
        changed: Callable[[str], object],
        reducers: Reducers,
    ) -> None:
        self._on_activate = callback(plain(function), "A step")
        functools.update_wrapper(self, plain(function), updated=())
        self.name = name
        self._options, self._hooks, self._changed, self._reducers = options, hooks, changed, reducers

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R_co:
        returned: _R_co = self._on_activate.function(*args, **kwargs)
        return returned

    def __repr__(self) -> str:
        return f"<Step {self.name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Code sent to a worker that calls this step needs its function, not the whole flow.
        return functools.partial, (self._on_activate.function,)

    def init(self, function: _F) -> _F:
        """Attach `function(config)`, which returns the first state."""
        return self._attach("init", function)

    def can_activate(self, function: _F) -> _F:
        """Attach a guard. It may name slots and a read-only `ctx`; when it says no, the inputs stay in place."""
        return self._attach("can_activate", function)

    def on_resume(self, function: _F) -> _F:
        """Attach `function(answer, ctx)`, which runs when this step's pause is answered."""
        return self._attach("on_resume", function)

    def on_terminate(self, function: _F) -> _F:
        """Attach `function(ctx)`, which runs once when the run completes, fails or is stopped."""
        return self._attach("on_terminate", function)

    def _attach(self, hook: str, function: _F) -> _F:
        self._hooks[hook] = callback(plain(function), hook)
        self._changed(hook)
        return function

    def _without(self, hooks: Collection[str]) -> AnyStep:
        if not hooks:
            return self
        kept = {name: hook for name, hook in self._hooks.items() if name not in hooks}
        return Step(self.name, self._on_activate.function, self._options, kept, self._changed, self._reducers)

    def _compile(self) -> tuple[StepSpec, list[str]]:
        """The step as the engine reads it, and its faults."""
        options: dict[str, Any] = {**self._options, **self._hooks}
        main = self._on_activate
        asked = options.get("required_inputs", ())
        slots = tuple(dict.fromkeys((*main.names, *asked))) or ("input",)
        required = tuple(dict.fromkeys((*main.required, *asked))) if main.names else slots
        keep = options.get("keep", ())
        scans = [emitted_by(c.source) for c in (main, options.get("on_resume")) if c and c.takes_ctx]
        mapped = options.get("map") or None
        if mapped is True:
            choices = [slot for slot in required or slots if slot not in keep]
            mapped = choices[0] if len(choices) == 1 else None
        spec = StepSpec(
            self.name,
            slots,
            required,
            main,
            state=options.get("state", MISSING),
            config=options.get("config", {}),
            declared=options.get("emits"),
            emits=options.get("emits", tuple(dict.fromkeys(name for names, _ in scans for name in names))),
            emits_more="emits" not in options and any(more for _, more in scans),
            keep=keep,
            map=mapped,
            guards=Guards(options.get("once", {}), options.get("approve", ())),
            **{name: options[name] for name in (*_HOOKS, *_SETTINGS) if name in options},
        )
        return spec, [f"Step {self.name!r}: {fault}" for fault in _faults(spec, options)]


AnyStep = Step[..., Any]


def alone(step: Callable[..., Any]) -> tuple[StepSpec, Reducers]:
    """A `Step`, or a plain function as if it were one, for running it outside its flow."""
    made = step if isinstance(step, Step) else Step(getattr(step, "__name__", "step"), step, {}, {}, lambda _: None, {})
    return made._compile()[0], made._reducers


def _faults(spec: StepSpec, options: dict[str, Any]) -> Iterator[str]:
    for hook in ("on_activate", *_HOOKS):
        if found := getattr(spec, hook):
            who = "it" if hook == "on_activate" else f"its {hook}"
            yield from (f"{who} {fault}" for fault in shape_faults(found.function))
    for hook in ("init", "can_activate"):
        if hook in options and options[hook].is_async:
            yield f"its {hook} is async, but must answer at once. Make it a plain def."
    if spec.join_on and is_async(spec.join_on):
        yield "its join_on is async, but must answer at once. Make it a plain def."
    if spec.join_on and spec.pair:
        yield "join_on= and pair= say different things about which values belong together. Keep one."
    if spec.init and (len(spec.init.required) > 1 or spec.init.takes_ctx):
        yield "its init takes only the config: def init(config)."
    if spec.on_resume and len(spec.on_resume.required) > 1:
        yield "its on_resume takes the answer and ctx, no more. The step's inputs are in ctx.inputs."
    if spec.on_terminate and spec.on_terminate.required:
        yield f"its on_terminate takes only ctx, not {spec.on_terminate.required[0]!r}."
    if options.get("map") and not spec.map:
        yield f"map=True does not say which slot holds the list. Name it, as in map={spec.slots[0]!r}."
    if spec.map and (spec.init or spec.state is not MISSING):
        yield "a mapped step has no private state. Drop state= and init, or keep the value in the context."
    if spec.max_concurrency and not options.get("map"):
        yield "max_concurrency limits a map's items, and this step is not mapped. Add map=True, or pass it to start()."
    if spec.errors == "collect" and not options.get("map"):
        yield f"errors='collect' is for a map's items. Add map=True, or bind {spec.failed!r} to a step."
    if spec.inline and spec.executor:
        yield "inline=True and executor= say different things about where it runs. Keep one."

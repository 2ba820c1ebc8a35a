"""What steps and the machine say to each other."""

from __future__ import annotations

from collections.abc import AsyncIterator, Coroutine, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from procnb.engine import expects as forms
from procnb.engine.context import Write
from procnb.errors import check_number
from procnb.tracebacks import format_error, reason_of
from procnb.values import MISSING, NotData, Ref, Tree, child_path, freeze, refreeze, walk

EventType = Literal["public", "internal", "error"]


@dataclass(frozen=True)
class Event:
    """Something that happened. `source` is the step that emitted it, or None if it came from outside."""

    name: str
    data: Any = None
    source: str | None = None
    type: EventType = "public"


@dataclass(frozen=True)
class Pause(NotData):
    """Return this from a step to commit its work and wait for an answer.

    `expects` is None (anything), bool, int, float, str, a list of choices, or an Enum, dataclass or pydantic
    class. With `blocking=False` only this step waits. After `timeout` seconds, `default` is the answer.
    """

    reason: str
    _: KW_ONLY
    data: Any = None
    expects: Any = None
    blocking: bool = True
    timeout: float | None = None
    default: Any = None
    __misuse__ = (
        "A Pause inside another value asks nobody. Return the Pause itself, with that value as its data=, "
        "and build the result in the step's on_resume."
    )

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str):
            raise TypeError(f"A pause's reason is the question, as text, not {self.reason!r}. Pass values as data=.")
        check_number(self.timeout, "timeout", optional=True)
        self._default_answer(forms.describe(self.expects))

    def __bool__(self) -> bool:
        raise TypeError("A Pause is the question, not its answer. Return it; the step's on_resume gets the answer.")

    def _default_answer(self, form: Tree) -> Tree:
        try:
            return None if self.default is None else forms.accept(form, self.default)
        except ValueError as error:
            raise ValueError(f"The pause's default does not fit its expects. {error}") from None


def frozen_pause(pause: Pause) -> Tree:
    form = forms.describe(pause.expects)
    return {
        "reason": freeze(str(pause.reason)),
        "data": freeze(pause.data),
        "expects": form,
        "blocking": bool(pause.blocking),
        "timeout": pause.timeout,
        "default": pause._default_answer(form),
    }


def freeze_event(data: Any, old: Tree = MISSING) -> Tree:
    """An event may have many listeners, and each may be retried, so its data must not be used up by reading it.

    `old` is the tree that the data was thawed from, if it is being passed on.
    """
    refs = Ref.made
    tree = freeze(data) if old is MISSING else refreeze(old, data)
    for path, ref in walk(tree, "The value") if Ref.made != refs else ():
        if type(ref) is Ref and not hasattr(ref.target, "seek"):  # a file is an iterator too, but can be read again
            kind = type(ref.target).__name__
            if isinstance(ref.target, Coroutine):
                raise TypeError(f"{path} is a coroutine that was never awaited. Write `await` before it.")
            if isinstance(ref.target, (Iterator, AsyncIterator)):
                raise TypeError(
                    f"{path} is a {kind}, which only one step could read, and only once. Pass list(...) "
                    "of it; or call ctx.emit for each item, or ctx.stream for each piece of text."
                )
    return tree


@dataclass(frozen=True)
class Terminate(NotData):
    """Return this from a step to commit its work and complete the run with `value` as its result."""

    value: Any = None
    __misuse__ = "A Terminate inside another value ends nothing. Return the Terminate itself, as in Terminate({...})."


@dataclass(frozen=True)
class StepFailure:
    """Why a step failed. `step` is None when the run itself failed; `type` is the exception's class name."""

    step: str | None
    reason: str
    type: str
    traceback: str = field(default="", repr=False)
    inputs: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        who = "The run" if self.step is None else f"Step {self.step!r}"
        return f"{who} failed with {self.type}: {self.reason}"


def failure_of(step: str | None, error: BaseException, inputs: Tree = None) -> Tree:
    """A frozen `StepFailure`."""
    failure = StepFailure(step, reason_of(error), type(error).__name__, format_error(error))
    return freeze(failure) | {"inputs": inputs or {}}


@dataclass(slots=True)
class Outcome:
    """All that one activation wants to commit, frozen."""

    kind: Literal["done", "paused", "terminated"]
    value: Tree
    events: list[tuple[str, Tree, EventType, float | None]]  # name, data, type, delay
    writes: list[Write]
    state: Tree = MISSING
    tallies: dict[str, int] | None = None

    def parts(self) -> dict[str, Tree]:
        """Each of its values, under the path that a message would call it by."""
        parts = {child_path("context", w.key): w.value for w in self.writes if w.value is not MISSING}
        parts |= {child_path("events", name): tree for name, tree, _, _ in self.events}
        parts |= {"pause" if self.kind == "paused" else "result": self.value}
        return parts if self.state is MISSING else parts | {"state": self.state}

"""Every exception and warning that procnb raises, and the hint that goes with a misspelt name."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from typing import Any


class ProcnbError(Exception):
    """The base of procnb's own exceptions."""


class BuildError(ProcnbError, ValueError):
    """The flow is wired wrongly. `faults` holds one sentence for each fault."""

    def __init__(self, process: str, faults: Sequence[str]) -> None:
        super().__init__(process, faults)
        self.faults = list(faults)

    def __str__(self) -> str:
        return f"Process {self.args[0]!r} cannot be built:" + "".join(f"\n  - {fault}" for fault in self.faults)


class InvalidState(ProcnbError, RuntimeError):
    """The call does not fit what the run or timeline is doing now."""


class InboxFull(ProcnbError, RuntimeError):
    """Too many sent values are waiting. The value was not accepted."""


class NotFound(ProcnbError, LookupError):
    """No entry, branch or pause has that name."""


class RestoreError(ProcnbError, ValueError):
    """The snapshot holds work or values that this flow cannot take up."""


class RunFailed(ProcnbError, RuntimeError):
    """Raised by `Run.raise_for_status()`. `failure` is the run's `StepFailure`."""

    failure: Any = None


class TimelineError(ProcnbError, OSError):
    """A timeline could not be opened, read or written. When a wait raises it, `run` is the run."""

    run: Any = None


class FlowWarning(UserWarning):
    """The flow runs, but probably not as meant."""


class ContextConflict(FlowWarning):
    """Overlapping steps changed one context key. The later one fails if it had read the key, and else warns."""


class NotSaved(FlowWarning):
    """A value could not be copied, or a durable timeline kept only its type and repr."""


def hint(name: object, known: Iterable[str], what: str) -> str:
    """The nearest of `known` as a question, or else a short list of them."""
    names = sorted(set(known))
    close = difflib.get_close_matches(str(name), names, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    if not names:
        return f"There are no {what}."
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"The {what} are {', '.join(map(repr, names[:8]))}{more}."


def check_name(name: object, what: str) -> str:
    """Return `name` if every store can hold it as a name."""
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a string, not {name!r}.")
    if not name or (not name.isprintable() and any(c == "\0" or "\ud800" <= c <= "\udfff" for c in name)):
        raise ValueError(f"{what} must be text that is not empty and holds no NUL or lone surrogate, not {name!r}.")
    return str.__str__(name)


def check_number(value: object, what: str, *, least: float = 0, whole: bool = False, optional: bool = False) -> None:
    """Refuse an option that is not a number of at least `least`."""
    if value is None and optional:
        return
    wanted = f"{what} must be {'a whole number' if whole else 'a number of seconds'}, at least {least}"
    message = f"{wanted}{', or None' if optional else ''}; got {value!r}."
    if isinstance(value, bool) or not isinstance(value, int if whole else (int, float)):
        raise TypeError(message)
    assert isinstance(value, (int, float))
    if not least <= value < float("inf"):
        raise ValueError(message)

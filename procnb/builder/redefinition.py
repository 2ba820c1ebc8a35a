"""Telling a flow whose cell was run again from another flow that merely took over its variable."""

from __future__ import annotations

import inspect
import re
import sys
from types import CodeType, FrameType

_latest: dict[str, Birth] = {}  # by the process's name


class Birth:
    """Where a process was made: by which function, with which arguments, and whether in a loop."""

    def __init__(self, name: str) -> None:
        frame: FrameType | None = sys._getframe(2)
        while frame and frame.f_code.co_qualname == "Process.of":
            frame = frame.f_back
        self._maker = _call_of(frame) if frame else None
        self._stack: list[tuple[CodeType, int]] = []
        while frame:
            self._stack.append((frame.f_code, frame.f_lasti))
            frame = None if frame.f_code.co_name == "<module>" else frame.f_back
        earlier, _latest[name] = _latest.get(name), self
        self._one_of_several = earlier is not None and self._repeats(earlier)
        if earlier and self._one_of_several:
            earlier._one_of_several = True

    def _repeats(self, other: Birth) -> bool:
        """A cell is compiled anew each time that it runs, so only a loop comes to the very same code twice."""
        pairs = zip(self._stack, other._stack, strict=False)
        return len(self._stack) == len(other._stack) and all(a is b and i == j for (a, i), (b, j) in pairs)

    def redefines(self, older: Birth) -> bool:
        return self._maker == older._maker and not (self._one_of_several or older._one_of_several)


def _call_of(frame: FrameType) -> tuple[str, list[str]] | None:
    if not frame.f_code.co_flags & inspect.CO_NEWLOCALS:
        return None
    names, star, stars, values = inspect.getargvalues(frame)
    return frame.f_code.co_qualname, [_text(values.get(name)) for name in (*names, star, stars) if name]


def _text(argument: object) -> str:
    """The same for a function or a client that was made again by the same cell."""
    if callable(argument):
        return getattr(argument, "__name__", type(argument).__name__)
    try:
        return str(hash(re.sub(r" at 0x\w+", "", repr(argument))))
    except Exception:
        return type(argument).__name__

"""The Python that does what the clicks did, so that exploring can become a cell."""

from __future__ import annotations

import enum
import keyword
import math
import re
import sys
from collections import deque
from typing import Any

from procnb.inspect.live import LiveRun
from procnb.runtime.run import Run


def variable(thing: object) -> str | None:
    """The notebook's name for it."""
    names = list(vars(sys.modules["__main__"]).items())
    return next((name for name, value in names if value is thing and not name.startswith("_")), None)


def literal(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if type(value) is float and not math.isfinite(value):
        return f"float('{value}')"
    if type(value) is list:
        return f"[{', '.join(map(literal, value))}]"
    if type(value) is dict:
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    return repr(value)


class Script:
    def __init__(self) -> None:
        self.lines: deque[str] = deque(maxlen=200)
        self._names: dict[Run, str] = {}

    def name(self, run: Run) -> str:
        if name := self._names.get(run) or variable(run):
            return name
        # No variable holds it, so the cell makes one like it from a run that has a name.
        relative, entry = self.relative(run), LiveRun(run).last_entry
        if relative is None or entry is None:
            return "run"
        return self.bind(run, f"await {relative}.fork({run.branch!r}, at={entry!r})")

    def relative(self, run: Run) -> str | None:
        """The name of this run, or else of another on its thread."""
        held = [one for one in list(vars(sys.modules["__main__"]).values()) if type(one) is Run]
        family = [one for one in (run, *held, *self._names) if one.thread == run.thread]
        return next(filter(None, (self._names.get(one) or variable(one) for one in family)), None)

    def bind(self, run: Run, expression: str) -> str:
        """Add a line that gives a run a name that is not in use."""
        name = re.sub(r"\W", "_", run.branch)
        name = name if name.isidentifier() and not keyword.iskeyword(name) else "fork"
        while name in self._names.values() or name in vars(sys.modules["__main__"]):
            name += "_"
        self._names[run] = name
        self.lines.append(f"{name} = {expression}")
        return name

    def call(self, run: Run, method: str, *args: Any, **options: Any) -> Any:
        """Call a public method of the run, and add the line."""
        name, busy = self.name(run), run.status == "running"
        returned = getattr(run, method)(*args, **options)
        arguments = [*map(literal, args), *(f"{key}={literal(item)}" for key, item in options.items())]
        line = f"{name}.{method}({', '.join(arguments)})"
        if isinstance(returned, Run):
            self.bind(returned, f"await {line}")
        else:
            # A person waits for the run between clicks, so the cell must too.
            waits = method in ("resume", "advance", "release", "send") and not busy
            self.lines.append(f"{line}; await {name}" if waits else line)
        return returned

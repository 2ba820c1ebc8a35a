"""The Python that does what the clicks did, so that exploring can become a cell.

It names no entry or call by its id, so it also works after the notebook is run afresh.
"""

from __future__ import annotations

import keyword
import re
import sys
from collections import deque
from typing import Any, NamedTuple

from procnb.experiments.blame.blaming import Verdict
from procnb.experiments.experiment import Experiment
from procnb.runtime.run import Run
from procnb.timeline.access import queue_of
from procnb.timeline.index import ref_of
from procnb.timeline.stores.base import Row
from procnb.timeline.thread import Thread
from procnb.values import freeze
from procnb.views.source import Source

# The objects are named only when it is shown, since variables come and go.
Code = list[str | Run | Thread | Experiment | Verdict]
_UNNAMED = "# No variable holds this {0}. Keep it in one, and write that name for this_{0}."


class Given(NamedTuple):
    """An argument, with the code that stands for it."""

    value: Any
    code: Code


def variable(thing: object) -> str | None:
    """The notebook's name for it."""
    names = list(vars(sys.modules["__main__"]).items())
    return next((name for name, value in names if value is thing and not name.startswith("_")), None)


def those(thing: object, names: list[str], among: Code) -> Code:
    """The list of those that have these attributes in common with it."""
    test = " and ".join(f"one.{name} == {getattr(thing, name)!r}" for name in names)
    return ["[one for one in ", *among, f" if {test}]"]


def _held_runs() -> list[Run]:
    return [one for one in list(vars(sys.modules["__main__"]).values()) if type(one) is Run]


class Script:
    def __init__(self) -> None:
        self.lines: deque[Code] = deque(maxlen=200)
        self.source = Source()
        self.known: dict[Run, Code] = {}  # the way to a run that an experiment holds
        self._names: dict[object, str] = {}  # those that the script itself gives

    def text(self) -> str:
        lines = list(map(self._written, list(self.lines)))
        notes = [
            _UNNAMED.format(kind)
            for kind in ("run", "timeline", "experiment", "verdict")
            if any(f"this_{kind}." in one for one in lines)
        ]
        return "\n".join([*notes, *self.source.imports, *lines]) if lines else ""

    def way_to(self, run: Run) -> str | None:
        """How the notebook reaches a run as it stands, without this script."""
        if run in self.known:
            return variable(run) or self._written(self.known[run])
        relative = next(filter(None, (variable(one) for one in _held_runs() if one.thread == run.thread)), None)
        relative = relative or next((self.way_to(one) for one in self.known if one.thread == run.thread), None)
        return variable(run) or (relative and f"{relative}.on_branch({run.branch!r})")

    def _written(self, code: Code) -> str:
        return "".join(one if isinstance(one, str) else self._name(one) for one in code)

    def _name(self, thing: Run | Thread | Experiment | Verdict) -> str:
        if isinstance(thing, Verdict):
            return self._names.get(thing) or variable(thing) or "this_verdict"
        if isinstance(thing, Experiment):
            return variable(thing) or "this_experiment"
        if isinstance(thing, Run):
            return self._names.get(thing) or self.way_to(thing) or "this_run"
        return variable(thing) or f"{variable(thing.timeline) or 'this_timeline'}.thread({thing.name!r})"

    def bind(self, thing: object, wanted: str, code: Code) -> str:
        """Add a line that gives something a name that is not in use."""
        name = re.sub(r"\W", "_", wanted)
        name = name if name.isidentifier() and not keyword.iskeyword(name) else "fork"
        while name in self._names.values() or name in vars(sys.modules["__main__"]):
            name += "_"
        self._names[thing] = name
        self.lines.append([f"{name} = ", *code])
        return name

    def entry(self, row: Row, thread: Thread, runs: list[Run]) -> Given:
        """The entry's id, as a history gives it: that of a run which has it, or else that of its branch."""
        reader = queue_of(thread).reader(thread.name)
        index = reader.index()

        def has_it(run: Run) -> bool:
            spans = index.lineage(index.lines[run.branch].tip if run.branch in index.lines else None)
            return any(span.branch == row.branch and row.seq <= span.last for span in spans)

        run = next(filter(has_it, self.named(thread, runs)), None)
        history: Code = [run, ".history()"] if run else [*self.thread(thread, runs), f".history({row.branch!r})"]
        spans = index.lineage(ref_of(row))[: None if run else 1]  # a branch's history has only its own entries
        if row.reason and re.fullmatch(r"[\w/\[\] .-]*", row.step or ""):
            query = f"step == {row.step!r} and " * bool(row.step) + f"reason == {row.reason!r}"
            at = sum(other.reason == row.reason for other in reader.rows(spans=spans, step=row.step)) - 1
            return Given(row.id, [*history, f".query({query!r}).id.iloc[{at}]"])
        return Given(row.id, [*history, f".id.iloc[{reader.count(spans=spans) - 1}]"])

    def named(self, thread: Thread, runs: list[Run]) -> list[Run]:
        """The thread's runs that code can reach. Those with a name come first, since a branch's name may change."""
        held = [one for one in _held_runs() if one.thread == thread and variable(one)]
        return sorted(dict.fromkeys([*runs, *held]), key=lambda run: not (run in self._names or run in held))

    def thread(self, thread: Thread, runs: list[Run]) -> Code:
        return next(([run, ".thread"] for run in self.named(thread, runs)), [thread])

    def branch(self, name: str, thread: Thread, runs: list[Run]) -> Code:
        return next(([run, ".branch"] for run in self.named(thread, runs) if run.branch == name), [repr(name)])

    def call(self, run: Run, method: str, *args: Any, **options: Any) -> Any:
        """Call a public method of the run, and add the line."""
        given = {key: self._given(one) for key, one in (*enumerate(args), *options.items())}
        busy = run.status == "running"
        returned = getattr(run, method)(
            *(given[i].value for i in range(len(args))), **{key: given[key].value for key in options}
        )
        line: Code = [run, f".{method}("]
        for i, (key, one) in enumerate(given.items()):
            line += [", " * bool(i), f"{key}=" * isinstance(key, str), *one.code]
        if isinstance(returned, Run):
            self.bind(returned, returned.branch, ["await ", *line, ")"])
        elif method in ("resume", "advance", "release", "send") and not busy:
            self.lines.append([*line, "); await ", run])  # a person waits between clicks, so the cell must too
        else:
            self.lines.append([*line, ")"])
        return returned

    def only_if(self, condition: Code) -> None:
        """Make the last line depend on something that may not be so the next time."""
        self.lines[-1] = ["if ", *condition, ": ", *self.lines[-1]]

    def _given(self, argument: Any) -> Given:
        return argument if type(argument) is Given else Given(argument, [self.source.of(freeze(argument))])

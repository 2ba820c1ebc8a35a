"""Event-driven agent flows that you build, watch, pause, rewind and branch in a Jupyter notebook."""

import importlib as _importlib
import typing as _typing

from procnb.builder.process import Process, ProcessSpec
from procnb.builder.step import Step
from procnb.builder.triggers import any_of
from procnb.engine.messages import Event, Pause, StepFailure, Terminate
from procnb.engine.snapshot.public import OpenPause, Snapshot, StepState
from procnb.errors import (
    BuildError,
    ContextConflict,
    FlowWarning,
    InboxFull,
    InvalidState,
    NotFound,
    NotSaved,
    ProcnbError,
    RestoreError,
    RunFailed,
    TimelineError,
)
from procnb.runtime.calls.usage import Usage
from procnb.runtime.notes.note import Note
from procnb.runtime.run import Run, runs
from procnb.runtime.step.ctx import Ctx
from procnb.timeline.entry import Branch, Entry
from procnb.timeline.thread import Thread
from procnb.timeline.timeline import Timeline
from procnb.values import Placeholder
from procnb.values.types.registry import register_type

if _typing.TYPE_CHECKING:
    from procnb import otel, testing
    from procnb.experiments.blame.blaming import Verdict
    from procnb.experiments.experiment import Experiment
    from procnb.experiments.scoring import Score
    from procnb.inspect.branch_calls import Call
    from procnb.runtime.calls.ask import ask
    from procnb.runtime.calls.tools.decorator import tool
else:
    _LATE = {  # These are loaded when they are first used, which keeps `import procnb` quick.
        "Call": "inspect.branch_calls",
        "Experiment": "experiments.experiment",
        "Score": "experiments.scoring",
        "Verdict": "experiments.blame.blaming",
        "ask": "runtime.calls.ask",
        "tool": "runtime.calls.tools.decorator",
    }

    def __getattr__(name):
        if name in ("otel", "testing"):
            return _importlib.import_module(f"procnb.{name}")
        if name not in _LATE:
            raise AttributeError(f"module 'procnb' has no attribute {name!r}")
        return globals().setdefault(name, getattr(_importlib.import_module(f"procnb.{_LATE[name]}"), name))

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "Branch",
    "BuildError",
    "Call",
    "ContextConflict",
    "Ctx",
    "Entry",
    "Event",
    "Experiment",
    "FlowWarning",
    "InboxFull",
    "InvalidState",
    "NotFound",
    "NotSaved",
    "Note",
    "OpenPause",
    "Pause",
    "Placeholder",
    "Process",
    "ProcessSpec",
    "ProcnbError",
    "RestoreError",
    "Run",
    "RunFailed",
    "Score",
    "Snapshot",
    "Step",
    "StepFailure",
    "StepState",
    "Terminate",
    "Thread",
    "Timeline",
    "TimelineError",
    "Usage",
    "Verdict",
    "any_of",
    "ask",
    "otel",
    "register_type",
    "runs",
    "testing",
    "tool",
]

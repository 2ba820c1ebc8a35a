"""An attempt in another process. It travels as bytes both ways, so that any executor can carry a notebook's code."""

from __future__ import annotations

import dataclasses
import pickle
import traceback
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from procnb.engine.context import tree_of
from procnb.engine.messages import Outcome, StepFailure
from procnb.engine.spec import Callback
from procnb.runtime.calling import call_to_the_end
from procnb.runtime.ctx import Ctx, Seed
from procnb.runtime.output import capture_prints
from procnb.runtime.trace import Trace, current
from procnb.tracebacks import format_report, reason_of
from procnb.values import Tree, freeze

_ADVICE = "Make it inside the step, or pass what it is made from, such as a URL or a key."


class _Parcels(Mapping[str, Any]):
    """Values packed one by one, so that one which cannot travel troubles only a step that asks for it."""

    def __init__(self, values: Mapping[str, Any], what: str) -> None:
        self._what = what
        self._opened: dict[str, Any] = {}
        self._packed = {key: _try_to_pack(value) for key, value in values.items()}

    def __getitem__(self, key: str) -> Any:
        if key not in self._opened:
            packed = self._packed[key]
            if isinstance(packed, str):
                raise TypeError(f"The {self._what} {key!r} cannot travel to a worker ({packed}). {_ADVICE}")
            self._opened[key] = pickle.loads(packed)
        return self._opened[key]

    def __contains__(self, key: object) -> bool:
        return key in self._packed

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)


def _try_to_pack(value: Any) -> bytes | str:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        return reason_of(error)


def _pack(value: Any, what: str) -> bytes:
    packed = _try_to_pack(value)
    if isinstance(packed, str):
        raise TypeError(f"{what} cannot travel between the kernel and a worker ({packed}). {_ADVICE}")
    return packed


@dataclass
class _Reply:
    output: list[str]
    stream: list[str]
    tools: bytes | str
    outcome: bytes | None = None
    error: tuple[str, str, traceback.TracebackException] | None = None


def request(callback: Callback, seed: Seed, resources: Any, trace: Trace) -> tuple[bytes, str]:
    """The arguments for `work`. The last is new each time, so that Dask never answers a retry from its cache."""
    view = _Parcels({key: tree_of(held) for key, held in seed.view.items()}, "context key")
    parts = (
        _pack(callback, "The step's function, or a global that it uses,"),
        _pack(dataclasses.replace(seed, view=view), "The step's input, state, config or a reducer"),
        _pack(_Parcels(resources, "resource") if isinstance(resources, Mapping) else resources, "resources="),
        _pack(dataclasses.replace(trace, inputs=None, ctx=None, tell=None), "The answer"),
    )
    return pickle.dumps(parts), uuid.uuid4().hex


def work(packed: bytes, nonce: str) -> bytes:
    """Runs in the worker."""
    callback, seed, resources, trace = map(pickle.loads, pickle.loads(packed))
    trace.ctx, trace.tell = Ctx(seed, resources, trace), lambda *_: True
    reply = _Reply(trace.output, trace.stream, b"")
    capture_prints()
    token = current.set(trace)
    try:
        outcome = trace.ctx._outcome(call_to_the_end(callback, trace.ctx, trace.answer))
        reply.outcome = _pack(outcome, "What the step returned, emitted or wrote")
    except BaseException as error:
        # The kernel fills in the lines, since only it has the cells' source.
        report = traceback.TracebackException.from_exception(error, lookup_lines=False)
        reply.error = reason_of(error), type(error).__name__, report
    finally:
        current.reset(token)
    reply.tools = _try_to_pack(trace.tools)
    return _pack(reply, "The step's error")


def receive(packed: bytes, trace: Trace) -> Outcome | Tree:
    """The outcome, or a frozen `StepFailure`."""
    reply: _Reply = pickle.loads(packed)
    for kind, parts in (("output", reply.output), ("stream", reply.stream)):
        if parts and not trace.write(kind, "".join(parts)) and kind == "output":
            token = current.set(None)
            print(*parts, sep="", end="")
            current.reset(token)
    if isinstance(reply.tools, bytes):
        trace.tools += pickle.loads(reply.tools)
    if reply.error is None:
        return pickle.loads(reply.outcome or b"")
    reason, kind, report = reply.error
    return freeze(StepFailure(trace.step, reason, kind, format_report(report))) | {"inputs": trace.inputs}

"""An attempt in another process: what is sent, what the worker does with it, and what comes back."""

from __future__ import annotations

import concurrent.futures
import contextvars
import pickle
import sys
import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from procnb import clock
from procnb.engine.messages import Outcome, failure_of
from procnb.engine.spec import Callback
from procnb.engine.work import Job
from procnb.masking import masked, without_credentials
from procnb.runtime.step.ctx import Ctx, Seed, outcome_of
from procnb.runtime.step.invoking import call_to_the_end, is_own_fault, too_slow
from procnb.runtime.step.output import capture_prints
from procnb.runtime.step.parcels import Opened, Parcel, pack_reply, shared_parcel
from procnb.runtime.threads import step_threads
from procnb.runtime.trace import Trace, current
from procnb.runtime.voices import Said
from procnb.tracebacks import name_cells, reason_of
from procnb.values import Tree, encoder, loads
from procnb.values.types import registry

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class Request:
    """Made in the kernel. It holds only bytes and plain data, so any executor can carry it."""

    def __init__(self, job: Job, callback: Callback, seed: Seed, resources: Any, trace: Trace) -> None:
        spec, visit = job.node.spec, (trace.id.partition(":")[0], trace.visit)
        shared, tree = partial(shared_parcel, visit), partial(shared_parcel, visit, frozen=True)
        self.callback = shared(callback, "The step's function, or a global that it uses,").check()
        self.inputs = {slot: tree(value, f"The input {slot!r}").check() for slot, value in seed.inputs.items()}
        self.own = {
            "state": tree(seed.state, "The step's state"),
            "config": tree(seed.config, "The step's config"),
            "answer": tree(trace.answer, "The answer"),
            "pause": Parcel(seed.pause and list(seed.pause), "The pause's data", frozen=True),
        }
        self.context = {key: tree(held, f"The context key {key!r}") for key, held in seed.view.items()}
        self.reducers = {key: shared(fold, f"The reducer for {key!r}") for key, fold in seed.reducers.items()}
        self.codecs = {name: shared(codec, f"The registered type {name}") for name, codec in registry.codecs.items()}
        self.resources: dict[str, Parcel] | Parcel
        if isinstance(resources, dict):
            self.resources = {key: shared(value, f"The resource {key!r}") for key, value in resources.items()}
        else:
            self.resources = shared(resources, "The object given as resources=")
        self.about = trace.step, trace.drawn_as, trace.id, trace.visit, trace.attempt
        self.item, self.guards = trace.item, Parcel(trace.guards, "A key function of once=").check()
        self.calls = Parcel(trace.host.baggage(trace), "A recorded call").check()
        self.carryover = Parcel(trace.carryover, "An earlier answer").check()
        self.timeout, self.may_retry = spec.timeout, job.attempt <= spec.retries
        self.python = _PYTHON
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token  # Dask answers a call that it has seen before from its cache


class _WorkerCtx(Ctx):
    """Opens its resources when the step asks for them."""

    __slots__ = ("_packed",)

    def __init__(self, seed: Seed, resources: dict[str, Parcel] | Parcel, trace: Trace) -> None:
        super().__init__(seed, Opened(resources) if isinstance(resources, dict) else None, trace)
        if isinstance(resources, Parcel):
            self._packed = resources
            del self.resources

    def __getattr__(self, name: str) -> Any:
        if name != "resources":
            raise AttributeError(f"'Ctx' object has no attribute {name!r}")
        self.resources = self._packed.open()
        return self.resources


@dataclass
class _Reply:
    result: bytes  # an Outcome or a frozen StepFailure
    seconds: float
    output: str
    stream: str
    own_stream: list[Said] | None
    calls: bytes  # what its calls and questions came to
    reads: list[str]
    own_fault: bool
    interruption: BaseException | None


def run_step(request: Request) -> _Reply:
    """In the worker. The timeout is kept here, since only the worker knows when the step left the queue."""
    trace = Trace(*request.about, {}, clock.now(), tell=lambda *_: True)
    trace.item, trace.guards, trace.carryover = request.item, request.guards.open(), request.carryover.open()
    host = trace.host = request.calls.open().arrive()
    own_fault = False
    capture_prints()
    try:
        result = contextvars.copy_context().run(_attempt, request, trace)
    except BaseException as error:
        result, own_fault = failure_of(trace.step, error), is_own_fault(trace, error)
    seconds = clock.now() - trace.started_at
    try:
        packed = pack_reply(result)
    except Exception as error:
        message = f"What the step returned, emitted or wrote cannot travel back from the worker ({reason_of(error)})."
        packed = pack_reply(failure_of(trace.step, TypeError(f"{message} Return plain data, or a file's path.")))
    made = host.depart(trace)
    try:
        calls = pack_reply(made)
    except Exception:
        calls = pack_reply(loads(encoder()(made)))  # as a file would keep them
    # The kernel may not know this process's keys.
    texts = masked("".join(trace.output)), without_credentials("".join(trace.stream))
    own = trace.streamed_itself(is_over=True)
    return _Reply(packed, seconds, *texts, own, calls, list(trace.reads), own_fault, host.failure)


def _attempt(request: Request, trace: Trace) -> Outcome:
    if request.python != _PYTHON:  # the step travels as bytecode, which would crash another version
        raise RuntimeError(f"The kernel has Python {request.python} and the worker {_PYTHON}. Give both the same.")
    for name, parcel in request.codecs.items():
        with suppress(TypeError):  # only a step that meets the type needs it
            registry.codecs[name] = parcel.open()
    callback, own, timeout = request.callback.open(), Opened(request.own), request.timeout
    view, reducers, inputs = Opened(request.context), Opened(request.reducers), dict(Opened(request.inputs))
    seed = Seed(view, reducers, own["state"], own["config"], inputs, own["pause"] and tuple(own["pause"]))
    ctx = trace.ctx = _WorkerCtx(seed, request.resources, trace)
    work = partial(call_to_the_end, callback, ctx, own["answer"], timeout)
    trace.started_at = clock.now()  # unpacking may import large packages, which is not working time
    current.set(trace)
    if timeout is None:
        return outcome_of(ctx, work())
    future = step_threads(0).submit(contextvars.copy_context().run, work)
    in_time = concurrent.futures.wait([future], min(timeout, threading.TIMEOUT_MAX)).done
    if in_time and clock.now() - trace.started_at <= timeout:
        return outcome_of(ctx, future.result())
    trace.status = "failed"
    if request.may_retry:  # as in the kernel, a retry waits for the thread
        concurrent.futures.wait([future])
    raise too_slow(timeout)


def receive(reply: _Reply, trace: Trace) -> Outcome | Tree:
    """In the kernel: the outcome, or a frozen `StepFailure`."""
    trace.started_at = clock.now() - reply.seconds
    if reply.output and not trace.write("output", reply.output):
        token = current.set(None)
        print(reply.output, end="")
        current.reset(token)
    if reply.stream:
        trace.write("stream", reply.stream)
        trace.own_stream = reply.own_stream
    trace.host.receive(trace, pickle.loads(reply.calls))
    result = pickle.loads(reply.result)
    trace.reads = reply.reads
    if isinstance(result, Outcome):
        trace.writes = result.writes
        return result
    if type(result["traceback"]) is str:
        result["traceback"] = name_cells(result["traceback"])
    return result | {"inputs": trace.inputs}

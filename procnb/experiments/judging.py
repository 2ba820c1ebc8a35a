"""Calling a scorer. Its model calls are recorded in the experiment's own thread, apart from the run's."""

from __future__ import annotations

import contextvars
import inspect
import math
import numbers
from typing import Any

from procnb import clock
from procnb.engine.spec import Callback
from procnb.errors import InvalidState
from procnb.experiments.experiment_log import Log, Score
from procnb.masking import masked
from procnb.runtime.calls.budget import Budget
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.host import Host
from procnb.runtime.calls.kept import Interruption, Kept, Record
from procnb.runtime.calls.reuse import Policy, Reuse, first_fitting
from procnb.runtime.threads import finished, step_threads
from procnb.runtime.trace import Trace, current


async def judged(
    log: Log, budget: Budget | None, key: str, name: str, scorer: Callback, given: dict[str, Any]
) -> Score:
    """`key` is the row's. It never raises for what the scorer does."""
    host = _JudgeHost(log, budget)
    trace = Trace(name, name, f"{key}:{name}", "", 1, {}, clock.now(), host=host)
    arguments, token = scorer.arguments(given, None), current.set(trace)
    try:
        if scorer.is_async:
            value = scorer.function(**arguments)
        else:
            future = step_threads(0).submit(contextvars.copy_context().run, scorer.function, **arguments)
            await finished(future)
            value = future.result()
        return _score(await value if inspect.isawaitable(value) else value)._replace(cost=host.cost)
    except (Exception, Interruption) as error:
        return Score(None, error=masked(f"{type(error).__name__}: {error}"), cost=host.cost)
    finally:
        current.reset(token)
        if trace.ledger:
            trace.ledger.close()


def _score(value: Any) -> Score:
    value = value.item() if getattr(value, "ndim", None) == 0 else value  # numpy's own bool and numbers
    is_bool = type(value) is bool
    if not isinstance(value, numbers.Number) or not math.isfinite(number := float(value)):  # type: ignore[arg-type]
        raise TypeError(f"A scorer must return a bool or a finite number, not {value!r:.80}.")
    return Score(number, is_bool)


class _Judged(Policy):
    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log = log

    def decide(self, call: Call) -> Reuse | None:
        if call.record.get("once"):
            raise InvalidState("A scorer cannot call a tool with once=True. Call it from a step.")
        found = self._log.judged.get((call.ledger.trace.id, call.key))
        return first_fitting(call, [Kept(call.key, found)] if found else [], lambda _: True)


class _JudgeHost(Host):
    def __init__(self, log: Log, budget: Budget | None) -> None:
        super().__init__(_Judged(log), log.writer, budget)
        self.cost: float | None = 0.0

    def count(self, record: Record) -> None:
        super().count(record)
        if record["status"] == "done":
            price = record.get("saved" if record.get("reused") else "cost")
            with self.lock:
                self.cost = None if price is None or self.cost is None else self.cost + price

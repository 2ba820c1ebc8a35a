"""Calling a scorer. Its model calls are recorded in the experiment's own thread, apart from the run's."""

from __future__ import annotations

import contextvars
import inspect
import math
import numbers
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from procnb import clock
from procnb.engine.spec import Callback
from procnb.errors import InvalidState, TimelineError
from procnb.experiments.experiment_log import Log, Score
from procnb.masking import masked
from procnb.runtime.calls.book import BudgetSpent
from procnb.runtime.calls.ledger import Call, Interruption, Ledger, Record, Shared, is_usable
from procnb.runtime.calls.usage import Budget
from procnb.runtime.threads import finished, step_threads
from procnb.runtime.trace import Trace, current
from procnb.timeline import access
from procnb.values import Tree


async def judged(
    log: Log, budget: Budget | None, key: str, name: str, scorer: Callback, given: dict[str, Any]
) -> Score:
    """`key` is the row's. It never raises for what the scorer does."""
    book = _JudgeBook(log, budget)
    trace = Trace(name, name, f"{key}:{name}", "", 1, {}, clock.now(), book=book)
    arguments, token = scorer.arguments(given, None), current.set(trace)
    try:
        if scorer.is_async:
            value = scorer.function(**arguments)
        else:
            future = step_threads(0).submit(contextvars.copy_context().run, scorer.function, **arguments)
            await finished(future)
            value = future.result()
        return _score(await value if inspect.isawaitable(value) else value)._replace(cost=book.cost)
    except (Exception, Interruption) as error:
        return Score(None, error=masked(f"{type(error).__name__}: {error}"), cost=book.cost)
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


class _JudgeBook:
    records_models = True

    def __init__(self, log: Log, budget: Budget | None) -> None:
        self.tallies: Mapping[str, int] = {}
        self.shared = Shared(access.settings_of(log.thread.timeline).prices, log.thread)
        self.cost: float | None = 0.0
        self._log, self._budget, self._queue = log, budget, access.queue_of(log.thread)

    def find(self, call: Call) -> Record | None:
        found = self._log.judged.get((call.ledger.trace.id, call.key))
        return found if found and is_usable(found) else None

    def file(self, call: Call) -> None:
        record = call.record
        self._log.writer.write(call.key, record)
        if record["kind"] == "model" and record["status"] == "done":
            price = record.get("saved" if record.get("reused") else "cost")
            with self.shared.lock:
                self.cost = None if price is None or self.cost is None else self.cost + price
            if self._budget:
                self._budget.spent += record.get("cost") or 0

    def flush(self) -> None:
        with suppress(TimelineError):  # the experiment's wait says why
            self._queue.flush(hurry=True)

    def needs_flush(self) -> bool:
        return self._queue.store.durable and self._queue.waiting > 0

    def note(self, kind: str, call: Call) -> None:
        """Nobody listens."""

    def reads_store(self, call: Call) -> bool:
        return False

    def is_spent(self) -> bool:
        return self._budget is not None and self._budget.spent >= self._budget.limit

    def admit(self, call: Call) -> None:
        raise BudgetSpent("The experiment's max_cost is used up.")

    def recalls(self, call: Call) -> None:
        """See `history`."""

    def history(self, key: str) -> list[Record]:
        raise InvalidState("A scorer cannot call a tool with once=True. Call it from a step.")

    def ask(self, ledger: Ledger, key: str, pause: Tree) -> None:
        raise InvalidState("A scorer cannot ask. Put the question in a step, and score its answer.")

    def withdraw(self, ledger: Ledger, key: str) -> None:
        """Nothing waits."""

"""What calls are made for: a run, an attempt in a worker process, or a scorer."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING

from procnb.errors import InvalidState
from procnb.runtime.calls.budget import Budget, BudgetSpent
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.kept import Record, without_request
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.reuse import Policy
from procnb.runtime.calls.store import Store
from procnb.runtime.calls.tools import oversight
from procnb.runtime.calls.usage import Usage, with_call
from procnb.runtime.trace import Trace
from procnb.values import Tree

if TYPE_CHECKING:
    from procnb.runtime.calls.past import Past


class Host:
    """It holds the pipeline's three parts, and what its attempts have in common. Any thread may call it."""

    def __init__(self, policy: Policy, store: Store, budget: Budget | None) -> None:
        self.policy, self.store, self.budget = policy, store, budget
        self.records_models = True
        self.request: Mapping[str, Tree] = {}  # changes to every chat request
        self.past: Past | None = None  # of a fork at a call
        self.outer: Trace | None = None  # the step that started it, whose run pays too
        self.tallies: Mapping[str, int] = {}  # how often the branch has made each call
        self.continues = False  # it goes on along a branch, whose earlier calls may be its own
        self.taken_up: Mapping[
            str, tuple[str, ...]
        ] = {}  # visits that were under way at its start, and on which epochs
        self.matched: dict[str, str] = {}  # the firings of other branches that stand for calls here, and whose
        self.usage = Usage()
        self.lock = threading.RLock()
        self.recent: dict[str, dict[str, Record]] = {}  # by activation, until that is over; then by key
        self.in_flight: set[Future[None]] = set()  # one for each model call that has no response yet

    def keep(self, key: str, record: Record) -> None:
        """File a call that has ended."""
        if record["status"] == "done":
            self.recent.setdefault(record["activation_id"], {})[key] = without_request(record)
        if record["kind"] == "model":
            self.count(record)
        if self.past:
            self.past.saw(record)
        self.store.put(key, record)

    def count(self, record: Record) -> None:
        with self.lock:
            self.usage = with_call(self.usage, record)
            if self.budget:
                self.budget.charge(record)
        if self.outer and not record.get("passed_on"):
            self.outer.host.count(record)

    @property
    def has_budget(self) -> bool:
        return bool(self.budget or (self.outer and self.outer.host.has_budget))

    def charge(self, record: Record) -> None:
        """For a call that has not ended. What it is charged when it does takes the place of this."""
        if self.budget:
            with self.lock:
                self.budget.charge(record)

    def forget(self, activation: str) -> None:
        """It is over, so no later attempt here will want its calls."""
        self.recent.pop(activation, None)

    def check_guards(self, trace: Trace) -> None:
        """Raises if a step's `once=` or `approve=` could not be kept."""
        oversight.check_adapters(trace)

    def refusal(self) -> BudgetSpent | None:
        """Why no more model calls may be made, if that is so."""
        return (self.budget and self.budget.refusal()) or (self.outer and self.outer.host.refusal()) or None

    def refuse(self, trace: Trace, error: BudgetSpent) -> None:
        self.fail(trace, error)
        if self.outer and self.outer.host.refusal():
            self.outer.host.refuse(self.outer, error)

    # What only a run can do in full

    def last_entry(self) -> str | None:
        return None

    def note(self, kind: str, call: Call) -> None:
        """Tell subscribers that a call has started or finished."""

    def warn(self, warning: Warning) -> None:
        warnings.warn(warning, stacklevel=1)

    def fail(self, trace: Trace, error: BaseException) -> None:
        """End the whole run. The call then raises the error too."""

    def ask(self, ledger: Ledger, key: str, pause: Tree) -> Future[Tree] | None:
        """Open a question. With None, the attempt ends, and runs again once it is answered."""
        raise InvalidState("A scorer cannot ask. Put the question in a step, and score its answer.")

    def withdraw(self, ledger: Ledger, key: str) -> None:
        """The code has stopped waiting for the answer."""

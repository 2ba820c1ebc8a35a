"""The calls of an attempt in another process. It is sent those that it may reuse, and sends back those that it made."""

from __future__ import annotations

from collections.abc import Mapping

from procnb.errors import InvalidState
from procnb.runtime.calls.book import BudgetSpent, RunBook
from procnb.runtime.calls.ledger import Call, Ledger, Record, Shared, is_usable, may_reuse
from procnb.runtime.trace import Trace
from procnb.values import Tree


class WorkerBook:
    def __init__(self, book: RunBook, trace: Trace) -> None:
        """In the kernel."""
        self.records_models = book.records_models
        self.tallies: Mapping[str, int] = dict(book.tallies)
        self.made: list[tuple[str, Record]] = []
        self._known, self._allowance = book.candidates(trace), book.allowance()
        self._prices = dict(book.shared.prices)

    def arrive(self) -> WorkerBook:
        """In the worker."""
        self.shared = Shared(self._prices)
        return self

    def find(self, call: Call) -> Record | None:
        anywhere = call.kind == "model" and not call.ledger.carryover.model_round
        for key, record in reversed(self._known):
            if key == call.key and (
                may_reuse(record, call) or (anywhere and record.get("anywhere") and is_usable(record))
            ):
                return record
        return None

    def file(self, call: Call) -> None:
        self.made.append((call.key, call.record))

    def flush(self) -> None:
        """They are stored when the attempt has ended."""

    def needs_flush(self) -> bool:
        return False

    def note(self, kind: str, call: Call) -> None:
        """Nobody listens here."""

    def reads_store(self, call: Call) -> bool:
        return False

    def is_spent(self) -> bool:
        return (
            self._allowance is not None and sum(record.get("cost") or 0 for _, record in self.made) >= self._allowance
        )

    def admit(self, call: Call) -> None:
        raise BudgetSpent

    def recalls(self, call: Call) -> None:
        """See `history`."""

    def history(self, key: str) -> list[Record]:
        raise InvalidState(
            "A tool with once=True cannot run in another process, where a crash would leave no trace of it. "
            "Call it from a step that has no executor=."
        )

    def ask(self, ledger: Ledger, key: str, pause: Tree) -> None:
        """The attempt ends, and the kernel puts the question."""

    def withdraw(self, ledger: Ledger, key: str) -> None:
        """Nothing waits here."""

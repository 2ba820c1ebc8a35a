"""A run that is started inside a step. Each call that it would make is also a call of that step, its *twin*.

So the outer run's reuse, once-only rule, edits, stubs and budget hold for it too.
"""

from __future__ import annotations

from typing import TypeVar

from procnb.runtime.calls.call import Call
from procnb.runtime.calls.kept import Interruption
from procnb.runtime.calls.ledger import Ledger, ledger_of
from procnb.runtime.calls.waits import Waiting
from procnb.runtime.trace import current
from procnb.values import digest

_T = TypeVar("_T")


def outer_ledger(ledger: Ledger) -> Ledger | None:
    """That of the step which started the run, while that step is at work."""
    outer = ledger.host.outer
    return ledger_of(outer) if outer and outer.status == "running" else None


def check_may_run_alone(call: Call) -> None:
    """For a tool call that has no twin, since the step that started its run has ended."""
    outer = call.ledger.host.outer
    while outer and not outer.host.policy.must_decide(call.name):
        outer = outer.host.outer
    if outer:
        call.drop()
        raise Interruption(f"Step {outer.step!r}, which started this run, has ended, so {call.name} may not run.")


def twin_of(call: Call, outer: Ledger) -> Call:
    """For a model call. It ends when that does."""
    twin = Call(
        outer, call.kind, digest([outer.trace.step, outer.trace.item, call.base])[:24], call.facts(), traced=False
    )
    twin.takes_changes, twin.only_same_work = call.takes_changes, call.only_same_work
    call.twin, call.record["passed_on"] = twin, True
    return twin


def as_the_step_of(ledger: Ledger, waiting: Waiting[_T]) -> Waiting[_T]:
    """A question that comes up is the outer step's, since nobody watches the inner run."""
    go_on, given = waiting.send, None
    while True:
        token = current.set(ledger.trace)
        try:
            wait = go_on(given)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            current.reset(token)
        try:
            go_on, given = waiting.send, (yield wait)
        except BaseException as error:
            go_on, given = waiting.throw, error

"""The step option `approve=`: a tool call pauses first."""

from __future__ import annotations

import dataclasses
from typing import Any

from procnb.engine.expects import AboutTool
from procnb.runtime.calls.ask import ask
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.reuse import Replace
from procnb.runtime.calls.tools.tool_call import recorded
from procnb.runtime.calls.tools.tool_use import ToolUse
from procnb.runtime.calls.tries import Try, try_now
from procnb.runtime.calls.waits import Waiting
from procnb.values import Tree, digest, same, thaw

REFUSED = "The user refused this call, so it was not made."


def approved(ledger: Ledger, use: ToolUse) -> Waiting[tuple[ToolUse, Replace | None]]:
    """The call as the person wants it, and their refusal if they do not."""
    shown = recorded({**use.arguments, **use.defaults})
    key, answer = yield from _answered(ledger, use, shown)
    if answer is False or isinstance(answer, str):
        use = dataclasses.replace(use, facts=use.facts | {"refused_at": key})
        return use, Replace("refusal", answer or REFUSED)
    given = {} if answer is True else recorded(answer)
    edits = {name: answer[name] for name in given if name not in shown or not same(given[name], shown[name])}
    if not edits:
        return use, None
    defaults = {name: value for name, value in use.defaults.items() if name not in edits}
    facts = use.facts | {"proposed": recorded(use.arguments)}
    return dataclasses.replace(use, arguments={**use.arguments, **edits}, defaults=defaults, facts=facts), None


@dataclasses.dataclass
class _Approval:
    call: str  # a digest of the tool's name and arguments
    given_in: Try
    key: str
    answer: Any


def _answered(ledger: Ledger, use: ToolUse, shown: Tree) -> Waiting[tuple[str, Any]]:
    """A once-only call that its graph's node only repeats will be skipped, so it is not asked about again."""
    call, now = digest([use.name, shown]), try_now()
    with ledger.host.lock:
        for earlier in ledger.approvals:
            if earlier.call == call and now.repeats(earlier.given_in) == "surely":
                earlier.given_in = now
                return earlier.key, earlier.answer
    question = ask(f"Run {use.name}?", {"tool": use.name, "arguments": thaw(shown)}, AboutTool.APPROVAL)
    answer = yield question
    if use.once:
        ledger.approvals.append(_Approval(call, now, question.key, answer))
    return question.key, answer

"""The step option `approve=`: a tool call pauses first."""

from __future__ import annotations

import dataclasses

from procnb.engine.expects import AboutTool
from procnb.runtime.calls.ask import ask
from procnb.runtime.calls.reuse import Replace
from procnb.runtime.calls.tools.tool_call import recorded
from procnb.runtime.calls.tools.tool_use import ToolUse
from procnb.runtime.calls.waits import Waiting
from procnb.values import same, thaw

REFUSED = "The user refused this call, so it was not made."


def approved(use: ToolUse) -> Waiting[tuple[ToolUse, Replace | None]]:
    """The call as the person wants it, and their refusal if they do not."""
    shown = recorded({**use.arguments, **use.defaults})
    question = ask(f"Run {use.name}?", {"tool": use.name, "arguments": thaw(shown)}, AboutTool.APPROVAL)
    answer = yield question
    if answer is False or isinstance(answer, str):
        use = dataclasses.replace(use, facts=use.facts | {"refused_at": question.key})
        return use, Replace("refusal", answer or REFUSED)
    given = {} if answer is True else recorded(answer)
    edits = {name: answer[name] for name in given if name not in shown or not same(given[name], shown[name])}
    if not edits:
        return use, None
    defaults = {name: value for name, value in use.defaults.items() if name not in edits}
    facts = use.facts | {"proposed": recorded(use.arguments)}
    return dataclasses.replace(use, arguments={**use.arguments, **edits}, defaults=defaults, facts=facts), None

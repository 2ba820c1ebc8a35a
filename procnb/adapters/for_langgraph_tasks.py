"""LangGraph's `@task`, which is inside the node that calls it. Its module loads after the graph's, if at all."""

from __future__ import annotations

from typing import Any

from procnb.adapters.for_langgraph import where
from procnb.adapters.seams import wrap
from procnb.runtime.calls.agent_runs import AgentRun
from procnb.runtime.calls.ledger import Ledger


def adapt(func: Any) -> None:
    wrap(func._TaskFunction, "__call__", _call)


def _call(_: Ledger, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with AgentRun(where).entered():
        return original(*args, **kwargs)

"""Where a tracer plugs in. `procnb.otel` has one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol


class Span(Protocol):
    def enter(self) -> Callable[[], None]:
        """Make it the current span, and return the call that undoes that."""

    def end(self, facts: Mapping[str, Any]) -> None: ...


tracer: Callable[[str, Mapping[str, Any], Span | None], Span] | None = None


def begin(kind: str, facts: Mapping[str, Any], parent: Span | None = None) -> Span | None:
    """`kind` is run, step, model or tool. With no `parent`, it is the current span."""
    return tracer(kind, facts, parent) if tracer else None

"""Wrapping a library's function so that it behaves differently only inside a step."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from procnb.runtime.calls.ledger import ledger_of
from procnb.runtime.trace import current


def require(function: Any, *parameters: str) -> None:
    """Raise unless the library's function has these parameters."""
    if missing := [name for name in parameters if name not in inspect.signature(function).parameters]:
        raise TypeError(f"{function.__qualname__} has no parameter {missing[0]!r}")


def wrap(owner: Any, name: str, inside: Callable[..., Any], *parameters: str) -> None:
    """In a step, a call becomes `inside(ledger, original, *args, **kwargs)`. `parameters` are those that it needs."""
    original = getattr(owner, name)
    require(original, *parameters)

    def plain(*args: Any, **kwargs: Any) -> Any:
        ledger = ledger_of(current.get())
        return inside(ledger, original, *args, **kwargs) if ledger else original(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await plain(*args, **kwargs)

    setattr(owner, name, functools.wraps(original)(coroutine if inspect.iscoroutinefunction(original) else plain))

"""A decorated function's arguments, and when the step's `ctx` is one of them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from procnb.errors import InvalidState
from procnb.values import MISSING


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def bind(
    function: Callable[..., Any],
    signature: inspect.Signature,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    ctx: Any,
) -> inspect.BoundArguments:
    """The call as Python would bind it, with `ctx` added if the function has that parameter and it is not given."""
    wanted = signature.parameters.get("ctx")
    if wanted is not None and "ctx" not in kwargs and not any(arg is ctx is not None for arg in args):
        place = list(signature.parameters).index("ctx")
        by_position = wanted.kind is not wanted.KEYWORD_ONLY and place < len(args)
        annotation = "" if wanted.annotation is wanted.empty else str(wanted.annotation)
        is_ours = bool(re.search(r"\bCtx\b", annotation))
        if by_position and not (is_ours and ctx):
            with suppress(TypeError):
                return signature.bind(*args, **kwargs)
        if not annotation or is_ours or annotation.endswith("Any"):
            if ctx is None and wanted.default is wanted.empty:
                raise InvalidState(f"The tool {name_of(function)} takes ctx, so call it inside a step, or pass ctx=.")
            if ctx is not None and by_position:
                args = (*args[:place], ctx, *args[place:])
            elif ctx is not None:
                kwargs = kwargs | {"ctx": ctx}
    try:
        return signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name_of(function)}(): {error}") from None


def given(bound: inspect.BoundArguments, ctx: Any) -> dict[str, Any]:
    """Without `self`, the step's ctx, and a `ctx` that is some library's handle on its own run."""
    return {
        name: value
        for name, value in bound.arguments.items()
        if name != "self" and value is not (ctx or MISSING) and (name != "ctx" or type(value).__module__ == "builtins")
    }


def defaults(bound: inspect.BoundArguments) -> dict[str, Any]:
    parameters = bound.signature.parameters.items()
    return {
        name: one.default for name, one in parameters if name not in bound.arguments and one.default is not one.empty
    }


def users_part(handle: Any) -> Any:
    """The user's own object in a library's handle on its run."""
    return next((getattr(handle, name) for name in ("deps", "context") if hasattr(handle, name)), None)

"""The providers' wire formats: which requests are model calls, and what their replies say. Nothing here does I/O."""

from __future__ import annotations

from procnb.providers.content import Message, Part
from procnb.providers.recognising import format_named
from procnb.providers.reply import whole_of
from procnb.providers.rewriting import check_changes, check_reply
from procnb.providers.shapes import at, fields
from procnb.values import Tree

__all__ = [
    "Message",
    "Part",
    "asked_in",
    "check_changes",
    "check_reply",
    "said_in",
    "setting_in",
    "text_of",
    "tool_names",
]


def asked_in(request: Tree, format: str | None) -> list[Message]:
    """The prompt of a recorded call."""
    return format_named(format).asked(fields(request))


def said_in(response: Tree, encoding: str | None, format: str | None) -> list[Message]:
    """The reply of a recorded call, with its thinking and the tools that the server ran."""
    known = format_named(format)
    said = known.said(whole_of(known, response, encoding))
    shown = ([part for part in one.parts if part.text or part.kind not in ("text", "thinking")] for one in said)
    return [Message(one.role, parts) for one, parts in zip(said, shown, strict=True) if parts]


def text_of(response: Tree, encoding: str | None, format: str | None) -> str:
    """The visible text of a recorded reply. Of several choices, it is the first."""
    said = said_in(response, encoding, format)
    return "".join(
        part.text
        for one in (said[:1] if format_named(format).has_choices else said)
        for part in one.parts
        if part.kind == "text"
    )


def setting_in(request: Tree, format: str | None, name: str) -> Tree:
    """A setting of a recorded call, such as its temperature, wherever its format keeps that."""
    return at(request, *format_named(format).place_of(name, fields(request)))


def tool_names(request: Tree, format: str | None) -> list[str]:
    """The tools that a request offers to the model."""
    return format_named(format).tool_names(fields(request))

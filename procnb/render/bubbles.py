"""Messages as bubbles. Each tool call stands with its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from procnb.inspect.chat_messages import Message, Part, messages_of
from procnb.render import prose
from procnb.render.folds import Address, Folds
from procnb.render.markup import Html, cut, h, join
from procnb.values import Tree

CHARACTERS = 4000  # of a text, at first
Show = Callable[[Tree, Address, Folds], Html]  # renders any value


class Bubble(NamedTuple):
    message: Message
    address: Address
    beside: Any = None  # what stands beside its role
    instead: Html | None = None  # what replaces its parts


def numbered(messages: Sequence[Message], address: Address, first: int = 0) -> list[Bubble]:
    return [Bubble(message, (*address, i)) for i, message in enumerate(messages[first:], first)]


def bubbles(given: Sequence[Bubble], folds: Folds, show: Show, *, named: bool = True, verbatim: bool = False) -> Html:
    """What an assistant says is Markdown, unless it is wanted `verbatim`. All other text stays as it was typed."""
    results: dict[int, Part] = {}  # by the id() of the call that each answers
    unanswered: dict[str | None, list[Part]] = {}
    for part in (part for bubble in given for part in bubble.message.parts):
        if part.kind == "call":
            unanswered.setdefault(part.id, []).append(part)
        elif part.kind == "result" and (calls := unanswered.get(part.id) or unanswered.get(part.name)):
            results[id(calls.pop(0))] = part
    moved, shown = set(map(id, results.values())), []
    for (role, parts), address, beside, instead in given:
        own = [(i, part) for i, part in enumerate(parts) if id(part) not in moved]
        if own or not parts:
            is_prose = role == "assistant" and not verbatim
            body = instead or [
                _part(one, results.get(id(one)), (*address, "part", i), folds, show, is_prose) for i, one in own
            ]
            who = (named or beside) and h("div.item", h("span.role", cut(role, 40)), beside)
            shown.append(h("div.message", who, body, data_role=cut(role, 40)))
    return h("div.chat", shown)


def tool_call(
    name: str | None, arguments: Html | None, outcome: Html | None, beside: Any = None, inside: Any = None
) -> Html:
    head = h("div.item", h("span.key", "⚙ ", name or "tool"), beside)
    return h(
        "div.tool", head, arguments, inside, outcome is not None and h("div.outcome", h("span.hint", "→"), outcome)
    )


def _part(part: Part, result: Part | None, address: Address, folds: Folds, show: Show, is_prose: bool = False) -> Html:
    if part.kind == "text":
        return _text(part.text, address, folds, is_prose)
    if part.kind == "thinking":
        return folds.fold(address, "Thinking", None, lambda: _text(part.text, (*address, "text"), folds, True), False)
    if part.kind == "image":
        return prose.image_at(part.text)
    if part.kind == "call":
        arguments = show(part.value, (*address, "arguments"), folds) if part.value else None
        return tool_call(part.name, arguments, result and _result(result, address, folds, show))
    if part.kind == "result":
        return tool_call(part.name, None, _result(part, address, folds, show))
    return show(part.value, address, folds)


def _result(part: Part, address: Address, folds: Folds, show: Show) -> Html:
    """It may be a list of blocks, as a message's content is."""
    blocks = messages_of({"role": "", "content": part.value})[0].parts if type(part.value) is list else []
    if blocks and all(type(one) is dict for one in part.value) and all(b.kind in ("text", "image") for b in blocks):
        return h("div", [_part(one, None, (*address, "result", i), folds, show) for i, one in enumerate(blocks)])
    return show(part.value, (*address, "result"), folds)


def _text(text: str, address: Address, folds: Folds, is_prose: bool) -> Html:
    room = folds.room(address, CHARACTERS)
    rest = len(text) > room and folds.more(address, f"{len(text) - room:,} more characters")
    return join(prose.markdown(text[:room]) if is_prose else h("div.text", text[:room]), rest)

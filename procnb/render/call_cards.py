"""Model and tool calls, and the conversation that they are part of."""

from __future__ import annotations

from collections.abc import Sequence

from procnb.inspect.chat_messages import PROMPT_KEYS, Message, asked_in
from procnb.inspect.conversation import Turn, turn_of
from procnb.inspect.records import Call
from procnb.render import bubbles
from procnb.render.folds import Address, Folds
from procnb.render.markup import Html, badge, counted, duration, h, join, link
from procnb.render.values import MESSAGES, value
from procnb.runtime.calls.usage import Usage, dollars
from procnb.values import MISSING, children

_VERBS = {"sent": "sent as {}", "answered": "you answered", "asked": "{} asks", "returned": "{} returned"}


def totals(usage: Usage) -> Html | None:
    if not usage.calls:
        return None
    return h("span.hint.usage", usage, " · ", _tokens(usage.input_tokens, usage.output_tokens), title="Model calls")


def _tokens(given: int | None, made: int | None) -> str:
    return "tokens unknown" if given is None or made is None else f"{given:,} in, {made:,} out"


def call(one: Call, address: Address, folds: Folds, said: list[Message] | None = None) -> Html:
    """`said` is the model's reply, with whatever results its tool calls got."""
    saving = f", saving {dollars(one.saved)}" if one.saved else ""
    marks = [
        one.status != "done" and badge("failed" if one.status == "failed" else "stopped", one.status),
        one.reused and h("span.change", f"reused{saving}", data_change="added"),
        not one.reused and h("span.hint", duration(one.duration_ms)),
    ]
    if one.kind == "tool":
        outcome = one.error if one.result is MISSING else one.result
        arguments = value(one.arguments, (*address, "arguments"), folds) if one.arguments else None
        shown = None if outcome is MISSING else value(outcome, (*address, "result"), folds)
        return bubbles.tool_call(one.tool, arguments, shown, marks)
    facts = f"{one.model or 'model'} · {_tokens(one.input_tokens, one.output_tokens)} · {dollars(one.cost)}"
    head = h("span.hint", facts if one.status == "done" else one.model), marks
    reply = turn_of(one).messages if said is None else said
    is_unread = not reply and not one.reused and one.response is not None
    return h(
        "div.call",
        folds.fold((*address, "prompt"), "Prompt", head, lambda: _prompt(one, (*address, "chat"), folds), False),
        bubbles.bubbles(bubbles.numbered(reply, address), folds, value, named=False),
        is_unread and value(one.response, (*address, "response"), folds),
        one.error is not MISSING and h("div.hint", one.error),
    )


def _prompt(one: Call, address: Address, folds: Folds) -> Html:
    messages = asked_in(one.request)
    first = max(0, len(messages) - folds.room(address, MESSAGES))
    settings = {key: item for key, item in (children(one.request) or {}).items() if key not in PROMPT_KEYS}
    return join(
        first > 0 and folds.more(address, counted(first, "earlier message")),
        bubbles.bubbles(bubbles.numbered(messages, address, first), folds, value),
        folds.fold((*address, "raw"), "Settings", None, lambda: value(settings, (*address, "set"), folds), False),
    )


def conversation(turns: Sequence[Turn], folds: Folds, earlier: Html | None) -> Html:
    shown = [_turn(turn, folds) for turn in turns]
    return h("div.log.talk", earlier, shown, data_follow=True, tabindex=0, role="region", aria_label="Conversation")


def _turn(turn: Turn, folds: Folds) -> Html:
    address, label = ("turn", turn.id), _VERBS.get(turn.kind, "{}").format(turn.who)
    if turn.call:
        body = call(turn.call, address, folds, turn.messages)
    else:
        body = bubbles.bubbles(bubbles.numbered(turn.messages, address), folds, value, named=turn.kind == "kept")
    who = link(label, "entry", turn.entry, data_quiet=True) if turn.entry else h("span.hint", label)
    return h("div.turn", h("div.speaker", who), body, data_kind=turn.kind, data_key=turn.id)

"""Model and tool calls, and the conversation that they are part of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from procnb.inspect.call_tree import flat
from procnb.inspect.chat_messages import PROMPT_KEYS, asked_in
from procnb.inspect.records import CallRecord
from procnb.inspect.turns import Turn
from procnb.render import bubbles
from procnb.render.folds import Address, Folds
from procnb.render.markup import Html, badge, counted, cut, duration, h, join, link
from procnb.render.values import MESSAGES, summary, value
from procnb.runtime.calls.usage import Usage, dollars
from procnb.values import MISSING, Tree, children, same

_VERBS = {"sent": "sent as {}", "answered": "you answered", "asked": "{} asks", "returned": "{} returned"}
_SAME = {"model": "{} returned its last reply", "streamed": "{} returned what it streamed"}
_EDITED = ("result", "reply", "request")
_EDITS = {how: f"{how} edited" for how in _EDITED} | {"refusal": "refused", "stub": "stubbed"}
Tools = Callable[[Turn], tuple[Any, Any]]  # what stands in a call's heading, and what stands under the call


def totals(usage: Usage) -> Html | None:
    if not usage.calls:
        return None
    return h("span.hint.usage", usage, " · ", _tokens(usage.input_tokens, usage.output_tokens), title="Model calls")


def _tokens(given: int | None, made: int | None) -> str:
    return "tokens unknown" if given is None or made is None else f"{given:,} in, {made:,} out"


def conversation(turns: Sequence[Turn], folds: Folds, earlier: Html | None, tools: Tools | None = None) -> Html:
    shown = Cards(folds, ("turn",), tools).of(turns)
    return h("div.log.talk", earlier, shown, data_follow=True, tabindex=0, role="region", aria_label="Conversation")


class Cards:
    def __init__(self, folds: Folds, address: Address, tools: Tools | None = None) -> None:
        self._folds, self._address, self._tools = folds, address, tools

    def of(self, turns: Sequence[Turn], after: Turn | None = None) -> list[Html]:
        """A call that follows another of the same activation does not name its step again."""
        before = [after, *turns]
        return [self._turn(turn, last) for turn, last in zip(turns, before, strict=False)]

    def _turn(self, turn: Turn, last: Turn | None) -> Html:
        verb = _SAME[turn.same_as] if turn.same_as else _VERBS.get(turn.kind, "{}")
        address, label = (*self._address, turn.id), verb.format(turn.who)
        body = self._call(turn, turn.call, address) if turn.call else not turn.same_as and self._said(turn, address)
        who = link(label, "entry", turn.entry, data_quiet=True) if turn.entry else h("span.hint", label)
        goes_on = turn.call and last and last.call and last.work == turn.work
        return h("div.turn", not goes_on and h("div.speaker", who), body, data_kind=turn.kind, data_key=turn.id)

    def _said(self, turn: Turn, address: Address) -> Html:
        def body() -> Html:
            numbered, is_chat = bubbles.numbered(turn.messages, address), turn.kind == "kept" or turn.is_shut
            return bubbles.bubbles(numbered, self._folds, value, named=is_chat, verbatim=turn.kind == "asked")

        label = counted(len(turn.messages), "message")
        return self._folds.fold(address, label, None, body, False) if turn.is_shut else body()

    def _call(self, turn: Turn, one: CallRecord, address: Address) -> Html:
        folds, (links, editor) = self._folds, self._tools(turn) if self._tools else (None, None)
        beside, inside = (marks(turn, one), links), self._inside(turn, address)
        if one.handoff:
            head = h("div.item", h("span.key", "↪ ", one.handoff), h("span.hint", "takes over"), beside)
            return h(
                "div.handoff", head, (one.arguments and value(one.arguments, address, folds)) or None, editor, inside
            )
        if one.kind == "tool":
            outcome = one.error if one.result is MISSING else one.result
            arguments = value(one.arguments, (*address, "arguments"), folds) if one.arguments else None
            shown = None if outcome is MISSING else value(outcome, (*address, "result"), folds)
            return join(bubbles.tool_call(one.tool, arguments, shown, beside, inside), editor)
        facts = f"{one.model or 'model'} · {_tokens(one.input_tokens, one.output_tokens)} · {dollars(one.cost)}"
        heading = h("span.hint", facts if one.status == "done" else one.model), beside
        return h(
            "div.call",
            folds.fold((*address, "prompt"), "Prompt", heading, lambda: _prompt(one, (*address, "chat"), folds), False),
            bool(turn.messages)
            and bubbles.bubbles(bubbles.numbered(turn.messages, address), folds, value, named=False),
            turn.is_unread and value(one.response, (*address, "response"), folds),
            one.error is not MISSING and h("div.hint", one.error),
            editor,
        )

    def _inside(self, turn: Turn, address: Address) -> Html | None:
        if not turn.inside:
            return None
        if not (calls := sum(one.call is not None for one in flat(turn.inside))) or (turn.call and turn.call.handoff):
            return h("div.inside", self.of(turn.inside, turn))
        label = f"{counted(calls, 'call')} inside"
        edits = sum(bool(one.call and one.call.edited in _EDITED) for one in flat(turn.inside))
        beside = edits > 0 and h("span.hint", f"{edits:,} edited")
        return self._folds.fold((*address, "inside"), label, beside, lambda: self.of(turn.inside, turn), True)


def marks(turn: Turn, one: CallRecord) -> list[Any]:
    """How the call came about, if it was not simply made."""
    made = next((old for old in turn.earlier if old.status == "done" and not old.reused), None)
    saving = f", saving {dollars(one.saved)}" if one.saved else ""
    if one.reused and not made:
        how = "skipped, result reused" if one.kind == "tool" else f"reused{saving}"
    elif one.reused:
        how = "ran once, then skipped" if one.kind == "tool" else f"made once, then reused{saving}"
    elif one.rewound and not one.edited:
        how = "tried again"
    else:
        how = "run again" if turn.earlier and not (one.late or one.edited) else ""
    edits = [_EDITS.get(one.edited, "edited")] if one.edited else []
    edits += ["arguments edited"] * (one.proposed is not MISSING)
    is_made = (made or not one.reused) and one.status != "unfinished" and one.edited in (None, "request")
    return [
        one.status != "done" and badge("failed" if one.status == "failed" else "stopped", one.status),
        [h("span.change", edit, data_change="changed") for edit in edits],
        one.proposed is not MISSING and h("span.hint", _proposed(one)),
        bool(one.changes) and h("span.hint", _changes(one.changes)),
        bool(how) and h("span.change", how, data_change="added"),
        bool(is_made) and h("span.hint", duration((made or one).took_ms)),
    ]


def _changes(changes: Tree) -> str:
    return ", ".join(f"{name}={cut(summary(item), 40)}" for name, item in (children(changes) or {}).items())


def _proposed(one: CallRecord) -> str:
    """What a person's edit replaced."""
    old, new = children(one.proposed) or {}, children(one.arguments) or {}
    edited = [name for name, item in new.items() if not same(old.get(name, MISSING), item)]
    return ", ".join(f"{name} was {cut(summary(old[name]), 40) if name in old else 'not given'}" for name in edited)


def _prompt(one: CallRecord, address: Address, folds: Folds) -> Html:
    messages = asked_in(one.request, one.format)
    first = max(0, len(messages) - folds.room(address, MESSAGES))
    settings = {key: item for key, item in (children(one.request) or {}).items() if key not in PROMPT_KEYS}
    return join(
        first > 0 and folds.more(address, counted(first, "earlier message")),
        bubbles.bubbles(bubbles.numbered(messages, address, first), folds, value),
        folds.fold((*address, "raw"), "Settings", None, lambda: value(settings, (*address, "set"), folds), False),
    )

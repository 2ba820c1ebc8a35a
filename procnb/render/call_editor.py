"""Edit and continue, and Try again: the links on a call, and the form for each way to edit it."""

from __future__ import annotations

import json
from dataclasses import replace
from itertools import takewhile

from procnb import providers
from procnb.inspect.turns import Turn
from procnb.render import fields, forms
from procnb.render.fields import Field
from procnb.render.folds import Folds
from procnb.render.markup import Html, act, h, link
from procnb.values import MISSING, Tree

_MEANINGS = {
    "result": "The tool does not run, and the model gets this result on a new branch.",
    "handoff": "No agent takes over, and the model gets this result on a new branch.",
    "reply": "The model is not asked, and the step gets this reply on a new branch.",
    "request": "This call is sent with your changes on a new branch, as are the step's later calls to this model.",
}


def ways_to_edit(turn: Turn) -> tuple[str, ...]:
    """Each is an option of `run.fork`. A response that holds no message, such as an embedding, has none."""
    if turn.kind == "tool":
        return ("result",)
    if turn.is_unread and turn.call and turn.call.status == "done":
        return ()
    return ("reply", "request") if turn.reply else ("request", "reply")


def tools(turn: Turn, folds: Folds) -> tuple[Html | None, Html | None]:
    """The links for the call's heading, and its editor if that is open."""
    if not (turn.call and turn.call.id):  # format 1 gave calls no ids
        return None, None
    ways = ways_to_edit(turn)
    links = h(
        "span.call-links",
        bool(ways) and link("Edit and continue", "edit_call", [turn.id, ways[0]], title="Fork here, with a change"),
        link("Try again", "try_again", turn.id, title="Fork here, and make this call afresh"),
    )
    way = next((way for way in ways if folds.editing == ("call", turn.id, way)), None)
    return links, _editor(turn, way, ways, folds.opening) if way else None


def _editor(turn: Turn, way: str, ways: tuple[str, ...], opening: int) -> Html:
    tabs = [
        h(
            "button.button",
            one.title(),
            type="button",
            aria_pressed=str(one == way).lower(),
            **act("edit_call", [turn.id, one]),
        )
        for one in sorted(ways)
    ]
    meaning = _MEANINGS["handoff" if turn.call and turn.call.handoff else way]
    key, cancel = json.dumps([opening, turn.id, way]), ("edit_call", None)
    form = forms.editor(field_of(turn, way), key, "fork_at_call", [turn.id, way], "Continue", cancel)
    return h("div.call-editor", h("div.row", len(ways) > 1 and tabs, h("span.hint", meaning)), form)


def field_of(turn: Turn, way: str) -> Field:
    assert turn.call
    if way == "result":  # a tool that failed has none, and one that is too large for controls can still be replaced
        result = turn.call.result
        is_editable = result is not MISSING and not turn.call.handoff and fields.can_edit(result)
        return fields.of_value(result) if is_editable else Field("text", nullable=True, takes_json=True)
    return _reply(turn) if way == "reply" else _request(turn)


def _reply(turn: Turn) -> Field:
    assert turn.call
    parts = [part for message in turn.reply for part in message.parts]
    offered = providers.tool_names(turn.call.request, turn.call.format)
    text = Field("text", "text", "".join(part.text for part in parts if part.kind == "text"))

    def row(name: Tree = MISSING, arguments: Tree = MISSING) -> Field:
        names = tuple(dict.fromkeys(offered if name is MISSING else [*offered, name]))
        tool = Field("choice", "tool", name, choices=names) if offered else Field("text", "tool", name)
        if type(arguments) is dict and arguments and fields.can_edit(arguments):
            return Field("group", parts=(tool, replace(fields.of_value(arguments), key="arguments", nullable=False)))
        shown = arguments if type(arguments) is dict else {}
        return Field("group", parts=(tool, Field("json", "arguments", shown, hint="as JSON")))

    rows = tuple(row(part.name, part.value) for part in parts if part.kind == "call")
    calls = Field("rows", "tool calls", parts=rows, row=row())
    return Field("group", parts=(text, calls) if rows or offered else (text,))


def _request(turn: Turn) -> Field:
    call = turn.call
    assert call
    said = providers.asked_in(call.request, call.format)
    system = [part.text for one in takewhile(lambda one: one.role == "system", said) for part in one.parts]
    temperature = providers.setting_in(call.request, call.format, "temperature")
    return Field(
        "group",
        parts=(
            Field("text", "model", call.model or ""),
            Field("float", "temperature", temperature, nullable=True),
            Field("json", "other settings", hint='as in {"max_tokens": 200}', required=False),
            Field("text", "system", "\n\n".join(system)),
        ),
    )

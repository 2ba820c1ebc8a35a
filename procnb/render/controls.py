"""The parts of a view that steer a run: pause cards and the event sender."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from procnb.engine.snapshot.loading import drawn_as
from procnb.engine.snapshot.reading import Question, RunState
from procnb.engine.snapshot.shape import Shape
from procnb.inspect.records import VERDICTS, label_of
from procnb.render import fields, forms, tool_cards
from procnb.render.folds import Folds
from procnb.render.markup import Html, act, badge, counted, h, join
from procnb.render.values import summary, value
from procnb.values import Tree, same

CARDS, OTHERS = 4, 100  # shown at first


def pause_cards(asking: list[Question], state: RunState, shape: Shape | None, run: str | None, folds: Folds) -> Html:
    """`run` names the live run that can take an answer, if there is one."""

    def item(pause: Question) -> Html:
        found = state.map_items(pause, shape) if shape else []
        return join(h("div.given", value(one, ("item", pause.id, i), folds)) for i, one in enumerate(found))

    room, cards = folds.room(("pauses",), CARDS), []
    for at, pause in enumerate(asking[:room]):
        step = label_of(pause.step, pause.item)
        head = h(
            "div.row", badge("paused", step), h("div.question", value(pause.reason, ("pause", pause.id, 0), folds))
        )
        given = (shown := item(pause)) and h("div.outcome", h("span.label", "Item"), h("div", shown))
        if run is None:
            cards.append(h("div.card", head, given, _data(pause, folds, False)))
            continue
        key, is_first = f"{run}/{pause.id}", not any(_are_equal(pause, other) for other in asking[:at])
        others = [other for other in asking[at + 1 :] if _are_equal(pause, other)] if is_first else []
        deadline = pause.due is not None and h(
            "div.hint", f"At {time.strftime('%X', time.localtime(pause.due))}, the answer is {summary(pause.default)}."
        )
        body = head, given, _data(pause, folds, True), _together(pause, others, item, folds)
        named: dict[str, Any] = {"data_key": key, "aria_label": f"Pause at {step}", "data_once": True}
        controls = forms.draft(_controls(pause))
        cards.append(
            h("form.card", body, controls, deadline, novalidate=True, **named, **act("resume", [run, pause.id]))
        )
    rest = len(asking) > room and folds.more(("pauses",), counted(len(asking) - room, "more pause"))
    return join(cards, rest)


def _data(pause: Question, folds: Folds, is_live: bool) -> Html | None:
    address = "pause", pause.id
    if pause.form["kind"] == "repeat":
        return tool_cards.both_calls(pause.data, address, folds)
    if pause.form["kind"] == "approval":
        return tool_cards.call(pause.data, address, folds, is_live)
    return None if pause.data is None else h("div.quote", value(pause.data, address, folds), tabindex=0)


def _controls(pause: Question) -> Html:
    kind = pause.form["kind"]
    if kind == "approval":
        return tool_cards.approval(pause.data)
    if kind in ("bool", "repeat"):
        yes, no = ("Yes", "No") if kind == "bool" else VERDICTS[kind]
        buttons = forms.submit(yes, name="answer", value="true"), forms.submit(no, "", name="answer", value="false")
        return h("div.row", buttons)
    return forms.whole(fields.of_form(pause.form), "Answer", forms.submit("Resume"))


def _are_equal(one: Question, other: Question) -> bool:
    """Whether one step asks both, in the same words and for the same kind of answer. Their data may differ."""
    return one.reason == other.reason and drawn_as(one.step) == drawn_as(other.step) and same(one.form, other.form)


def _together(pause: Question, others: list[Question], item: Callable[[Question], Html], folds: Folds) -> Html | None:
    """Only what the user has ticked gets the answer, so a question that comes later never does."""
    if not others:
        return None
    address = "together", drawn_as(pause.step), pause.reason
    room = folds.room(address, OTHERS)

    def row(other: Question) -> Html:
        box = h("input", type="checkbox", name=f"also:{other.id}")
        data: Tree = other.data["arguments"] if other.form["kind"] == "approval" else other.data
        shown, about = item(other), None if data is None else value(data, ("pause", other.id), folds)
        is_new = about and shown != h("div.given", about)
        label = h("label.option", box, label_of(other.step, other.item))
        return h("div.other", label, h("div", shown, is_new and h("div", about)), data_key=other.id)

    more = len(others) > room and folds.more(address, f"{len(others) - room:,} more")
    every = h("label.option", h("input", type="checkbox", data_all=True), f"Tick all {min(room, len(others)):,}")
    title = f"Give the same answer to others: {len(others):,} more ask{'s' * (len(others) == 1)} this"
    listed = h("div.others", map(row, others[:room]), more)
    return h("details.together", h("summary", title, h("b", data_ticked=True)), every, listed)


def sender(events: Mapping[str, fields.Field | None], run: str) -> Html:
    """An event with no field carries nothing. The page holds every event's form, so that choosing needs no kernel."""
    send = forms.submit("Send")
    each = [h("div.sent", forms.whole(one, "Data", send) if one else h("div.row", send)) for one in events.values()]
    options = [h("option", name, value=i) for i, name in enumerate(events)]
    names = h("select.input", options, name="event", aria_label="Event")
    chooser = h("label.field.narrow", h("span.caption", "Event"), names)
    body = forms.draft(chooser, each[0], [h("template", one) for one in each])
    return h("form.sender", body, data_key=run, aria_label="Send an event", novalidate=True, **act("send", run))

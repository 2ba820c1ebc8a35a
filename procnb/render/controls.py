"""The parts of a view that steer a run: pause cards and the event sender."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

from procnb.engine.snapshot.reading import Question
from procnb.render import forms
from procnb.render.markup import Html, act, badge, counted, cut, h, join, problem
from procnb.render.values import Folds, summary, value

CARDS = 4


def pause_cards(asking: list[Question], run: str | None, folds: Folds, errors: Mapping[str, str]) -> Html:
    """`run` names the live run that can take an answer, if there is one."""
    room = folds.room(("pauses",), CARDS)
    cards = []
    for pause in asking[:room]:
        name, key = pause.id, f"{run}/{pause.id}"
        head = h("div.row", badge("paused", pause.step), h("span.question", cut(pause.reason, 2000)))
        data = pause.data is not None and h("div.quote", value(pause.data, ("pause", name), folds))
        deadline = (
            pause.due is not None
            and f"At {time.strftime('%X', time.localtime(pause.due))}, the answer is {summary(pause.default)}."
        )
        if run is None:
            cards.append(h("div.card", head, data))
            continue
        body = forms.fields(pause.form), deadline and h("div.hint", deadline), problem(errors.get(key))
        label = f"Pause at {pause.step}"
        cards.append(h("form.card", head, data, body, data_key=key, aria_label=label, **act("resume", [run, name])))
    rest = len(asking) > room and folds.more(("pauses",), counted(len(asking) - room, "more pause"))
    return join(cards, rest)


def sender(events: Sequence[str], run: str, sent: int, error: str | None) -> Html:
    """The text box empties when `sent` changes."""
    names = h(
        "select.input", [h("option", name, value=i) for i, name in enumerate(events)], name="event", aria_label="Event"
    )
    box = h(
        "input.input",
        name="data",
        aria_label="Data",
        placeholder="JSON, else sent as text",
        autocomplete="off",
        data_clears=sent,
    )
    return h(
        "form.sender",
        h(
            "div.row.end",
            h("label.field.narrow", h("span.caption", "Event"), names),
            h("label.field", h("span.caption", "Data"), box),
            h("button.button.primary", "Send"),
        ),
        problem(error),
        data_key=run,
        **act("send", run),
    )

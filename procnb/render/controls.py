"""The parts of a view that steer a run: pause cards and the event sender."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

from procnb.engine.snapshot.reading import Question
from procnb.inspect.records import label_of
from procnb.render import forms
from procnb.render.folds import Folds
from procnb.render.markup import Html, act, badge, counted, cut, h, join, problem, select
from procnb.render.values import summary, value
from procnb.values import Tree

CARDS = 4


def pause_cards(asking: list[Question], run: str | None, folds: Folds, errors: Mapping[str, forms.Errors]) -> Html:
    """`run` names the live run that can take an answer, if there is one."""
    room = folds.room(("pauses",), CARDS)
    cards = []
    for pause in asking[:room]:
        name, key, step = pause.id, f"{run}/{pause.id}", label_of(pause.step, pause.item)
        head = h("div.row", badge("paused", step), h("span.question", cut(pause.reason, 2000)))
        data = pause.data is not None and h("div.quote", value(pause.data, ("pause", name), folds))
        deadline = (
            pause.due is not None
            and f"At {time.strftime('%X', time.localtime(pause.due))}, the answer is {summary(pause.default)}."
        )
        if run is None:
            cards.append(h("div.card", head, data))
            continue
        body = forms.fields(pause.form, errors.get(key, {})), deadline and h("div.hint", deadline)
        label = f"Pause at {step}"
        cards.append(h("form.card", head, data, body, data_key=key, aria_label=label, **act("resume", [run, name])))
    rest = len(asking) > room and folds.more(("pauses",), counted(len(asking) - room, "more pause"))
    return join(cards, rest)


def sender(events: Sequence[str], event: str, form: Tree, run: str, errors: forms.Errors) -> Html:
    """With no `form`, the event carries nothing."""
    names = select("Event", "choose_event", [(str(i), name) for i, name in enumerate(events)], str(events.index(event)))
    body = forms.fields(form, errors, "Data", "Send") if form else h("div.row", h("button.button.primary", "Send"))
    return h(
        "form.sender",
        h("label.field.narrow", h("span.caption", "Event"), names),
        h("div.sent", body, not form and problem(errors.get(())), data_key=event),
        data_key=run,
        aria_label="Send an event",
        **act("send", [run, event]),
    )

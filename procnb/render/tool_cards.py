"""The cards of procnb's own questions about a tool call: whether it may run, and whether it is a repeat."""

from __future__ import annotations

import datetime as dt

from procnb.render import comparison, fields, forms
from procnb.render.folds import Address, Folds
from procnb.render.markup import Html, counted, h, join
from procnb.render.values import value
from procnb.values import MISSING, Tree, children, same


def call(data: Tree, address: Address, folds: Folds, is_live: bool) -> Html | None:
    """The arguments are shown here only if their controls do not show all of them."""
    if not (arguments := data["arguments"]):
        return h("div.hint", "It has no arguments.")
    is_all_there = is_live and all(one.kind != "kept" for one in fields.of_arguments(arguments).walk())
    return None if is_all_there else h("div.quote", value(arguments, address, folds), tabindex=0)


def approval(data: Tree) -> Html:
    """The arguments stand in their controls, so what runs is what the card shows."""
    arguments = forms.control(fields.of_arguments(data["arguments"]), "Arguments", "answer")
    run = forms.submit("Run", name="verdict", value="run")
    named = {"name": "message", "aria_label": "Message to the model", "placeholder": "A message to the model, if any"}
    refusal = h("textarea.input", rows=1, **named), forms.submit("Refuse", "danger", name="verdict", value="refuse")
    return join(arguments, h("div.verdicts", run, h("div.line", refusal, data_submits=True)))


def both_calls(data: Tree, address: Address, folds: Folds) -> Html:
    """This call beside the earlier one, and beside any other that it may repeat."""
    others = [_beside(one, data, (*address, i), folds) for i, one in enumerate(data.get("others") or ())]
    title = f"It may instead repeat {counted(len(others), 'other call')}"
    return join(_beside(data, data, address, folds), bool(others) and h("details", h("summary", title), others))


def _beside(firing: Tree, data: Tree, address: Address, folds: Folds) -> Html:
    earlier, now, rows = children(firing["earlier"]) or {}, children(data["now"]) or {}, []
    for name in earlier | now:
        old, new = earlier.get(name, MISSING), now.get(name, MISSING)
        if same(old, new):
            rows.append(comparison.pair(str(name), *[value(new, (*address, name), folds)] * 2))
        else:
            rows.append(h("div.differs", comparison.values([(str(name), "changed", old, new)], str(address), folds)))
    began = dt.datetime.fromisoformat(firing["began"]).astimezone().strftime(" %Y-%m-%d %H:%M:%S")
    is_same = same(firing["earlier"], data["now"]) and h("span.hint", " the same arguments")
    sides = h("div", h("b", "Earlier"), h("span.hint", began)), h("div", h("b", "Now"), is_same)
    return h("div.calls", h("div.pair.heads", h("div.path", data["tool"]), sides), rows)

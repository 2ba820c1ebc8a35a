"""One cell of an experiment's grid: its case, its result, why it got its scores, and its labels."""

from __future__ import annotations

from typing import Any

from procnb.experiments.experiment_log import Cell, Judgement, Log
from procnb.experiments.scoring import Mark
from procnb.inspect.records import call_from
from procnb.inspect.turns import turn_of
from procnb.render.call_cards import Cards
from procnb.render.folds import Address, Folds
from procnb.render.grid import CHANGES, mark_text
from procnb.render.markup import Html, act, badge, button, counted, h, link, problem
from procnb.render.values import value
from procnb.runtime.calls.usage import dollars
from procnb.values import thaw


def cell_card(log: Log, cell: Cell, folds: Folds, label_name: str | None, can_run: bool) -> Html:
    """`label_name` is the one that the form offers."""
    manifest, outcome, address = log.manifest, log.outcome(cell), ("cell", *cell)
    change, difference = log.change(cell)
    title = f"Case {cell.case}, {cell.variant}" + f", repeat {cell.repeat}" * (manifest.repeats > 1)
    again = button("Run again", "rerun_cell", cell, title="Ask for every reply afresh, and score the row again")
    top = [h("b", title), badge(outcome.status), change and h("span.hint", CHANGES[change])]
    facts = [
        _line(thaw(manifest.columns.get(name, name)), value(tree, (*address, "case", name), folds))
        for name, tree in manifest.values[cell.case].items()
    ]
    facts += [_line("result", value(outcome.result, (*address, "gave"), folds))] * outcome.has_result
    scores = [_judged(log, name, one, (*address, name), folds) for name, one in log.judgements(cell).items()]
    for name, mark in log.labels(cell).items():
        scores.append([_mark(f"✎ {name}", mark, link("Remove", "remove_label", [*cell, name]))])
    form = outcome.is_final and _label_form(cell, label_name or next(iter(log.label_names), "label"))
    return h(
        "div.cell-card",
        h("div.row", top, h("span.push", can_run and again)),
        difference and h("div.notice", difference, data_difference=True),
        problem(outcome.error),
        h("div.sides", h("div.facts", facts), h("div", h("div.facts", scores), form)),
        role="region",
        aria_label="The chosen cell",
    )


def _line(name: Any, *body: Any) -> list[Html]:
    return [h("span.hint", str(name)), h("div", *body)]


def _mark(name: str, mark: Mark, more: Html | None = None) -> list[Html]:
    return _line(name, h("b", mark_text(mark)), " ", mark.reason and h("span.text", mark.reason), " ", more)


def _judged(log: Log, scorer: str, judgement: Judgement, address: Address, folds: Folds) -> list[Any]:
    def calls() -> list[Html]:
        found = {record["id"]: record | {"key": key} for key, record in log.calls if record["id"] in judgement.calls}
        return Cards(folds, address).of([turn_of(call_from(found[id])) for id in judgement.calls if id in found])

    lines: list[Any] = [_mark(name, mark) for name, mark in judgement.marks.items()]
    if judgement.error:
        lines.append(_line(scorer, problem(judgement.error)))
    if judgement.calls:
        label = f"{counted(len(judgement.calls), 'call')} of {scorer}"
        lines.append(_line("", folds.fold(address, label, h("span.hint", dollars(judgement.cost)), calls, False)))
    return lines


def _label_form(cell: Cell, name: str) -> Html:
    def verdict(text: str) -> Html:
        return h("button.button", text, type="submit", name="verdict", value=text.lower())

    return h(
        "form.row.labelling",
        h("button", type="submit", hidden=True),  # Enter presses a form's first button, which must give no verdict
        h("label.option", "Your label", h("input.input", name="name", value=name, size=10, aria_label="Label name")),
        [verdict("Yes"), verdict("No")],
        h("input.input", name="number", size=7, placeholder="a number", inputmode="decimal", aria_label="Label value"),
        verdict("Set"),
        **act("label_cell", cell),
    )

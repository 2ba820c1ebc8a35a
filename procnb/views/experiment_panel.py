"""The panel of an experiment, and what clicks in it do."""

from __future__ import annotations

import keyword
from contextlib import suppress
from typing import Any

from procnb.errors import InvalidState
from procnb.experiments import statistics
from procnb.experiments.experiment import conductor_of, log_of
from procnb.experiments.experiment_log import Cell
from procnb.experiments.results import Sheet, differences
from procnb.render import grid
from procnb.render.cell_card import cell_card
from procnb.render.history import pager
from procnb.render.markup import Html, button, cut, h, join, select
from procnb.views import actions
from procnb.views.focus import Focus, Trial
from procnb.views.frames import StoredFrame

CASES = 10


def experiment(frame: StoredFrame) -> Html:
    focus = frame.focus
    if (trial := focus.trial) is None:
        return Html()
    log, conductor = log_of(trial.experiment), conductor_of(trial.experiment)
    stops = conductor.limiter.stops if conductor and not conductor.limiter.is_quiet else None
    seen = log.version, dict(trial.choices), list(trial.marked), trial.is_picking, bool(focus.still), stops
    if trial.drawn[0] != seen:
        trial.drawn = seen, _drawn(trial, Sheet(log), bool(focus.still), stops)
    if len(trial.marked) != 1 or trial.is_picking or focus.still:
        return trial.drawn[1]
    cell = trial.marked[0]
    can_run = bool(conductor and not conductor.limiter.stops and cell not in conductor.busy)
    return join(trial.drawn[1], cell_card(log, cell, focus.folds(), trial.label_name, can_run))


def _drawn(trial: Trial, sheet: Sheet, is_still: bool, stops: int | None) -> Html:
    """`stops` is how often it was told to stop, if it is at work."""
    log, choices = sheet.log, trial.choices
    names, cases = list(log.manifest.variants), list(range(len(log.manifest.cases)))
    scorer = choices["scorer"] if choices.get("scorer") in sheet.names else next(iter(sheet.names), None)
    a, b, shown = choices.get("a", names[0]), choices.get("b", names[:2][-1]), choices.get("show", "")
    scores, verdict = sheet.scores(scorer) if scorer else None, None
    if scores and a != b:
        by_case = differences(scores, a, b)
        gaps = list(by_case.values())
        value, low, high = map(grid.number, statistics.difference(gaps, scores.is_binary))
        tally = f"better on {sum(gap > 0 for gap in gaps)}, worse on {sum(gap < 0 for gap in gaps)}"
        spread = f" (95 %: {low} to {high})" * (low != "–")
        verdict = (
            f"{b} minus {a}: {value}{spread}; {tally} of {len(gaps)}. {statistics.caution(gaps, scores.is_binary)}"
        )
        if shown in ("worse", "better"):
            cases = [case for case in cases if by_case.get(case, 0) * (1 if shown == "better" else -1) > 0]
    if shown in ("failed", "changed"):
        cases = sorted(
            {cell.case for cell, one in sheet.outcomes.items() if shown in (one.status, log.change(cell)[0])}
        )
    offset = min(int(choices.get("offset", 0)), max(0, len(cases) - 1) // CASES * CASES)
    page = cases[offset : offset + CASES]

    def choice(label: str, name: str, options: list[tuple[str, str]], chosen: str) -> Html:
        return h("label.option", label, select(label, "choose_in_grid", options, chosen, name))

    variants = [(name, cut(name, 24)) for name in names]
    filters = [
        ("", "all cases"),
        *[(one, f"B is {one}") for one in ("worse", "better") if verdict],
        ("changed", "changed rows"),
        ("failed", "failures"),
    ]
    tools = [
        scorer and choice("Score", "scorer", [(name, cut(name, 24)) for name in sheet.names], scorer),
        scorer and len(names) > 1 and [choice("A", "a", variants, a), choice("B", "b", variants, b)],
        choice("Show", "show", filters, shown),
        button("Compare two cells", "pick_cells", aria_pressed=str(trial.is_picking).lower()),
        h("span.push", pager("page_grid", offset, len(page), len(cases), CASES, "cases")),
    ]
    stop = stops is not None and button("Stop now" if stops else "Stop", "stop_experiment", kind="danger")
    table = grid.grid(sheet, page, scorer, trial.marked) if page else h("div.empty", "No case matches.")
    return join(
        h("div.bar-top", h("span.name", log.name), grid.progress(sheet), h("span.push", stop)),
        bool(stops) and h("div.notice", "It stops once the calls under way have ended."),
        not is_still and h("div.row.pad.tools", tools),
        verdict and h("div.pad", verdict, data_verdict=True),
        trial.is_picking and h("div.notice", f"Click the {'second' if trial.marked else 'first'} cell."),
        h("div.halves", h("div.cells", table), scorer and scores and grid.plot(sheet, scorer, scores)),
    )


def choose_in_grid(focus: Focus, name: str, text: str) -> None:
    assert focus.trial
    focus.trial.choices |= {"offset": "0", name: str(text)}


def page_grid(focus: Focus, offset: int, _: Any) -> None:
    choose_in_grid(focus, "offset", str(max(0, int(offset))))


def pick_cells(focus: Focus, *_: Any) -> None:
    assert focus.trial
    focus.trial.is_picking, focus.trial.marked = not focus.trial.is_picking, []


def stop_experiment(focus: Focus, *_: Any) -> None:
    assert focus.trial
    focus.trial.experiment.stop()


def open_cell(focus: Focus, place: list[Any], _: Any) -> None:
    trial, cell = focus.trial, Cell(*place)
    assert trial
    trial.marked = [*trial.marked, cell] if trial.is_picking else [cell]
    if trial.is_picking and len(trial.marked) < 2:
        return
    log, timeline, runs = log_of(trial.experiment), trial.experiment.timeline, []
    with suppress(InvalidState):  # it was read with no flow code
        runs.append(trial.experiment.run(*cell))
        focus.script.known[runs[0]] = [trial.experiment, f".run({', '.join(map(repr, cell))})"]
    outcomes = [log.outcome(one) for one in trial.marked]
    if not all(one.branch for one in outcomes):
        trial.marked, trial.is_picking = [cell], False
        vars(focus).update(vars(Focus(trial=trial, script=focus.script)))
        return
    thread, branch = timeline.thread(outcomes[-1].thread), outcomes[-1].branch
    vars(focus).update(vars(Focus(trial=trial, thread=thread, runs=runs, branch=branch, script=focus.script)))
    focus.blamed = None if trial.is_picking else trial.blamed.get(cell)
    if trial.is_picking:
        trial.is_picking = False
        actions.set_side_by_side(focus, *(actions.side_of(one.branch, timeline.thread(one.thread)) for one in outcomes))


def label_cell(focus: Focus, place: list[Any], form: dict[str, str]) -> None:
    """The form has the label's `name`, and the `verdict` of the button that was pressed, or else a `number`."""
    assert focus.trial
    name, verdict = str(form.get("name", "")).strip(), form.get("verdict")
    try:
        value = verdict == "yes" if verdict in ("yes", "no") else float(form.get("number", ""))
    except ValueError:
        raise ValueError("Click Yes or No, or type a number and click Set.") from None
    _label(focus, place, name, value)
    focus.trial.label_name = name


def remove_label(focus: Focus, argument: list[Any], _: Any) -> None:
    _label(focus, argument[:3], str(argument[3]), None)


def _label(focus: Focus, place: list[Any], name: str, value: float | None) -> None:
    assert focus.trial
    if name in ("case", "variant", "repeat", "self"):
        raise ValueError(f"A label cannot be called {name!r}. Give it another name.")
    case, variant, repeat = place
    focus.trial.experiment.label(case, variant, repeat, **{name: value})
    given = f"{name}={value!r}" if name.isidentifier() and not keyword.iskeyword(name) else f"**{ ({name: value})!r}"
    focus.script.lines.append([focus.trial.experiment, f".label({case}, {variant!r}, {repeat}, {given})"])


def rerun_cell(focus: Focus, place: list[Any], _: Any) -> None:
    trial, cell = focus.trial, Cell(*place)
    assert trial
    trial.experiment.rerun(*cell)
    trial.blamed.pop(cell, None)
    focus.script.lines.append(["await ", trial.experiment, f".rerun({', '.join(map(repr, cell))})"])
    vars(focus).update(vars(Focus(trial=trial, script=focus.script)))  # the run that it showed is no longer the row's


ACTIONS: dict[str, actions.Action] = {
    one.__name__: one
    for one in (choose_in_grid, page_grid, pick_cells, stop_experiment, open_cell, label_cell, remove_label, rerun_cell)
}

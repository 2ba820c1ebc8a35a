"""The panel of an experiment, and what clicks in it do."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from procnb.errors import InvalidState
from procnb.experiments import statistics
from procnb.experiments.experiment import is_running, log_of
from procnb.experiments.experiment_log import Cell
from procnb.experiments.results import differences
from procnb.render import grid
from procnb.render.history import pager
from procnb.render.markup import Html, button, cut, h, join, select
from procnb.views import actions
from procnb.views.focus import Focus, Trial
from procnb.views.frames import StoredFrame

CASES = 10


def experiment(frame: StoredFrame) -> Html:
    if (trial := frame.focus.trial) is None:
        return Html()
    log = log_of(trial.experiment)
    seen = log.version, dict(trial.choices), list(trial.marked), trial.is_picking, bool(frame.focus.still)
    if trial.drawn[0] != seen:
        trial.drawn = seen, _drawn(trial, bool(frame.focus.still))
    return trial.drawn[1]


def _drawn(trial: Trial, is_still: bool) -> Html:
    log, choices = log_of(trial.experiment), trial.choices
    names, cases = list(log.manifest.variants), list(range(len(log.manifest.cases)))
    scorer = choices.get("scorer") or next(iter(log.manifest.scorers), None)
    a, b, shown = choices.get("a", names[0]), choices.get("b", names[:2][-1]), choices.get("show", "")
    scores, verdict = statistics.scores_of(log, scorer) if scorer else None, None
    if scores and a != b:
        gaps = differences(scores, a, b)
        value, low, high = map(grid.number, statistics.difference(list(gaps.values()), scores.is_bool, scores.repeats))
        tally = f"better on {sum(gap > 0 for gap in gaps.values())}, worse on {sum(gap < 0 for gap in gaps.values())}"
        spread = f" (95 %: {low} to {high})" * (low != "–")
        verdict = f"{b} minus {a}: {value}{spread}; {tally} of {len(gaps)}. {statistics.caution(len(gaps))}"
        if shown in ("worse", "better"):
            cases = [case for case in cases if gaps.get(case, 0) * (1 if shown == "better" else -1) > 0]
    if shown == "failed":
        cases = sorted({cell.case for cell in log.manifest.cells() if log.outcome(cell).status == "failed"})
    offset = min(int(choices.get("offset", 0)), max(0, len(cases) - 1) // CASES * CASES)
    page = cases[offset : offset + CASES]

    def choice(label: str, name: str, options: list[tuple[str, str]], chosen: str) -> Html:
        return h("label.option", label, select(label, "choose_in_grid", options, chosen, name))

    variants = [(name, cut(name, 24)) for name in names]
    filters = [
        ("", "all cases"),
        *[(one, f"B is {one}") for one in ("worse", "better") if verdict],
        ("failed", "failures"),
    ]
    tools = [
        scorer and choice("Scorer", "scorer", [(name, cut(name, 24)) for name in log.manifest.scorers], scorer),
        scorer and len(names) > 1 and [choice("A", "a", variants, a), choice("B", "b", variants, b)],
        choice("Show", "show", filters, shown),
        button("Compare two cells", "pick_cells", aria_pressed=str(trial.is_picking).lower()),
        h("span.push", pager("page_grid", offset, len(page), len(cases), CASES, "cases")),
    ]
    stop = is_running(trial.experiment) and button("Stop", "stop_experiment", kind="danger")
    table = grid.grid(log, page, scorer, trial.marked) if page else h("div.empty", "No case matches.")
    return join(
        h("div.bar-top", h("span.name", log.name), grid.progress(log), h("span.push", stop)),
        not is_still and h("div.row.pad.tools", tools),
        verdict and h("div.pad", verdict, data_verdict=True),
        trial.is_picking and h("div.notice", f"Click the {'second' if trial.marked else 'first'} cell."),
        h("div.halves", h("div.cells", table), scorer and scores and grid.plot(log, scorer, scores)),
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
    thread, branch = timeline.thread(outcomes[-1].thread), outcomes[-1].branch
    vars(focus).update(vars(Focus(trial=trial, thread=thread, runs=runs, branch=branch, script=focus.script)))
    if trial.is_picking:
        trial.is_picking = False
        actions.set_side_by_side(focus, *(actions.side_of(one.branch, timeline.thread(one.thread)) for one in outcomes))


ACTIONS: dict[str, actions.Action] = {
    one.__name__: one for one in (choose_in_grid, page_grid, pick_cells, stop_experiment, open_cell)
}

"""The panel of a verdict, the form that starts one for a cell of the grid, and what clicks in them do."""

from __future__ import annotations

from typing import Any

from procnb.experiments.blame import wording
from procnb.experiments.blame.blaming import inquiry_of, tallies
from procnb.experiments.blame.forking import Fork
from procnb.experiments.blame.inquiry import Inquiry
from procnb.experiments.experiment import conductor_of, log_of
from procnb.experiments.experiment_log import Cell
from procnb.experiments.results import Sheet
from procnb.inspect.records import call_from
from procnb.inspect.turns import turn_of
from procnb.render import chances
from procnb.render.call_rows import CallLine, described, in_brief
from procnb.render.grid import words_of
from procnb.render.markup import Html, act, badge, button, counted, cut, h, join, problem
from procnb.runtime.run import Run
from procnb.values import MISSING
from procnb.views import actions
from procnb.views.focus import Blamed, Focus, Trial
from procnb.views.frames import StoredFrame
from procnb.views.script import Code

_TONES = {"running": "running", "found": "done", "passes": "done"}


def blame(frame: StoredFrame) -> Html:
    focus = frame.focus
    form = _form(focus.trial) if focus.trial and not focus.still else None
    return join(form, focus.blamed and _verdict(focus, focus.blamed))


def _verdict(focus: Focus, blamed: Blamed) -> Html:
    verdict, inquiry = blamed.verdict, inquiry_of(blamed.verdict)
    outcome, stops, between = inquiry.outcome, inquiry.limiter.stops, wording.range_of(inquiry)
    is_running, (finding, *more) = outcome == "running", wording.sentences(inquiry)
    place = between[0] if blamed.place is None and between and outcome == "found" else blamed.place
    tools = [
        not is_running and verdict.good and button("Compare with a good fork", "compare_blamed", kind="primary"),
        is_running and button("Stop now" if stops else "Stop", "stop_blame", kind="danger"),
    ]
    return join(
        h(
            "div.bar-top",
            h("span.name", f"Blame: {inquiry.subject.ending.name}"),
            badge("failed", "stopped") if inquiry.error else badge(_TONES.get(outcome, "idle"), outcome),
            is_running and h("progress", value=len(inquiry.forks), max=inquiry.plan.max_forks, aria_label="Forks"),
            h("span.hint", f"{counted(len(inquiry.forks), 'fork')}, {inquiry.spending}"),
            h("span.row.push", tools),
        ),
        problem(str(inquiry.error)) if inquiry.error else h("div.finding", h("b", finding), h("div", " ".join(more))),
        [h("div.notice", text) for text in wording.cautions(inquiry)],
        (is_running or bool(inquiry.forks)) and chances.chart(_columns(inquiry), place),
        place is not None and _at(inquiry, place, focus.run),
    )


def _columns(inquiry: Inquiry) -> list[chances.Column]:
    found, (first, last) = {one.place: one for one in tallies(inquiry)}, wording.range_of(inquiry) or (0, -1)
    tone = "failed" if inquiry.outcome == "found" else "paused"
    kinds = [*((call.kind, call.name) for call in inquiry.subject.calls), ("end", "")]
    return [
        chances.Column(at, kind, name, found.get(at), tone if first <= at <= last else None)
        for at, (kind, name) in enumerate(kinds)
    ]


def _at(inquiry: Inquiry, place: int, shown: Run | None) -> Html:
    """The run's call at a place, and the forks that made it afresh."""
    subject, rows = inquiry.subject, []
    if place < len(subject.calls):
        rows.append(h("div.knot", described(CallLine(turn_of(call_from(subject.records[place])), place))))
    forks = [(at, fork) for at, fork in enumerate(inquiry.forks) if fork.place == place]
    if place == len(subject.calls):
        words = "These forks kept every call, to check that the run repeats."
    elif forks:
        words = "These forks made that call afresh."
    elif subject.calls[place].kind == "tool":
        words = "No fork begins at a tool call, since it gets its recorded result."
    else:
        words = "No fork was made here."
    rows.append(h("div.hint", words))
    for at, fork in forks:
        mark = badge("done", "passed") if fork.has_passed else badge("failed", "failed")
        text, chosen = _told(fork), fork.run is shown and "true"
        said = h("span.words", text, title=text)
        rows.append(h("button.knot", mark, said, type="button", aria_current=chosen, **act("open_fork", at)))
    return h("div.at-place", rows, role="region", aria_label="The chosen place")


def _told(fork: Fork) -> str:
    """What its first fresh call gave, and how it ended."""
    error = fork.run.error
    ending = str(error) if error else "no result" if fork.result is MISSING else f"result: {words_of(fork.result)}"
    began = f"{cut(in_brief(turn_of(call_from(fork.first)))[1], 90)} … " if fork.first else ""
    return began + cut(ending, 200)


def _form(trial: Trial) -> Html | None:
    """For a row that has failed, or that a score of yes and no has marked no."""
    if len(trial.marked) != 1 or trial.is_picking or not (conductor := conductor_of(trial.experiment)):
        return None
    log, cell = log_of(trial.experiment), trial.marked[0]
    marks = [pair for one in log.judgements(cell).values() for pair in one.marks.items()]
    names = [name for name, mark in marks if mark.is_bool and not mark.value]
    if (outcome := log.outcome(cell)).status == "failed" and outcome.is_final:
        names = list(dict.fromkeys([*Sheet(log).scorer_of, *conductor.design.scorers]))
    if not names or (cell in trial.blamed and trial.blamed[cell].verdict.outcome == "running"):
        return None
    last = inquiry_of(trial.blamed[cell].verdict).plan if cell in trial.blamed else None
    limit, live = (last.max_cost, ", ".join(sorted(last.live))) if last else (conductor.design.max_cost, "")
    chosen = last and last.row and last.row.score
    scores = [h("option", name, value=name, selected=name == chosen) for name in names]
    return h(
        "form.row.blaming",
        h("label.option", "Score", h("select.input", scores, name="score")),
        h("label.option", "Tools that may run", h("input.input", name="live", value=live, placeholder="none")),
        h("label.option", "Most dollars", h("input.input", name="max_cost", value=limit, placeholder="no limit")),
        h("button.button", "Blame", type="submit", title="Fork this row up to 60 times, to find the call at fault"),
        data_key=repr(tuple(cell)),
        **act("blame_cell", cell),
    )


def blame_cell(focus: Focus, place: list[Any], form: dict[str, str]) -> None:
    trial, cell, options = focus.trial, Cell(*place), dict[str, Any]()
    assert trial
    if live := str(form.get("live", "")).replace(",", " ").split():
        options["live"] = live
    if limit := str(form.get("max_cost", "")).strip():
        try:
            options["max_cost"] = float(limit.removeprefix("$"))
        except ValueError:
            raise ValueError(f"Give the most dollars as a number, such as 0.5; not {limit!r}.") from None
    given = cell.case, cell.variant, str(form["score"])
    options |= {"repeat": cell.repeat} if cell.repeat else {}
    verdict = trial.experiment.blame(*given, **options, progress=False)
    focus.blamed = trial.blamed[cell] = Blamed(verdict)
    written = ", ".join([*map(repr, given), *(f"{name}={value!r}" for name, value in options.items())])
    focus.script.bind(verdict, "verdict", ["await ", trial.experiment, f".blame({written})"])


def choose_place(focus: Focus, place: int, _: Any) -> None:
    assert focus.blamed
    if place in range(len(inquiry_of(focus.blamed.verdict).subject.calls) + 1):
        focus.blamed.place = place


def open_fork(focus: Focus, at: int, _: Any) -> None:
    assert focus.blamed
    verdict = focus.blamed.verdict
    _look_at(focus, verdict.forks()[at], [verdict, f".forks()[{at}]"])


def compare_blamed(focus: Focus, *_: Any) -> None:
    assert focus.blamed
    verdict, inquiry = focus.blamed.verdict, inquiry_of(focus.blamed.verdict)
    if good := verdict.good:
        place = next(fork.place for fork in inquiry.forks if fork.run is good)
        call = verdict.call or next(iter(inquiry.subject.calls[place:]), None)
        _look_at(focus, verdict.run, [verdict, ".run"])
        sides = [actions.side_of(run, run.thread) for run in (verdict.run, good)]
        actions.set_side_by_side(focus, *sides, at=call.id if call else None)


def stop_blame(focus: Focus, *_: Any) -> None:
    assert focus.blamed
    focus.blamed.verdict.stop()


def _look_at(focus: Focus, run: Run, code: Code) -> None:
    focus.script.known.setdefault(run, code)
    kept = {name: getattr(focus, name) for name in ("trial", "blamed", "script")}
    vars(focus).update(vars(Focus(thread=run.thread, runs=[run], branch=run.branch, **kept)))


ACTIONS: dict[str, actions.Action] = {
    one.__name__: one for one in (blame_cell, choose_place, open_fork, compare_blamed, stop_blame)
}

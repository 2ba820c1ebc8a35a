"""An experiment: its progress, a grid of cases by variants, and a plot of score against cost."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from procnb.experiments import statistics
from procnb.experiments.experiment_log import Cell, Outcome
from procnb.experiments.results import Scores, Sheet, error_of
from procnb.experiments.scoring import Mark
from procnb.render.markup import GLYPHS, Html, act, badge, cut, h, join
from procnb.render.values import summary
from procnb.runtime.calls.usage import dollars
from procnb.values import Tree

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _TOP = 380, 220, 46, 38, 12  # pixels
CHANGES = {"new": "new", "changed": "changed", "same": "the same", "trusted": "not run again"}
_COLOURS = ("#3f7fd9", "#c9722b", "#1f9a94", "#b0559f", "#7a68d6", "#77932c")


def number(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def mark_text(mark: Mark) -> str:
    if mark.value is None:
        return "n/a"
    return ("yes" if mark.value else "no") if mark.is_bool else number(mark.value)


def progress(sheet: Sheet) -> Html:
    counts = Counter(outcome.status for outcome in sheet.outcomes.values())
    total = sum(counts.values())
    done = total - counts["pending"] - counts["running"] - counts["paused"]
    others = [
        badge(status, f"{n:,} {status}") for status, n in counts.items() if status not in ("completed", "pending")
    ]
    changes = Counter(sheet.log.change(cell)[0] for cell in sheet.outcomes)
    words = ", ".join(f"{changes[one]:,} {text}" for one, text in CHANGES.items() if changes[one])
    bar = h("progress", value=done, max=total, aria_label="Progress")
    counted = h("span.hint", f"{done:,} of {total:,} rows", data_progress=True)
    return join(bar, counted, words and h("span.hint", f"({words})", data_changes=True), others)


def grid(sheet: Sheet, cases: Sequence[int], name: str | None, marked: Sequence[Cell]) -> Html:
    """`name` is that of the score to show."""
    manifest = sheet.manifest
    head = h("tr", h("th.v", "#"), h("th.named", "Input"), [h("th", one, title=one) for one in manifest.variants])
    is_all_new = {sheet.log.change(cell)[0] for cell in sheet.outcomes} <= {"new", None}
    rows = []
    for case in cases:
        given = manifest.values[case]["input"]
        words, cells = words_of(given), []
        for variant in manifest.variants:
            own = [Cell(case, variant, at) for at in range(manifest.repeats)]
            cells.append(h("td", h("div.chips", [_chip(sheet, one, name, one in marked, is_all_new) for one in own])))
        rows.append(h("tr", h("td.v", case), h("td", words, title=words), cells, data_case=case, data_key=case))
    return h("table.history.grid", h("thead", head), h("tbody", rows), aria_label="Cases by variants")


def words_of(tree: Tree) -> str:
    """A conversation reads as its messages."""
    if type(tree) is list and tree and all(isinstance(one, str) for one in tree):
        return cut(" · ".join(tree[:20]), 300)
    return cut(tree, 300) if isinstance(tree, str) else summary(tree)


def _chip(sheet: Sheet, cell: Cell, name: str | None, is_marked: bool, is_all_new: bool) -> Html:
    outcome, mark = sheet.outcomes[cell], sheet.marks[cell].get(name or "")
    judgement = sheet.judgements[cell].get(sheet.scorer_of.get(name or "", ""))
    tone, text = outcome.status, f"{GLYPHS.get(outcome.status, '○')} {outcome.status}"
    result = words_of(outcome.result) if outcome.status == "completed" else ""
    if judgement and judgement.error:
        tone, text = "retrying", "⚠ scorer"
    elif mark and mark.value is not None:
        tone, text = ("done" if mark.value else "failed") if mark.is_bool else "running", mark_text(mark)
    elif name and outcome.has_result and (judgement or name not in sheet.scorer_of):
        tone, text = "idle", "n/a" if judgement else "no label"
    change, difference = sheet.log.change(cell)
    tips = [difference, mark and mark.reason, error_of(sheet.log, cell) or result]
    return h(
        "button.chip",
        h("b", text),
        (change == "changed" or (change == "new" and not is_all_new)) and h("span.stamp", change),
        bool(sheet.log.labels(cell)) and h("span.stamp", "✎", title="It has a label"),
        sheet.manifest.repeats == 1 and h("span.words", result),
        type="button",
        title=cut("\n".join(filter(None, tips)), 500),
        aria_label=f"Case {cell.case}, {cell.variant}, repeat {cell.repeat}: {text}",
        aria_current=is_marked and "true",
        data_tone=tone,
        data_change=change,
        disabled=not (outcome.branch or outcome.error),
        **act("open_cell", cell),
    )


def plot(sheet: Sheet, scorer: str, scores: Scores) -> Html:
    """Against seconds, if the cost is unknown or nothing."""
    ran = {name: list[Outcome]() for name in sheet.manifest.variants}
    for cell, outcome in sheet.outcomes.items():
        ran[cell.variant] += [outcome] * (outcome.seconds is not None)
    costs = [one.cost for outcomes in ran.values() for one in outcomes]
    by_cost = None not in costs and any(costs)
    points = {
        name: (
            fmean(getattr(one, "cost" if by_cost else "seconds") for one in ran[name]),
            statistics.mean(list(values.values()), scores.is_binary),
        )
        for name, values in scores.by_variant.items()
        if values and ran[name]
    }
    if not points:
        return Html()
    heights = [value for _, estimate in points.values() for value in estimate if not math.isnan(value)]
    low, high = (0.0, 1.0) if scores.is_binary else (min(heights), max(heights))
    return _drawn(points, scorer, by_cost, low - (low == high), high + (low == high))


def _drawn(
    points: dict[str, tuple[float, statistics.Estimate]], scorer: str, by_cost: bool, low: float, high: float
) -> Html:
    most, floor = 1.25 * max(x for x, _ in points.values()) or 1.0, _HEIGHT - _BOTTOM

    def x_of(value: float) -> float:
        return round(_LEFT + value / most * (_WIDTH - _LEFT - 30), 1)

    def y_of(value: float) -> float:
        return round(floor - (value - low) / (high - low) * (floor - _TOP), 1)

    def amount(value: float) -> str:
        return dollars(value) if by_cost else f"{value:.2g} s"

    parts, legend = [h("path.axis", d=f"M{_LEFT},{_TOP}V{floor}H{_WIDTH - 10}")], []
    for share in (0, 0.5, 1):
        value = low + share * (high - low)
        parts.append(h("text", number(value), x=_LEFT - 6, y=y_of(value) + 4, text_anchor="end"))
        parts.append(h("text", amount(share * most), x=x_of(share * most), y=floor + 15, text_anchor="middle"))
    title = f"{cut(scorer, 20)} against {'cost' if by_cost else 'seconds'} for each row"
    parts.append(h("text", title, x=(_WIDTH + _LEFT) / 2, y=_HEIGHT - 5, text_anchor="middle"))
    for i, (name, (x, (value, least, greatest))) in enumerate(points.items()):
        colour, spread = (
            _COLOURS[i % len(_COLOURS)],
            "" if math.isnan(least) else f" ({number(least)} to {number(greatest)})",
        )
        if spread:
            parts.append(h("path", d=f"M{x_of(x)},{y_of(least)}V{y_of(greatest)}", stroke=colour, stroke_width=2))
        parts.append(h("circle", h("title", name), cx=x_of(x), cy=y_of(value), r=5, fill=colour, data_variant=name))
        dot = h("span", "● ", style=f"color:{colour}")
        legend.append(
            h("div", dot, h("b", cut(name, 30)), f" {number(value)}", h("span.hint", f"{spread}, {amount(x)}"))
        )
    return h("div.plot", h("svg", parts, width=_WIDTH, height=_HEIGHT, role="img", aria_label=title), legend)

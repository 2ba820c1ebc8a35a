"""An experiment: its progress, a grid of cases by variants, and a plot of score against cost."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from procnb.experiments import statistics
from procnb.experiments.experiment_log import Cell, Log
from procnb.experiments.results import error_of
from procnb.render.markup import GLYPHS, Html, act, badge, cut, h, join
from procnb.render.values import summary
from procnb.runtime.calls.usage import dollars

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _TOP = 380, 220, 46, 38, 12  # pixels
_COLOURS = ("#3f7fd9", "#c9722b", "#1f9a94", "#b0559f", "#7a68d6", "#77932c")


def number(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def progress(log: Log) -> Html:
    counts = Counter(log.outcome(cell).status for cell in log.manifest.cells())
    total = sum(counts.values())
    done = total - counts["pending"] - counts["running"] - counts["paused"]
    others = [
        badge(status, f"{n:,} {status}") for status, n in counts.items() if status not in ("completed", "pending")
    ]
    bar = h("progress", value=done, max=total, aria_label="Progress")
    return join(bar, h("span.hint", f"{done:,} of {total:,} rows", data_progress=True), others)


def grid(log: Log, cases: Sequence[int], scorer: str | None, marked: Sequence[Cell]) -> Html:
    manifest = log.manifest
    head = h("tr", h("th.v", "#"), h("th.named", "Input"), [h("th", name, title=name) for name in manifest.variants])
    rows = []
    for case in cases:
        given = manifest.values[case]["input"]
        words = cut(given, 300) if isinstance(given, str) else summary(given)
        cells = [
            h(
                "td",
                h("div.chips", [_chip(log, Cell(case, name, at), scorer, marked) for at in range(manifest.repeats)]),
            )
            for name in manifest.variants
        ]
        rows.append(h("tr", h("td.v", case), h("td", words, title=words), cells, data_case=case, data_key=case))
    return h("table.history.grid", h("thead", head), h("tbody", rows), aria_label="Cases by variants")


def _chip(log: Log, cell: Cell, scorer: str | None, marked: Sequence[Cell]) -> Html:
    outcome, score, error = log.outcome(cell), log.scores(cell).get(scorer or ""), error_of(log, cell)
    tone, text = outcome.status, f"{GLYPHS.get(outcome.status, '○')} {outcome.status}"
    result = summary(outcome.result) if outcome.status == "completed" else ""
    if score and score.value is None:
        tone, text = "retrying", "⚠ scorer"
    elif score and score.value is not None:
        tone = ("done" if score.value else "failed") if score.is_bool else "running"
        text = ("yes" if score.value else "no") if score.is_bool else number(score.value)
    return h(
        "button.chip",
        h("b", text),
        log.manifest.repeats == 1 and h("span.words", result),
        type="button",
        title=cut(error or result, 500),
        aria_label=f"Case {cell.case}, {cell.variant}, repeat {cell.repeat}: {text}",
        aria_current=cell in marked and "true",
        data_tone=tone,
        disabled=not outcome.branch,
        **act("open_cell", cell),
    )


def plot(log: Log, scorer: str, scores: statistics.Scores) -> Html:
    """Against seconds, if the cost is unknown or nothing."""
    ran = {name: list[Cell]() for name in log.manifest.variants}
    for cell in log.manifest.cells():
        ran[cell.variant] += [cell] * (log.outcome(cell).seconds is not None)
    costs = [log.outcome(cell).cost for cells in ran.values() for cell in cells]
    by_cost = None not in costs and any(costs)
    points = {
        name: (
            fmean(getattr(log.outcome(cell), "cost" if by_cost else "seconds") for cell in ran[name]),
            statistics.mean(list(values.values()), scores.is_bool, scores.repeats),
        )
        for name, values in scores.by_variant.items()
        if values and ran[name]
    }
    if not points:
        return Html()
    heights = [value for _, estimate in points.values() for value in estimate if not math.isnan(value)]
    low, high = (0.0, 1.0) if scores.is_bool else (min(heights), max(heights))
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

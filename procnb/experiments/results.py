"""An experiment as DataFrames."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from procnb.experiments import statistics
from procnb.experiments.experiment_log import COLUMNS, MEASURES, Cell, Log
from procnb.experiments.scoring import Mark
from procnb.values import thaw

if TYPE_CHECKING:
    import pandas as pd


class Scores(NamedTuple):
    """Of one name. A case counts for a variant once all of its repeats have ended, and some have this score."""

    by_variant: dict[str, dict[int, float]]
    is_binary: bool
    skipped: Counter[str]  # by variant, the rows to which it does not apply


class Sheet:
    """Every row's scores and labels, read at one moment."""

    def __init__(self, log: Log) -> None:
        self.log, self.manifest = log, log.manifest
        self.outcomes = {cell: log.outcome(cell) for cell in self.manifest.cells()}
        self.judgements = {cell: log.judgements(cell) for cell in self.outcomes}
        self.marks = {cell: marks_at(log, cell) for cell in self.outcomes}
        given: dict[str, dict[str, None]] = {scorer: {} for scorer in self.manifest.scorers}
        for judgements in self.judgements.values():
            for scorer, one in judgements.items():
                given[scorer] |= dict.fromkeys(one.marks)
        # A scorer that gives a dict may give None for some rows, and that makes no score of its own name.
        valued = {name for marks in self.marks.values() for name, mark in marks.items() if mark.value is not None}
        self.scorer_of = {
            name: scorer
            for scorer, names in given.items()
            for name in [one for one in names if one != scorer or one in valued] or [scorer]
        }
        self.names = list(dict.fromkeys([*self.scorer_of, *log.label_names]))

    def scores(self, name: str) -> Scores:
        """A row whose run or scorer failed gets the worst score: zero, or the lowest of all if that is lower."""
        scorer, skipped = self.scorer_of.get(name), Counter[str]()
        values = {cell: mark.value for cell, marks in self.marks.items() if (mark := marks.get(name))}
        known = [value for value in values.values() if value is not None]
        seen: dict[tuple[str, int], list[float | None]] = {}
        worst = min([0.0, *known])
        for cell, outcome in self.outcomes.items():
            judgement = self.judgements[cell].get(scorer or "")
            if judgement and judgement.is_cut:
                continue
            if scorer and (outcome.status in ("failed", "stopped") or (judgement and judgement.error)):
                seen.setdefault((cell.variant, cell.case), []).append(worst)
            elif judgement or not scorer:
                seen.setdefault((cell.variant, cell.case), []).append(values.get(cell))
                skipped[cell.variant] += values.get(cell) is None
        found: dict[str, dict[int, float]] = {variant: {} for variant in self.manifest.variants}
        for (variant, case), repeats in seen.items():
            if len(repeats) == self.manifest.repeats and (given := [one for one in repeats if one is not None]):
                found[variant][case] = fmean(given)
        return Scores(found, set(known) <= {0, 1}, skipped)


def marks_at(log: Log, cell: Cell) -> dict[str, Mark]:
    """The row's scores, and then its labels."""
    return {name: mark for one in log.judgements(cell).values() for name, mark in one.marks.items()} | log.labels(cell)


def error_of(log: Log, cell: Cell) -> str | None:
    errors = [f"Scorer {name!r}: {one.error}" for name, one in log.judgements(cell).items() if one.error]
    return log.outcome(cell).error or "\n".join(errors) or None


def _total(costs: Iterable[float | None]) -> float | None:
    listed = list(costs)
    return None if None in listed else math.fsum(filter(None, listed))


def table(sheet: Sheet) -> pd.DataFrame:
    import pandas as pd

    log, cells, outcomes = sheet.log, list(sheet.outcomes), list(sheet.outcomes.values())

    def column(values: Iterable[Any], dtype: Any = object) -> pd.Series:
        return pd.Series(list(values), dtype=dtype)

    first = {"case": column((cell.case for cell in cells), "int64"), "variant": column(cell.variant for cell in cells)}
    first["repeat"] = column((cell.repeat for cell in cells), "int64")
    rest = {"status": column(one.status for one in outcomes), "result": column(thaw(one.result) for one in outcomes)}
    rest["error"] = column(error_of(log, cell) for cell in cells)
    for name in sheet.names:
        marks = [sheet.marks[cell].get(name) or Mark(None) for cell in cells]
        rest[name] = column((mark.value for mark in marks), "float64")
        if any(mark.reason is not None for mark in marks):
            rest[_free(f"{name}_reason", {*sheet.names, *rest})] = column(mark.reason for mark in marks)
    rest |= {name: column((getattr(one, name) for one in outcomes), "float64") for name in MEASURES}
    judges = (_total(one.cost for one in sheet.judgements[cell].values()) for cell in cells)
    rest["judge_cost"] = column(judges, "float64")
    if sheet.manifest.has_user:
        rest["user_cost"] = column((one.user_cost for one in outcomes), "float64")
    changes = [log.change(cell) for cell in cells]
    for at, name in enumerate(("change", "first_difference")):
        rest[_free(name, rest)] = column(change[at] for change in changes)
    cases, own = [sheet.manifest.case(at) for at in range(len(sheet.manifest.cases))], dict[Any, Any]()
    for key in dict.fromkeys(key for case in cases for key in case):
        values = column(cases[cell.case].get(key) for cell in cells)
        is_taken = key in rest or key in COLUMNS
        own[_free(f"case_{key}", {*rest, *cases[0]}) if is_taken else key] = values.infer_objects()
    return pd.DataFrame(first | own | rest)


def _free(name: str, taken: Iterable[Any]) -> str:
    return _free(f"{name}_", taken) if name in taken else name


def summary(sheet: Sheet) -> pd.DataFrame:
    import pandas as pd

    rows: dict[str, dict[str, Any]] = {variant: {} for variant in sheet.manifest.variants}
    notes: dict[str, dict[str, list[str]]] = {variant: {} for variant in rows}
    for name in sheet.names:
        scores = sheet.scores(name)
        for variant, by_case in scores.by_variant.items():
            values = list(by_case.values())
            found = statistics.mean(values, scores.is_binary)
            rows[variant] |= {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}
            if scores.skipped.total():
                rows[variant][f"{name}_skipped"] = scores.skipped[variant]
            why = "does not apply to" if name in sheet.scorer_of else "is not given for"
            skips = scores.skipped[variant] and f"It {why} {scores.skipped[variant]:,} row(s), which are left out."
            for note in filter(None, (statistics.caution(values, scores.is_binary), skips)):
                notes[variant].setdefault(str(note), []).append(name)
    for variant, row in rows.items():
        own = {cell: one for cell, one in sheet.outcomes.items() if cell.variant == variant}
        ran = [one for one in own.values() if one.seconds is not None]
        judgements = [list(sheet.judgements[cell].values()) for cell in own]
        failures = sum(one.status in ("failed", "stopped") for one in own.values())
        unfinished = len(own) - failures - sum(one.has_result for one in own.values())
        words = [
            note if names == sheet.names else f"{', '.join(names)}: {note}" for note, names in notes[variant].items()
        ]
        words += [f"{unfinished:,} unfinished row(s) are left out."] * bool(unfinished)
        row |= {"rows": len(own), "failures": failures, "unfinished": unfinished}
        row["scorer_errors"] = sum(any(one.error for one in each) for each in judgements)
        row["seconds"] = fmean(one.seconds or 0 for one in ran) if ran else math.nan
        costs = {"cost": [one.cost for one in ran], "judge_cost": [one.cost for each in judgements for one in each]}
        costs |= {"user_cost": [one.user_cost for one in ran]} if sheet.manifest.has_user else {}
        row |= {name: math.nan if (total := _total(each)) is None else total for name, each in costs.items()}
        row["note"] = " ".join(words)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("variant")


def differences(scores: Scores, a: str, b: str) -> dict[int, float]:
    """b minus a, for each case that has the score in both."""
    ours, theirs = scores.by_variant[a], scores.by_variant[b]
    return {
        case: 0.0 if math.isclose(ours[case], theirs[case]) else theirs[case] - ours[case]
        for case in ours
        if case in theirs
    }


def comparison(sheet: Sheet, a: str, b: str) -> pd.DataFrame:
    import pandas as pd

    rows = []
    for name in sheet.names:
        scores = sheet.scores(name)
        gaps = list(differences(scores, a, b).values())
        counts = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps), gaps.count(0), len(gaps)
        note, left_out = statistics.caution(gaps, scores.is_binary), len(sheet.manifest.cases) - len(gaps)
        if left_out:
            why = "that lack this score in one variant or both" if scores.skipped.total() else "that are unfinished"
            note += f" {left_out:,} case(s) {why} are left out."
        rows.append((*statistics.difference(gaps, scores.is_binary), *counts, note.strip()))
    columns = ["difference", "low", "high", "wins", "losses", "ties", "cases", "note"]
    return pd.DataFrame(rows, columns=columns, index=pd.Index(sheet.names, name="scorer"))

"""An experiment as DataFrames."""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING, Any

from procnb.experiments import statistics
from procnb.experiments.experiment_log import COLUMNS, MEASURES, Cell, Log
from procnb.values import thaw

if TYPE_CHECKING:
    import pandas as pd


def error_of(log: Log, cell: Cell) -> str | None:
    errors = [f"Scorer {name!r}: {score.error}" for name, score in log.scores(cell).items() if score.error]
    return log.outcome(cell).error or "\n".join(errors) or None


def table(log: Log) -> pd.DataFrame:
    import pandas as pd

    scorers, rows = list(log.manifest.scorers), []
    for cell in log.manifest.cells():
        outcome, scores = log.outcome(cell), log.scores(cell)
        judges = [score.cost for score in scores.values()]
        values = [scores[name].value if name in scores else None for name in scorers]
        measures = [*(getattr(outcome, name) for name in MEASURES), None if None in judges else sum(judges)]  # type: ignore[arg-type]
        rows.append((*cell, outcome.status, thaw(outcome.result), error_of(log, cell), *values, *measures))
    frame = pd.DataFrame(rows, columns=[*COLUMNS[:6], *scorers, *COLUMNS[6:]], dtype=object)
    return frame.astype({"case": "int64", "repeat": "int64"} | dict.fromkeys((*scorers, *COLUMNS[6:]), "float64"))


def summary(log: Log) -> pd.DataFrame:
    import pandas as pd

    rows: dict[str, dict[str, Any]] = {name: {} for name in log.manifest.variants}
    fewest = dict.fromkeys(rows, len(log.manifest.cases))
    for scorer in log.manifest.scorers:
        scores = statistics.scores_of(log, scorer)
        for name, values in scores.by_variant.items():
            found = statistics.mean(list(values.values()), scores.is_bool, scores.repeats)
            rows[name] |= {scorer: found.value, f"{scorer}_low": found.low, f"{scorer}_high": found.high}
            fewest[name] = min(fewest[name], len(values))
    whole = table(log)
    for name in rows:
        own = whole[whole.variant == name]
        counts, ran = Counter(own.status), own[own.seconds.notna()]
        failures = counts["failed"] + counts["stopped"]
        unfinished = len(own) - failures - counts["completed"] - counts["idle"]
        notes = [
            statistics.caution(fewest[name]) if log.manifest.scorers else "",
            f"{unfinished:,} unfinished row(s) are left out." if unfinished else "",
        ]
        rows[name] |= {"rows": len(own), "failures": failures, "unfinished": unfinished}
        rows[name] |= {"scorer_errors": int((own.status.isin(["completed", "idle"]) & own.error.notna()).sum())}
        rows[name] |= {"seconds": ran.seconds.mean(), "cost": ran.cost.sum(skipna=False)}
        rows[name] |= {"judge_cost": own.judge_cost.sum(skipna=False), "note": " ".join(filter(None, notes))}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("variant")


def differences(scores: statistics.Scores, a: str, b: str) -> dict[int, float]:
    """b minus a, for each case that both have ended."""
    ours, theirs = scores.by_variant[a], scores.by_variant[b]
    return {
        case: 0.0 if math.isclose(ours[case], theirs[case]) else theirs[case] - ours[case]
        for case in ours
        if case in theirs
    }


def comparison(log: Log, a: str, b: str) -> pd.DataFrame:
    import pandas as pd

    rows = []
    for scorer in log.manifest.scorers:
        scores = statistics.scores_of(log, scorer)
        gaps = list(differences(scores, a, b).values())
        counts = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps), gaps.count(0), len(gaps)
        left_out = len(log.manifest.cases) - len(gaps)
        notes = statistics.caution(len(gaps)), f"{left_out:,} unfinished case(s) are left out." if left_out else ""
        rows.append((*statistics.difference(gaps, scores.is_bool, scores.repeats), *counts, " ".join(notes).strip()))
    columns = ["difference", "low", "high", "wins", "losses", "ties", "cases", "note"]
    return pd.DataFrame(rows, columns=columns, index=pd.Index(list(log.manifest.scorers), name="scorer"))

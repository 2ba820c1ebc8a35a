"""Rows and differences as DataFrames."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from procnb.timeline.stores.base import LIGHT, Row
from procnb.values import MISSING, Tree, differences, thaw

if TYPE_CHECKING:
    import pandas as pd

_HISTORY = ["id", "parent_id", "branch", "version", "created_at", "reason", "step", "status", "duration_ms", "changed"]


def history(rows: Sequence[Row]) -> pd.DataFrame:
    import pandas as pd

    # As objects, so that a missing step or parent stays None.
    frame = pd.DataFrame([row[: len(LIGHT)] for row in rows], columns=list(LIGHT), dtype=object)
    times = [int(row.created_at) * 10**6 + round(row.created_at % 1 * 1e6) for row in rows]  # as datetime rounds
    frame["created_at"] = pd.to_datetime(times, unit="us", utc=True)
    frame["changed"] = pd.Series(json.loads(f"[{','.join(row.changed for row in rows)}]"), dtype=object)
    return frame[_HISTORY].astype({"version": "int64", "duration_ms": "float64"})


def diff(before: Tree, after: Tree) -> pd.DataFrame:
    import pandas as pd

    found = [
        (path, change, None if old is MISSING else thaw(old), None if new is MISSING else thaw(new))
        for path, change, old, new in differences(before, after)
    ]
    return pd.DataFrame(found, columns=["path", "change", "before", "after"], dtype=object)

"""Where two tables or arrays differ."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from procnb.values import MISSING, Tree, freeze, thaw

_TAGS = ("dataframe", "series", "ndarray")


def differing_cells(path: str, change: str, old: Tree, new: Tree) -> Iterator[tuple[str, str, Tree, Tree]]:
    """One difference for each cell, row and column. If it lies elsewhere, as in a dtype, the one that was given."""
    tags = {tree.get("$") if type(tree) is dict else None for tree in (old, new)}
    found = False
    if len(tags) == 1 and (tag := tags.pop()) in _TAGS:
        a, b = thaw(old), thaw(new)
        if hasattr(a, "shape") and hasattr(b, "shape"):
            for place, before, after in (_of_arrays if tag == "ndarray" else _of_tables)(a, b):
                found = True
                yield path + place, change, _frozen(before), _frozen(after)
    if not found:
        yield path, change, old, new


def _frozen(cell: Any) -> Tree:
    is_number = getattr(cell, "ndim", None) == 0 and cell.dtype.kind in "biuf"
    return cell if cell is MISSING else freeze(cell.item() if is_number else cell)


def _unequal(a: Any, b: Any) -> Any:
    """Positions in two flat arrays. Missing values are equal to each other."""
    import numpy as np
    import pandas as pd

    lacks, other_lacks = np.asarray(pd.isna(a)), np.asarray(pd.isna(b))
    unequal, both = lacks != other_lacks, ~(lacks | other_lacks)
    left, right = np.asarray(a)[both], np.asarray(b)[both]
    if left.dtype.kind in "biuf" and right.dtype.kind in "biuf":
        unequal[both] = left != right
    else:  # a cell may itself hold a list or an array
        unequal[both] = [not np.array_equal(x, y) for x, y in zip(left, right, strict=True)]
    return np.flatnonzero(unequal)


def _of_arrays(a: Any, b: Any) -> Iterator[tuple[str, Any, Any]]:
    import numpy as np

    if a.shape == b.shape and a.ndim and not a.dtype.names:
        for at in _unequal(a.ravel(), b.ravel()):
            place = tuple(map(int, np.unravel_index(at, a.shape)))
            yield str(list(place)), a[place], b[place]


def _of_tables(a: Any, b: Any) -> Iterator[tuple[str, Any, Any]]:
    """Rows go by label; or by position, if a label repeats."""
    is_series = a.ndim == 1
    a, b = (one.to_frame(0) if is_series else one for one in (a, b))
    if not (a.columns.is_unique and b.columns.is_unique):
        return
    by = "loc" if a.index.is_unique and b.index.is_unique else "iloc"
    a, b = (one if by == "loc" else one.reset_index(drop=True) for one in (a, b))
    rows = a.index[a.index.isin(b.index)]
    for column in a.columns[a.columns.isin(b.columns)]:
        left, right = a[column].loc[rows], b[column].loc[rows]
        for at in _unequal(left.array, right.array):
            name = "" if is_series else f"[{column!r}]"
            yield f"{name}.{by}[{rows[at : at + 1].tolist()[0]!r}]", left.iloc[at], right.iloc[at]
    yield from ((place, part, MISSING) for place, part in _only_in(a, b, by))
    yield from ((place, MISSING, part) for place, part in _only_in(b, a, by))


def _only_in(ours: Any, theirs: Any, by: str) -> Iterator[tuple[str, Any]]:
    for column in ours.columns[~ours.columns.isin(theirs.columns)].tolist():
        yield f"[{column!r}]", ours[column]
    for row in ours.index[~ours.index.isin(theirs.index)].tolist():
        yield f".{by}[{row!r}]", ours.loc[[row]]

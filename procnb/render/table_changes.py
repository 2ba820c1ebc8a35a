"""Where two tables or arrays differ."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import ne
from typing import Any

from procnb.inspect.alignment import Pair, aligned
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

    if not (a.ndim and a.ndim == b.ndim and a.shape[1:] == b.shape[1:]) or a.dtype.names:
        return
    pairs = [] if a.shape == b.shape else aligned((_rows_of(a), _rows_of(b)))
    ours, theirs = _matched(pairs) if pairs else (list(range(len(a))),) * 2
    yield from ((f"[{i}]", a[i], MISSING) for i, j in pairs if j is None)
    yield from ((f"[{j}]", MISSING, b[j]) for i, j in pairs if i is None)
    left, right = a[ours], b[theirs]
    for at in _unequal(left.ravel(), right.ravel()):
        row, *rest = place = tuple(map(int, np.unravel_index(at, left.shape)))
        yield str([theirs[row], *rest]), left[place], right[place]


def _rows_of(array: Any) -> list[str]:
    return list(map(repr, array.tolist()))


def _matched(pairs: Sequence[Pair]) -> tuple[list[int], list[int]]:
    both = [(i, j) for i, j in pairs if i is not None and j is not None]
    return [i for i, _ in both], [j for _, j in both]


def _of_tables(a: Any, b: Any) -> Iterator[tuple[str, Any, Any]]:
    is_series = a.ndim == 1
    a, b = (one.to_frame(0) if is_series else one for one in (a, b))
    if not (a.columns.is_unique and b.columns.is_unique):
        return
    columns, by_label = a.columns[a.columns.isin(b.columns)].tolist(), a.index.is_unique and b.index.is_unique
    pairs = (
        _by_label(a, b) if by_label and not (_is_count(a.index) and _is_count(b.index)) else _by_cells(a, b, columns)
    )

    def place(table: Any, row: int) -> str:
        return f".loc[{table.index[row : row + 1].tolist()[0]!r}]" if by_label else f".iloc[{row}]"

    def whole(table: Any, row: int) -> Any:
        return table.iloc[row, 0] if is_series else table.iloc[[row]]

    yield from ((f"[{name!r}]", a[name], MISSING) for name in a.columns[~a.columns.isin(b.columns)].tolist())
    yield from ((f"[{name!r}]", MISSING, b[name]) for name in b.columns[~b.columns.isin(a.columns)].tolist())
    yield from ((place(a, i), whole(a, i), MISSING) for i, j in pairs if i is not None and j is None)
    yield from ((place(b, j), MISSING, whole(b, j)) for i, j in pairs if i is None and j is not None)
    ours, theirs = _matched(pairs)
    for column in columns:
        left, right = a[column].iloc[ours], b[column].iloc[theirs]
        for at in _unequal(left.array, right.array):
            yield ("" if is_series else f"[{column!r}]") + place(b, theirs[at]), left.iloc[at], right.iloc[at]


def _is_count(index: Any) -> bool:
    """Labels that only count the rows say nothing of which row is which."""
    import pandas as pd

    return index.name is None and bool(index.equals(pd.RangeIndex(len(index))))


def _by_label(a: Any, b: Any) -> list[Pair]:
    kept: list[Pair] = [(i, None if j < 0 else j) for i, j in enumerate(b.index.get_indexer(a.index).tolist())]
    return kept + [(None, j) for j, is_old in enumerate(b.index.isin(a.index)) if not is_old]


def _by_cells(a: Any, b: Any, columns: list[Any]) -> list[Pair]:
    """Rows that are equal; then those that agree in the column that best tells them apart; then the rest in order."""
    codes = [_codes(a[column], b[column]) for column in columns]
    if not codes:
        return aligned(([0] * len(a), [0] * len(b)))
    old, new = (list(zip(*side, strict=True)) for side in zip(*codes, strict=True))
    in_place: list[Pair] = [(i, i) for i in range(len(a))]
    pairs = aligned((old, new), max(codes, key=lambda sides: len(set(sides[0]) & set(sides[1]))))

    def changes(pairs: list[Pair]) -> int:
        return sum(1 if i is None or j is None else sum(map(ne, old[i], new[j])) for i, j in pairs)

    return min(in_place, pairs, key=changes) if len(a) == len(b) else pairs


def _codes(a: Any, b: Any) -> tuple[list[int], list[int]]:
    """A number for each cell of two columns, the same for equal cells."""
    import numpy as np
    import pandas as pd

    cells = np.concatenate([a.to_numpy(object), b.to_numpy(object)])
    try:
        codes = pd.factorize(cells)[0].tolist()
    except TypeError:  # a cell holds a list or a dict
        codes = pd.factorize(np.array([repr(cell) for cell in cells], object))[0].tolist()
    return codes[: len(a)], codes[len(a) :]

"""pandas frames, series, indexes and scalars, column by column. Imported only once such a value turns up."""

from __future__ import annotations

import contextlib
import datetime as dt
from collections.abc import Callable
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from procnb.values.types.standard import Parts


class _Inexact(Exception):
    """The value would not come back the same from its parts."""


def take_apart(value: Any) -> tuple[str, Parts] | None:
    """The tag and parts of a pandas value, or None for one that would not come back the same."""
    try:
        return _take_apart(value)
    except _Inexact:
        return None


def _take_apart(value: Any) -> tuple[str, Parts] | None:
    if type(value) in (pd.DataFrame, pd.Series) and not value.flags.allows_duplicate_labels:
        return None
    if type(value) is pd.DataFrame:
        data = [_column(column) for _, column in value.items()]
        return "dataframe", {"columns": value.columns, "index": value.index, "data": data, "attrs": value.attrs}
    if type(value) is pd.Series:
        return "series", {"name": value.name, "index": value.index, "data": _column(value), "attrs": value.attrs}
    if isinstance(value, pd.Index):
        return "pd.index", _index(value)
    if isinstance(value, pd.api.extensions.ExtensionArray):
        parts = _column(pd.Series(value))
        exact = type(_values(parts)) is type(value) and getattr(value, "_freq", None) is None
        return ("pd.array", parts) if exact else None
    if value is pd.NA or value is pd.NaT:
        return "pd.missing", {"value": str(value)}
    if isinstance(value, pd.Timestamp):
        return "pd.timestamp", {"value": value.isoformat(), "utc": value.to_datetime64(), "zone": _zone(value.tzinfo)}
    if isinstance(value, pd.Timedelta):
        return "pd.timedelta", {"value": value.to_timedelta64()}
    if isinstance(value, pd.Period):
        parts = {"ordinal": value.ordinal, "freq": value.freqstr}
        return ("pd.period", parts) if getattr(pd.Period(**parts), "freq", None) == value.freq else None
    if isinstance(value, pd.Interval):
        return "pd.interval", {"left": value.left, "right": value.right, "closed": value.closed}
    return None


def _zone(zone: Any) -> Any:
    if zone is None or isinstance(zone, dt.timezone):
        return zone
    return (zone.key if isinstance(zone, ZoneInfo) else getattr(zone, "zone", None)) or zone  # pytz calls it `zone`


def _column(column: Any) -> Parts:
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return {"values": column.to_numpy()}
    if isinstance(dtype, pd.CategoricalDtype):
        return {"codes": column.array.codes, "categories": dtype.categories, "ordered": dtype.ordered}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {"utc": column.array.tz_convert(None).to_numpy(), "zone": _zone(dtype.tz)}
    if isinstance(dtype, pd.PeriodDtype):
        return {"dtype": str(dtype), "ordinals": column.array.asi8}
    if isinstance(dtype, pd.IntervalDtype):
        return {"left": column.array.left, "right": column.array.right, "closed": dtype.closed}
    if isinstance(dtype, pd.SparseDtype):
        sparse: Any = column.array
        return _checked({"dense": sparse.to_dense(), "fill": dtype.fill_value, "kind": sparse.kind}, sparse)
    if isinstance(dtype, (pd.Float32Dtype, pd.Float64Dtype)):  # these tell NaN from a missing value
        return {"floats": column.array.to_numpy(dtype.type, na_value=0), "missing": np.array(column.isna())}
    parts = {"dtype": _name(dtype), "items": column.to_numpy(dtype=object, na_value=None).tolist()}
    return parts if isinstance(dtype, pd.StringDtype) else _checked(parts, column.array)


def _checked(parts: Parts, array: Any) -> Parts:
    with contextlib.suppress(Exception):
        again = _values(parts)
        if again.dtype == array.dtype and again.equals(array) and np.array_equal(again.isna(), array.isna()):
            return parts
    raise _Inexact


def _name(dtype: Any) -> str:
    name = str(dtype)
    if isinstance(dtype, pd.StringDtype):
        name = f"string[{dtype.storage}]" if name == "string" else name
    elif name == "string[pyarrow]":  # pandas reads that name as its own string type
        name = "utf8[pyarrow]"
    with contextlib.suppress(TypeError, ValueError, NotImplementedError):
        if pd.api.types.pandas_dtype(name) == dtype:
            return name
    raise _Inexact


def _values(parts: Parts) -> Any:
    if "values" in parts:
        return parts["values"]
    if "codes" in parts:
        return pd.Categorical.from_codes(parts["codes"], parts["categories"], parts["ordered"])
    if "utc" in parts:
        return pd.DatetimeIndex(parts["utc"]).tz_localize("UTC").tz_convert(parts["zone"]).array
    if "ordinals" in parts:
        return pd.arrays.PeriodArray(parts["ordinals"], dtype=parts["dtype"])
    if "left" in parts:
        return pd.arrays.IntervalArray.from_arrays(parts["left"], parts["right"], parts["closed"])
    if "dense" in parts:
        return pd.arrays.SparseArray(parts["dense"], fill_value=parts["fill"], kind=parts.get("kind", "integer"))
    if "floats" in parts:
        return pd.arrays.FloatingArray(parts["floats"], parts["missing"])
    return pd.array(parts["items"], dtype=parts["dtype"])


def _index(index: Any) -> Parts:
    if isinstance(index, pd.RangeIndex):
        return {"name": index.name, "range": range(index.start, index.stop, index.step)}
    if isinstance(index, pd.MultiIndex):
        return {"names": list(index.names), "levels": list(index.levels), "codes": [np.array(c) for c in index.codes]}
    timed = isinstance(index, (pd.DatetimeIndex, pd.TimedeltaIndex)) and index.freq is not None
    return {"name": index.name, "data": _column(index), "freq": _frequency(index.freq) if timed else None}


def _frequency(offset: Any) -> str:
    """A name does not hold a `DateOffset`'s fields, or a business calendar's holidays."""
    with contextlib.suppress(ValueError):
        if pd.tseries.frequencies.to_offset(offset.freqstr) == offset:
            return str(offset.freqstr)
    raise _Inexact


def _build_index(parts: Parts) -> Any:
    if "range" in parts:
        return pd.RangeIndex.from_range(parts["range"], name=parts["name"])
    if "levels" in parts:
        return pd.MultiIndex(parts["levels"], parts["codes"], names=parts["names"])
    values = _values(parts["data"])
    index: Any = pd.Index(values, dtype=values.dtype, name=parts["name"], tupleize_cols=False)
    if parts["freq"]:
        with contextlib.suppress(ValueError):  # format 1 also stored names that do not fit, and the dates matter more
            index.freq = parts["freq"]
    return index


def _unlabelled(column: Parts) -> Any:
    values = _values(column)
    return pd.Series(values, dtype=values.dtype)


def _series(parts: Parts) -> Any:
    series = _unlabelled(parts["data"])
    series.index, series.name, series.attrs = parts["index"], parts["name"], parts["attrs"]
    return series


def _frame(parts: Parts) -> Any:
    frame = pd.DataFrame(dict(enumerate(map(_unlabelled, parts["data"]))), index=pd.RangeIndex(len(parts["index"])))
    frame.index, frame.columns, frame.attrs = parts["index"], parts["columns"], parts["attrs"]
    return frame


def _timestamp(parts: Parts) -> Any:
    stamp: Any = pd.Timestamp(parts["utc"])
    return stamp if parts["zone"] is None else stamp.tz_localize("UTC").tz_convert(parts["zone"])


PUT_TOGETHER: dict[str, Callable[[Parts], Any]] = {
    "dataframe": _frame,
    "series": _series,
    "pd.index": _build_index,
    "pd.array": _values,
    "pd.missing": lambda p: pd.NaT if p["value"] == "NaT" else pd.NA,
    "pd.timestamp": _timestamp,
    "pd.timedelta": lambda p: pd.Timedelta(p["value"]),
    "pd.period": lambda p: pd.Period(ordinal=p["ordinal"], freq=p["freq"]),
    "pd.interval": lambda p: pd.Interval(**p),
}

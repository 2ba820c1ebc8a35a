"""numpy arrays and scalars. Imported only once such a value turns up."""

from __future__ import annotations

import base64
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from procnb.values.types.standard import Parts, to_base64


def take_apart(value: Any) -> tuple[str, Parts] | None:
    """The tag and parts of a numpy value, or None for one that would not come back the same."""
    if type(value) is not np.ndarray and not isinstance(value, np.generic):
        return None
    array = np.asarray(value)
    tag = "ndarray" if type(value) is np.ndarray else "numpy"
    if not _comes_back(array.dtype) or (tag == "numpy" and not _scalar_comes_back(value, array[()])):
        return None
    if array.dtype.kind in "OT":
        return tag, {"dtype": array.dtype.char, "shape": list(array.shape), "items": array.ravel().tolist()}
    parts = {"dtype": dtype_to_descr(array.dtype), "shape": list(array.shape), "base64": to_base64(array.tobytes())}
    if tag == "numpy" and array.dtype.kind in "biuf" and array.itemsize <= 8:
        parts["value"] = value.item()  # for SQL to read
    return tag, parts


def _comes_back(dtype: Any) -> bool:
    if dtype.metadata is not None or (dtype.kind not in "OT" and (dtype.hasobject or not dtype.itemsize)):
        return False
    if dtype.kind in "OT":
        return bool(dtype == np.dtype(dtype.char))
    try:
        again = descr_to_dtype(dtype_to_descr(dtype))
    except (TypeError, ValueError):
        return False
    return bool(again == dtype) and dtype.kind in "biufcmMSUV" and dtype.type is not np.record


def _scalar_comes_back(value: Any, again: Any) -> bool:
    """An array drops the NULs at the end of a text."""
    return type(again) is type(value) and (not isinstance(value, (str, bytes)) or len(again) == len(value))


def _array(parts: Parts) -> Any:
    if "items" in parts:
        flat = np.fromiter(parts["items"], dtype=object, count=len(parts["items"]))
        return (flat.astype("T") if parts["dtype"] == "T" else flat).reshape(parts["shape"])
    data = bytearray(base64.b64decode(parts["base64"]))
    return np.frombuffer(data, dtype=descr_to_dtype(parts["dtype"])).reshape(parts["shape"])


PUT_TOGETHER: dict[str, Callable[[Parts], Any]] = {"ndarray": _array, "numpy": lambda parts: _array(parts)[()]}

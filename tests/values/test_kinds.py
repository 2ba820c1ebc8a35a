"""A value comes back equal, or counts as one that cannot be stored. Either way, no two holders share it."""

import collections
import datetime as dt
import ipaddress
import re
import tempfile
import threading
import types

import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic.v1
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import procnb
from procnb import NotSaved, Pause, Placeholder, Timeline
from procnb.values import Ref, freeze, refreeze, thaw, walk
from procnb.values.types import registry
from tests.runtime.steps import single
from tests.values.samples import stored, values


class Plain:
    def __init__(self, item):
        self.item = item


class Slotted:
    __slots__ = ("__hidden", "item")

    def __init__(self, item):
        self.item, self.__hidden = item, 1


class Text(str):
    def __str__(self):
        return "not its contents"


class Number(int): ...


class Items(list): ...


class Dotted(dict):
    __getattr__ = dict.__getitem__


class Refused(OSError):
    def __init__(self, *, code):
        super().__init__(code, "refused", "file.txt")
        self.code = code


class Old(pydantic.v1.BaseModel):
    item: object = None
    other: int = 1


def with_item(value, item):
    value.item = item
    return value


KINDS = [
    Plain,
    Slotted,
    lambda item: with_item(Text("text"), item),
    lambda item: with_item(Number(7), item),
    lambda item: with_item(Items([1]), item),
    lambda item: Dotted(item=item),
    lambda item: with_item(Refused(code=2), item),
    lambda item: with_item(KeyError("k"), item),
    lambda item: Old(item=item),
    lambda item: types.SimpleNamespace(item=item),
]


def is_storable(value):
    return not any(type(node) is Ref for _, node in walk(freeze(value), ""))


@given(st.sampled_from(KINDS), values)
def test_each_kind_of_class_is_stored(make, item):
    value = make(item)
    tree = freeze(value)
    for again in (thaw(tree), stored(value)):
        assert (type(again), again is value, refreeze(tree, again) is tree) == (type(value), False, True)
        assert freeze(again.item) == freeze(item)


@pytest.mark.parametrize(
    "value",
    [re.compile("a+", re.I), ipaddress.ip_interface("10.0.0.1/8"), ipaddress.ip_address("::1"), Plain, int, Text("a")],
)
def test_these_come_back_equal(value):
    assert (stored(value), type(stored(value))) == (value, type(value))


def test_an_exception_keeps_what_it_says():
    for error in (Refused(code=2), UnicodeDecodeError("utf-8", b"x", 0, 1, "bad"), ImportError("no", name="m")):
        assert (str(stored(error)), getattr(stored(error), "name", 0)) == (str(error), getattr(error, "name", 0))


def test_a_file_cannot_make_a_librarys_object():
    tree = {"$": "instance", "$class": "tempfile:TemporaryDirectory", "name": "x"}
    assert tempfile.TemporaryDirectory
    assert isinstance(thaw(tree), Placeholder)


def test_register_type(monkeypatch):
    monkeypatch.setattr(registry, "codecs", {})
    value = collections.ChainMap({"a": 1})
    assert not is_storable(value)
    procnb.register_type(collections.ChainMap, lambda v: v.maps, lambda maps: collections.ChainMap(*maps))
    tree = freeze(value)
    assert stored(value).maps == value.maps
    registry.codecs.clear()
    assert "register_type" in thaw(tree).reason
    assert "register_type" in single(lambda x: x).run(thaw(tree)).error.reason  # a step gets no placeholder


def family():
    parent = Plain([])
    parent.child = Plain(parent)
    return parent


@pytest.mark.parametrize("make", [lambda: Plain([]), family, lambda: with_item(collections.ChainMap(), [])])
def test_forks_and_retries_never_share_an_object(make):
    def note(answer, ctx):
        ctx["box"].item.append(answer)
        assert ctx.attempt == 3

    run = single(lambda: Pause("?"), on_resume=note, retries=2, backoff=0).run(context={"box": make()})
    for answer in ("yes", "no"):
        fork = run.fork(at=run.history().id.iloc[-1])
        fork.resume(answer)
        assert fork.wait().context["box"].item == [answer]
    tree = freeze(make())
    assert refreeze(tree, thaw(tree)) is tree  # so reading it is no write


def test_what_cannot_be_copied_is_shared_with_a_warning_in_memory_too():
    lock = threading.Lock()
    with pytest.warns(NotSaved, match=r"context\.box\.item.*cannot be copied"):
        assert single(lambda: 1).run(context={"box": Plain(lock)}).context["box"].item is lock
    with pytest.warns(NotSaved):
        Timeline().thread("t").save(lock)


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, pd.Series):
        pd.testing.assert_series_equal(got, wanted, check_exact=True, check_index_type=True)
        assert (repr(got.tolist()), got.isna().tolist()) == (repr(wanted.tolist()), wanted.isna().tolist())
    else:
        assert (got.dtype, got.dtype.metadata, got.shape) == (wanted.dtype, wanted.dtype.metadata, wanted.shape)
        assert repr(got) == repr(wanted)


def check(value):
    assert_same(thaw(freeze(value)), value)
    if is_storable(value):
        assert_same(stored(value), value)


@settings(max_examples=150)
@given(
    arrays.arrays(
        arrays.nested_dtypes(max_leaves=3) | arrays.unicode_string_dtypes(), arrays.array_shapes(min_dims=1, max_dims=2)
    )
)
def test_numpy_dtypes(array):
    check(array)
    check(array.flat[0])


@pytest.mark.parametrize(
    "value",
    [
        np.ma.masked_array([1, 2], [0, 1]),
        np.zeros(1, np.dtype(float, metadata={"unit": "m"})),
        np.array(["a", None], np.dtypes.StringDType(na_object=None))
        if hasattr(np.dtypes, "StringDType")
        else np.ones(1),
        np.rec.array([(1, 2.0)]),
        np.str_(""),
    ],
)
def test_odd_arrays(value):
    check(value)


FREQUENCIES = ["QE", "YE", "QS-DEC", "W-MON", "B", "bh", "2h", "ME", "SME", pd.DateOffset(months=1)]
FREQUENCIES += [pd.offsets.CDay(holidays=["2024-01-02"]), pd.offsets.BusinessHour(start="08:00"), pd.offsets.Easter()]
NAN_AND_MISSING = np.array([np.nan, 0, 1]), np.array([False, True, False])
COLUMNS = [
    pd.arrays.FloatingArray(*NAN_AND_MISSING),
    pd.arrays.ArrowExtensionArray(pa.array([float("nan"), None, 1.0])),
    pd.arrays.ArrowExtensionArray(pa.array([dt.date(2024, 1, 1), None, None])),
    pd.arrays.ArrowExtensionArray(pa.array([1, None, 2**60], pa.timestamp("ns"))),
    pd.arrays.SparseArray([0, 1, 0], kind="block"),
    pd.Categorical(["a", None, "b"], ordered=True),
    pd.period_range("2024", periods=3, freq="Q-NOV").array,
    pd.interval_range(0, 3).array,
    pd.date_range("2024", periods=3, tz="dateutil/Europe/Paris" if pd.__version__ >= "3" else "UTC").array,
    np.array([None, np.nan, pd.NA], object),
    *(pd.array([1, None, 0], dtype) for dtype in ("Int8", "UInt64", "Float32", "boolean", "int64[pyarrow]")),
    *(pd.array(["a", None, ""], dtype) for dtype in ("string[python]", "string[pyarrow]", "large_string[pyarrow]")),
]


@settings(max_examples=150)
@given(st.sampled_from(COLUMNS), st.sampled_from(FREQUENCIES), st.sampled_from([None, "Europe/Paris"]))
def test_pandas_dtypes_and_frequencies(column, freq, zone):
    check(pd.Series(column, pd.date_range("2024", periods=3, freq=freq, tz=zone)))


def test_everyday_pandas_values_are_stored():
    assert is_storable([pd.Series(COLUMNS[0], pd.date_range("2024", periods=3, freq=freq)) for freq in ("QE", "YE")])

"""Values of every supported type, strategies that make more, and an equality that sees types."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import fractions
import ipaddress
import pathlib
import re
import types
import uuid
import zoneinfo
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pydantic
import pydantic.v1
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from procnb import register_type
from procnb.values import encoder, freeze, loads, thaw


class Colour(enum.Enum):
    RED = 1
    MIXED = (1, 2)


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: Any
    y: Any = 0


class Pair(NamedTuple):
    left: Any
    right: Any = None


class Reply(pydantic.BaseModel):
    body: Any
    score: float = 0.5


def every_type():
    """The format-1 fixture holds these. Add new samples elsewhere."""
    berlin = zoneinfo.ZoneInfo("Europe/Berlin")
    return {
        "plain": [None, True, -1, 1.0, -0.0, "潮汐 \0 '\"\\", {"a": []}],
        "int": -(2**200),
        "floats": [float("nan"), float("inf"), float("-inf")],
        "surrogate": "\ud800",
        "bytes": b"\0\xff",
        "bytearray": bytearray(b"ab"),
        "complex": 1 - 2j,
        "range": range(1, 9, 2),
        "tuple": (1, (2,)),
        "set": {1, "a"},
        "frozenset": frozenset({(1, 2)}),
        "dict": {1: "a", (2, 3): "b", "$": "c"},
        "ordereddict": collections.OrderedDict(b=1, a=2),
        "counter": collections.Counter("aab"),
        "defaultdict": collections.defaultdict(list, a=[1]),
        "deque": collections.deque([1, 2], maxlen=5),
        "datetime": [dt.datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=berlin), dt.datetime(2025, 1, 1, 0, 0, 0, 1)],
        "date": dt.date(2025, 2, 28),
        "time": dt.time(23, 59, tzinfo=dt.timezone(dt.timedelta(hours=8), "CST")),
        "timedelta": dt.timedelta(days=-1, microseconds=5),
        "zones": [dt.UTC, berlin],
        "decimal": decimal.Decimal("1.10"),
        "fraction": fractions.Fraction(1, 3),
        "uuid": uuid.UUID(int=7),
        "paths": [pathlib.Path("a/b c"), pathlib.PurePosixPath("a/b"), pathlib.PureWindowsPath("a/b")],
        "enum": [Colour.RED, Colour.MIXED, Access.READ | Access.WRITE],
        "dataclass": Point(1, (2,)),
        "namedtuple": Pair(1),
        "model": Reply(body=Point(1)),
        "url": pydantic.HttpUrl("https://example.org/a?b=1"),
        "ndarray": np.arange(6, dtype="<f4").reshape(2, 3),
        "numpy": np.int16(3),
        "dataframe": pd.DataFrame(
            {"n": [1, 2], "kind": pd.Categorical([10, 20]), "maybe": pd.array([1, None], dtype="Int64")},
            index=pd.date_range("2025-01-01", periods=2, tz="Asia/Tokyo", unit="ns"),
        ).set_axis(pd.Index(["n", "kind", "maybe"], dtype=object), axis=1),
        "series": pd.Series([1.5, None], name="s"),
        "pandas": [
            pd.Index([1, 2]),
            pd.array([True, None]),
            pd.NA,
            pd.NaT,
            pd.Timestamp("2025-01-01 00:00:00.000000001", tz="UTC"),
            pd.Timedelta(5),
            pd.Period("2025-03"),
            pd.Interval(0, 1),
        ],
    }


class Note:
    def __init__(self, text):
        self.text = text

    def __repr__(self):
        return f"Note({self.text!r})"


class Label(str): ...


class OldReply(pydantic.v1.BaseModel):
    text: str


class Registered(Note): ...


register_type(Registered, lambda note: note.text, Registered)


def added_in_format_2():
    """The format-2 fixtures hold these. Add new samples elsewhere."""
    standard = [re.compile("a+", re.I), slice(1, 5), ipaddress.ip_address("::1"), types.SimpleNamespace(a=1)]
    return [*standard, Note, Note("a"), Label("b"), KeyError("c"), OldReply(text="d"), Registered("e")]


def stored(value):
    """The value after a trip through JSON text, as UTF-8."""
    return thaw(loads(encoder()(freeze(value)).encode().decode()))


def assert_identical(got, wanted):
    assert type(got) is type(wanted), (got, wanted)
    if isinstance(wanted, pd.DataFrame):
        pd.testing.assert_frame_equal(got, wanted, check_exact=True, check_index_type=True, check_column_type=True)
    elif isinstance(wanted, pd.Series):
        pd.testing.assert_series_equal(got, wanted, check_exact=True, check_index_type=True)
    elif isinstance(wanted, pd.Index):
        pd.testing.assert_index_equal(got, wanted, exact=True)
    elif isinstance(wanted, pd.api.extensions.ExtensionArray):
        pd.testing.assert_extension_array_equal(got, wanted)
    elif isinstance(wanted, np.ndarray):
        assert (got.dtype, got.shape, got.flags.writeable) == (wanted.dtype, wanted.shape, True)
        assert repr(got.tolist()) == repr(wanted.tolist())
    elif isinstance(wanted, (set, frozenset)):
        assert got == wanted
        assert collections.Counter(map(type, got)) == collections.Counter(map(type, wanted))
    elif isinstance(wanted, dict):
        assert getattr(got, "default_factory", None) is getattr(wanted, "default_factory", None)
        assert_identical(list(got.items()), list(wanted.items()))
    elif isinstance(wanted, (list, tuple, collections.deque)):
        assert getattr(got, "maxlen", None) == getattr(wanted, "maxlen", None)
        for pair in zip(got, wanted, strict=True):
            assert_identical(*pair)
    elif isinstance(wanted, Point):
        assert_identical((got.x, got.y), (wanted.x, wanted.y))
    elif isinstance(wanted, pydantic.BaseModel):
        assert got.model_fields_set == wanted.model_fields_set
        assert_identical(dict(got), dict(wanted))
    elif isinstance(wanted, int):
        assert got == wanted
    else:
        assert repr(got) == repr(wanted)


_zones = st.none() | st.sampled_from([dt.UTC, *map(zoneinfo.ZoneInfo, ["America/New_York", "Australia/Lord_Howe"])])
_texts = st.text(st.characters(exclude_categories=()), max_size=5) | st.sampled_from(["$", "$class", "\ud800"])
_keys = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(-(2**70), 2**70)
    | st.floats(allow_nan=False)
    | _texts
    | st.binary(max_size=5)
    | st.dates()
    | st.timedeltas()
    | st.uuids()
    | st.fractions()
    | st.sampled_from([*Colour, Access(0), Access(3), Access(8)]),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=2) | st.builds(Point, inner),
    max_leaves=3,
)
values = st.recursive(
    _keys
    | st.floats()
    | st.complex_numbers()
    | st.decimals()
    | st.datetimes(timezones=_zones)
    | st.times(timezones=_zones)
    | arrays.arrays(
        arrays.scalar_dtypes() | arrays.unicode_string_dtypes(), arrays.array_shapes(min_dims=0, min_side=0, max_side=2)
    ),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.lists(inner, max_size=3).map(collections.deque)
        | st.dictionaries(_texts, inner, max_size=3)
        | st.dictionaries(_keys, inner, max_size=3)
        | st.sets(_keys, max_size=3)
        | st.lists(_keys, max_size=3).map(collections.Counter)
        | st.builds(Point, inner, inner)
        | st.builds(Pair, inner, inner)
        | st.builds(Reply, body=inner)
    ),
    max_leaves=8,
)

_KEYS = ["a", "b", "0", "", "x/y~1", "*", "q\"'\\\n", "潮.汐", "\0"]
_LEAVES = [None, True, 1, 1.0, 0.0, -0.0, 1e300, 2**63 - 1, "", "[", 'é"\\\0', "😀e\u0301", "\u0301", (1,), b"x"]


def evolved(value, random, depth=0):
    """A copy of `value` with the kind of edit that a step makes, somewhere inside it."""
    roll = random.random()
    if isinstance(value, dict) and roll < 0.95:
        value, key = dict(value), random.choice(_KEYS)
        if value and roll < 0.6:
            key = random.choice(list(value))
            value[key] = evolved(value[key], random, depth + 1)
        elif value and roll < 0.68:
            del value[random.choice(list(value))]
        else:
            value[key] = _made(random, depth + 1)
        return value
    if isinstance(value, (list, tuple)) and roll < 0.85:
        return value + type(value)([_made(random, 3) for _ in range(random.randint(1, 2))])
    if isinstance(value, str) and roll < 0.85:
        return value + random.choice([leaf for leaf in _LEAVES if isinstance(leaf, str)])
    return _made(random, depth)


def _made(random, depth):
    roll = random.random()
    if depth < 4 and roll < 1 - depth / 4:
        return {key: _made(random, depth + 1) for key in random.sample(_KEYS, random.randint(0, 3))}
    return [] if random.random() < 0.3 else random.choice(_LEAVES)

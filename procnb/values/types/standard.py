"""Types of the standard library that JSON lacks: for each tag, how to take a value apart and put it together."""

from __future__ import annotations

import base64
import collections
import datetime as dt
import decimal
import fractions
import ipaddress
import pathlib
import re
import types
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

Parts = dict[str, Any]
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (list, dict, set, int, float, str)} | {"None": None}
_ADDRESSES: dict[str, type] = {
    name: getattr(ipaddress, name)
    for name in (f"IPv{version}{kind}" for version in (4, 6) for kind in ("Address", "Network", "Interface"))
}


def to_base64(data: bytes | bytearray) -> str:
    return base64.b64encode(data).decode("ascii")


def _zone(value: dt.datetime | dt.time) -> Parts:
    parts: Parts = {"value": value.isoformat()}
    zone = value.tzinfo
    # zoneinfo calls the IANA name `key` and pytz calls it `zone`. Any other tzinfo keeps its offset.
    if key := getattr(zone, "key", None) or getattr(zone, "zone", None):
        parts["zone"] = key
    elif isinstance(zone, dt.timezone) and zone.tzname(None) != dt.timezone(zone.utcoffset(None)).tzname(None):
        parts["zone_name"] = zone.tzname(None)
    if value.fold:
        parts["fold"] = 1
    return parts


def _zoned(value: Any, parts: Parts) -> Any:
    offset = value.utcoffset()
    value = value.replace(fold=parts.get("fold", 0))
    if "zone_name" in parts:
        return value.replace(tzinfo=dt.timezone(offset, parts["zone_name"]))
    if "zone" not in parts:
        return value
    zoned = value.replace(tzinfo=zoneinfo.ZoneInfo(parts["zone"]))
    # pytz marks the second of a repeated hour by its offset alone. If the zone's rules have changed, the offset wins.
    return next((each for each in (zoned, zoned.replace(fold=1)) if each.utcoffset() == offset), value)


def _pairs(value: Any) -> Parts:
    return {"items": [[key, item] for key, item in value.items()]}


def _defaultdict(value: Any) -> Parts | None:
    names = [name for name, factory in _FACTORIES.items() if factory is value.default_factory]
    return {"factory": names[0], **_pairs(value)} if names else None


# A function that returns None declines, and the value counts as one that cannot be stored.
TAKE_APART: dict[type, tuple[str, Callable[[Any], Parts | None]]] = {
    bytes: ("bytes", lambda v: {"base64": to_base64(v)}),
    bytearray: ("bytearray", lambda v: {"base64": to_base64(v)}),
    complex: ("complex", lambda v: {"real": v.real, "imag": v.imag}),
    range: ("range", lambda v: {"start": v.start, "stop": v.stop, "step": v.step}),
    tuple: ("tuple", lambda v: {"items": list(v)}),
    set: ("set", lambda v: {"items": list(v)}),
    frozenset: ("frozenset", lambda v: {"items": list(v)}),
    dict: ("dict", _pairs),
    collections.OrderedDict: ("ordereddict", _pairs),
    collections.Counter: ("counter", _pairs),
    collections.defaultdict: ("defaultdict", _defaultdict),
    collections.deque: ("deque", lambda v: {"items": list(v), "maxlen": v.maxlen}),
    dt.datetime: ("datetime", _zone),
    dt.time: ("time", _zone),
    dt.date: ("date", lambda v: {"value": v.isoformat()}),
    dt.timedelta: ("timedelta", lambda v: {"days": v.days, "seconds": v.seconds, "microseconds": v.microseconds}),
    dt.timezone: ("timezone", lambda v: _zone(dt.time(tzinfo=v))),
    zoneinfo.ZoneInfo: ("zoneinfo", lambda v: {"value": v.key} if v.key else None),
    decimal.Decimal: ("decimal", lambda v: {"value": str(v)}),
    fractions.Fraction: ("fraction", lambda v: {"numerator": v.numerator, "denominator": v.denominator}),
    uuid.UUID: ("uuid", lambda v: {"value": str(v)}),
    type(pathlib.Path()): ("path", lambda v: {"value": str(v)}),
    pathlib.PurePosixPath: ("posixpath", lambda v: {"value": str(v)}),
    pathlib.PureWindowsPath: ("windowspath", lambda v: {"value": str(v)}),
    re.Pattern: ("pattern", lambda v: {"value": v.pattern, "flags": v.flags}),
    slice: ("slice", lambda v: {"start": v.start, "stop": v.stop, "step": v.step}),
    types.SimpleNamespace: ("namespace", lambda v: {"value": dict(vars(v))}),
    **dict.fromkeys(_ADDRESSES.values(), ("ip", lambda v: {"kind": type(v).__name__, "value": str(v)})),
}

PUT_TOGETHER: dict[str, Callable[[Parts], Any]] = {
    "int": lambda p: int(p["hex"], 16),
    "float": lambda p: float(p["value"]),
    "str": lambda p: base64.b64decode(p["base64"]).decode(errors="surrogatepass"),
    "bytes": lambda p: base64.b64decode(p["base64"]),
    "bytearray": lambda p: bytearray(base64.b64decode(p["base64"])),
    "complex": lambda p: complex(p["real"], p["imag"]),
    "range": lambda p: range(p["start"], p["stop"], p["step"]),
    "tuple": lambda p: tuple(p["items"]),
    "set": lambda p: set(p["items"]),
    "frozenset": lambda p: frozenset(p["items"]),
    "dict": lambda p: dict(p["items"]),
    "ordereddict": lambda p: collections.OrderedDict(p["items"]),
    "counter": lambda p: collections.Counter(dict(p["items"])),
    "defaultdict": lambda p: collections.defaultdict(_FACTORIES[p["factory"]], p["items"]),
    "deque": lambda p: collections.deque(p["items"], p["maxlen"]),
    "datetime": lambda p: _zoned(dt.datetime.fromisoformat(p["value"]), p),
    "time": lambda p: _zoned(dt.time.fromisoformat(p["value"]), p),
    "date": lambda p: dt.date.fromisoformat(p["value"]),
    "timedelta": lambda p: dt.timedelta(**p),
    "timezone": lambda p: _zoned(dt.time.fromisoformat(p["value"]), p).tzinfo,
    "zoneinfo": lambda p: zoneinfo.ZoneInfo(p["value"]),
    "decimal": lambda p: decimal.Decimal(p["value"]),
    "fraction": lambda p: fractions.Fraction(p["numerator"], p["denominator"]),
    "uuid": lambda p: uuid.UUID(p["value"]),
    "path": lambda p: pathlib.Path(p["value"]),
    "posixpath": lambda p: pathlib.PurePosixPath(p["value"]),
    "windowspath": lambda p: pathlib.PureWindowsPath(p["value"]),
    "pattern": lambda p: re.compile(p["value"], p["flags"] & ~re.DEBUG),
    "slice": lambda p: slice(p["start"], p["stop"], p["step"]),
    "namespace": lambda p: types.SimpleNamespace(**p["value"]),
    "ip": lambda p: _ADDRESSES[p["kind"]](p["value"]),
}

"""The types that users teach procnb to store."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from procnb.values.types.classes import name_of

_T = TypeVar("_T")


class Codec(NamedTuple):
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]


# By the class's name, so that a registration outlives running the class's cell again.
codecs: dict[str, Codec] = {}


def register_type(cls: type[_T], dump: Callable[[_T], Any], load: Callable[[Any], _T]) -> None:
    """Store instances of exactly `cls` as `dump(value)`, which is any storable data, and rebuild them with `load`.

    Register the type again in each kernel that loads such values.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register_type takes a class first, not {cls!r}. Pass type(value).")
    if not callable(dump) or not callable(load):
        raise TypeError("register_type takes two functions after the class: dump(value) and load(data).")
    if cls in (str, int, float, bool, list, dict, type(None)):
        raise ValueError(f"{cls.__name__} is stored as itself, and cannot be registered.")
    codecs[str(name_of(cls))] = Codec(dump, load)


def codec_of(cls: type) -> Codec | None:
    return codecs.get(name_of(cls)) if codecs else None


def rebuild(name: str, data: Any) -> Any:
    if name not in codecs:
        raise LookupError("its type is not registered: run the cell that calls procnb.register_type for it")
    return codecs[name].load(data)

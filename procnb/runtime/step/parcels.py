"""Values as bytes for a worker process, and back. A notebook's functions and classes travel by value."""

from __future__ import annotations

import dataclasses
import io
import linecache
import marshal
import pickle
import weakref
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

import cloudpickle

from procnb.engine.context import tree_of
from procnb.tracebacks import reason_of
from procnb.values import Tree
from procnb.values.types.classes import ClassName, find_class, name_of

_sent: dict[int, type] = {}  # in the kernel: the classes that went by value, by token
_received: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()  # in a worker: their tokens


class _Outward(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: dict[int, type] = {}
        self.cells: dict[str, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        if value is dataclasses.MISSING:  # a copy of it would read as a field's default
            return getattr, (dataclasses, "MISSING")
        if isinstance(value, type) and (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
            self.classes[id(value)] = _sent[id(value)] = value
        elif isinstance(value, CodeType):
            source: Any = linecache.cache.get(value.co_filename, ())
            if len(source) > 1 and source[1] is None:  # it has no modification time, so it is no file
                self.cells[value.co_filename] = source
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle drops the file's name, which tracebacks need
        return super().reducer_override(value)


class _Homeward(cloudpickle.Pickler):  # type: ignore[misc]
    """A class that came back by value would overwrite the methods of the kernel's own, so it goes as its token."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is ClassName:
            return _named, (value.cls,)
        if isinstance(value, type) and value in _received:
            return _sent_class, (_received[value],)
        return super().reducer_override(value)


def _named(cls: type) -> ClassName:
    return name_of(cls)


def _sent_class(token: int) -> type:
    return _sent[token]


def pack_reply(value: Any) -> bytes:
    """In a worker. `pickle.loads` opens it."""
    file = io.BytesIO()
    _Homeward(file).dump(value)
    return file.getvalue()


class Parcel:
    """One value for a worker. If it cannot travel, only a step that asks for it fails."""

    def __init__(self, value: Any, what: str, *, frozen: bool = False) -> None:
        self.what, self._packed, self._trouble = what, b"", ""
        self._source = value  # while it lives, its id stands for it
        file = io.BytesIO()
        pickler = _Outward(file)
        try:
            # The last two fill up while the first is pickled.
            pickler.dump((_with_classes(tree_of(value)) if frozen else value, pickler.classes, pickler.cells))
            self._packed = file.getvalue()
        except Exception as error:
            self._trouble = reason_of(error)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_source": None}

    def check(self) -> Parcel:
        if self._trouble:
            raise TypeError(
                f"{self.what} cannot travel to a worker ({self._trouble}). "
                "Make it inside the step, from what can travel, such as a URL or a key."
            )
        return self

    def open(self) -> Any:
        """In a worker."""
        self.check()
        try:
            value, classes, cells = pickle.loads(self._packed)
        except Exception as error:
            raise TypeError(
                f"{self.what} could not be unpacked on the worker ({type(error).__name__}: {reason_of(error)}). "
                "Install the packages that the step uses there."
            ) from None
        _received.update({cls: token for token, cls in classes.items()})
        linecache.cache.update(cells)
        return value


_shared: weakref.WeakValueDictionary[tuple[object, str, int], Parcel] = weakref.WeakValueDictionary()


def shared_parcel(among: object, value: Any, what: str, *, frozen: bool = False) -> Parcel:
    """Attempts in flight that give the same `among`, as the items of a map do, pack a value once."""
    parcel = _shared.get((among, what, id(value)))
    if parcel is None:
        parcel = _shared[among, what, id(value)] = Parcel(value, what, frozen=frozen)
    return parcel


def _with_classes(tree: Tree) -> Tree:
    """The tree with each class as the kernel now knows it. One read from a store holds only their names."""
    if type(tree) is list:
        return [_with_classes(item) for item in tree]
    if type(tree) is not dict:
        return tree
    copy = {key: _with_classes(item) for key, item in tree.items()}
    if "$" in tree and "$class" in tree and (cls := find_class(tree["$class"])):
        copy["$class"] = name_of(cls)
    return copy


class Opened(Mapping[str, Any]):
    """Parcels by name, each opened when it is first asked for."""

    def __init__(self, parcels: Mapping[str, Parcel]) -> None:
        self._parcels = parcels
        self._values: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            self._values[key] = self._parcels[key].open()
        return self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._parcels

    def __iter__(self) -> Iterator[str]:
        return iter(self._parcels)

    def __len__(self) -> int:
        return len(self._parcels)

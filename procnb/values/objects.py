"""Objects that cannot be stored. A live run copies them where it can, and shares the rest."""

from __future__ import annotations

import copy
import hashlib
import sys
import types
from typing import Any

from procnb.masking import masked
from procnb.values.pictures import figure_of, png_of

# These exist to be shared, and some of them let themselves be copied all the same.
_LIVE_PACKAGES = frozenset(
    {"asyncio", "_asyncio", "concurrent", "multiprocessing", "queue", "threading", "logging", "unittest", "anyio"}
)
_STATELESS = (object, types.FunctionType, types.BuiltinFunctionType, types.EllipsisType, types.NotImplementedType)


class Ref:
    """A leaf of a tree that holds such an object. `shared` tells whether a change to it is seen by every holder."""

    __slots__ = ("_described", "_fingerprint", "copied", "shared", "target")
    made = 0  # while this stands still, no new tree holds a Ref, and none need be searched

    def __init__(self, value: object) -> None:
        self.target = _copy_of(value)
        self.copied = self.target is not value
        self.shared = not self.copied and type(value) not in _STATELESS
        self._fingerprint: str | None = None
        self._described: dict[str, Any] | None = None
        Ref.made += 1

    def __getstate__(self) -> tuple[object, bool, bool]:
        return self.target, self.copied, self.shared

    def __setstate__(self, state: tuple[object, bool, bool]) -> None:
        (self.target, self.copied, self.shared), self._fingerprint, self._described = state, None, None
        Ref.made += 1

    def __repr__(self) -> str:
        return f"<Ref {id(self.target):x}>"

    def value(self) -> Any:
        return copy.deepcopy(self.target) if self.copied else self.target

    def holds_the_same(self, other: Ref) -> bool:
        if self.target is other.target:
            return True
        return self.copied and other.copied and self.fingerprint == other.fingerprint

    @property
    def fingerprint(self) -> str:
        """Equal for two copies with the same contents, whatever their class says of `==`. Nothing is unpickled."""
        if self._fingerprint is None:
            import cloudpickle

            try:
                self._fingerprint = hashlib.sha256(cloudpickle.dumps(self.target)).hexdigest()
            except Exception:
                self._fingerprint = repr(self)
        return self._fingerprint

    def describe(self) -> dict[str, Any]:
        """All that a durable store keeps of it."""
        if self._described:
            return self._described
        kind = type(self.target)
        try:
            text = masked(repr(self.target))[:200].encode(errors="replace").decode()
        except Exception:
            text = object.__repr__(self.target)
        described = {"$": "object", "type": f"{kind.__module__}.{kind.__qualname__}", "repr": text}
        if png := png_of(self.target):
            described = self._described = described | {"png": png}
        return described


def is_meant_to_be_shared(kind: type) -> bool:
    """A class with `__del__` owns something that each copy would release."""
    return str(kind.__module__).partition(".")[0] in _LIVE_PACKAGES or hasattr(kind, "__del__")


def _copy_of(value: object) -> object:
    """A deep copy, or else the object itself."""
    kind = type(value)
    if kind in _STATELESS or is_meant_to_be_shared(kind):
        return value
    if kind is types.MethodType:  # it would take a copy of its object along, and then change only that
        return value
    try:
        made = copy.deepcopy(value)
    except Exception:
        return value
    if (figure := figure_of(made)) and (pyplot := sys.modules.get("matplotlib.pyplot")):
        pyplot.close(figure)  # or pyplot would keep each copy, and a notebook would show it
    return made if type(made) is kind else value


def attributes(thing: object) -> dict[str, Any]:
    """An instance's own, whether it keeps them in a dict or in slots."""
    found = dict(getattr(thing, "__dict__", {})) if not isinstance(thing, (type, types.ModuleType)) else {}
    for cls in type(thing).__mro__:
        slots = (name for name, one in vars(cls).items() if type(one) is types.MemberDescriptorType)
        found |= {name: getattr(thing, name) for name in slots if name[:2] != "__" and hasattr(thing, name)}
    return found

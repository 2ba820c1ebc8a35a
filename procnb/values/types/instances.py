"""Instances of ordinary classes, subclasses of the built-in containers, and exceptions.

Each is stored as its built-in part and its attributes, and rebuilt without running any code of its class.
"""

from __future__ import annotations

import functools
import os
import site
import sys
import sysconfig
import types
from collections.abc import Callable
from typing import Any

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_CONTENTS: dict[type, Callable[[Any], Any]] = {  # read past whatever the subclass overrides
    str: str.__str__,
    int: int.__index__,
    float: float.__float__,
    list: list.copy,
    tuple: lambda value: tuple(tuple.__iter__(value)),
    dict: lambda value: dict(dict.items(value)),
}
# A class with one of these has its own idea of what its state is.
_OWN_COPYING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__deepcopy__")
_NEUTRAL_BASES = ("abc", "typing", "collections.abc")
_flow_modules = {"__main__"}


def trust_module(name: str) -> None:
    """The classes of a module that defines a step are the user's own, even if that module is installed."""
    if name.partition(".")[0] not in sys.stdlib_module_names:
        _flow_modules.add(name)


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    return tuple(os.path.join(folder, "") for folder in (*folders, *site.getsitepackages(), site.getusersitepackages()))


def _is_users(cls: type) -> bool:
    """A stored file may name any class. Making a library's object with attributes of its choice would not be safe."""
    if cls.__module__ in _flow_modules:
        return True
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return (
        isinstance(file, str) and not file.startswith(_library_folders()) and not cls.__module__.startswith("procnb.")
    )


def _is_python(cls: type) -> bool:
    native_new = isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and not native_new


def _native_base(cls: type) -> Any:
    return next(base for base in cls.__mro__ if not _is_python(base) and base.__module__ not in _NEUTRAL_BASES)


def kind_of(cls: type) -> str | None:
    native = _native_base(cls)
    if hasattr(cls, "__del__"):
        return None
    if issubclass(cls, BaseException):
        return "exception" if native.__module__ == "builtins" else None
    if native is cls:
        return None
    if native in _CONTENTS:
        return "subclass"
    own = [base for base in cls.__mro__[:-1] if base.__module__ not in _NEUTRAL_BASES]
    plain = all(_is_python(base) and _is_users(base) and vars(base).keys().isdisjoint(_OWN_COPYING) for base in own)
    return "instance" if plain and own else None


def _slots(cls: type) -> dict[str, Any]:
    members = (pair for base in reversed(cls.__mro__) if _is_python(base) for pair in vars(base).items())
    return {name: slot for name, slot in members if isinstance(slot, types.MemberDescriptorType)}


def _own_dict(value: Any) -> dict[str, Any]:
    """`vars(value)`, without asking a `__getattr__` of the class."""
    found: dict[str, Any] = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}
    return found


def take_apart(value: Any, kind: str) -> dict[str, Any]:
    cls = type(value)
    native, fields = _native_base(cls), dict(_own_dict(value))
    fields.pop("__orig_class__", None)
    if _own_dict(value) is value:  # a dict whose items are also its attributes
        fields = {"$own_attributes": True}
    for name, slot in _slots(cls).items():
        try:
            fields[name] = slot.__get__(value)
        except AttributeError:
            continue
    if kind == "subclass":
        fields["$value"] = _CONTENTS[native](value)
    elif kind == "exception":
        _, arguments, *state = native.__reduce__(value)
        fields["$args"] = list(arguments)
        if builtin := {name: item for name, item in dict(*filter(None, state)).items() if name not in fields}:
            fields["$builtin"] = builtin
    return fields


def rebuild(cls: Any, fields: dict[str, Any]) -> Any:
    native = _native_base(cls)
    arguments = fields["$args"] if "$args" in fields else [fields["$value"]] if "$value" in fields else []
    value = native.__new__(cls, *arguments)
    if native in (list, dict) or "$args" in fields:
        native.__init__(value, *arguments)
    for name, item in fields.get("$builtin", {}).items():
        if name in ("name", "path", "args"):  # what ImportError and AttributeError keep outside their dict
            BaseException.__setattr__(value, name, item)
    if fields.get("$own_attributes"):
        object.__setattr__(value, "__dict__", value)
    slots = _slots(cls)
    for name, item in fields.items():
        if name in slots:
            slots[name].__set__(value, item)
        elif cls.__dictoffset__ and not name.startswith("$"):
            _own_dict(value)[name] = item
        elif not name.startswith("$"):
            raise LookupError(f"its class no longer has the attribute {name!r}")
    return value

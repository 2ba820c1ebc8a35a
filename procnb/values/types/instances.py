"""Instances of ordinary classes, subclasses of the built-in containers, and exceptions.

Each is stored as its built-in part and its attributes, and rebuilt without running any code of its class.
"""

from __future__ import annotations

import functools
import inspect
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
_WRITERS_OF_COPYING = ("attr._make", "dataclasses")  # they add such methods only because a class has slots
_ATTRS_HASH = "_attrs_cached_hash"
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


def _find_native_base(cls: type) -> Any:
    return next(base for base in cls.__mro__ if not _is_python(base) and base.__module__ not in _NEUTRAL_BASES)


native_base: Callable[[type], Any] = functools.lru_cache(maxsize=1024)(_find_native_base)


def kind_of(cls: type) -> str | None:
    native = native_base(cls)
    if hasattr(cls, "__del__"):
        return None
    if issubclass(cls, BaseException):
        return "exception" if native.__module__ == "builtins" else None
    if native is cls:
        return None
    if native in _CONTENTS:
        return "subclass"
    own = [base for base in cls.__mro__[:-1] if base.__module__ not in _NEUTRAL_BASES]
    plain = all(_is_python(base) and _is_users(base) and not _copies_itself(base) for base in own)
    return "instance" if plain and own else None


def _copies_itself(cls: type) -> bool:
    methods = (vars(cls)[name] for name in _OWN_COPYING if name in vars(cls))
    return any(getattr(one, "__globals__", {}).get("__name__") not in _WRITERS_OF_COPYING for one in methods)


def _find_slots(cls: type) -> dict[str, Any]:
    """Those of every base too. One that a subclass hides, with a default or a slot of its own, goes by `Base.name`."""
    found: dict[str, Any] = {}
    for base in filter(_is_python, cls.__mro__):
        for name, slot in vars(base).items():
            if isinstance(slot, types.MemberDescriptorType):
                found[f"{base.__name__}.{name}" if name in found or not _is_managed(cls, name) else name] = slot
    return found


_slots: Callable[[type], dict[str, Any]] = functools.lru_cache(maxsize=1024)(_find_slots)


def _is_managed(cls: type, name: str) -> bool:
    """Whether a slot or a property stands for the attribute, so that an instance's dict is not asked for it."""
    return inspect.isdatadescriptor(next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None))


def _own_dict(value: Any) -> dict[str, Any]:
    """`vars(value)`, without asking a `__getattr__` of the class."""
    found: dict[str, Any] = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}
    return found


def slot_values(value: Any) -> dict[str, Any]:
    found = {}
    for name, slot in _slots(type(value)).items():
        try:
            found[name] = slot.__get__(value)
        except AttributeError:
            continue
    return found


def own_state(value: Any) -> dict[str, Any]:
    """All that an instance holds in its dict and its slots."""
    found = _own_dict(value) | slot_values(value)
    found.pop("__orig_class__", None)
    if _ATTRS_HASH in found:
        found[_ATTRS_HASH] = None  # a text's hash is another in the next process
    return found


def set_state(value: Any, state: dict[str, Any]) -> None:
    cls = type(value)
    slots = _slots(cls)
    for name, item in state.items():
        if name in slots:
            slots[name].__set__(value, item)
        elif cls.__dictoffset__:
            _own_dict(value)[name] = item
        elif not _is_managed(cls, name):  # a property works its value out again
            raise LookupError(f"its class no longer has the attribute {name!r}")


def lacks(name: str) -> LookupError:
    return LookupError(f"its class now needs the field {name!r}: give that field a default")


def take_apart(value: Any, kind: str) -> dict[str, Any]:
    native = native_base(type(value))
    # A dict's items may also be its attributes.
    fields = {"$own_attributes": True} | slot_values(value) if _own_dict(value) is value else own_state(value)
    if kind == "subclass":
        fields["$value"] = _CONTENTS[native](value)
    elif kind == "exception":
        _, arguments, *state = native.__reduce__(value)
        fields["$args"] = list(arguments)
        reported = {name: item for name, item in dict(*filter(None, state)).items() if name not in fields}
        if builtin := reported | _beyond_arguments(value, native, arguments):
            fields["$builtin"] = builtin
    return fields


def _members(native: type) -> dict[str, Any]:
    """What a built-in exception keeps outside its dict, such as `errno`. An AttributeError's `obj` may be anything."""
    if issubclass(native, BaseExceptionGroup):  # its members cannot be set
        return {}
    pairs = (pair for base in native.__mro__ for pair in vars(base).items() if pair[0][0] != "_" and pair[0] != "obj")
    return {name: member for name, member in pairs if isinstance(member, types.MemberDescriptorType)}


def _beyond_arguments(error: Any, native: Any, arguments: tuple[Any, ...]) -> dict[str, Any]:
    """The members that the exception's arguments would not give back."""
    members = _members(native)
    try:
        remade = native(*arguments) if members else None
    except Exception:  # a subclass gave it arguments of its own
        remade = None
    held = {name: member.__get__(error) for name, member in members.items()}
    return {name: item for name, item in held.items() if item is not getattr(remade, name, None)}


def rebuild(cls: Any, fields: dict[str, Any]) -> Any:
    native = native_base(cls)
    arguments = fields["$args"] if "$args" in fields else [fields["$value"]] if "$value" in fields else []
    value = native.__new__(cls, *arguments)
    if native in (list, dict) or "$args" in fields:
        native.__init__(value, *arguments)
    for name, item in fields.get("$builtin", {}).items():
        if name == "args":
            BaseException.__setattr__(value, name, item)
        elif member := _members(native).get(name):
            member.__set__(value, item)
    if fields.get("$own_attributes"):
        object.__setattr__(value, "__dict__", value)
    set_state(value, {name: item for name, item in fields.items() if not name.startswith("$")})
    for field in getattr(cls, "__attrs_attrs__", ()):
        if field.name not in fields and field.init:  # the class has gained it since
            set_state(value, {field.name: _attrs_default(value, field)})
    return value


def _attrs_default(value: Any, field: Any) -> Any:
    attrs, default = sys.modules["attr"], field.default
    if default is attrs.NOTHING or not (field.converter is None or callable(field.converter)):
        raise lacks(field.name)
    if isinstance(default, attrs.Factory):
        default = default.factory(value) if default.takes_self else default.factory()
    return field.converter(default) if field.converter else default

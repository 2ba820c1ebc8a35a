"""Instances of the user's classes: taken apart and rebuilt without importing anything or calling `__init__`."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import enum
import functools
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from procnb.values.tree import ATOMS, MISSING
from procnb.values.types import instances

_seen: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


class ClassName(str):
    """`module:qualname`. It also holds the class, since one defined in a function cannot be found by name."""

    cls: type
    travelled = False

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker's `__main__` is not the notebook's, so there the class that came along must win.
        return ClassName, (str(self),), {"cls": self.cls, "travelled": True}


def _name_of(cls: type) -> ClassName:
    """The stored name of a class. procnb's own go by their public name, so its files may move."""
    module = "procnb" if cls.__module__.startswith("procnb.") else cls.__module__
    name = ClassName(f"{module}:{cls.__qualname__}")
    name.cls = _seen[str(name)] = cls
    return name


name_of: Callable[[type], ClassName] = functools.lru_cache(maxsize=1024)(_name_of)


def find_class(name: str) -> type | None:
    """The class among modules already loaded. A notebook's class is taken as it is now defined."""
    live = name.cls if isinstance(name, ClassName) else None
    if isinstance(name, ClassName) and (name.travelled or not name.startswith("__main__:")):
        return live
    # A generic pydantic model is named `Page[Item]`; plain `Page` holds the same fields.
    return _loaded(name) or live or _seen.get(name) or _loaded(name.partition("[")[0])


def _loaded(name: str) -> type | None:
    module, _, qualname = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        # `vars`, because `getattr` on a lazy module imports.
        found = vars(found).get(part) if isinstance(found, (type, types.ModuleType)) else None
    return found if isinstance(found, type) else None


def kind_of(cls: type) -> str | None:
    """The tag for instances of `cls`, if it is a class whose instances can be taken apart."""
    if issubclass(cls, enum.Enum):
        return "enum"
    if dataclasses.is_dataclass(cls) and instances.native_base(cls) is object:
        return "dataclass"
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "namedtuple"
    pydantic = sys.modules.get("pydantic.main")
    if pydantic is not None and issubclass(cls, pydantic.BaseModel):
        return "model"
    if cls.__module__ in ("pydantic.networks", "pydantic_core") and hasattr(cls, "unicode_string"):
        return "url"
    old_pydantic = sys.modules.get("pydantic.v1.main")
    if old_pydantic is not None and issubclass(cls, old_pydantic.BaseModel):
        return "model.v1"
    return instances.kind_of(cls)


def take_apart(value: Any, kind: str) -> dict[str, Any]:
    """The fields of an instance. Names that start with `$` are bookkeeping."""
    if kind == "enum":
        # The name finds the member. The value serves after a renaming, and for flags that are combined.
        return {"name": value.name, "value": value.value if type(value.value) in ATOMS else None}
    if kind == "url":
        return {"value": str(value)}
    if kind == "namedtuple":
        return dict(zip(value._fields, value, strict=True)) | _besides(instances.own_state(value))
    if kind == "dataclass":
        declared = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if hasattr(value, f.name)}
        return declared | instances.own_state(value)
    if kind in ("instance", "subclass", "exception"):
        return instances.take_apart(value, kind)
    fields = dict(value.__dict__)
    slots = {name: item for name, item in instances.slot_values(value).items() if not name.endswith("__")}
    if kind == "model.v1":
        private = {name: getattr(value, name) for name in value.__private_attributes__ if hasattr(value, name)}
        unset = [name for name in fields if name not in value.__fields_set__]
        slots = {name: item for name, item in slots.items() if name not in private}
        return fields | {"$unset": unset, "$private": private} | _besides(slots)
    if unset := [name for name in fields if name not in value.__pydantic_fields_set__]:
        fields["$unset"] = unset
    if absent := [name for name in type(value).model_fields if name not in fields]:
        fields["$absent"] = absent  # `model_construct` may leave required fields out
    if value.__pydantic_extra__ is not None:
        fields["$extra"] = value.__pydantic_extra__
    if value.__pydantic_private__ is not None:
        fields["$private"] = value.__pydantic_private__
    return fields | _besides(slots)


def _besides(attributes: dict[str, Any]) -> dict[str, Any]:
    """What a record holds that is no field of it."""
    return {"$attributes": attributes} if attributes else {}


def rebuild(name: str, kind: str, fields: dict[str, Any]) -> Any:
    """An instance from its fields. Raises LookupError, with the reason, if the class is gone or no longer fits."""
    cls = find_class(name)
    try:
        if cls is None or (kind != "class" and kind_of(cls) != kind):
            raise LookupError("its class is not loaded: run the cell or import that defines it")
        return _built(kind, cls, fields)
    except LookupError:
        if not isinstance(name, ClassName) or name.cls is cls:
            raise
        return _built(kind, name.cls, fields)  # a live value keeps its old class when the new one does not fit it


def _built(kind: str, cls: type, fields: dict[str, Any]) -> Any:
    if "$attributes" not in fields:
        return _BUILDERS[kind](cls, fields)
    value = _BUILDERS[kind](cls, {name: item for name, item in fields.items() if name != "$attributes"})
    instances.set_state(value, fields["$attributes"])
    return value


def _enum(cls: Any, fields: dict[str, Any]) -> Any:
    if fields["name"] in cls.__members__:
        return cls[fields["name"]]
    if fields["value"] is not None:
        with contextlib.suppress(ValueError):
            return cls(fields["value"])
    raise LookupError(f"its class no longer has the member {fields['name']}")


def _url(cls: Any, fields: dict[str, Any]) -> Any:
    return cls(fields["value"])


def _namedtuple(cls: Any, fields: dict[str, Any]) -> Any:
    values = cls._field_defaults | fields
    if gone := [name for name in fields if name not in cls._fields]:
        raise LookupError(f"its class no longer has the field {gone[0]!r}")
    if missing := [name for name in cls._fields if name not in values]:
        raise instances.lacks(missing[0])
    return tuple.__new__(cls, [values[name] for name in cls._fields])


def _dataclass(cls: Any, fields: dict[str, Any]) -> Any:
    value = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in fields:
            continue
        if field.default is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default)
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default_factory())
        elif field.init:
            raise instances.lacks(field.name)
    instances.set_state(value, fields)
    return value


def _private_default(attribute: Any) -> Any:
    default = copy.deepcopy(attribute.default)
    return MISSING if type(default).__name__ == "PydanticUndefinedType" else default


def _model(cls: Any, fields: dict[str, Any]) -> Any:
    values = {name: item for name, item in fields.items() if not name.startswith("$")}
    extra = fields.get("$extra")
    given = {*values, *(extra or ())} - {*fields.get("$unset", ())}
    for name, field in cls.model_fields.items():
        if name not in values and not field.is_required():
            values[name] = field.get_default(call_default_factory=True, validated_data=values)
        elif name not in values and name not in fields.get("$absent", ()):
            raise instances.lacks(name)
    value = object.__new__(cls)
    object.__setattr__(value, "__dict__", values)
    object.__setattr__(value, "__pydantic_fields_set__", given)
    if not cls.__pydantic_root_model__:
        object.__setattr__(value, "__pydantic_extra__", extra)
    private = fields.get("$private")
    if cls.__private_attributes__:  # the class may have gained some since
        defaults = {name: _private_default(made) for name, made in cls.__private_attributes__.items()}
        private = {name: item for name, item in defaults.items() if item is not MISSING} | (private or {})
    if private is not None or not cls.__pydantic_root_model__:
        object.__setattr__(value, "__pydantic_private__", private)
    return value


def _old_model(cls: Any, fields: dict[str, Any]) -> Any:
    values = {name: item for name, item in fields.items() if not name.startswith("$")}
    given = values.keys() - fields["$unset"]
    for name, field in cls.__fields__.items():
        if name not in values and field.required:
            raise instances.lacks(name)
        if name not in values:
            values[name] = field.get_default()
    value = object.__new__(cls)
    private = {name: item for name, item in fields["$private"].items() if name in cls.__private_attributes__}
    for name, item in ({"__dict__": values, "__fields_set__": given} | private).items():
        object.__setattr__(value, name, item)
    return value


_BUILDERS: dict[str, Callable[[Any, dict[str, Any]], Any]] = {
    "enum": _enum,
    "namedtuple": _namedtuple,
    "dataclass": _dataclass,
    "model": _model,
    "model.v1": _old_model,
    "url": _url,
    "class": lambda cls, _: cls,
    **dict.fromkeys(("instance", "subclass", "exception"), instances.rebuild),
}
RECORD_TAGS = frozenset(_BUILDERS)

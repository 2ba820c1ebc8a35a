"""Checking values against annotations, as the class that declares them would. pydantic does the checking."""

from __future__ import annotations

import dataclasses
import inspect
import re
import typing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from procnb.values.types.classes import kind_of

Place = tuple[str, ...]  # the names of the fields that lead to a value


class Misfit(ValueError):
    """`places` holds a plain message for each field at fault."""

    def __init__(self, places: Mapping[Place, str]) -> None:
        self.places = dict(places)
        said = (f"The field {'.'.join(place)!r}: {text}" if place else text for place, text in places.items())
        super().__init__(" ".join(said))


@contextmanager
def noting(faults: dict[Place, str], *inside: str) -> Iterator[None]:
    """Adds a Misfit to `faults` and goes on, so that all of them can be reported at once."""
    try:
        yield
    except Misfit as error:
        for place, text in error.places.items():
            faults.setdefault((*inside, *place), text)


@contextmanager
def _plainly() -> Iterator[None]:
    import pydantic

    try:
        yield
    except pydantic.ValidationError as error:
        places: dict[Place, str] = {}
        for one in error.errors():
            text = one["msg"].removeprefix("Value error, ").replace("Input should", "It should", 1).rstrip(".")
            places.setdefault(tuple(map(str, one["loc"])), f"{text}.")
        raise Misfit(places) from None


def _adapter(annotation: Any) -> Any:
    """None if nothing can be checked."""
    import pydantic

    try:  # the wrapper takes a config whatever the annotation is
        config = pydantic.ConfigDict(arbitrary_types_allowed=True)
        adapter = pydantic.TypeAdapter(tuple[annotation], config=config)
        return adapter if adapter.pydantic_complete else None
    except (pydantic.PydanticUserError, TypeError, NameError):
        return None


def validated(annotation: Any, value: Any, by_alias: bool | None = None) -> Any:
    if annotation is Any or isinstance(annotation, str) or (adapter := _adapter(annotation)) is None:
        return value
    try:
        with _plainly():
            return adapter.validate_python((value,), by_name=True, by_alias=by_alias, strict=False)[0]
    except Misfit as error:
        raise Misfit({place[1:]: text for place, text in error.places.items()}) from None


def is_written_as_text(annotation: Any) -> bool:
    """Whether a person writes such a value as it is, as with a date or a path, and not as JSON."""
    try:
        schema = _adapter(annotation).json_schema()["prefixItems"][0]
    except Exception:
        return False
    return any(one.get("type") == "string" for one in (schema, *schema.get("anyOf", ())))


def name_of_type(annotation: Any) -> str:
    return re.sub(r"(\w+\.|<locals>\.)+", "", inspect.formatannotation(annotation))


def annotations_of(cls: Any) -> dict[str, Any]:
    """Those of a dataclass's fields. One that names a class that cannot be found stays a string."""
    try:
        return typing.get_type_hints(cls, include_extras=True)
    except NameError:
        plain = {one.__name__: one for one in (bool, int, float, str)}
        return {field.name: plain.get(str(field.type), field.type) for field in dataclasses.fields(cls)}


def instance(cls: Any, fields: Mapping[str, Any]) -> Any:
    """Of a dataclass or a pydantic model."""
    if kind_of(cls) == "model":
        with _plainly():
            return cls.model_validate(dict(fields), by_name=True, by_alias=False, strict=False)
    checked = _checked(cls, fields)
    with _plainly():
        return cls(**checked)


def with_fields(old: Any, changed: Mapping[str, Any]) -> Any:
    """A copy of a dataclass's or a pydantic model's instance, with some fields changed."""
    if kind_of(type(old)) == "model":
        checked = instance(type(old), {**dict(old), **changed})
        return old.model_copy(update={name: getattr(checked, name) for name in changed})
    with _plainly():
        return dataclasses.replace(old, **_checked(type(old), changed))


def _checked(cls: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    annotations, found, places = annotations_of(cls), {}, dict[Place, str]()
    for name, value in fields.items():
        with noting(places, name):
            found[name] = validated(annotations.get(name, Any), value)
    if places:
        raise Misfit(places)
    return found

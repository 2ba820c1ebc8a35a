"""Reading JSON of any shape. What is not there is None or empty, and never an error."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

Json = dict[str, Any]


def at(data: Any, *path: str | int) -> Any:
    """What is at that path, or None if the data has another shape."""
    for part in path:
        if type(data) is dict:
            data = data.get(part)
        else:
            data = data[part] if type(data) is list and type(part) is int and -len(data) <= part < len(data) else None
    return data


def first(data: Any, *names: str) -> Any:
    return next((found for name in names if (found := at(data, name)) is not None), None)


def items(data: Any, *path: str | int) -> list[Any]:
    found = at(data, *path)
    found = found["items"] if at(found, "$") == "tuple" else found
    return found if type(found) is list else []


def fields(data: Any, *path: str | int) -> Json:
    found = at(data, *path)
    return found if type(found) is dict else {}


def text(data: Any, *path: str | int) -> str:
    found = at(data, *path)
    found = found.get("$value", found.get("value")) if at(found, "$") in ("subclass", "enum") else found
    return found if type(found) is str else ""


def count(data: Any, *path: str | int) -> int | None:
    found = at(data, *path)
    return int(found) if type(found) in (int, float) and 0 <= found < 2**62 else None


def given(data: Any) -> Json:
    """The fields that are not null."""
    return {name: value for name, value in fields(data).items() if value is not None}


def mapped(data: Any, path: Sequence[str], change: Callable[[Any], Any]) -> Any:
    """A copy with all that is at the path changed. A `*` stands for each item of a list."""
    if not path:
        return change(data)
    if path[0] == "*":
        return list(map(mapped, data, repeat(path[1:]), repeat(change))) if type(data) is list else data
    if type(data) is dict and path[0] in data:
        return data | {path[0]: mapped(data[path[0]], path[1:], change)}
    return data


def with_field(data: Json, path: Sequence[str], value: Any) -> Json:
    """A copy with the value at that path, or with nothing there if the value is None."""
    if value is None and at(data, *path) is None:
        return data
    if path[1:]:
        return data | {path[0]: with_field(fields(data, path[0]), path[1:], value)}
    return {name: old for name, old in data.items() if name != path[0]} if value is None else data | {path[0]: value}


def camel(name: str) -> str:
    head, *rest = name.split("_")
    return head + "".join(map(str.capitalize, rest))

"""Which controls a form has. They follow from a pause's `expects`, from an annotation, or from a value to edit."""

from __future__ import annotations

import collections.abc
import datetime as dt
import decimal
import enum
import json
import types
import typing
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any, Literal

from procnb.engine import expects
from procnb.values import MISSING, Tree, children, freeze, same, thaw, validating
from procnb.values.types.classes import find_class, kind_of

MAX_TEXT, MAX_ITEMS, MAX_CONTROLS = 100_000, 50, 300  # of a value to edit; what is larger is left as it is

Kind = Literal["text", "json", "int", "float", "decimal", "choice", "date", "datetime", "time", "rows", "group", "kept"]
_SCALARS: dict[Any, Kind] = {str: "text", int: "int", float: "float", decimal.Decimal: "decimal"}
_SCALARS |= {dt.date: "date", dt.datetime: "datetime", dt.time: "time"}
_TAGS: dict[str | None, Kind] = {"float": "float", "decimal": "decimal", "uuid": "text", "path": "text"}
_TAGS |= {"date": "date", "datetime": "datetime", "time": "time"}
_LISTS = (list, set, frozenset, collections.abc.Sequence)
_SEQUENCES = ("tuple", "set", "frozenset")
_RECORDS = ("dataclass", "model", "namedtuple")


@dataclass(frozen=True)
class Field:
    kind: Kind
    key: str | int = ""  # in its group
    initial: Tree = MISSING  # what the control shows at first
    like: Tree = MISSING  # in an editor: a value of the type that it gives
    annotation: Any = MISSING  # what its value is checked against
    required: bool = True
    nullable: bool = False
    takes_json: bool = False  # any other plain value may be written in its place
    hint: str = ""
    description: str | None = None
    choices: tuple[Tree, ...] = ()
    parts: tuple[Field, ...] = ()  # a group's fields, or the rows that a list starts with
    row: Field | None = None  # what a list adds

    @property
    def is_edit(self) -> bool:
        return self.like is not MISSING

    def walk(self) -> Iterator[Field]:
        yield self
        for part in self.parts:
            yield from part.walk()


def of_form(form: Tree) -> Field:
    """For the stored description of a pause's `expects`."""
    if form["kind"] == "choice":
        return Field("choice", choices=tuple(form["choices"]))
    wanted = expects.original(form)
    return of_annotation(wanted if isinstance(wanted, type) else Any)


def of_annotation(annotation: Any, initial: Tree = MISSING, inside: tuple[type, ...] = ()) -> Field:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    made = Field("text", initial=initial, annotation=annotation)
    if origin is typing.Annotated:
        return replace(of_annotation(arguments[0], initial, inside), annotation=annotation)
    if origin in (typing.Union, types.UnionType) and type(None) in arguments:
        others = reduce(or_, (one for one in arguments if one is not type(None)))
        return replace(of_annotation(others, initial, inside), annotation=annotation, nullable=True)
    if annotation in (Any, object) or isinstance(annotation, str):
        return replace(made, takes_json=True, annotation=MISSING)
    if origin is Literal or annotation is bool or (isinstance(annotation, type) and issubclass(annotation, enum.Enum)):
        choices = (True, False) if annotation is bool else arguments or annotation
        return replace(made, kind="choice", choices=tuple(freeze(list(choices))))
    if isinstance(annotation, type) and annotation in _SCALARS:
        return replace(made, kind=_SCALARS[annotation])
    if (origin or annotation) in _LISTS or (origin is tuple and arguments[1:] == (...,)):
        item = arguments[0] if arguments else Any
        rows = tuple(of_annotation(item, one, inside) for one in _items(initial) or ())
        return replace(made, kind="rows", parts=rows, row=of_annotation(item, inside=inside))
    if isinstance(annotation, type) and kind_of(annotation) in ("dataclass", "model") and annotation not in inside:
        return replace(made, kind="group", parts=tuple(_of_class(annotation, initial, (*inside, annotation))))
    name = validating.name_of_type(annotation)
    if validating.is_written_as_text(annotation):
        return replace(made, hint=name)
    return replace(made, kind="json", hint=f"{name}, as JSON")


def _of_class(cls: type, initial: Tree, inside: tuple[type, ...]) -> Iterator[Field]:
    given = children(initial) or {}
    for name, annotation, required, default, description in expects.fields_of(cls):
        shown = given.get(name, MISSING if default is MISSING else freeze(default))
        yield replace(of_annotation(annotation, shown, inside), key=name, required=required, description=description)


def of_value(tree: Tree) -> Field:
    """For editing a value. It keeps its type, unless the user chooses None or JSON."""
    return _loosened(_of_value(tree, iter(range(MAX_CONTROLS))))


def of_arguments(tree: Tree) -> Field:
    """For editing a tool's arguments, each of which is a value of its own."""
    field = _of_value(tree, iter(range(MAX_CONTROLS)))
    return replace(field, parts=tuple(map(_loosened, field.parts)))


def _loosened(field: Field) -> Field:
    if field.kind == "kept":
        return field
    return replace(field, nullable=True, takes_json=editable_text(field.initial) is not None)


def can_edit(tree: Tree) -> bool:
    return _kind_of(tree) != "kept"


def _kind_of(tree: Tree) -> Kind:
    if (items := _items(tree)) is not None:
        return "rows" if len(items) <= MAX_ITEMS else "kept"
    if type(tree) is not dict:
        if type(tree) is str and len(tree) > MAX_TEXT:
            return "kept"
        return "choice" if type(tree) is bool else "text" if tree is None else _SCALARS.get(type(tree), "kept")
    tag = tree.get("$")
    if (tag == "enum" or tag in _RECORDS) and find_class(tree["$class"]) is None:
        return "kept"
    if tag in (None, "dict", *_RECORDS):
        parts = children(tree) if len(tree.get("items", ()) if tag == "dict" else tree) <= MAX_ITEMS else None
        return "kept" if parts is None else "group"
    return "choice" if tag == "enum" else _TAGS.get(tag, "kept")


def _items(tree: Tree) -> list[Tree] | None:
    items = tree["items"] if type(tree) is dict and tree.get("$") in _SEQUENCES else tree
    return items if type(items) is list else None


def _of_value(tree: Tree, room: Iterator[int]) -> Field:
    made = Field("kept" if next(room, None) is None else _kind_of(tree), initial=tree, like=tree)
    if made.kind == "choice":
        members: Any = (True, False) if type(tree) is bool else find_class(tree["$class"])
        choices = freeze(list(members))  # combined flags are no member
        return replace(made, choices=tuple(choices if any(same(one, tree) for one in choices) else [tree, *choices]))
    if made.kind == "rows":
        rows = tuple(_of_value(one, room) for one in _items(tree) or ())
        return replace(made, parts=rows, row=_emptied(rows[-1] if rows else _of_value(None, iter([0]))))
    if made.kind == "group":
        parts = (children(tree) or {}).items()
        return replace(made, parts=tuple(replace(_of_value(one, room), key=key) for key, one in parts))
    return _loosened(made) if tree is None else made


def _emptied(field: Field) -> Field:
    """A new row has the type of the last one, and none of its values."""
    if field.kind == "kept":
        return Field("text", field.key, like=None, nullable=True, takes_json=True)
    return replace(field, initial=MISSING, parts=tuple(map(_emptied, field.parts)) if field.kind == "group" else ())


def editable_text(tree: Tree) -> str | None:
    """A string as it is, and other plain data as JSON. None for a value that JSON would change, or a long one."""
    if isinstance(tree, str):
        return tree if len(tree) <= MAX_TEXT else None
    if isinstance(tree, (list, dict)) and len(tree) > MAX_ITEMS:
        return None
    try:
        text = json.dumps(tree, ensure_ascii=False)
    except TypeError:
        return None
    return None if len(text) > MAX_TEXT or '"$": ' in text else text


def text_of(field: Field) -> str:
    """What its box holds at first. A box that still holds this stands for the very value that it was made from."""
    tree = field.initial
    if tree is MISSING or tree is None:
        return ""
    if field.kind == "json":
        return "" if isinstance(tree, str) else editable_text(tree) or ""
    value = thaw(tree)
    if field.kind in ("datetime", "time") and isinstance(value, (dt.datetime, dt.time)):
        return value.replace(tzinfo=None).isoformat(timespec="seconds" if value.second else "minutes")
    is_plain = isinstance(value, str) or field.kind != "text" or (type(tree) is dict and tree.get("$") in _TAGS)
    return str(value) if is_plain else ""

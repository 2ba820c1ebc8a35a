"""A pause's `expects`, as a description that can be saved, drawn as a form, and checked against."""

from __future__ import annotations

import dataclasses
import enum
import reprlib
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from procnb.errors import hint
from procnb.values import MISSING, Tree, freeze, same, thaw, validating
from procnb.values.types.classes import find_class, kind_of, name_of

_SCALARS: dict[str, type] = {"bool": bool, "int": int, "float": float, "str": str}
_WANTED = {"bool": "True or False", "int": "an int", "float": "a number", "str": "a string"}
_WANTED["repeat"] = "True (it happened, so skip it) or False (run it now)"
_WANTED["approval"] = "True (run it), a dict of arguments (run it with those), a message (refuse it) or False"


class AboutTool(enum.Enum):
    """The `expects` of procnb's own questions about a tool call. The pause's data holds the call."""

    APPROVAL = "approval"  # its data has `tool` and `arguments`
    REPEAT = "repeat"  # its data has `tool`, the arguments `earlier` and `now`, and when the earlier call `began`


def describe(expects: Any) -> Tree:
    """Raises TypeError or ValueError for a form of `expects` that is not supported."""
    # An `ask` is known by a digest of this, so a change to it would lose the answers that timelines hold.
    if expects is None:
        return {"kind": "any"}
    if isinstance(expects, AboutTool):
        return {"kind": expects.value}
    if type(expects) is list:
        if not expects:
            raise ValueError("expects=[] leaves no possible answer. List at least one choice.")
        return {"kind": "choice", "choices": freeze(expects)}
    form = _of_class(expects, ())
    if form is None:
        raise TypeError(
            f"expects={expects!r} is not supported. Use None, bool, int, float, str, a list of choices, "
            "or an Enum, dataclass or pydantic class."
        )
    return form


def _of_class(cls: Any, inside: tuple[type, ...]) -> Tree:
    if not isinstance(cls, type) or cls in inside:
        return None
    if cls in _SCALARS.values():
        return {"kind": cls.__name__}
    class_name = name_of(typing.cast(Any, cls))
    if issubclass(cls, enum.Enum):
        return {"kind": "choice", "class": class_name, "choices": freeze(list(cls))}
    if kind_of(cls) not in ("dataclass", "model"):
        return None
    fields = []
    for name, annotation, required, default, description in fields_of(cls):
        field = {"name": name, "required": required, **of_annotation(annotation, (*inside, cls))}
        field |= {"description": description} if description else {}
        fields.append(field if default is MISSING else field | {"default": freeze(default)})
    return {"kind": "form", "class": class_name, "fields": fields}


def fields_of(cls: Any) -> Iterator[tuple[str, Any, bool, Any, str | None]]:
    """Each field's name, annotation, whether it is required, default (MISSING for a factory) and description."""
    if kind_of(cls) == "model":
        for name, f in cls.model_fields.items():
            default = MISSING if f.is_required() or f.default_factory else f.default
            yield name, f.annotation, f.is_required(), default, f.description
        return
    hints, unset = validating.annotations_of(cls), dataclasses.MISSING
    for f in filter(lambda f: f.init, dataclasses.fields(cls)):
        notes = [getattr(note, "description", note) for note in getattr(hints[f.name], "__metadata__", ())]
        described = next((note for note in (f.metadata.get("description"), *notes) if type(note) is str), None)
        default = MISSING if f.default is unset else f.default
        yield f.name, hints[f.name], f.default is f.default_factory is unset, default, described


def of_annotation(annotation: Any, inside: tuple[type, ...] = ()) -> Tree:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return of_annotation(arguments[0], inside)
    if origin is typing.Literal:
        return {"kind": "choice", "choices": freeze(list(arguments))}
    if origin in (typing.Union, types.UnionType) and len(arguments) == 2 and type(None) in arguments:
        (other,) = (argument for argument in arguments if argument is not type(None))
        return of_annotation(other, inside) | {"nullable": True}
    if annotation in (Any, object) or isinstance(annotation, str):
        return {"kind": "any"}
    return _of_class(annotation, inside) or {
        "kind": "any",
        "type": validating.name_of_type(annotation),
        "written": "text" if validating.is_written_as_text(annotation) else "json",
    }


def original(form: Tree) -> Any:
    """What was passed as `expects`; or the description, when its class is not loaded."""
    if "class" in form:
        return find_class(form["class"]) or thaw(form)
    if form["kind"] == "repeat":
        return bool
    return thaw(form["choices"]) if form["kind"] == "choice" else _SCALARS.get(form["kind"])


def accept(form: Tree, answer: Any) -> Tree:
    """The frozen answer. Raises ValueError if it does not fit."""
    return freeze(_fit(form, answer, "The answer"))


def _fit(form: Tree, answer: Any, what: str) -> Any:
    kind = form["kind"]
    if kind == "any" or (answer is None and form.get("nullable")):
        return answer
    if kind == "form":
        return _fit_form(form, answer, what)
    if kind == "choice":
        tree = freeze(answer)
        for choice in form["choices"]:
            if same(choice, tree) or (type(choice) is float and type(answer) is int and choice == answer):
                return thaw(choice)
        raise _misfit(what, "one of " + ", ".join(map(reprlib.repr, thaw(form["choices"]))), answer)
    if kind in ("approval", "repeat"):
        return _fit_about_tool(kind, answer, what)
    if kind == "float" and type(answer) is int:
        return float(answer)
    if isinstance(answer, _SCALARS[kind]) and (kind == "bool" or not isinstance(answer, bool)):
        return answer
    raise _misfit(what, _WANTED[kind], answer)


def _fit_about_tool(kind: str, answer: Any, what: str) -> Any:
    if type(answer) is bool:
        return answer
    if kind == "approval" and isinstance(answer, str):
        return str(answer) if answer.strip() else False
    if kind == "approval" and isinstance(answer, Mapping) and all(isinstance(name, str) for name in answer):
        return dict(answer)
    raise _misfit(what, _WANTED[kind], answer)


def _fit_form(form: Tree, answer: Any, what: str) -> Any:
    cls: Any = find_class(form["class"])
    title = form["class"].partition(":")[2].rpartition(".")[2]
    if cls is None or kind_of(cls) not in ("dataclass", "model"):
        raise ValueError(f"{what} must be a {title}, but that class is not loaded. Run the cell that defines it.")
    if type(answer) is not dict:
        current = thaw(freeze(answer))  # an instance from before its cell was run again
        if isinstance(current, cls):
            return current
        raise _misfit(what, f"a {title} or a dict of its fields", answer)
    fields = {field["name"]: field for field in describe(cls)["fields"]}
    if unknown := [name for name in answer if name not in fields]:
        raise ValueError(f"{title} has no field {unknown[0]!r}. {hint(unknown[0], fields, 'fields')}")
    if missing := [name for name, field in fields.items() if field["required"] and name not in answer]:
        raise ValueError(f"{what} needs the field {missing[0]!r}.")
    values, faults = dict(answer), dict[validating.Place, str]()
    for name, item in answer.items():
        with validating.noting(faults, name):
            values[name] = _fit(fields[name], item, f"The field {name!r}")
    with validating.noting(faults):
        made = validating.instance(cls, values)
    if faults:
        raise validating.Misfit(faults)
    return made


def _misfit(what: str, wanted: str, answer: Any) -> ValueError:
    return ValueError(f"{what} must be {wanted}, not {reprlib.repr(answer)} ({type(answer).__name__}).")

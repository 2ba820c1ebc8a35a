"""The value that a filled form stands for. The page sends the text of each control, by its name."""

from __future__ import annotations

import datetime as dt
import decimal
import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from procnb.engine.snapshot.reading import Question
from procnb.render import forms
from procnb.render.fields import Field, of_arguments, of_form, text_of
from procnb.values import MISSING, freeze, same, thaw, validating
from procnb.values.validating import Misfit, Place
from procnb.views.editing import retyped, with_parts

_NUMBERS: dict[str, Callable[[str], Any]] = {"int": int, "float": float, "decimal": decimal.Decimal}
_MOMENTS: dict[str, Any] = {"date": dt.date, "datetime": dt.datetime, "time": dt.time}


def read(field: Field, filled: Mapping[str, str], if_empty: Any = MISSING) -> Any:
    """Raises Misfit with every field at fault. `if_empty` is what an empty form gives, if it may be empty."""
    if "version" in filled and filled["version"] != forms.version(field):
        raise Misfit({(): "This form's class has just changed, so nothing was taken. Fill it in again."})
    reading = _Reading(filled)
    found = reading.of(field, "answer", ())
    if faults := reading.faults:
        raise Misfit(_other_faults(field, found, faults) | faults)
    if found is MISSING and if_empty is MISSING:
        raise Misfit({(): "Choose one first." if field.kind == "choice" else "Fill this in first."})
    return if_empty if found is MISSING else found


def answer(question: Question, filled: Mapping[str, str], is_shared: bool = False) -> Any:
    """What a card says. `is_shared` if other questions get the same answer."""
    kind = question.form["kind"]
    if kind in ("bool", "repeat"):
        return {"true": True, "false": False}[filled["answer"]]
    if kind != "approval":
        return read(of_form(question.form), filled, {"any": None, "str": ""}.get(kind, MISSING))
    if filled["verdict"] == "refuse":
        return filled["message"] if filled["message"].strip() else False
    field = of_arguments(question.data["arguments"])
    if same(freeze(arguments := read(field, filled)), field.initial):
        return True
    if is_shared:
        raise ValueError("Edited arguments belong to this call alone. Untick the others, and answer them afterwards.")
    return arguments


def _other_faults(field: Field, partial: Any, known: Mapping[Place, str]) -> dict[Place, str]:
    """What the class has to say of the fields that could be read."""
    found: dict[Place, str] = {}
    if field.annotation is not MISSING and () not in known:
        with suppress(Exception), validating.noting(found):  # a validator may not expect a field to be absent
            validating.validated(field.annotation, partial, by_alias=False)
    return {
        place: text
        for place, text in found.items()
        if not any(place[: len(other)] == other[: len(place)] for other in known)
    }


class _Reading:
    """MISSING stands for a field that is empty or at fault."""

    def __init__(self, filled: Mapping[str, str]) -> None:
        self.filled = filled
        self.faults: dict[Place, str] = {}

    def of(self, field: Field, name: str, place: Place) -> Any:
        filled = self.filled
        if f"{name}:none" in filled:
            return None
        if f"{name}:default" in filled:
            return MISSING
        if field.kind == "kept":
            return thaw(field.initial)
        with validating.noting(self.faults, *place):
            try:
                if f"{name}:json" in filled:
                    return _from_json(filled.get(f"{name}:text", filled.get(name, "")))
                if field.kind == "group":
                    return self._group(field, name, place)
                return self._rows(field, name, place) if field.kind == "rows" else _parsed(field, filled.get(name, ""))
            except Misfit:
                raise
            except (ValueError, TypeError, RecursionError) as error:
                raise Misfit({(): str(error)}) from None
        return MISSING

    def _needed(self, field: Field, name: str, place: Place, lacking: str) -> Any:
        found = self.of(field, name, place)
        if found is not MISSING or self._is_at_fault(place):
            return found
        if not field.required:
            has_default = not (field.is_edit or field.initial is MISSING or field.initial is None)
            return thaw(field.initial) if has_default else MISSING
        if field.nullable and not field.is_edit:
            return None
        self.faults[place] = lacking
        return MISSING

    def _is_at_fault(self, place: Place) -> bool:
        return any(other[: len(place)] == place for other in self.faults)

    def _group(self, field: Field, name: str, place: Place) -> Any:
        found = {}
        for i, part in enumerate(field.parts):
            lacking = "Choose one." if part.kind == "choice" else "Fill this in."
            if (item := self._needed(part, f"{name}.{i}", (*place, str(part.key)), lacking)) is not MISSING:
                found[part.key] = item
        if not field.is_edit:
            return found
        olds = {part.key: part.initial for part in field.parts}
        changed = {key: item for key, item in found.items() if not same(freeze(item), olds[key])}
        made = with_parts(thaw(field.like), changed)
        return MISSING if self._is_at_fault(place) else made

    def _rows(self, field: Field, name: str, place: Place) -> Any:
        assert field.row
        marks = (re.fullmatch(rf"{re.escape(name)}\.(\d+):row", one) for one in self.filled)
        found = []
        for at, id in enumerate(int(mark[1]) for mark in marks if mark):
            part = field.parts[id] if id < len(field.parts) else field.row
            found.append(self._needed(part, f"{name}.{id}", (*place, str(at)), "Fill this in, or remove the row."))
        return type(thaw(field.like))(found) if field.is_edit and not self._is_at_fault(place) else found


def _parsed(field: Field, text: str) -> Any:
    kind, old = field.kind, field.initial
    if kind == "choice":
        return thaw(field.choices[int(text)]) if text else MISSING
    if kind == "text" and isinstance(old, str):
        return retyped(old, text)
    if text and text == text_of(field):
        return thaw(old)
    if kind == "text" and not field.hint and type(field.like) is not dict:
        is_unticked = field.nullable and (field.is_edit or not field.takes_json)  # its None
        is_meant = isinstance(field.like, str) or is_unticked
        return text or ("" if is_meant else MISSING)
    if not text.strip():
        return MISSING
    if kind in _NUMBERS:
        with suppress(ValueError, ArithmeticError):
            number = _NUMBERS[kind](text.strip())
            if kind == "int" or (number.is_finite() if kind == "decimal" else math.isfinite(number)):
                return number
        way_out = " For another type, tick JSON." if field.takes_json else ""
        raise ValueError(f"It must be {'a whole' if kind == 'int' else 'a'} number, not {text!r}.{way_out}")
    if kind in _MOMENTS:
        return _moment(field, text)
    if kind == "json":
        return _from_json(text)
    if type(field.like) is dict:  # a path or a UUID
        return type(thaw(field.like))(text.strip())
    return text.strip()


def _moment(field: Field, text: str) -> Any:
    try:
        found = _MOMENTS[field.kind].fromisoformat(text)
    except ValueError:
        raise ValueError(f"Complete this {field.kind.replace('datetime', 'date and time')}.") from None
    like = field.like if field.is_edit else field.initial
    zone = None if like is MISSING else getattr(thaw(like), "tzinfo", None)  # a picker has no zone
    return found.replace(tzinfo=zone) if zone else found


def _from_json(text: str) -> Any:
    def refuse(word: str) -> None:
        raise ValueError(f"That is not JSON: {word} is no number.")

    try:
        return json.loads(text, parse_constant=refuse) if text.strip() else MISSING
    except json.JSONDecodeError as error:
        raise ValueError(
            f'That is not JSON: {error.msg}, at column {error.colno}. Text needs double quotes, as in ["a", "b"].'
        ) from None

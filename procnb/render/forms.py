"""A pause's `expects` or a slot's annotation as a form, and the value that a filled form stands for."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from procnb.render.markup import Html, h, join, problem
from procnb.render.values import editable_text, summary
from procnb.values import MISSING, Tree, same, thaw
from procnb.values.validating import Misfit, Place

Errors = Mapping[Place, str]


def fields(form: Tree, errors: Errors, label: str = "Answer", verb: str = "Resume") -> Html:
    """The inputs and buttons."""
    known = {place for place, _ in _fields(form, ())}
    by_field: dict[Place, str] = {}
    for place, text in errors.items():  # the fault may lie deeper, as in one item of a list
        near = next(place[:size] for size in range(len(place), -1, -1) if place[:size] in known)
        by_field.setdefault(near, f"At {'.'.join(place[len(near) :])}: {text}" if near != place else text)
    submit = h("button.button.primary", verb)
    if form["kind"] == "bool":
        yes = h("button.button.primary", "Yes", name="answer", value="true")
        return join(
            h("div.row", yes, h("button.button", "No", name="answer", value="false")), problem(by_field.get(()))
        )
    if form["kind"] == "form":
        return join(_group(form, "answer", (), by_field), problem(by_field.get(())), h("div.row", submit))
    if form["kind"] == "choice" and len(form["choices"]) <= 8:
        choices = [
            h("label.choice", h("input", type="radio", name="answer", value=i), _choice(choice))
            for i, choice in enumerate(form["choices"])
        ]
        group = h("div.row", choices, role="radiogroup", aria_label=label)
        return join(group, problem(by_field.get(())), h("div.row", submit))
    return join(h("div.row.end", _field(label, form, "answer", (), {}), submit), problem(by_field.get(())))


def _fields(form: Tree, place: Place) -> list[tuple[Place, Tree]]:
    inner = [one for field in form.get("fields", ()) for one in _fields(field, (*place, field["name"]))]
    return [(place, form), *inner]


def _group(form: Tree, name: str, place: Place, errors: Errors) -> Html:
    each = enumerate(form["fields"])
    return h("div.fields", [_field(one["name"], one, f"{name}.{i}", (*place, one["name"]), errors) for i, one in each])


def _field(label: str, form: Tree, name: str, place: Place, errors: Errors) -> Html:
    def option(suffix: str, text: str, meaning: str) -> Html:
        return h("label.option", h("input", type="checkbox", name=f"{name}:{suffix}", aria_label=meaning), text)

    caption = h(
        "span.caption",
        label,
        form.get("required") is False and h("span.hint", " optional"),
        _is_free(form) and option("json", "JSON", "Read as JSON"),
        form.get("nullable") and option("none", "None", "Set to None"),
    )
    notes = form.get("description") and h("span.hint", form["description"]), problem(errors.get(place))
    if form["kind"] == "form":
        return h("fieldset.group", h("legend", caption), _group(form, name, place, errors), notes, data_field=label)
    return h("div.field", caption, _input(label, form, name, place in errors), notes, data_field=label)


def _input(label: str, form: Tree, name: str, is_wrong: bool) -> Html:
    kind, default = form["kind"], form.get("default", MISSING)
    common: dict[str, Any] = {"name": name, "aria_label": label, "aria_invalid": is_wrong and "true"}
    if kind in ("bool", "choice"):
        options = [
            h(
                "option",
                _choice(choice),
                value=json.dumps(choice) if kind == "bool" else i,
                selected=same(choice, default),
            )
            for i, choice in enumerate([True, False] if kind == "bool" else form["choices"])
        ]
        return h("select.input", h("option", "", value=""), options, **common)
    if kind in ("int", "float"):
        hint, shown = (
            "a whole number" if kind == "int" else "a number",
            default if type(default) in (int, float) else None,
        )
        return h("input.input", value=shown, placeholder=hint, inputmode="decimal", autocomplete="off", **common)
    hint = (
        f"{form['type']}, as JSON"
        if form.get("written") == "json"
        else _EXAMPLES.get(form.get("type"), form.get("type"))
    )
    if default is not MISSING and not isinstance(default, str):
        hint = f"{hint or 'text'}; by default {editable_text(default) or summary(default)}"
    text = default if isinstance(default, str) else ""
    # HTML drops a newline that comes straight after <textarea>.
    return h("textarea.input", "\n" + text, rows=1, placeholder=hint, **common)


_EXAMPLES = {"date": "a date, as in 2030-12-31", "datetime": "a time, as in 2030-12-31 18:30", "time": "as in 18:30"}


def _is_free(form: Tree) -> bool:
    return form["kind"] == "any" and "type" not in form


def _choice(choice: Tree) -> str:
    if type(choice) is dict and choice.get("$") == "enum":
        return str(choice["name"])
    return choice if isinstance(choice, str) else summary(choice)


def from_json(text: str) -> Any:
    def refuse(word: str) -> None:
        raise ValueError(f"That is not JSON: {word} is no number.")

    try:
        return json.loads(text, parse_constant=refuse)
    except json.JSONDecodeError as error:
        raise ValueError(
            f'That is not JSON: {error.msg}, at column {error.colno}. Text needs double quotes, as in ["a", "b"].'
        ) from None


def answer(form: Tree, filled: Mapping[str, str], if_empty: Any = MISSING) -> Any:
    """Raises Misfit for text that is not what its field asks for, or for an empty form with no `if_empty`."""
    faults: dict[Place, str] = {}
    found = _read(form, filled, "answer", (), faults)
    if faults:
        raise Misfit(faults)
    if found is MISSING and if_empty is MISSING:
        raise Misfit({(): "Choose one first." if form["kind"] == "choice" else "Fill this in first."})
    return if_empty if found is MISSING else found


def _read(form: Tree, filled: Mapping[str, str], name: str, place: Place, faults: dict[Place, str]) -> Any:
    if f"{name}:none" in filled:
        return None
    if form["kind"] != "form":
        try:
            return _parsed(form, filled.get(name, ""), f"{name}:json" in filled)
        except (ValueError, RecursionError) as error:
            faults[place] = str(error)
            return None
    values, lacking = {}, {}
    for i, field in enumerate(form["fields"]):
        item = _read(field, filled, f"{name}.{i}", (*place, field["name"]), faults)
        if item is MISSING and field["kind"] == "str" and isinstance(field.get("default"), str):
            item = ""  # its default was shown, and cleared
        elif item is MISSING and field["required"] and field.get("nullable"):
            item = None
        if item is not MISSING:
            values[field["name"]] = item
        elif field["required"]:
            lacking[*place, field["name"]] = "Fill this in."
    if place and not values and (not form["required"] or form.get("nullable")):
        return MISSING
    faults |= lacking
    return values


def _parsed(form: Tree, text: str, as_json: bool) -> Any:
    kind = form["kind"]
    if not (text if kind == "str" else text.strip()):
        return MISSING
    if kind == "choice":
        return thaw(form["choices"][int(text)])
    if kind in ("int", "float"):
        try:
            if math.isfinite(number := int(text) if kind == "int" else float(text)):
                return number
        except (ValueError, OverflowError):
            pass
        raise ValueError(f"It must be {'a whole' if kind == 'int' else 'a'} number, not {text!r}.")
    if as_json or kind == "bool" or form.get("written") == "json":
        return from_json(text)
    return text.strip() if "type" in form else text

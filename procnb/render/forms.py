"""A pause's `expects` as a form, and the answer that a filled form stands for."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from procnb.render.markup import Html, h, join
from procnb.render.values import summary
from procnb.values import MISSING, Tree, same, thaw

_ANY = "JSON, else taken as text"


def fields(form: Tree) -> Html:
    """The inputs and buttons."""
    if form["kind"] == "bool":
        yes = h("button.button.primary", "Yes", name="answer", value="true")
        return h("div.row", yes, h("button.button", "No", name="answer", value="false"))
    resume = h("button.button.primary", "Resume")
    if form["kind"] == "form":
        return join(_group(form, "answer"), h("div.row", resume))
    if form["kind"] == "choice" and len(form["choices"]) <= 8:
        choices = [
            h("label.choice", h("input", type="radio", name="answer", value=i), _choice(choice))
            for i, choice in enumerate(form["choices"])
        ]
        return join(h("div.row", choices, role="radiogroup", aria_label="Answer"), h("div.row", resume))
    return h("div.row.end", _field("Answer", form, "answer"), resume)


def _group(form: Tree, name: str) -> Html:
    parts = [_field(field["name"], field, f"{name}.{i}") for i, field in enumerate(form["fields"])]
    return h("div.fields", parts)


def _field(label: str, form: Tree, name: str) -> Html:
    kind, default = form["kind"], form.get("default", MISSING)
    caption = h("span.caption", label, form.get("required") is False and h("span.hint", " optional"))
    if kind == "form":
        return h("fieldset.group", h("legend", caption), _group(form, name))
    if kind in ("bool", "choice"):
        choices = [True, False] if kind == "bool" else form["choices"]
        options = [
            h(
                "option",
                _choice(choice),
                value=json.dumps(choice) if kind == "bool" else i,
                selected=same(choice, default),
            )
            for i, choice in enumerate(choices)
        ]
        return h(
            "label.field", caption, h("select.input", h("option", "", value=""), options, name=name, aria_label=label)
        )
    if kind == "str":
        text = default if isinstance(default, str) else ""
        return h("label.field", caption, h("textarea.input", text, name=name, rows=1, aria_label=label))
    hint = {"int": "a whole number", "float": "a number"}.get(kind, _ANY)
    shown = default if type(default) in (int, float) else None
    mode = {"int": "numeric", "float": "decimal"}.get(kind)
    box = h(
        "input.input", name=name, value=shown, placeholder=hint, inputmode=mode, aria_label=label, autocomplete="off"
    )
    return h("label.field", caption, box)


def _choice(choice: Tree) -> str:
    if type(choice) is dict and choice.get("$") == "enum":
        return str(choice["name"])
    return choice if isinstance(choice, str) else summary(choice)


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def answer(form: Tree, filled: Mapping[str, str]) -> Any:
    """Raises ValueError for text that is not what its field asks for."""
    found = _read(form, filled, "answer", "The answer")
    if found is MISSING and form["kind"] not in ("any", "str"):
        raise ValueError("Choose an answer first." if form["kind"] == "choice" else "Fill in the answer first.")
    return {"any": None, "str": ""}[form["kind"]] if found is MISSING else found


def _read(form: Tree, filled: Mapping[str, str], name: str, what: str) -> Any:
    kind, text = form["kind"], filled.get(name, "")
    if kind == "form":
        values = {}
        for i, field in enumerate(form["fields"]):
            item = _read(field, filled, f"{name}.{i}", f"The field {field['name']!r}")
            if item is MISSING and field["kind"] == "str" and isinstance(field.get("default"), str):
                item = ""  # its default was shown, and cleared
            elif item is MISSING and field["required"] and field.get("nullable"):
                item = None
            if item is not MISSING:
                values[field["name"]] = item
        return values if values or name == "answer" else MISSING
    if not (text if kind == "str" else text.strip()):
        return MISSING
    if kind == "choice":
        return thaw(form["choices"][int(text)])
    if kind in ("int", "float"):
        try:
            return int(text) if kind == "int" else float(text)
        except ValueError:
            raise ValueError(f"{what} must be {'a whole' if kind == 'int' else 'a'} number, not {text!r}.") from None
    return text if kind == "str" else json_or_text(text)

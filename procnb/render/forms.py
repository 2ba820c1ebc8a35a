"""A form's controls as HTML. Once they are on the page they are the user's, and no redraw reaches into them."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from procnb.render.fields import Field, editable_text, text_of
from procnb.render.markup import Html, act, button, cut, h, join
from procnb.values import MISSING, Tree, digest, same, thaw

FEW, SHORT = 8, 40  # choices that stand as radio buttons, and the characters of one that a menu can show
NEW_ROW = "#"  # in the names of a list's template; the page puts a number in its place
_PICKERS = {"date": "date", "datetime": "datetime-local", "time": "time"}
_NUMBERS = {"int": "a whole number", "float": "a number", "decimal": "a number"}


def draft(*children: Any, **attributes: Any) -> Html:
    """The page keeps what is entered here, for as long as its form has the same key and these are its controls."""
    body = join(children)
    return h("div.draft", body, data_draft=digest(str(body)), **attributes)


def version(field: Field) -> str:
    """Controls are named by position, so what was entered must be read by the fields that it was entered in."""
    return digest(str(control(field, "", "answer")))


def submit(verb: str, kind: str = "primary", **attributes: Any) -> Html:
    return h(f"button.button.{kind}", verb, **attributes)


def whole(field: Field, label: str, *buttons: Any) -> Html:
    """All the controls of a form, and its buttons."""
    controls = h("input", type="hidden", name="version", value=version(field)), control(field, label, "answer")
    if field.kind in ("group", "rows") or _has_radios(field, "answer") or "\n" in text_of(field):
        return join(controls, h("div.row", buttons))
    return h("div.row.end", controls, buttons)


def editor(field: Field, key: str, action: str, argument: Any, verb: str, cancel: tuple[str, Any]) -> Html:
    """It takes the keyboard when it opens. `cancel` is an action with its argument."""
    body = whole(field, "New value", submit(verb), button("Cancel", *cancel, data_cancel=True))
    named = draft(body, data_focus=True)
    return h("form.editor", named, data_key=f"{action}/{key}", data_once=True, novalidate=True, **act(action, argument))


def control(field: Field, label: str, name: str, *tools: Any) -> Html:
    """One field, with its caption. Its parts are named after it."""

    def tick(suffix: str, text: str, meaning: str, checked: bool = False) -> Html:
        box = h("input", type="checkbox", name=f"{name}:{suffix}", aria_label=meaning, checked=checked)
        return h("label.option", box, text, data_option=suffix)

    is_box = field.kind in ("text", "int", "float")
    is_whole = field.kind in ("group", "rows")
    is_unknown = not field.required and field.initial is MISSING  # a factory makes its default
    is_none = field.initial is None or (field.initial is MISSING and field.required and name != "answer")
    ticks = [
        field.takes_json and (is_box or is_whole) and tick("json", "JSON", "Read as JSON"),
        is_whole and is_unknown and tick("default", "Default", "Use the default", True),
        field.nullable and tick("none", "None", "Set to None", is_none),
    ]
    is_row, is_bare = bool(tools), name == "answer" and field.kind == "group" and not any(ticks)
    optional = not field.required and h("span.hint", " optional")
    caption = not is_bare and (not is_row or any(ticks)) and h("span.caption", not is_row and label, optional, ticks)
    as_json = is_whole and field.takes_json and h("div.as-json", _text(f"{name}:text", "JSON", _json(field.initial)))
    body = h("div.control", _input(field, label, name))
    shape = "bare" if is_bare else "group" if field.kind == "group" else "wide" if _is_wide(field, name) else ""
    return h(
        f"div.field.{shape}",
        caption,
        h("div.line", body, tools) if is_row else body,
        as_json,
        field.description and h("span.hint", field.description),
        role=is_whole and "group",
        aria_label=is_whole and not is_bare and label,
        data_field=field.key,
    )


def _is_wide(field: Field, name: str) -> bool:
    text = text_of(field) if field.kind in ("text", "json") else ""
    return field.kind == "rows" or _has_radios(field, name) or len(text) > SHORT or "\n" in text


def _input(field: Field, label: str, name: str) -> Html:
    common: dict[str, Any] = {"name": name, "aria_label": label}
    if field.kind == "kept":
        return h("span.hint", "Stays as it is")
    if field.kind == "group":
        return h("div.fields", [control(one, str(one.key), f"{name}.{i}") for i, one in enumerate(field.parts)])
    if field.kind == "rows":
        return _rows(field, label, name)
    if field.kind == "choice":
        return _choices(field, label, name)
    text, default = text_of(field), ""
    if not (field.initial is MISSING or field.initial is None or field.is_edit or field.required):
        default = "" if isinstance(field.initial, str) else f"by default {cut(text or _literal(field.initial), 60)}"
    if field.kind in _PICKERS:
        zone = text and getattr(thaw(field.initial), "tzinfo", None)
        picker = h("input.input", type=_PICKERS[field.kind], value=text, step=text.count(":") > 1 and 1, **common)
        return join(picker, [h("span.hint", str(one)) for one in (zone, default) if one])
    hint = "; ".join(filter(None, (_NUMBERS.get(field.kind, field.hint), default)))
    if field.kind in _NUMBERS:
        return h("input.input", value=text, placeholder=hint, inputmode="decimal", autocomplete="off", **common)
    return _text(name, label, text, hint)


def _text(name: str, label: str, text: str, hint: str = "") -> Html:
    has_lines = "\n" in text
    keys = "Ctrl+Enter submits" if has_lines else "Enter submits, and Shift+Enter starts a new line"
    rows = min(12, len(text) // 70 + text.count("\n") + 1)
    # HTML drops a newline that comes straight after <textarea>.
    named: dict[str, Any] = {"name": name, "aria_label": label, "placeholder": hint or None, "title": keys}
    return h("textarea.input", "\n" + text, rows=rows, data_lines=has_lines, **named)


def _json(tree: Tree) -> str:
    return json.dumps(json.loads(editable_text(tree) or "null"), ensure_ascii=False, indent=2)


def _rows(field: Field, label: str, name: str) -> Html:
    def row(part: Field, id: str | int) -> Html:
        mark = h("input", type="hidden", name=f"{name}.{id}:row")
        remove = h("button.button.icon", "✕", type="button", data_remove=True, aria_label=f"Remove from {label}")
        return control(part, f"Item of {label}", f"{name}.{id}", mark, remove)

    assert field.row
    return h(
        "div.rows",
        [row(part, i) for i, part in enumerate(field.parts)],
        h("template", row(field.row, NEW_ROW)),
        h("button.link", "+ Add a row", type="button", data_add=name, aria_label=f"Add to {label}"),
    )


def _has_radios(field: Field, name: str) -> bool:
    is_asked_alone = name == "answer" and len(field.choices) <= FEW
    return field.kind == "choice" and (is_asked_alone or any(len(one) > SHORT for one in _labels(field)))


def _choices(field: Field, label: str, name: str) -> Html:
    labels = _labels(field)
    each = [(i, labels[i], same(one, field.initial)) for i, one in enumerate(field.choices)]
    if not _has_radios(field, name):
        blank = not any(chosen for *_, chosen in each) and h("option", "", value="")
        options = [h("option", text, value=i, selected=chosen) for i, text, chosen in each]
        return h("select.input", blank, options, name=name, aria_label=label)
    radios = [
        h("label.choice", h("input", type="radio", name=name, value=i, checked=chosen), h("span", text))
        for i, text, chosen in each
    ]
    layout = "stack" if any(len(one) > SHORT for one in labels) else "row"
    return h(f"div.{layout}", radios, role="radiogroup", aria_label=label)


def _labels(field: Field) -> list[str]:
    """Each is whole. Where two would read alike, as `1` and `"1"` do, they are written as in Python."""

    def plain(choice: Tree) -> str:
        is_member = type(choice) is dict and choice.get("$") == "enum"
        return str(choice["name"]) if is_member else choice if isinstance(choice, str) else _literal(choice)

    read_as = [" ".join(plain(one).split()) for one in field.choices]
    counts = Counter(read_as)
    return [
        plain(one) if text and counts[text] == 1 else _literal(one)
        for one, text in zip(field.choices, read_as, strict=True)
    ]


def _literal(tree: Tree) -> str:
    return repr(thaw(tree))

"""HTML and SVG in which text stays text: whatever is not `Html` already is escaped."""

from __future__ import annotations

import html
import json
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

_UNSHOWABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ACTION = re.compile(r' data-action="(\w+)" data-arg="[^"]*"')
_VOID = frozenset({"img", "input", "wbr"})
GLYPHS = {"waiting": "○", "running": "▶", "paused": "❚❚", "done": "✓", "failed": "✕"}
GLYPHS |= {"completed": "✓", "idle": "○", "stopped": "■", "cancelled": "■", "retrying": "↻", "unfinished": "■"}


class Html(str):
    __slots__ = ()


def showable(text: str) -> str:
    return _UNSHOWABLE.sub("\ufffd", _COLOUR_CODES.sub("", text))


def join(*children: Any) -> Html:
    """Children may be nested in lists; None and False are left out."""
    parts: list[str] = []
    for child in children:
        if isinstance(child, Html):
            parts.append(child)
        elif isinstance(child, Iterable) and not isinstance(child, str):
            parts.append(join(*child))
        elif child is not None and child is not False:
            parts.append(html.escape(showable(str(child))))
    return Html("".join(parts))


def h(tag: str, *children: Any, **attributes: Any) -> Html:
    """An element. `div.a.b` has the classes `pn-a` and `pn-b`, and `data_step=` is written `data-step`."""
    name, *classes = tag.split(".")
    start = f'{name} class="{" ".join(f"pn-{c}" for c in classes if c)}"' if any(classes) else name
    for key, value in attributes.items():
        if value is not None and value is not False:
            start += f' {key.rstrip("_").replace("_", "-")}="{"" if value is True else join(str(value))}"'
    return Html(f"<{start}>" if name in _VOID else f"<{start}>{join(*children)}</{name}>")


def act(action: str, argument: Any = None) -> dict[str, Any]:
    """The attributes that make an element send an action to the kernel."""
    return {"data_action": action, "data_arg": json.dumps(argument)}


def inert(markup: str, but: Iterable[str] = ()) -> Html:
    """For where no kernel listens: nothing looks like a control, except for the actions named."""

    def plain(found: re.Match[str]) -> str:
        is_kept = any(f'data-action="{name}"' in found[1] for name in but)
        return found[0] if is_kept else f"<span{_ACTION.sub('', found[1])}>{found[2]}</span>"

    markup = re.sub(r"<button([^>]*)>(.*?)</button>", plain, markup, flags=re.DOTALL)
    return Html(_ACTION.sub(lambda found: found[0] if found[1] in but else "", markup))


def button(label: Any, action: str, argument: Any = None, *, kind: str = "", **attributes: Any) -> Html:
    return h(f"button.button.{kind}", label, type="button", **act(action, argument), **attributes)


def link(label: Any, action: str, argument: Any = None, **attributes: Any) -> Html:
    return h("button.link", label, type="button", **act(action, argument), **attributes)


def select(label: str, action: str, options: Iterable[tuple[str, str]], chosen: str, argument: Any = None) -> Html:
    items = [h("option", text, value=value, selected=value == chosen) for value, text in options]
    return h("select.input", items, aria_label=label, data_value=chosen, **act(action, argument))


def badge(status: str, text: str | None = None, **attributes: Any) -> Html:
    glyph = h("span.glyph", GLYPHS.get(status, "○"), aria_hidden="true")
    return h("span.badge", glyph, text or status, data_tone=status, **attributes)


def section(title: Any, *body: Any, tools: Any = None) -> Html:
    return join(h("div.title", h("span.heading", title, role="heading", aria_level=3), tools), *body)


def problem(message: str | None) -> Html | None:
    return h("div.problem", message, role="alert") if message else None


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def columns(text: str) -> int:
    """Its width in a monospaced font."""
    return len(text) + sum(unicodedata.east_asian_width(c) in "WF" for c in text)


def counted(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def duration(ms: float | None) -> str:
    if ms is None:
        return ""
    if ms < 1000:
        return f"{ms:.1f} ms" if ms < 10 else f"{ms:.0f} ms"
    return f"{ms / 1000:.1f} s" if ms < 120_000 else f"{ms / 60_000:.0f} min"

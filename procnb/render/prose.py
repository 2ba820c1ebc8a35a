"""Markdown and pictures. Neither can run a script or load anything from the network."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from typing import Any

from markdown_it import MarkdownIt

from procnb.render.markup import Html, cut, h, showable
from procnb.values import Ref, Tree

LARGEST = 4_000_000  # characters of base64
_SIGNS = {"iVBORw0KGgo": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp"}  # how each begins, in base64
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("js-default", {"breaks": True})  # in this preset, HTML is text

    def image(_: Any, tokens: Any, at: int, *rest: Any) -> str:
        return image_at(tokens[at].attrs["src"], tokens[at].content)

    def link_open(renderer: Any, tokens: Any, at: int, *rest: Any) -> Any:
        tokens[at].attrs |= {"target": "_blank", "rel": "noopener noreferrer"}
        return renderer.renderToken(tokens, at, *rest)

    parser.add_render_rule("image", image)
    parser.add_render_rule("link_open", link_open)
    return parser


@lru_cache(maxsize=1024)
def markdown(text: str) -> Html:
    return h("div.markdown", Html(_parser().render(showable(text))))


def image_at(url: str, label: str = "") -> Html:
    """Only a data: URL is shown. Any other is named, and not fetched."""
    inline = url.startswith("data:") and _image(url.partition(",")[2], label or "An image")
    return inline or h("span.hint", f"[image{': ' * bool(label)}{label}, not loaded: {cut(url, 120)}]")


def picture(tree: Tree) -> Html | None:
    """Of an image file's bytes, a PIL image or a matplotlib figure."""
    saved = tree.describe() if type(tree) is Ref else tree
    if type(saved) is not dict or saved.get("$") not in ("bytes", "object"):
        return None
    return _image(str(saved.get("png") or saved.get("base64")), str(saved.get("repr", "An image")))


def _image(data: str, label: str) -> Html | None:
    kind = next((kind for sign, kind in _SIGNS.items() if data.startswith(sign)), None)
    if kind is None or not _BASE64.fullmatch(data) or (kind == "webp" and data[12:16] != "RUJQ"):
        return None
    if len(data) > LARGEST:
        return h("span.hint", f"[an image of {len(data) * 0.75e-6:.0f} MB, too large to show]")
    return h("img.picture", src=f"data:image/{kind};base64,{data}", alt=label)

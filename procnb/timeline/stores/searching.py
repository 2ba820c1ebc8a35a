"""What a text search means, so that it finds the same rows whatever a database's locale."""

from __future__ import annotations

import json
import re
from functools import cache


def storable(text: str) -> bool:
    """No stored text holds NUL or a lone surrogate, and the clients refuse to send them."""
    return not re.search("[\0\ud800-\udfff]", text)


def lowered(text: str) -> str:
    """Letter by letter, as DuckDB does it. `str.lower` alone has special rules for these two."""
    return text.replace("İ", "i").replace("Σ", "σ").lower()


def needles(text: str) -> list[str]:
    """What to look for in lowered columns: the text, and the text as it is spelt inside a JSON string."""
    spellings = {text, json.dumps(text, ensure_ascii=False)[1:-1]}
    return sorted(lowered(spelling) for spelling in spellings if storable(spelling))


def capitals(text: str) -> list[tuple[str, str]]:
    """What a server that lowers only ASCII must also replace to find the text: each capital with its small letter."""
    letters = set(lowered(text))
    return [pair for pair in _capitals() if pair[1] in letters]


@cache
def _capitals() -> list[tuple[str, str]]:
    return [(letter, lowered(letter)) for letter in map(chr, range(0x80, 0x20000)) if letter != letter.lower()]

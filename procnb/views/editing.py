"""A value, with one part of it replaced by what the user typed."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from procnb.render.forms import from_json
from procnb.render.markup import showable
from procnb.values.validating import with_field

_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")


def replaced(old: Any, path: Sequence[Any], text: str) -> Any:
    """Each dataclass or model on the way validates its changed field."""
    if not path:
        return _retyped(old, text) if isinstance(old, str) else from_json(text)
    key = path[0]
    if isinstance(old, (dict, list)):
        old[key] = replaced(old[key], path[1:], text)
        return old
    return with_field(old, key, replaced(getattr(old, key), path[1:], text))


def _retyped(old: str, typed: str) -> str:
    """A text box changes line ends, and cannot hold every character. So lines that were left alone are kept whole."""
    was, now = _lines(old), _lines(typed)
    usual = next(iter(Counter(end for _, end in was if end).most_common(1)), ("\n", 0))[0]
    matcher = difflib.SequenceMatcher(None, [showable(line) for line, _ in was], [line for line, _ in now], False)
    found = []
    for op, a, b, c, d in matcher.get_opcodes():
        for i, (line, end) in enumerate(now[c:d]):
            own, own_end = was[a + i] if a + i < b else ("", "")
            found.append((own if op == "equal" else line) + (end and (own_end or usual)))
    return "".join(found)


def _lines(text: str) -> list[tuple[str, str]]:
    return [line for line in _LINE.findall(text) if any(line)]

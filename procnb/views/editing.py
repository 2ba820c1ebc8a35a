"""A value, with one part of it replaced by what the user typed."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from procnb.render.markup import showable
from procnb.values.validating import Misfit, with_fields

_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")


def replaced(old: Any, path: Sequence[Any], new: Any) -> Any:
    """Each dataclass or model on the way validates its changed field."""
    if not path:
        return new
    key, is_named = path[0], not isinstance(old, (dict, list)) and type(old) is not tuple
    inner = replaced(getattr(old, key) if is_named else old[key], path[1:], new)
    try:
        return with_parts(old, {key: inner})
    except Misfit as error:  # the form shows only the part at the end of the path
        own = tuple(map(str, path))
        places = error.places.items()
        raise Misfit({at[len(own) :] if at[: len(own)] == own else at: text for at, text in places}) from None


def with_parts(old: Any, changed: Mapping[Any, Any]) -> Any:
    if not changed:
        return old
    if isinstance(old, dict):
        return {**old, **changed}
    if type(old) in (list, tuple):
        return type(old)(changed.get(i, item) for i, item in enumerate(old))
    return old._replace(**changed) if isinstance(old, tuple) else with_fields(old, changed)  # type: ignore[attr-defined]


def retyped(old: str, typed: str) -> str:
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

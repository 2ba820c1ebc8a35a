"""Much HTML in little room: each tag, text and element is held once, however many panels show it."""

from __future__ import annotations

import re
from collections.abc import Iterable

_TOKENS = re.compile(r'<template data-part="(\d+)"></template>|<[^>]*>|[^<]+')
_PARTICULARS = re.compile(r"(\b[0-9a-f]{16}\b|(?<=\")M?\d[^\"]*)")  # ids and figures, in which like tags differ
_HAS_NO_END = re.compile(r"<(?:img|input|wbr|br|hr)\b|<[^>]*/>")
CHUNK = 16  # a longer list is held in pieces, so that one which grows shares its start with what it was


class Parts:
    """A part is a text, or the numbers of the parts that it joins."""

    def __init__(self) -> None:
        self._numbers: dict[str | tuple[int, ...], int] = {}
        self._tags: dict[str, int] = {}

    def all(self) -> list[str | list[int]]:
        """In the order of their numbers. Where that is shorter, a number is negative, and counts back from its list."""
        return [
            part if isinstance(part, str) else [n - at if 10 * (at - n) < n else n for n in part]
            for at, part in enumerate(self._numbers)
        ]

    def of_text(self, text: str) -> int:
        return self._numbers.setdefault(str(text), len(self._numbers))

    def of_list(self, numbers: Iterable[int]) -> int:
        found = tuple(numbers)
        if len(found) > CHUNK:
            return self.of_list(self.of_list(found[at : at + CHUNK]) for at in range(0, len(found), CHUNK))
        return found[0] if len(found) == 1 else self._numbers.setdefault(found, len(self._numbers))

    def _of_tag(self, tag: str) -> int:
        if tag not in self._tags:
            self._tags[tag] = self.of_list(map(self.of_text, _PARTICULARS.split(tag)))
        return self._tags[tag]

    def of_markup(self, markup: str) -> int:
        """A `template` in it stands for the part that it names."""
        unclosed: list[list[int]] = [[]]
        for found in _TOKENS.finditer(markup):
            token = found[0]
            number = int(found[1]) if found[1] else self._of_tag(token) if token[0] == "<" else self.of_text(token)
            if token.startswith("</") and unclosed[1:]:
                number = self.of_list([*unclosed.pop(), number])
            elif token[0] == "<" and not (found[1] or _HAS_NO_END.match(token)):
                unclosed.append([])
            unclosed[-1].append(number)
        return self.of_list(number for numbers in unclosed for number in numbers)

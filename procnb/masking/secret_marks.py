"""Marks, by which another process finds the secrets in stored texts, though it has never met them.

A mark is made only for a secret that the texts hold, so it tells nothing that they do not.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from procnb.masking.secret import Secret, bytes_of, readings


class Mark(NamedTuple):
    """Of one spelling of a secret. Its start saves hashing at every place in a text."""

    name: str
    start: str
    length: int
    digest: str


def marks_in(stored: Sequence[str], secrets: Collection[Secret]) -> set[Mark]:
    """`stored` are JSON, or plain texts. Those that cannot hold a secret are not parsed."""
    whole = "\n".join(stored) if secrets else ""
    near = [secret for secret in secrets if secret.may_be_in(whole)]
    texts = _texts_in(one for one in stored if any(secret.may_be_in(one) for secret in near)) if near else ()
    spelled = {
        (secret.name, spelling)
        for text in texts
        for secret in near
        if secret.anchor in text
        for spelling in secret.pattern.findall(text)
    }
    return {Mark(name, spelling[:2], len(spelling), _digest(spelling)) for name, spelling in spelled}


def marked_in(stored: Iterable[str], marks: Collection[Mark]) -> dict[Mark, Secret]:
    """The secret of each mark that the texts still hold. It reads no further than it must."""
    found, left = dict[Mark, Secret](), set(marks)
    for text in _texts_in(stored) if marks else ():
        for mark in [mark for mark in left if mark.start in text]:
            if spelling := _find(mark, text):
                found[mark] = Secret(spelling, mark.name)
                left.remove(mark)
        if not left:
            break
    return found


def _find(mark: Mark, text: str) -> str | None:
    at = -1
    while 0 <= (at := text.find(mark.start, at + 1)) <= len(text) - mark.length:
        if _digest(spelling := text[at : at + mark.length]) == mark.digest:
            return spelling
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def _texts_in(stored: Iterable[str]) -> Iterator[str]:
    """All that a masker would search."""
    for one in stored:
        try:
            pending: list[Any] = [json.loads(one)]
        except ValueError:
            pending = [one]
        while pending:
            if type(tree := pending.pop()) is list:
                pending += tree
            elif type(tree) is dict:
                pending += (*tree, *tree.values())
            elif type(tree) is str:
                yield tree
                if data := bytes_of(tree):
                    yield from (text for _, text in readings(data))

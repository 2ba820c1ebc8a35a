"""One secret, and the ways in which a text may spell it."""

from __future__ import annotations

import base64
import binascii
import html
import re
from collections.abc import Iterator
from functools import cached_property

SHORTEST = 8  # characters; a shorter value would also match ordinary text
_NEVER_ESCAPED = r"[A-Za-z0-9_.-]+"
_BASE64 = re.compile(r"[A-Za-z0-9+/]{11,}={0,2}")


class Secret:
    """`is_word` marks a credential such as "anything", which a local server takes, and which data may hold too."""

    def __init__(self, value: str, name: str, *, is_word: bool = False) -> None:
        self.value, self.name, self.is_word = value, name, is_word
        self.anchor: str = max(re.findall(_NEVER_ESCAPED, value), key=len, default="")  # every spelling holds it

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """It as it is, URL-encoded, or escaped by JSON, `repr` or HTML; also by one of those after another."""
        pieces = re.findall(f"({_NEVER_ESCAPED})|(.)", self.value, re.DOTALL)
        return re.compile("".join(re.escape(plain) or _spellings(other) for plain, other in pieces))

    @cached_property
    def anchors_in_base64(self) -> list[str]:
        """The base64 of bytes, or of an array of texts, holds one of these if it holds the secret."""
        forms = self.anchor[:32].encode(), self.anchor[:32].encode("utf-32-le")[:-3]
        shifted = (form[shift:] for form in forms for shift in range(3))
        return [base64.b64encode(form[: len(form) // 3 * 3]).decode() for form in shifted]

    def may_be_in(self, stored: str) -> bool:
        """A quick test of stored JSON, which misses none."""
        return self.is_in(stored) or any(map(stored.__contains__, self.anchors_in_base64))

    def is_in(self, text: str) -> bool:
        return self.anchor in text and (self.anchor == self.value or self.pattern.search(text) is not None)


def _spellings(character: str) -> str:
    data, code = character.encode(errors="surrogatepass"), ord(character)
    units, slashes = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split(), r"(?:\\|%5c){1,8}"
    escaped = [
        "".join(f"%(?:25)?{byte:02x}" for byte in data),
        "".join(f"{slashes}u{unit}" for unit in units),
        "".join(f"{slashes}x{byte:02x}" for byte in data),
        f"{slashes}(?:x{code:02x}|U{code:08x})",
        f"&#(?:{code}|x{code:x});",
    ]
    if letter := dict(zip("\n\r\t\b\f", "nrtbf", strict=True)).get(character):
        escaped.append(slashes + letter)
    # The last two are how `readings` shows a character that is not ASCII.
    plain = [html.escape(character), "+" if character == " " else character, character, data.decode("latin-1")]
    either = "|".join([f"(?i:{'|'.join(escaped)})", *map(re.escape, dict.fromkeys([*plain, chr(code & 255)]))])
    return f"(?i:{slashes})?(?:{either})" if character in "\"'/\\" else f"(?:{either})"


def bytes_of(text: str) -> bytes | None:
    """What a text stands for, if it is base64. That is how bytes and arrays are stored."""
    if len(text) % 4 or not _BASE64.fullmatch(text):
        return None
    try:
        return base64.b64decode(text)
    except binascii.Error:
        return None


def readings(data: bytes | bytearray) -> Iterator[tuple[slice, str]]:
    """Bytes as text, with a character for each byte of the slice. An array of texts has four bytes to a character."""
    for part in [slice(None), *(slice(start, None, 4) for start in range(4) if b"\0\0\0" in data)]:
        yield part, data[part].decode("latin-1")

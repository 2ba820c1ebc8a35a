"""The secrets that this process has met: in its environment, now or earlier, and in its calls."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from procnb.masking.secret import SHORTEST, Secret

REMEMBERED = 200  # besides those that are in the environment now; the oldest goes first, until it is used again
_NAMES_A_KEY = re.compile(r"(_KEY|_TOKEN|_PASS|APIKEY)$|_BEARER_TOKEN_", re.IGNORECASE)
_NAMES_A_PASSWORD = re.compile(r"(_SECRET|_PWD|PASSWORD)$", re.IGNORECASE)
_PASSWORD_INSIDE = re.compile(
    r"://[^\s/:@]*:(?!\d+[/,])(?P<in_url>(?:(?!://)\S)+)@|\b(?:password|pwd|accountkey)=(?P<in_options>[^\s;&]+)",
    re.IGNORECASE,
)


class Known:
    """It takes no lock, since a process may fork at any time. Each change is one operation on a dict or a field."""

    def __init__(self) -> None:
        self.lately_sent: deque[Secret] = deque(maxlen=16)  # a tool's error may carry one of these into a prompt
        self._environment: Any = None
        self._in_environment: list[Secret] = []
        self._remembered: dict[str, Secret] = {}
        self._version = object()
        self._all: tuple[object, tuple[Secret, ...], tuple[Secret, ...]] = None, (), ()

    def look(self) -> None:
        """Take note of the environment. Comparing it with a copy costs a hundredth of reading it."""
        now = getattr(os.environ, "_data", os.environ)
        if now != self._environment:
            now, earlier = dict(now), self._in_environment
            for secret in earlier:
                self.remember(secret)
            found = (secret for name in list(os.environ) for secret in _secrets_in(name, os.environ.get(name, "")))
            self._in_environment = list(found)
            self._version, self._environment = object(), now

    def remember(self, secret: Secret) -> None:
        before = self._remembered.get(secret.value)
        if before is None or (before.is_word and not secret.is_word):
            self._remembered[secret.value] = secret
            if len(self._remembered) > REMEMBERED:
                self._forget_some()
            self._version = object()

    def sent(self, secret: Secret) -> None:
        """Take note of a request's credential."""
        self.remember(secret)
        if not secret.is_word and all(secret.value != one.value for one in tuple(self.lately_sent)):
            self.lately_sent.append(secret)

    def secrets(self) -> tuple[Secret, ...]:
        """The longest first."""
        return self._listed()[1]

    def for_data(self) -> tuple[Secret, ...]:
        """Without the words, which data may hold by chance. It is the same tuple for as long as nothing has changed."""
        return self._listed()[2]

    def _listed(self) -> tuple[object, tuple[Secret, ...], tuple[Secret, ...]]:
        self.look()
        version, cached = self._version, self._all
        if cached[0] is not version:
            by_value = self._remembered | {secret.value: secret for secret in self._in_environment}
            every = tuple(sorted(by_value.values(), key=lambda secret: -len(secret.value)))
            cached = self._all = version, every, tuple(secret for secret in every if not secret.is_word)
        return cached

    def _forget_some(self) -> None:
        for value in list(self._remembered)[:-REMEMBERED]:
            self._remembered.pop(value, None)


def _secrets_in(name: str, value: str) -> Iterator[Secret]:
    """`SORT_KEY=created_at` names a column. A password may well be a plain word, but not the user's or the scheme."""
    value = value.strip()
    is_secret = _NAMES_A_PASSWORD.search(name) or (
        _NAMES_A_KEY.search(name) and not re.fullmatch("[a-z_]{1,15}", value)
    )
    if is_secret and len(value) >= SHORTEST:
        yield Secret(value, name)
    for found in _PASSWORD_INSIDE.finditer(value):
        written = found["in_url"] or found["in_options"].strip("'\"")
        is_ordinary = written.isalpha() and (value.count(written) > 1 or written == "password")
        for password in dict.fromkeys([written, unquote(written)]):
            if len(password) >= SHORTEST and not is_ordinary:
                yield Secret(password, name)


known = Known()

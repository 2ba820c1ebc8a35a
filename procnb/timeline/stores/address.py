"""A store's URL, taken apart so that no message ever needs to quote it."""

from __future__ import annotations

import re
from typing import NoReturn
from urllib.parse import unquote, unquote_plus

from procnb.errors import TimelineError

TIMEOUT = 30.0  # seconds for which a server may be silent, or a file locked
CONNECT_TIMEOUT = 5.0
_HOST = r"(?:\[[\w:.%]+\]|[\w.%~-]*)(?::\d{1,5})?"
# Stricter than the clients: they would read part of a password with a bare @, / or ? as a host, and then quote it.
_URL = re.compile(
    rf"(?P<scheme>\w+)://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/?]*))?@)?"
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<path>/[^@?:=&]*)?(?:\?(?P<query>.*))?"
)


class Address:
    """A server's URL. `url` is for the client alone, and `name` for everyone else."""

    def __init__(self, url: str) -> None:
        self.scheme = url.partition(":")[0].lower()
        parts = _URL.fullmatch(url) if url.isprintable() and "#" not in url else None
        if parts is None:
            raise self.malformed()
        options, self.timeout = split_options(parts["query"] or "")
        # An @ in the query is an e-mail address, or else the end of a password that holds a bare ?.
        may_hold_at = ("user=", "username=") if parts["path"] or parts["user"] or ":" not in parts["hosts"] else ()
        if not all("=" in option and ("@" not in option or option.startswith(may_hold_at)) for option in options):
            raise self.malformed()
        options = [option.replace("@", "%40") for option in options]
        self.path = parts["path"] or ""
        self.name = f"{self.scheme}://{parts['hosts']}{self.path}"  # without the user, which some take for a password
        self.url = self.scheme + url[len(self.scheme) :].partition("?")[0] + "?" * bool(options) + "&".join(options)
        self.connect_timeout = min(self.timeout, CONNECT_TIMEOUT)
        pairs = (option.split("=", 1) for option in options)
        written = [parts["password"] or "", *(value for key, value in pairs if "password" in unquote(key).lower())]
        self._secrets = {form for secret in written for form in (secret, unquote(secret), unquote_plus(secret)) if form}

    def malformed(self) -> ValueError:
        return ValueError(
            f"This {self.scheme}:// URL is malformed, or has an option that the client does not know. It is not shown, "
            f"as it may hold a password. The form is {self.scheme}://user:password@host:port/database?option=value; "
            "encode the user and the password with urllib.parse.quote(text, safe='')."
        )

    def failure(self, why: object, advice: str) -> TimelineError:
        """An error that quotes the client or the server, who may have quoted the password."""
        text = str(why)
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        first_line = text.strip().partition("\n")[0].rstrip(".")
        return TimelineError(f"Cannot use {self.name}: {first_line}. {advice}")


def split_options(query: str) -> tuple[list[str], float]:
    """The client's options, as they were written, and our own: `timeout`."""
    options, timeout = [], TIMEOUT
    for option in filter(None, query.split("&")):
        key, _, value = option.partition("=")
        if key != "timeout":
            options.append(option)
        elif not re.fullmatch(r"\d{1,5}(\.\d+)?", value) or not (timeout := float(value)):
            raise ValueError("The URL's timeout must be a number of seconds above 0, as in ?timeout=60.")
    return options, timeout


def raise_alone(error: Exception) -> NoReturn:
    """`from None` only hides the client's exception. This drops it, with the passwords in its text and frames."""
    try:
        raise error from None
    finally:
        error.__context__ = None

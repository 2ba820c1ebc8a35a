"""The credentials of one call: where a request has them, and its request and reply without them."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_plus

from procnb.masking.known_secrets import known
from procnb.masking.masker import Masker
from procnb.masking.secret import SHORTEST, Secret

_CREDENTIAL = re.compile(
    r"(?:authorization|(?:^|[-_])(?:auth|key|jwt|sig|pwd)|(?:api|access|secret|subscription)key|token|secret"
    r"|password|signature|credentials?|cookie)$",
    re.IGNORECASE,
)
_NO_CREDENTIAL = re.compile(
    r"(?:idempotency|cache|partition|sort|project|page|next|continuation|websocket)[-_]?(?:key|token)$", re.I
)
# In a body, fields are compared in lower case and with no underscores, since Gemini's have two spellings.
_SETTINGS = ("tools", "mcpservers", "datasources", "headers", "extraheaders")
_FIELDS = frozenset(
    {"authorization", "authorizationtoken", "apikey", "apikeystring", "encodedapikey", "embeddingkey", "accesstoken"}
    | {"idtoken", "clientsecret", "connectionstring", "password", "awssecretaccesskey", "awssessiontoken"}
)
_FIELD_WITHIN = {"datasources": "key", "domainsecrets": "value"}  # elsewhere these are no credentials
_USERS_OWN = frozenset(
    {"function", "functiondeclarations", "parameters", "inputschema", "outputschema", "inputexamples", "filters"}
)
_URL = re.compile(r"(?P<scheme>\w+://)(?:(?P<user>[^/?#]*)@)?(?P<host>[^/?#]*)(?P<path>[^?#]*)(?P<query>.*)", re.DOTALL)
_OPAQUE = re.compile(r"(?=.*[A-Za-z])(?=.*(?:[0-9]|[a-z][A-Z]))(?!(?:[a-z]+[-_.])+v?[\d.-]+$)[\w.~%+=:-]{16,}")
_WORD = re.compile(r"[A-Za-z][a-z_-]{0,14}")

# It takes a credential's name, its value, and whether it surely is one, and returns what to put in its place.
_Take = Callable[[str, str, bool], str]


@lru_cache(maxsize=512)
def is_credential(name: str) -> bool:
    """Whether a header or a URL's option of that name holds a credential."""
    return bool(_CREDENTIAL.search(name)) and not _NO_CREDENTIAL.search(name)


@lru_cache(maxsize=512)
def _may_be_credential(name: str) -> bool:
    return bool(re.search("auth|key|token|secret", name, re.IGNORECASE)) and not _NO_CREDENTIAL.search(name)


class Credentials:
    """Those of one request. From when it is made, every masker in this process knows them.

    `request` is the parsed body as it may be stored and matched. A credential's stand-in is constant, so a refreshed
    token matches. A value that may be a key or may change the answer, such as an MCP server's other headers, gets a
    stand-in that differs with the value. The body is not changed, and `request` shares all that it can with it.
    `content`, the body as it was sent, saves encoding it again.
    """

    def __init__(
        self, url: str, headers: Iterable[tuple[str, str]], body: Any = None, content: bytes | str | None = None
    ) -> None:
        self._secrets: dict[str, Secret] = {}
        self._stand_ins: dict[str, str] = {}
        self._quotes: list[Secret] = []
        for name, value in headers:
            if is_credential(name) or (_may_be_credential(name) and _OPAQUE.fullmatch(value)):
                self._note(name.lower(), value)
        if "?" in url or "@" in url:
            _in_url(url, self._take, is_stored=False)
        self.request: Any = _in_body(body, self._take)
        if body is not None:
            self._quotes = self._quoted(body, content or _encoded(body))
            self._secrets |= {key.value: key for key in self._quotes}
            self.request = _without(self.request, self._quotes)

    def reply(self, body: Any, *, failed: bool = False) -> Any:
        """The parsed reply, or a stream's list of events, as it may be stored. It is the same object if it has none.

        An error is masked as prints are. Any other reply may be reused, so it loses only this call's credentials.
        """
        if self._stand_ins:
            body = [self._echo(event) for event in body] if type(body) is list else self._echo(body)
        if failed:
            masker = Masker({*self._secrets.values(), *known.secrets()})
            return masker.tree(masker.stream(body) if type(body) is list else body)
        if not (keys := self._keys()):
            return body
        if type(body) is list:
            spread = Masker(keys, shapes=False).stream(body)
            body = body if spread is body else _exact_masker(keys).stream(body)
        text = _encoded(body)
        return _without(body, [key for key in keys if key.is_in(text)])

    def restored(self, body: Any) -> Any:
        """A stored reply that is to be reused, with the keys that it repeated from this request put back."""
        if not (self._quotes or self._stand_ins) or "[masked " not in (text := _encoded(body)):
            return body
        for key in self._keys():
            text = text.replace(_encoded(f"[masked {_exact_name(key)}]")[1:-1], _encoded(key.value)[1:-1])
        return json.loads(text)

    def _quoted(self, body: Any, content: bytes | str) -> list[Secret]:
        """The keys that the request may still hold, in a prompt for example. Counting is quicker than walking."""
        sent = content.decode("latin-1") if isinstance(content, bytes) else content
        changed = [name for name in body if self.request[name] is not body[name]] if self.request is not body else []
        before, after = (_encoded([tree[name] for name in changed]) for tree in (body, self.request))
        keys = [*self._keys(), *(one for one in tuple(known.lately_sent) if one.value not in self._secrets)]
        return [
            key
            for key in keys
            if key.is_in(sent) and sent.count(key.anchor) > before.count(key.anchor) - after.count(key.anchor)
        ]

    def _keys(self) -> list[Secret]:
        return [secret for secret in self._secrets.values() if not secret.is_word]

    def _echo(self, event: Any) -> Any:
        """OpenAI's Responses repeat the request's tools."""
        if type(event) is dict and type(event.get("response")) is dict:
            return event | {"response": self._echo(event["response"])}
        return _in_body(event, lambda _name, value, _is_sure: self._stand_ins.get(value, value))

    def _take(self, name: str, value: str, is_sure: bool) -> str:
        if not value or value.startswith("[masked "):
            return value
        if is_sure or _OPAQUE.fullmatch(value.rpartition(" ")[2]):
            self._note(name, value)
        self._stand_ins[value] = f"[masked {name}]" if is_sure else f"[masked {name} {_slow_digest(value)}]"
        return self._stand_ins[value]

    def _note(self, name: str, value: str) -> None:
        for secret in _secrets_in(name, value):
            self._secrets.setdefault(secret.value, secret)
            known.sent(secret)


def note_refused(url: str, headers: Iterable[tuple[str, str]]) -> None:
    """For a request that is no model call, and has failed: its error may quote its key. Only names are trusted here."""
    options = [(name, value) for name, value in parse_qsl(url.partition("?")[2]) if _OPAQUE.fullmatch(value)]
    for name, value in (*headers, *options):
        for secret in _secrets_in(name.lower(), value) if is_credential(name) else ():
            known.sent(secret)


def with_masked_path(url: str) -> str:
    """A gateway may take its key in the path."""
    *host, path = url.split("/", 3)
    return "/".join([*host, Masker(known.for_data()).text(path)])


def without_credentials(text: str) -> str:
    """The text without the keys of this process's latest calls."""
    return Masker(tuple(known.lately_sent), shapes=False).text(text)


@lru_cache(maxsize=64)
def _secrets_in(name: str, value: str) -> list[Secret]:
    scheme, _, rest = value.strip().partition(" ")
    values = [rest.strip() if rest and scheme.isalpha() else value.strip()]
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(rest).decode().partition(":")
            values.append(password or user)
    elif scheme.startswith("AWS4-"):  # its signature is new for each request, and of no use for another
        values = re.findall(r"Credential=(\w+)", rest)
    elif name == "cookie":
        values = [one for one in re.findall(r"=([^;\s]+)", value) if _OPAQUE.fullmatch(one)]
    else:  # a connection string has its password inside
        values += [a or unquote(b) for a, b in re.findall(r"(?i:key|password|pwd)=([^;]+)|://[^/:@]*:([^/]+)@", value)]
    return [Secret(one, name, is_word=bool(_WORD.fullmatch(one))) for one in values if len(one) >= SHORTEST]


@lru_cache(maxsize=256)
def _slow_digest(value: str) -> str:
    """It may be of a password, so each guess at it has to cost something."""
    return hashlib.pbkdf2_hmac("sha256", value.encode(errors="surrogatepass"), b"procnb", 50_000).hex()[:12]


def _encoded(tree: Any) -> str:
    return json.dumps(tree, check_circular=False, default=lambda _: None)


def _without(tree: Any, secrets: list[Secret]) -> Any:
    return _exact_masker(secrets).tree(tree) if secrets else tree


def _exact_masker(secrets: list[Secret]) -> Masker:
    """Two prompts that quote different keys must not become one."""
    return Masker([Secret(one.value, _exact_name(one)) for one in secrets], shapes=False)


def _exact_name(secret: Secret) -> str:
    return f"{secret.name} {_slow_digest(secret.value)}"


def _plain(name: Any) -> str:
    return str(name).replace("_", "").lower()


def _in_body(body: Any, take: _Take) -> Any:
    """Only a request's settings are walked, never its messages."""
    if type(body) is not dict:
        return body
    changed = {}
    for name, value in body.items():
        if (field := _plain(name)) in _SETTINGS or field in _FIELDS:
            changed[name] = _in_setting(name, value, take, None)
        elif name in ("input", "output") and type(value) is list:  # an item of the Responses API may bring more tools
            changed[name] = [_in_body(one, take) if type(one) is dict and "tools" in one else one for one in value]
    changed = {name: value for name, value in changed.items() if value != body[name]}
    return body | changed if changed else body


def _in_setting(name: str, value: Any, take: _Take, also: str | None) -> Any:
    field = _plain(name)
    if type(value) is str:
        if field in _FIELDS or field == also:
            return take(name, value, True)
        return _in_url(value, take, is_stored=True) if field in ("serverurl", "url", "endpoint") else value
    if field in _USERS_OWN and also != "key":
        return value
    also = _FIELD_WITHIN.get(field, also)
    if type(value) is list:
        return [_in_setting(name, item, take, also) for item in value]
    if type(value) is not dict:
        return value
    if field in ("headers", "extraheaders"):
        return {k: take(k.lower(), v, is_credential(k)) if type(v) is str else v for k, v in value.items()}
    return {key: _in_setting(key, item, take, also) for key, item in value.items()}


def _in_url(url: str, take: _Take, *, is_stored: bool) -> str:
    """A tool's URL is stored, and its key may be any option, or a long piece of its path."""

    def option(found: re.Match[str]) -> str:
        name, value = found[1], unquote_plus(found[2])
        if not is_credential(name) and not _OPAQUE.fullmatch(value) and not is_stored:
            return found[0]
        return f"{name}={take(name, value, is_credential(name))}"

    if (parts := _URL.fullmatch(url)) is None:
        return url
    user, _, password = (parts["user"] or "").partition(":")
    login = f"{user}:{take('password', unquote(password), True)}" if password else take("user", unquote(user), False)
    path = [
        take("path", one, False) if is_stored and _OPAQUE.fullmatch(one) else one for one in parts["path"].split("/")
    ]
    query = re.sub(r"(?<=[?&#])([^=&#]*)=([^&#]*)", option, parts["query"])
    return f"{parts['scheme']}{login}{'@' if login else ''}{parts['host']}{'/'.join(path)}{query}"

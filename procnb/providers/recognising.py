"""Which requests are model calls, and in what format."""

from __future__ import annotations

import functools
import importlib
import json
import pkgutil
import re
from urllib.parse import parse_qsl, urlencode, urlsplit

from procnb.providers import formats
from procnb.providers.wire_format import Format, Request

_HARMLESS_OPTIONS = ("alt", "api-version", "beta")  # any other may be a credential
_HOSTS = re.compile(
    r"(.+\.)?(api\.(openai|anthropic|groq|deepseek|cohere|voyageai)\.com|openrouter\.ai|api\.elevenlabs\.io"
    r"|api\.(mistral|x|cohere|perplexity|fireworks|cerebras|together|jina|z|moonshot)\.ai|api\.together\.xyz"
    r"|(openai|services\.ai)\.azure\.com|(generativelanguage|([\w-]+-)?aiplatform)\.googleapis\.com"
    r"|bedrock(-agent)?-runtime[\w.-]+\.amazonaws\.com|router\.huggingface\.co)"
)
_CLIENTS = re.compile(r"(Async)?(Azure)?(OpenAI|Anthropic\w*|Groq)/Python|google-genai-sdk/|cohere/|Agents/Python")
# These count tokens, or keep and manage things. No model runs for them.
_FREE = re.compile(
    r"[/:](count[-_]?tokens|computeTokens|input_tokens|(de)?tokenize|moderations|cancel|archive|check-api-key)(:|$)"
    r"|/(files|uploads?|vector_stores|fileSearchStores|conversations|containers|traces|skills|oauth2?|organizations?"
    r"|assistants|vaults|memory_stores|environments|webhook_endpoints|client_secrets|auth_tokens|datasets)([/:]|$)"
    r"|/threads(/(?!runs$)[^/]+(/messages(/[^/]+)?)?)?$",
    re.IGNORECASE,
)


class Unread(Format):
    """A request that may be billed, and whose reply does not say for what: a batch, an upload of audio, a video."""

    name, vendor, paths, prompt = "unread", "unknown", "", ()

    def operation(self, path: str) -> str:
        return "request"


UNREAD = Unread()


@functools.cache
def _formats() -> dict[str, Format]:
    modules = (
        importlib.import_module(f"{formats.__name__}.{one.name}") for one in pkgutil.iter_modules(formats.__path__)
    )
    return {module.FORMAT.name: module.FORMAT for module in modules}


def format_named(name: str | None) -> Format:
    return _formats().get(name or "", UNREAD)


@functools.lru_cache(maxsize=256)
def _formats_at(path: str) -> list[Format]:
    is_counting = "/count-tokens:" in path  # Vertex gives Anthropic's counter a model's address
    return [one for one in _formats().values() if re.search(f"({one.paths})$", path) and not is_counting]


def is_providers(url: str, user_agent: str) -> bool:
    """Whether the request goes to a provider's own host, or comes from a provider's own client."""
    return bool(_HOSTS.fullmatch(urlsplit(url).hostname or "") or _CLIENTS.match(user_agent))


def recognise(url: str, user_agent: str, content: bytes | None) -> Request | None:
    """The model call that a POST is, if any. `content` is None for an upload."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    query = urlencode([pair for pair in parse_qsl(parts.query) if pair[0] in _HARMLESS_OPTIONS])
    clean = parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query, fragment="").geturl()
    try:
        body = json.loads(content) if content and _formats_at(path) else None
    except (ValueError, RecursionError):
        body = None
    if type(body) is dict and body.get("background") is not True:  # that reply would say only that it has begun
        for format in _formats_at(path):
            if format.recognises(path, body):
                return Request(format, clean, body)
    if is_providers(url, user_agent) and not _FREE.search(path):
        return Request(UNREAD, clean, {"model": body["model"]} if type(body) is dict and "model" in body else {})
    return None

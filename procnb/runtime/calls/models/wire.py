"""The providers' wire formats: which requests are model calls, and what their replies say."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

# The end of a URL's path, the format that is spoken there, and the fields that a request in it must have.
_PATHS = [
    (r"/chat/completions", "chat", ("messages",)),
    (r"/completions", "chat", ("model", "prompt")),
    (r"/responses", "responses", ("model",)),
    (r"/api/(chat|generate|embed|embeddings)", "ollama", ("model",)),
    (r"/embeddings", "embeddings", ("model", "input")),
    (r"/images/generations", "images", ("prompt",)),
    (r"/messages", "anthropic", ("model", "messages")),
    (r":(streamR|r)awPredict|/model/[^/]+/invoke", "anthropic", ("messages",)),
    (r":(streamG|g)enerateContent|:embedContent|:batchEmbedContents", "google", ()),
]
_ANY_PATH = re.compile(f"({'|'.join(pattern for pattern, _, _ in _PATHS)})/?$")
_HARMLESS_OPTIONS = ("alt", "api-version", "beta")  # any other may be a credential
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")


class ModelRequest(NamedTuple):
    format: str
    url: str  # without credentials
    model: str | None
    body: dict[str, Any]


def may_be_model_call(method: str, path: str) -> bool:
    return method == "POST" and _ANY_PATH.search(path) is not None


def model_request(url: str, content: bytes) -> ModelRequest | None:
    parts = urlsplit(url)
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        return None
    for pattern, format, fields in _PATHS if type(body) is dict and not body.get("background") else ():
        if re.search(f"({pattern})/?$", parts.path) and all(field in body for field in fields):
            query = urlencode([pair for pair in parse_qsl(parts.query) if pair[0] in _HARMLESS_OPTIONS])
            clean = parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query, fragment="").geturl()
            in_path = re.search(r"/(?:models?|deployments)/([^/:]+)", parts.path)
            model = body["model"] if isinstance(body.get("model"), str) else in_path[1] if in_path else None
            return ModelRequest(format, clean, model, body)
    return None


def encoding_of(content_type: str) -> str:
    return "sse" if "event-stream" in content_type else "ndjson" if "ndjson" in content_type else "json"


class Reply:
    """A response as it arrives. A stream's is the list of its events' data."""

    def __init__(self, encoding: str) -> None:
        self.encoding = encoding
        self.events: list[Any] = []
        self.names: list[str] = []  # of the events, if the server names them
        self.ended = False  # its last event has come
        self._rest = bytearray()
        self._name, self._data = "", list[str]()

    def feed(self, chunk: bytes) -> str:
        """Returns the text that the chunk adds to a streamed reply."""
        self._rest += chunk
        if self.encoding == "json" or b"\n" not in chunk:
            return ""
        seen = len(self.events)
        *lines, self._rest = self._rest.split(b"\n")
        for line in lines:
            self._line(line.rstrip(b"\r").decode(errors="replace"))
        return "".join(map(delta_of, self.events[seen:]))

    def close(self) -> None:
        """The server has sent all that it means to. Gemini, and some that mimic OpenAI, have no last event."""
        if self.encoding == "json":
            self._add(self._rest.decode(errors="replace"))
            self.ended = type(self.events[0]) in (dict, list)
        else:
            self.feed(b"\n\n")
            self.ended |= any(map(_gives_a_reason_to_stop, self.events))

    @property
    def body(self) -> Any:
        return self.events if self.encoding != "json" else self.events[0] if self.events else None

    @property
    def reports_an_error(self) -> bool:
        events = (event for event in self.events if type(event) is dict)
        return any(event.get("error") or event.get("type") in ("error", "response.failed") for event in events)

    def _line(self, line: str) -> None:
        field, _, value = line.partition(":")
        if self.encoding == "ndjson" and line:
            self._add(line)
        elif field == "event":
            self._name = value.strip()
        elif field == "data":
            self._data.append(value.removeprefix(" "))
        elif not line and self._data:
            self._add("\n".join(self._data))
            self._name, self._data = "", []

    def _add(self, text: str) -> None:
        try:
            event = json.loads(text)
        except (ValueError, RecursionError):
            event = text
        self.events.append(event)
        self.names.append(self._name)
        is_last = type(event) is dict and (event.get("type") in _LAST_EVENTS or event.get("done") is True)
        self.ended |= is_last or event == "[DONE]"


def as_sent(encoding: str, body: Any, names: list[str]) -> tuple[str, bytes]:
    """The content type and the bytes of a recorded reply."""
    texts = [event if type(event) is str else json.dumps(event) for event in ([body] if encoding == "json" else body)]
    if encoding != "sse":
        return "application/json" if encoding == "json" else "application/x-ndjson", "\n".join([*texts, ""]).encode()
    heads = [f"event: {name}\n" if name else "" for name in names or [""] * len(texts)]
    events = (
        head + "data: " + text.replace("\n", "\ndata: ") + "\n\n" for head, text in zip(heads, texts, strict=True)
    )
    return "text/event-stream", "".join(events).encode()


def at(data: Any, *path: str | int) -> Any:
    """What is at that path, or None if the data has another shape."""
    for part in path:
        if type(data) is dict:
            data = data.get(part)
        else:
            data = data[part] if type(data) is list and type(part) is int and part < len(data) else None
    return data


def delta_of(event: Any) -> str:
    """The visible text in one event of a stream."""
    found = [
        at(event, "choices", 0, "delta", "content") if not at(event, "choices", 0, "index") else None,
        at(event, "choices", 0, "text"),
        at(event, "delta") if at(event, "type") == "response.output_text.delta" else at(event, "delta", "text"),
        at(event, "message", "content"),
        at(event, "response"),
        *(at(part, "text") for part in at(event, "candidates", 0, "content", "parts") or () if not at(part, "thought")),
    ]
    return "".join(text for text in found if type(text) is str)


def _gives_a_reason_to_stop(event: Any) -> bool:
    return bool(at(event, "choices", 0, "finish_reason") or at(event, "candidates", 0, "finishReason"))


def summary_of(reply: Reply) -> dict[str, Any]:
    """The model's name and the token counts, where a reply that was not streamed would have them."""
    found: dict[str, Any] = {}
    for event in reply.events:
        inner = (at(event, "message") if at(event, "type") == "message_start" else None), at(event, "response")
        for part in [part for part in (event, *inner) if isinstance(part, dict)]:
            for name in ("model", "modelVersion", "usageMetadata", "prompt_eval_count", "eval_count"):
                found |= {name: part[name]} if part.get(name) is not None else {}
            if type(part.get("usage")) is dict:  # Anthropic gives the input at the start, and the output at the end
                found["usage"] = found.get("usage", {}) | {k: v for k, v in part["usage"].items() if v is not None}
    return found

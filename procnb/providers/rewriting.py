"""A request with the user's changes, and the user's reply in a provider's own format."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from procnb.providers.encodings import Event
from procnb.providers.shapes import Json, first, text, with_field
from procnb.providers.wire_format import MODEL_IN_PATH, Draft, Request, ToolUse


def check_changes(changes: Any) -> Json:
    """The changes as plain JSON. Raises if no request could take them."""
    if not isinstance(changes, Mapping) or not all(isinstance(name, str) for name in changes):
        raise TypeError(f"request= takes a dict of settings, such as {{'temperature': 0}}, not {changes!r}.")
    if "stream" in changes:
        raise ValueError("request= cannot change 'stream', since the code that reads the reply would not know.")
    if "model" in changes and not (isinstance(changes["model"], str) and changes["model"]):
        raise TypeError(f"In request=, 'model' is a model's name, not {changes['model']!r}.")
    if not isinstance(changes.get("system"), str | None):
        raise TypeError(f"In request=, 'system' is a text, or None for no system prompt, not {changes['system']!r}.")
    return _plain(dict(changes), "request=")


def check_reply(reply: Any) -> tuple[str, list[tuple[str, Json]]]:
    """Its text and its tool calls. A list may have texts among the calls."""
    pieces = reply if isinstance(reply, list) else [reply]
    calls = [piece for piece in pieces if not isinstance(piece, str)]
    if not pieces or not all(map(_is_call, calls)):
        raise TypeError(
            f"reply= takes a text, or tool calls such as [('search', {{'query': 'tides'}})], not {reply!r}."
        )
    said = "".join(piece for piece in pieces if isinstance(piece, str))
    return said, [(name, _plain(dict(arguments), "reply=")) for name, arguments in calls]


def _is_call(piece: Any) -> bool:
    is_pair = isinstance(piece, tuple | list) and len(piece) == 2
    return is_pair and isinstance(piece[0], str) and isinstance(piece[1], Mapping)


def _plain(data: Json, option: str) -> Json:
    try:
        return dict(json.loads(json.dumps(data, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise TypeError(f"What {option} holds is sent as JSON, so give it plain values. {error}.") from None


def with_model(url: str, model: str) -> str:
    """Gemini, Bedrock and Azure have the model in the address."""
    parts = urlsplit(url)
    name = quote(model if "/model/" in parts.path else model.removeprefix("models/"), safe="@")
    return parts._replace(path=MODEL_IN_PATH.sub(lambda _: name, parts.path, count=1)).geturl()


def edited(request: Request, changes: Mapping[str, Any]) -> Request:
    """A setting of None is left out."""
    format, url, body = request
    for name, value in check_changes(changes).items():
        if name == "system":
            body = format.with_system(body, value)
        elif name == "model":
            url = with_model(url, value)
            body = body | {"model": value} if "model" in body or not MODEL_IN_PATH.search(request.path) else body
            if type(body.get("requests")) is list:  # each of Gemini's embeddings repeats the model
                model = {"model": f"models/{value.removeprefix('models/')}"}
                body = body | {"requests": [one | model for one in body["requests"]]}
        else:
            is_list = name in ("stop", "stop_sequences") and type(value) is str
            body = with_field(body, format.place_of(name, body), [value] if is_list else value)
    return Request(format, url, body)


def written(request: Request, reply: Any, seed: str) -> tuple[str, list[Event]]:
    """The encoding and the events of that reply. Its ids depend only on it and on `seed`."""
    said, calls = check_reply(reply)
    ids = [hashlib.sha256(json.dumps([seed, said, calls, i]).encode()).hexdigest() for i in range(len(calls) + 1)]
    format = request.format
    uses = [ToolUse(id[:9], *call) for id, call in zip(ids[1:], calls, strict=True)]  # Mistral takes no other length
    whole = format.written(request, Draft(ids[0][:24], said, uses))
    if not format.is_streamed(request):
        return "json", [("", whole)]
    encoding, events = format.stream_encoding(request), format.streamed(request, whole)
    if encoding == "json":
        return encoding, [("", events)]
    if encoding == "aws":
        is_converse = request.path.endswith("/converse-stream")
        return encoding, [(next(iter(one)) if is_converse else "chunk", one) for one in events if one != "[DONE]"]
    return encoding, [(text(first(one, "type", "event_type")) if encoding == "sse" else "", one) for one in events]

"""What procnb needs to know of a wire format. Each module in `formats` has one subclass, as its `FORMAT`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import dropwhile
from typing import Any, ClassVar, NamedTuple
from urllib.parse import unquote, urlsplit

from procnb.providers.content import Message, message_of, parts_of
from procnb.providers.shapes import Json, at, fields, first, items, mapped, text, with_field

MODEL_IN_PATH = re.compile(r"(?<=/model/).+(?=/[^/]+$)|(?<=/models/)[^/:]+|(?<=/deployments/)[^/:]+")


class Request(NamedTuple):
    format: Format
    url: str  # with nothing that may be a credential
    body: Json

    @property
    def path(self) -> str:
        return urlsplit(self.url).path.rstrip("/")

    @property
    def model(self) -> str | None:
        in_path = MODEL_IN_PATH.search(self.path)
        return text(self.body, "model") or (unquote(in_path[0]) if in_path else None)


class Reading(NamedTuple):
    """What one model used for a reply. The names in `counts` and `context` are those of genai-prices."""

    reported: Json  # a reply, as far as an extractor reads it
    model: str | None = None  # if the reply names it
    counts: Mapping[str, int | None] = {}  # what no extractor reads
    context: Mapping[str, str] = {}  # such as the service tier
    is_helper: bool = False  # it is not the model that was asked for, so it never has that one's price
    extractor: tuple[str, str] | None = None  # if it is not the format's own


class ToolUse(NamedTuple):
    id: str
    name: str
    arguments: Json


class Draft(NamedTuple):
    """A reply that the user wrote."""

    id: str
    text: str
    uses: Sequence[ToolUse]


def after_system(messages: list[Any]) -> list[Any]:
    return list(dropwhile(lambda one: at(one, "role") in ("system", "developer"), messages))


class Format:
    """Every method takes JSON of any shape. A *whole* is a reply as it is when it is not streamed."""

    name: ClassVar[str]  # as records have it
    vendor: ClassVar[str]  # whose format it is, as genai-prices names them
    flavor: ClassVar[str] = "default"  # of that vendor's extractor
    paths: ClassVar[str]  # a pattern for the end of a URL's path
    needs: ClassVar[tuple[str, ...]] = ()  # a request has one of these fields
    gives: ClassVar[tuple[str, ...]] = ()  # and a whole has one of these
    prompt: ClassVar[tuple[str, ...]] = ("messages",)  # the fields that may hold the prompt
    system: ClassVar[tuple[str, ...]] = ()  # and the system prompt, if it is no message
    previous: ClassVar[str] = ""  # the field that names an earlier reply, whose turns the server puts in front
    has_choices: ClassVar[bool] = False  # the messages of a reply are alternatives
    call_ids: ClassVar[tuple[str, ...]] = ()  # the paths at which a request's tool calls have their ids
    result_ids: ClassVar[tuple[str, ...]] = ()  # and those at which its results repeat them

    # Requests

    def recognises(self, path: str, body: Json) -> bool:
        """The path is known to fit."""
        return not self.needs or any(name in body for name in self.needs)

    def operation(self, path: str) -> str:
        """As OpenTelemetry names it."""
        return "chat"

    def is_chat(self, path: str) -> bool:
        """Whether a fork can change the request, and write its reply."""
        return type(self).written is not Format.written and self.operation(path) != "embeddings"

    def is_streamed(self, request: Request) -> bool:
        return bool(request.body.get("stream")) or request.path.endswith(("-stream", ":streamRawPredict"))

    def depends_on_server(self, body: Json) -> bool:
        """Whether the server adds something to the prompt that may have changed since."""
        return False

    def with_numbered_ids(self, body: Json) -> Json:
        """An id only pairs a call with its result, and some clients make it up. That of a call at the server stays."""
        numbers: dict[str, list[int]] = {}

        def numbered(id: Any) -> Any:
            return numbers.setdefault(id, [len(numbers)]) if type(id) is str else id

        for path in self.call_ids:
            body = mapped(body, path.split("."), numbered)
        for path in self.result_ids if numbers else ():
            body = mapped(body, path.split("."), lambda id: numbers.get(text(id), id))
        return body

    def asked(self, body: Json) -> list[Message]:
        system, prompt = first(body, *self.system), first(body, *self.prompt)
        found = [Message("system", parts_of(at(system, "parts") or system))] if system else []
        return found + [one for item in items(prompt) or [prompt] if item for one in self.messages_in(item)]

    def messages_in(self, item: Any) -> list[Message]:
        """Those in one item of a prompt."""
        is_message = any(name in fields(item) for name in ("role", "content", "parts"))
        return [message_of(item) if is_message else Message("user", parts_of(item))]

    def tool_names(self, body: Json) -> list[str]:
        tools = (first(tool, "function", "custom") or tool for tool in items(body, "tools"))
        return [name for tool in tools if (name := text(tool, "name"))]

    # Replies

    def is_error(self, event: Any) -> bool:
        """Of one event of a stream, or of a whole."""
        return bool(at(event, "error")) or at(event, "type") == "error"

    def is_last(self, event: Any) -> bool:
        return False

    def may_finish(self, event: Any) -> bool:
        """Whether the event gives a reason to stop. Only counts and the like follow the last of these."""
        return False

    def finishes_needed(self, body: Json) -> int:
        return 1

    def delta(self, event: Any) -> str:
        """The visible text in one event."""
        return ""

    def joined(self, events: list[Any]) -> Json:
        """The whole that a stream amounts to, as far as it came."""
        return fields(events, -1)

    def fits(self, whole: Json) -> bool:
        """Whether it is a reply of this format, and not one of some other service at a like address."""
        return not self.gives or any(name in whole for name in self.gives)

    def said(self, whole: Json) -> list[Message]:
        return []

    def stop_reason(self, whole: Json, choice: int) -> str:
        return text(first(whole, "stop_reason", "stopReason", "done_reason", "finish_reason", "status"))

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        return [Reading(whole, text(whole, "model") or None)]

    # Edits

    def place_of(self, setting: str, body: Json) -> Sequence[str]:
        """Where a request has that setting."""
        return (setting,)

    def with_system(self, body: Json, system: str | None) -> Json:
        if self.system:
            return with_field(body, self.system[:1], system)
        if "messages" not in body:
            raise ValueError(f"A request in the {self.name} format with no messages has no system prompt to change.")
        old = items(body, "messages")
        role = "developer" if at(old, 0, "role") == "developer" else "system"
        return body | {"messages": [{"role": role, "content": system}] * (system is not None) + after_system(old)}

    def turns(self, body: Json, whole: Json) -> list[Any]:
        """For a format with `previous`: a request's input and its reply, as items of a later input."""
        return []

    def continued(self, body: Json, earlier: Json, whole: Json) -> Json:
        """The request with an earlier turn in it, and no longer that turn's id."""
        turns = self.turns(earlier, whole) + self.turns(body, {})
        return with_field(body | {"input": turns}, [self.previous], earlier.get(self.previous))

    def written(self, request: Request, draft: Draft) -> Json:
        """For a chat: the draft as a whole, with counts of zero."""
        raise NotImplementedError

    def streamed(self, request: Request, whole: Json) -> list[Any]:
        """The events that would give a whole that `written` made."""
        return [whole]

    def stream_encoding(self, request: Request) -> str:
        return "aws" if request.path.endswith("-stream") else "sse"

"""Ollama's own API: chat, generate and embed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from procnb.providers.content import Message, message_of
from procnb.providers.shapes import Json, at, count, fields, items, text, with_field
from procnb.providers.wire_format import Draft, Format, Reading, Request

_OUTER = ("messages", "prompt", "input", "tools", "format", "options", "think", "keep_alive", "raw", "template")


class Ollama(Format):
    name = vendor = "ollama"
    paths = r"/api/(chat|generate|embed|embeddings)"
    gives, prompt = ("done", "embedding", "embeddings"), ("messages", "prompt", "input")
    call_ids, result_ids = ("messages.*.tool_calls.*.id",), ("messages.*.tool_call_id",)

    def recognises(self, path: str, body: Json) -> bool:
        """With no prompt, a request only loads or unloads the model."""
        return "model" in body and any(body.get(name) for name in self.prompt)

    def operation(self, path: str) -> str:
        return {"chat": "chat", "generate": "text_completion"}.get(path.rpartition("/")[2], "embeddings")

    def is_streamed(self, request: Request) -> bool:
        return request.body.get("stream") is not False

    def asked(self, body: Json) -> list[Message]:
        return [message_of(body.get("system"), "system")] * bool(body.get("system")) + super().asked(body)

    def is_last(self, event: Any) -> bool:
        return at(event, "done") is True

    def delta(self, event: Any) -> str:
        return text(event, "message", "content") or text(event, "response")

    def joined(self, events: list[Any]) -> Json:
        message = {
            "content": "".join(map(self.delta, events)),
            "thinking": "".join(text(fields(event, "message") or event, "thinking") for event in events),
            "tool_calls": [call for event in events for call in items(event, "message", "tool_calls")],
        }
        return fields(events, -1) | {"message": message}

    def said(self, whole: Json) -> list[Message]:
        generated = {"content": whole.get("response"), "thinking": whole.get("thinking")}
        return [message_of(whole.get("message") or generated, "assistant")]

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        """A prompt that was all in the cache has no count."""
        read, wrote = count(whole, "prompt_eval_count"), count(whole, "eval_count")
        counts = {"input_tokens": read if wrote is None else read or 0, "output_tokens": wrote}
        return [Reading({}, text(whole, "model") or None, counts)]

    def place_of(self, setting: str, body: Json) -> Sequence[str]:
        return (setting,) if setting in _OUTER else ("options", "num_predict" if setting == "max_tokens" else setting)

    def with_system(self, body: Json, system: str | None) -> Json:
        return with_field(body, ["system"], system) if "prompt" in body else super().with_system(body, system)

    def written(self, request: Request, draft: Draft) -> Json:
        operation = self.operation(request.path)
        if operation != "chat" and draft.uses:
            raise ValueError("A text completion cannot call tools. Give reply= a text.")
        calls = [{"function": {"name": name, "arguments": arguments}} for _, name, arguments in draft.uses]
        message = {"role": "assistant", "content": draft.text, **({"tool_calls": calls} if calls else {})}
        said: Json = {"message": message} if operation == "chat" else {"response": draft.text}
        end = {"done": True, "done_reason": "stop", "prompt_eval_count": 0, "eval_count": 0}
        return {"model": request.model, "created_at": "1970-01-01T00:00:01Z"} | said | end

    def streamed(self, request: Request, whole: Json) -> list[Any]:
        said = {name: whole[name] for name in ("model", "created_at", "message", "response") if name in whole}
        empty: Json = {"message": {"role": "assistant", "content": ""}} if "message" in whole else {"response": ""}
        return [said | {"done": False}, whole | empty]

    def stream_encoding(self, request: Request) -> str:
        return "ndjson"


FORMAT = Ollama()

"""Cohere's chat. Version 2 takes `messages`, and version 1 a `message` with its history."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from procnb.providers.content import Message, message_of
from procnb.providers.shapes import Json, at, count, fields, first, items, text, with_field
from procnb.providers.wire_format import Draft, Format, Reading, Request

_RENAMED = {"top_p": "p", "top_k": "k", "stop": "stop_sequences"}


class CohereChat(Format):
    name = vendor = "cohere"
    paths, prompt, needs = r"/v[12]/chat", ("messages", "message"), ("messages", "message")
    gives = ("finish_reason", "generation_id")
    call_ids, result_ids = ("messages.*.tool_calls.*.id",), ("messages.*.tool_call_id",)

    def depends_on_server(self, body: Json) -> bool:
        return bool(body.get("conversation_id"))

    def asked(self, body: Json) -> list[Message]:
        earlier = [{"role": "system", "message": body["preamble"]}] if body.get("preamble") else []
        earlier += items(body, "chat_history")
        return [message_of(at(one, "message"), text(one, "role").lower()) for one in earlier] + super().asked(body)

    def is_error(self, event: Any) -> bool:
        return super().is_error(event) or at(fields(event, "delta") or event, "finish_reason") in ("ERROR", "TIMEOUT")

    def is_last(self, event: Any) -> bool:
        return first(event, "type", "event_type") in ("message-end", "stream-end")

    def delta(self, event: Any) -> str:
        is_old = at(event, "event_type") == "text-generation"
        return text(event, "text") if is_old else text(event, "delta", "message", "content", "text")

    def joined(self, events: list[Any]) -> Json:
        if whole := fields(events, -1, "response"):
            return whole
        said = [at(event, "delta", "message") for event in events]
        calls: list[Json] = []
        for call in filter(None, (fields(one, "tool_calls") for one in said)):
            if call.get("id") or not calls:
                calls.append(call)
            else:
                so_far = text(calls[-1], "function", "arguments") + text(call, "function", "arguments")
                calls[-1] = with_field(calls[-1], ("function", "arguments"), so_far)
        thought = "".join(text(one, "tool_plan") + text(one, "content", "thinking") for one in said)
        message = {"content": "".join(map(self.delta, events)), "thinking": thought, "tool_calls": calls}
        return fields(events, -1, "delta") | {"message": message}

    def said(self, whole: Json) -> list[Message]:
        old = {"content": whole.get("text"), "tool_calls": whole.get("tool_calls")}
        return [message_of(whole.get("message") or old, "assistant")]

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        billed = at(first(whole, "usage", "meta"), "billed_units")
        return [Reading({}, None, {name: count(billed, name) for name in ("input_tokens", "output_tokens")})]

    def place_of(self, setting: str, body: Json) -> Sequence[str]:
        return (_RENAMED.get(setting, setting),)

    def with_system(self, body: Json, system: str | None) -> Json:
        return super().with_system(body, system) if "messages" in body else with_field(body, ["preamble"], system)

    def written(self, request: Request, draft: Draft) -> Json:
        zero = {"input_tokens": 0, "output_tokens": 0}
        usage = {"billed_units": zero, "tokens": zero}
        if "messages" not in request.body:
            old = [{"name": name, "parameters": arguments} for _, name, arguments in draft.uses]
            head = {"generation_id": draft.id, "text": draft.text, "finish_reason": "COMPLETE", "meta": usage}
            return {**head, **({"tool_calls": old} if old else {})}
        calls = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for id, name, arguments in draft.uses
        ]
        message: Json = {
            "role": "assistant",
            "content": [{"type": "text", "text": draft.text}] * bool(draft.text or not calls),
        }
        message |= {"tool_calls": calls} if calls else {}
        return {
            "id": draft.id,
            "finish_reason": "TOOL_CALL" if calls else "COMPLETE",
            "message": message,
            "usage": usage,
        }

    def streamed(self, request: Request, whole: Json) -> list[Any]:
        if "message" not in whole:
            old: list[tuple[str, Json]] = [
                ("stream-start", {"generation_id": whole["generation_id"]}),
                ("text-generation", {"text": whole["text"]}),
                *[("tool-calls-generation", {"tool_calls": whole.get("tool_calls")})] * ("tool_calls" in whole),
                ("stream-end", {"finish_reason": "COMPLETE", "response": whole}),
            ]
            return [{"event_type": kind, "is_finished": kind == "stream-end"} | data for kind, data in old]
        events: list[Json] = [{"type": "message-start", "id": whole["id"], "delta": {"message": {"role": "assistant"}}}]
        for kind, field, path in (
            ("content", "content", ["text"]),
            ("tool-call", "tool_calls", ["function", "arguments"]),
        ):
            for index, block in enumerate(items(whole, "message", field)):
                pieces = {"start": with_field(block, path, ""), "delta": with_field({}, path, at(block, *path))}
                events += [
                    {"type": f"{kind}-{stage}", "index": index, "delta": {"message": {field: piece}}}
                    for stage, piece in pieces.items()
                ]
                events.append({"type": f"{kind}-end", "index": index})
        return [*events, {"type": "message-end", "delta": {name: whole[name] for name in ("finish_reason", "usage")}}]

    def stream_encoding(self, request: Request) -> str:
        return "sse" if "messages" in request.body else "ndjson"


FORMAT = CohereChat()

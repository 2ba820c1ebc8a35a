"""Anthropic's Messages API, also as Bedrock and Vertex serve it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from procnb.providers.content import Message, message_of
from procnb.providers.shapes import Json, at, count, fields, given, items, text
from procnb.providers.wire_format import Draft, Format, Reading, Request

_IN_TOTAL = ("message", "fallback_message")  # the other kinds of iteration are billed on top of a reply's own counts


class AnthropicMessages(Format):
    name = vendor = "anthropic"
    paths = r"/messages|:(streamR|r)awPredict|/model/.+/invoke(-with-response-stream)?"
    gives, system = ("content",), ("system",)
    call_ids, result_ids = ("messages.*.content.*.id",), ("messages.*.content.*.tool_use_id",)

    def recognises(self, path: str, body: Json) -> bool:
        return "messages" in body and ("model" if path.endswith("/messages") else "anthropic_version") in body

    def is_last(self, event: Any) -> bool:
        return bool(at(event, "type") == "message_stop")

    def may_finish(self, event: Any) -> bool:
        return bool(at(event, "delta", "stop_reason"))

    def delta(self, event: Any) -> str:
        return text(event, "delta", "text")

    def joined(self, events: list[Any]) -> Json:
        whole: Json = {}
        blocks: dict[int | None, Json] = {}
        for event in events:
            kind, delta = at(event, "type"), given(at(event, "delta"))
            if kind == "message_start":
                whole = dict(fields(event, "message"))
            elif kind == "message_delta":  # the input is counted at the start, and the output at the end
                whole |= delta | {"usage": fields(whole, "usage") | given(at(event, "usage"))}
            elif kind == "content_block_start":
                blocks[count(event, "index")] = dict(fields(event, "content_block"))
            elif kind == "content_block_delta":
                block = blocks.setdefault(count(event, "index"), {})
                for name in {"text", "thinking", "partial_json", "content"} & delta.keys():
                    block[name] = text(block, name) + text(delta, name)
        content = [one | {"input": one["partial_json"]} if one.get("partial_json") else one for one in blocks.values()]
        return whole | {"content": items(whole, "content") + content} if whole or content else {}

    def said(self, whole: Json) -> list[Message]:
        return [message_of(whole, "assistant")]

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        usage, model = fields(whole, "usage"), text(whole, "model") or None
        speed = text(usage, "speed") or text(request.body, "speed")
        context, rounds = {"speed": speed} if speed else {}, items(usage, "iterations")
        if not any(at(one, "type") == "fallback_message" for one in rounds):
            rounds = [usage, *(one for one in rounds if at(one, "type") not in _IN_TOTAL)]
        else:  # several models answered in turn, each at its own price
            rounds = [*rounds[:-1], fields(rounds[-1]) | {"server_tool_use": fields(usage, "server_tool_use")}]
        found = []
        for one in rounds:
            is_helper = text(one, "model") not in ("", model, request.model)
            found.append(
                Reading({"usage": one}, text(one, "model") or model, {}, {} if is_helper else context, is_helper)
            )
        return found

    def place_of(self, setting: str, body: Json) -> Sequence[str]:
        return ("stop_sequences" if setting == "stop" else setting,)

    def written(self, request: Request, draft: Draft) -> Json:
        uses = [
            {"type": "tool_use", "id": f"toolu_{id}", "name": name, "input": input} for id, name, input in draft.uses
        ]
        return {
            "id": f"msg_{draft.id}",
            "type": "message",
            "role": "assistant",
            "model": request.model or "",
            "content": [*[{"type": "text", "text": draft.text}] * bool(draft.text or not uses), *uses],
            "stop_reason": "tool_use" if uses else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def streamed(self, request: Request, whole: Json) -> list[Any]:
        events: list[Json] = [{"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}]
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
            else:
                empty = block | {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            events += [
                {"type": "content_block_start", "index": index, "content_block": empty},
                {"type": "content_block_delta", "index": index, "delta": delta},
                {"type": "content_block_stop", "index": index},
            ]
        end = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        return [*events, {"type": "message_delta", "delta": end, "usage": whole["usage"]}, {"type": "message_stop"}]


FORMAT = AnthropicMessages()

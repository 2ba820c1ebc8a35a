"""Bedrock's Converse API. Amazon's Nova models speak it at Invoke too."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from procnb.providers.content import Message, message_of
from procnb.providers.shapes import Json, at, camel, count, fields, items, text, with_field
from procnb.providers.wire_format import Draft, Format, Reading, Request

_INFERENCE = ("maxTokens", "temperature", "topP", "stopSequences")
_OUTER = ("messages", "inferenceConfig", "toolConfig", "guardrailConfig", "outputConfig", "performanceConfig")
_OTHERS = "additionalModelRequestFields"


class Converse(Format):
    name, vendor = "converse", "aws"
    paths = r"/model/.+/(converse(-stream)?|invoke(-with-response-stream)?)"
    gives, system = ("output",), ("system",)
    call_ids = ("messages.*.content.*.toolUse.toolUseId",)
    result_ids = ("messages.*.content.*.toolResult.toolUseId",)

    def recognises(self, path: str, body: Json) -> bool:
        return path.endswith(("/converse", "/converse-stream")) or ("messages" in body and "amazon.nova" in path)

    def tool_names(self, body: Json) -> list[str]:
        return [name for tool in items(body, "toolConfig", "tools") if (name := text(tool, "toolSpec", "name"))]

    def is_last(self, event: Any) -> bool:
        return bool(at(event, "metadata", "usage"))

    def may_finish(self, event: Any) -> bool:
        return "messageStop" in fields(event)

    def delta(self, event: Any) -> str:
        return text(event, "contentBlockDelta", "delta", "text")

    def joined(self, events: list[Any]) -> Json:
        whole: Json = {}
        blocks: dict[int | None, Json] = {}
        for event in events:
            whole |= fields(event, "messageStop") | fields(event, "metadata")
            if start := fields(event, "contentBlockStart"):
                blocks[count(start, "contentBlockIndex")] = fields(start, "start")
            index, delta = (
                count(event, "contentBlockDelta", "contentBlockIndex"),
                at(event, "contentBlockDelta", "delta"),
            )
            for path in (("text",), ("toolUse", "input"), ("reasoningContent", "text")):
                if more := text(delta, *path):
                    place = ("reasoningContent", "reasoningText", "text") if path[0] == "reasoningContent" else path
                    blocks[index] = with_field(blocks.get(index, {}), place, text(blocks.get(index), *place) + more)
            if result := at(delta, "toolResult"):
                blocks[index] = with_field(blocks.get(index, {}), ("toolResult", "content"), result)
        return whole | {"output": {"message": {"content": list(filter(None, blocks.values()))}}}

    def said(self, whole: Json) -> list[Message]:
        return [message_of(fields(whole, "output", "message"), "assistant")]

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        usage = {name.replace("TokenCount", "Tokens"): value for name, value in fields(whole, "usage").items()}
        tier = text(whole, "serviceTier", "type")
        return [Reading({"usage": usage}, None, {}, {"service_tier": tier} if tier else {})]

    def place_of(self, setting: str, body: Json) -> Sequence[str]:
        name = "stopSequences" if setting == "stop" else camel(setting)
        if name in _INFERENCE:
            return "inferenceConfig", name
        return (name,) if name in (*_OUTER, _OTHERS, "serviceTier") else (_OTHERS, setting)

    def with_system(self, body: Json, system: str | None) -> Json:
        return with_field(body, ["system"], [{"text": system}] if system else None)

    def written(self, request: Request, draft: Draft) -> Json:
        uses = [
            {"toolUse": {"toolUseId": f"tooluse_{id}", "name": name, "input": input}} for id, name, input in draft.uses
        ]
        content = [*[{"text": draft.text}] * bool(draft.text or not uses), *uses]
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if uses else "end_turn",
            "usage": {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0},
            "metrics": {"latencyMs": 0},
        }

    def streamed(self, request: Request, whole: Json) -> list[Any]:
        events: list[Json] = [{"messageStart": {"role": "assistant"}}]
        for index, block in enumerate(whole["output"]["message"]["content"]):
            where = {"contentBlockIndex": index}
            if use := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
                events.append({"contentBlockStart": where | {"start": start}})
            delta = {"toolUse": {"input": json.dumps(use["input"])}} if use else block
            events += [{"contentBlockDelta": where | {"delta": delta}}, {"contentBlockStop": where}]
        counts = {"usage": whole["usage"], "metrics": whole["metrics"]}
        return [*events, {"messageStop": {"stopReason": whole["stopReason"]}}, {"metadata": counts}]


FORMAT = Converse()

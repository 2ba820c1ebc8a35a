"""Gemini's Interactions API."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from procnb.providers.content import Message, alone, part_of, parts_of
from procnb.providers.formats.gemini import billed_searches
from procnb.providers.shapes import Json, at, count, fields, first, given, items, text
from procnb.providers.wire_format import Draft, Format, Reading, Request

_SPEAKERS = {"user_input": "user", "system_input": "system", "model_output": "assistant"}
_CONFIGURED = {"max_tokens": "max_output_tokens", "stop": "stop_sequences"}
_OUTER = ("input", "tools", "store", "response_format", "service_tier", "generation_config", "safety_settings")
_COUNTS = {
    "input": "prompt",
    "output": "candidates",
    "thought": "thoughts",
    "cached": "cachedContent",
    "tool_use": "toolUsePrompt",
}
_DETAILS = {"input": "prompt", "output": "candidates", "cached": "cache", "tool_use": "toolUsePrompt"}


class Interactions(Format):
    name, vendor, paths = "interactions", "google", "/interactions"
    gives, prompt, system = ("steps", "outputs", "usage"), ("input",), ("system_instruction",)
    previous = "previous_interaction_id"
    call_ids, result_ids = ("input.*.id",), ("input.*.call_id",)

    def recognises(self, path: str, body: Json) -> bool:
        return ("model" in body or "agent" in body) and ("input" in body or "previous_interaction_id" in body)

    def operation(self, path: str) -> str:
        return "generate_content"

    def depends_on_server(self, body: Json) -> bool:
        return type(body.get("environment")) is str  # its files stay from one call to the next

    def messages_in(self, item: Any) -> list[Message]:
        if role := _SPEAKERS.get(text(item, "type")):
            return [Message(role, parts_of(item.get("content")))]
        is_step = text(item, "type").endswith(("_call", "_result", "thought"))
        return [alone(part_of(item))] if is_step else super().messages_in(item)

    def is_error(self, event: Any) -> bool:
        return super().is_error(event) or at(fields(event, "interaction") or event, "status") in ("failed", "cancelled")

    def is_last(self, event: Any) -> bool:
        return at(event, "event_type") in ("interaction.completed", "interaction.complete")

    def delta(self, event: Any) -> str:
        return text(event, "delta", "text")

    def joined(self, events: list[Any]) -> Json:
        whole: Json = {}
        steps: dict[int | None, Json] = {}
        for event in events:
            whole |= given(at(event, "interaction"))
            if step := fields(event, "step"):
                steps[count(event, "index")] = dict(step)
            elif delta := fields(event, "delta"):
                _add(steps.setdefault(count(event, "index"), {"type": "model_output"}), delta)
        return whole | {"steps": whole.get("steps") or list(steps.values())} if whole or steps else {}

    def said(self, whole: Json) -> list[Message]:
        steps = [one for step in items(whole, "steps") for one in self.messages_in(step) if one.role != "user"]
        return steps or [Message("assistant", parts_of(whole.get("outputs")))]

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        """The counts are those of generateContent, under other names."""
        usage, model = fields(whole, "usage"), text(whole, "model") or None
        renamed = given({f"{new}TokenCount": count(usage, f"total_{old}_tokens") for old, new in _COUNTS.items()})
        for old, new in _DETAILS.items():
            renamed[f"{new}TokensDetails"] = [
                {"modality": text(one, "modality").upper(), "tokenCount": count(one, "tokens") or 0}
                for one in items(usage, f"{old}_tokens_by_modality")
            ]
        tools = items(usage, "grounding_tool_count")
        queries = sum(count(one, "count") or 0 for one in tools if at(one, "type") == "google_search")
        tier = text(whole, "service_tier") or text(request.body, "service_tier")
        counts = {"web_searches": billed_searches(model or request.model, queries)}
        return [Reading({"usageMetadata": renamed}, model, counts, {"service_tier": tier} if tier else {})]

    def place_of(self, setting: str, body: Json) -> Sequence[str]:
        return (setting,) if setting in _OUTER else ("generation_config", _CONFIGURED.get(setting, setting))

    def turns(self, body: Json, whole: Json) -> list[Any]:
        said = body.get("input")
        asked = [{"type": "text", "text": said}] if type(said) is str else items(said) or [said] * bool(said)
        is_content = bool(asked) and all(first(one, "text", "data", "uri") is not None for one in asked)
        return ([{"type": "user_input", "content": asked}] if is_content else asked) + items(whole, "steps")

    def written(self, request: Request, draft: Draft) -> Json:
        said = {"type": "model_output", "content": [{"type": "text", "text": draft.text}]}
        calls = [{"type": "function_call", "id": id, "name": name, "arguments": args} for id, name, args in draft.uses]
        return {
            "id": draft.id,
            "model": request.model or "",
            "status": "requires_action" if calls else "completed",
            "steps": [*[said] * bool(draft.text or not calls), *calls],
            "usage": {"total_input_tokens": 0, "total_output_tokens": 0, "total_tokens": 0},
        }

    def streamed(self, request: Request, whole: Json) -> list[Any]:
        head = {name: value for name, value in whole.items() if name != "steps"}
        events: list[Json] = [{"event_type": "interaction.created", "interaction": head | {"status": "in_progress"}}]
        for index, step in enumerate(whole["steps"]):
            if "content" in step:
                empty, delta = {"type": step["type"]}, step["content"][0]
            else:
                empty = step | {"arguments": {}}
                delta = {"type": "arguments_delta", "arguments": json.dumps(step["arguments"])}
            pieces: dict[str, Json] = {"start": {"step": empty}, "delta": {"delta": delta}, "stop": {}}
            events += [{"event_type": f"step.{kind}", "index": index} | more for kind, more in pieces.items()]
        return [*events, {"event_type": "interaction.completed", "interaction": head}]


def _add(step: Json, delta: Json) -> None:
    kind = text(delta, "type")
    if kind == "arguments_delta":
        step["arguments"] = text(step, "arguments") + text(delta, "arguments")
    elif kind == "thought_summary":
        step["summary"] = [*items(step, "summary"), delta.get("content")]
    elif kind.endswith(("_call", "_result")):
        step |= given(delta)
    elif kind == "text" and at(step, "content", -1, "type") == "text":
        *before, last = step["content"]
        step["content"] = [*before, last | {"text": text(last, "text") + text(delta, "text")}]
    elif first(delta, "text", "data", "uri") is not None:
        step["content"] = [*items(step, "content"), delta]


FORMAT = Interactions()

"""OpenAI's chat and text completions, which most other providers also speak."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from procnb.providers.content import Message, Part, call_of, message_of, parsed, parts_of
from procnb.providers.shapes import Json, at, count, fields, first, given, items, text
from procnb.providers.wire_format import Draft, Format, Reading, Request

_NAMES = ("role", "id", "type", "name", "channel", "format")  # a stream repeats these, and adds to all other texts


class ChatCompletions(Format):
    name, vendor, flavor = "chat", "openai", "chat"
    paths = r"/completions|:(streamR|r)awPredict|/model/.+/invoke(-with-response-stream)?"
    gives, prompt, has_choices = ("choices",), ("messages", "prompt"), True
    call_ids, result_ids = ("messages.*.tool_calls.*.id",), ("messages.*.tool_call_id",)

    def recognises(self, path: str, body: Json) -> bool:
        if not path.endswith("/completions"):
            return "messages" in body and "anthropic_version" not in body and "amazon.nova" not in path
        if path.endswith("/chat/completions"):
            return "messages" in body
        return "prompt" in body and ("model" in body or "/deployments/" in path)

    def operation(self, path: str) -> str:
        return "text_completion" if path.endswith("/completions") and "/chat/" not in path else "chat"

    def is_error(self, event: Any) -> bool:
        failed = (at(one, "finish_reason") == "error" or at(one, "error") for one in items(event, "choices"))
        return super().is_error(event) or any(failed) or bool(at(event, "x_groq", "error"))

    def is_last(self, event: Any) -> bool:
        return bool(event == "[DONE]")

    def may_finish(self, event: Any) -> bool:
        return any(at(choice, "finish_reason") for choice in items(event, "choices"))

    def finishes_needed(self, body: Json) -> int:
        prompts = [one for one in items(body, "prompt") if type(one) is not int]
        return (count(body, "n") or 1) * (len(prompts) or 1)

    def delta(self, event: Any) -> str:
        if at(choice := at(event, "choices", 0), "index"):
            return ""
        content = at(choice, "delta", "content") or at(choice, "text")
        return text(content) or "".join(text(block, "text") for block in items(content))

    def joined(self, events: list[Any]) -> Json:
        whole: Json = {}
        choices: dict[int, list[Json]] = {}
        for event in events:
            whole |= {name: value for name, value in fields(event).items() if value}
            whole |= {"usage": usage} if (usage := at(event, "x_groq", "usage")) else {}
            for choice in items(event, "choices"):
                choices.setdefault(count(choice, "index") or 0, []).append(fields(choice))
                whole |= {"usage": usage} if (usage := at(choice, "usage")) else {}
        return whole | ({"choices": [_choice(choices[index]) for index in sorted(choices)]} if choices else {})

    def said(self, whole: Json) -> list[Message]:
        return [_message(at(choice, "message") or at(choice, "text")) for choice in items(whole, "choices")]

    def stop_reason(self, whole: Json, choice: int) -> str:
        return text(whole, "choices", choice, "finish_reason")

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        usage, tier = fields(whole, "usage"), text(whole, "service_tier") or text(request.body, "service_tier")
        read, wrote, total = (count(usage, f"{name}_tokens") or 0 for name in ("prompt", "completion", "total"))
        model, thought = text(whole, "model"), count(usage, "completion_tokens_details", "reasoning_tokens")
        # xAI and Gemini leave the thinking out of the completion's count, and have it only in the total.
        is_apart = total > read + wrote and (total - read - wrote == thought or "gemini" in model)
        counts = {"output_tokens": total - read} if is_apart else {}
        return [Reading(whole, model or None, counts, {"service_tier": tier} if tier else {})]

    def place_of(self, setting: str, body: Json) -> Sequence[str]:
        is_renamed = setting == "max_tokens" and "max_completion_tokens" in body
        return ("max_completion_tokens" if is_renamed else setting,)

    def written(self, request: Request, draft: Draft) -> Json:
        calls = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for id, name, arguments in draft.uses
        ]
        kind = "chat.completion"
        said: Json = {"message": {"role": "assistant", "content": draft.text}}
        if "messages" not in request.body:
            if calls:
                raise ValueError("A text completion cannot call tools. Give reply= a text.")
            kind, said = "text_completion", {"text": draft.text}
        elif calls:
            said = {"message": {"role": "assistant", "content": draft.text or None, "tool_calls": calls}}
        said |= {"finish_reason": "tool_calls" if calls else "stop"}
        return {
            "id": f"chatcmpl-{draft.id}",
            "object": kind,
            "created": 1,
            "model": request.model or "",
            "choices": [{"index": index} | said for index in range(self.finishes_needed(request.body))],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }

    def streamed(self, request: Request, whole: Json) -> list[Any]:
        head, events = {name: whole[name] for name in ("id", "object", "created", "model")}, []
        for choice in whole["choices"]:
            pieces = [choice]
            if message := choice.get("message"):
                head["object"] = "chat.completion.chunk"
                calls = [{"index": index} | call for index, call in enumerate(message.get("tool_calls", ()))]
                deltas = [{"role": "assistant", "content": message["content"]}, *({"tool_calls": [c]} for c in calls)]
                pieces = [{"index": choice["index"], "delta": delta, "finish_reason": None} for delta in deltas]
                pieces.append({"index": choice["index"], "delta": {}, "finish_reason": choice["finish_reason"]})
            events += [head | {"choices": [piece]} for piece in pieces]
        if at(request.body, "stream_options", "include_usage"):
            events.append(head | {"choices": [], "usage": whole["usage"]})
        return [*events, "[DONE]"]


def _choice(pieces: list[Json]) -> Json:
    message: Json = {}
    blocks: list[Part] = []
    for piece in pieces:
        delta = given(piece.get("delta")) or {"content": piece.get("text")}
        for part in parts_of(delta.pop("content", None)):  # Mistral streams its thinking as blocks
            if blocks and blocks[-1].kind == part.kind and part.kind in ("text", "thinking"):
                blocks[-1] = Part(part.kind, blocks[-1].text + part.text)
            elif part.kind in ("text", "thinking"):
                blocks.append(part)
        _add(message, delta)
    content = [{"type": block.kind, block.kind: block.text} for block in blocks] or None
    reason = next((piece["finish_reason"] for piece in pieces if piece.get("finish_reason")), None)
    return {"message": message | {"content": content}, "finish_reason": reason}


def _add(whole: Json, delta: Json) -> None:
    for name, value in delta.items():
        if type(value) is str:
            whole[name] = (text(whole, name) or value) if name in _NAMES else text(whole, name) + value
        elif type(value) is dict:
            _add(whole.setdefault(name, {}) if type(whole.get(name, {})) is dict else {}, value)
        elif type(value) is list and type(old := whole.setdefault(name, [])) is list:
            for item in map(given, value):
                if (known := next((one for one in old[::-1] if _goes_on(one, item)), None)) is None:
                    old.append(known := {})
                if name == "executed_tools":  # Groq sends each again in full, with its output
                    known |= item
                else:
                    _add(known, item)
        elif value is not None:
            whole[name] = value


def _goes_on(old: Json, new: Json) -> bool:
    return old.get("index") == new.get("index") and (not new.get("id") or new["id"] == old.get("id", new["id"]))


def _message(said: Any) -> Message:
    role, parts = message_of(said, "assistant")
    ran = []
    for index, tool in enumerate(items(said, "executed_tools")):
        id, name = f"executed-{index}", text(first(tool, "name", "type"))
        ran += [
            Part("call", "", id, name, parsed(at(tool, "arguments"))),
            Part("result", "", id, name, at(tool, "output")),
        ]
    start = int(bool(parts) and parts[0].kind == "thinking")
    more = parts_of(items(said, "images")) + parts_of(text(said, "audio", "transcript"))
    more += [call_of(said["function_call"])] if at(said, "function_call") else []
    return Message(role, parts[:start] + ran + parts[start:] + more)


FORMAT = ChatCompletions()

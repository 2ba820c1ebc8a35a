"""OpenAI's Responses API."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from procnb.providers.content import Message, Part, alone, message_of, part_of, picture
from procnb.providers.shapes import Json, at, count, fields, first, items, text
from procnb.providers.wire_format import Draft, Format, Reading, Request, after_system

_PLACES = {"max_tokens": ("max_output_tokens",), "reasoning_effort": ("reasoning", "effort")}
_DELTAS = {"output_text": "content", "reasoning_text": "content", "reasoning_summary_text": "summary"}


class Responses(Format):
    name, vendor, flavor = "responses", "openai", "responses"
    paths = r"/responses(/compact)?"
    needs, gives = ("input", "prompt", "conversation", "previous_response_id", "instructions"), ("output",)
    prompt, system, previous = ("input",), ("instructions",), "previous_response_id"

    def is_chat(self, path: str) -> bool:
        return not path.endswith("/compact")

    def depends_on_server(self, body: Json) -> bool:
        """A stored prompt with no version is whatever was saved last."""
        return bool(body.get("conversation") or (at(body, "prompt", "id") and not at(body, "prompt", "version")))

    def with_numbered_ids(self, body: Json) -> Json:
        made = (one for one in items(body, "input") if text(one, "type").endswith("_call"))
        numbers = {id: [number] for number, one in enumerate(made) if (id := text(one, "call_id"))}
        if not numbers:
            return body
        pairs = ((one, numbers.get(text(one, "call_id"))) for one in body["input"])
        return body | {"input": [one | {"call_id": number} if number else one for one, number in pairs]}

    def messages_in(self, item: Any) -> list[Message]:
        if type(item) is not dict or "role" in item:
            return [message_of(item)]
        kind, part = text(item, "type"), part_of(item)
        if kind == "image_generation_call" and text(item, "result"):
            made = picture(f"image/{text(item, 'output_format') or 'png'}", item["result"])
            return [Message("assistant", [part._replace(value=item.get("revised_prompt")), made])]
        if kind == "mcp_list_tools":
            names = [text(tool, "name") for tool in items(item, "tools")]
            part = Part("call", "", text(item, "id"), kind, {"server": item.get("server_label")})
            return [Message("assistant", [part, Part("result", "", part.id, kind, item.get("error") or names)])]
        if part.kind != "call":
            return [alone(part)]
        part = part._replace(value=first(item, "code", "queries", "operation")) if part.value is None else part
        result = first(item, "error", "output", "outputs", "results")
        return [Message("assistant", [part] + [Part("result", "", part.id, part.name, result)] * (result is not None))]

    def tool_names(self, body: Json) -> list[str]:
        tools = [inner for tool in items(body, "tools") for inner in items(tool, "tools") or [tool]]  # in a namespace
        return super().tool_names({"tools": tools})

    def is_error(self, event: Any) -> bool:
        whole = fields(event, "response") or event
        return super().is_error(event) or (at(whole, "status") in ("failed", "cancelled") and "output" in whole)

    def is_last(self, event: Any) -> bool:
        return at(event, "type") in ("response.completed", "response.incomplete", "response.failed")

    def delta(self, event: Any) -> str:
        return text(event, "delta") if at(event, "type") == "response.output_text.delta" else ""

    def joined(self, events: list[Any]) -> Json:
        whole = next((one for event in events[::-1] if (one := fields(event, "response"))), {})
        if whole.get("output"):
            return whole
        output: dict[int, Json] = {}
        for event in events:
            index, kind = count(event, "output_index") or 0, text(event, "type").removeprefix("response.")
            if kind.startswith("output_item."):
                output[index] = dict(fields(event, "item"))
            elif field := _DELTAS.get(kind.removesuffix(".delta")) if kind.endswith(".delta") else None:
                item = output.setdefault(index, {"role": "assistant"})
                item[field] = [{"text": text(item, field, 0, "text") + text(event, "delta")}]
        return whole | {"output": list(output.values())} if whole or output else {}

    def said(self, whole: Json) -> list[Message]:
        return [one for item in items(whole, "output") for one in self.messages_in(item)]

    def stop_reason(self, whole: Json, choice: int) -> str:
        return text(whole, "incomplete_details", "reason") or text(whole, "status")

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        kinds = [(at(one, "type"), at(one, "action", "type") or "search") for one in items(whole, "output")]
        searches = count(whole, "tool_usage", "web_search", "num_requests")
        counts = {
            "web_searches": (kinds.count(("web_search_call", "search")) if searches is None else searches) or None,
            "storage_searches": kinds.count(("file_search_call", "search")) or None,
        }
        tier = text(whole, "service_tier") or text(request.body, "service_tier")
        found = [Reading(whole, text(whole, "model") or None, counts, {"service_tier": tier} if tier else {})]
        if count(drawn := at(whole, "tool_usage", "image_gen"), "total_tokens"):
            tools = (one for one in items(whole, "tools") if at(one, "type") == "image_generation")
            model = text(next(tools, None), "model") or "gpt-image-1"
            found.append(Reading({"usage": drawn}, model, is_helper=True, extractor=("openai", "images")))
        return found

    def place_of(self, setting: str, body: Json) -> Sequence[str]:
        return _PLACES.get(setting, (setting,))

    def with_system(self, body: Json, system: str | None) -> Json:
        """Some libraries give it as the first message of the input."""
        if items(body, "input"):
            body = body | {"input": after_system(body["input"])}
        return super().with_system(body, system)

    def turns(self, body: Json, whole: Json) -> list[Any]:
        asked = [{"role": "user", "content": body["input"]}] if text(body, "input") else items(body, "input")
        return asked + items(whole, "output")

    def written(self, request: Request, draft: Draft) -> Json:
        if request.body.get("conversation"):
            raise ValueError(
                "reply= cannot answer a request with conversation=, since the server's copy of the conversation would "
                "lack that turn. Fork with request= instead, or send the history in input=."
            )
        part = {"type": "output_text", "text": draft.text, "annotations": [], "logprobs": []}
        message = {"type": "message", "id": f"msg_{draft.id}", "role": "assistant", "content": [part]}
        calls = [
            {
                "type": "function_call",
                "id": f"fc_{id}",
                "call_id": f"call_{id}",
                "name": name,
                "arguments": json.dumps(given),
            }
            for id, name, given in draft.uses
        ]
        output: list[Json] = [message] * bool(draft.text or not calls)
        details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        return {
            "id": f"resp_{draft.id}",
            "object": "response",
            "created_at": 1,
            "model": request.model or "",
            "status": "completed",
            "output": [item | {"status": "completed"} for item in (*output, *calls)],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0} | details,
        }

    def streamed(self, request: Request, whole: Json) -> list[Any]:
        begun: Json = {"response": whole | {"status": "in_progress", "output": [], "usage": None}}
        events: list[tuple[str, Json]] = [("created", begun), ("in_progress", begun)]
        for index, item in enumerate(whole["output"]):
            where = {"output_index": index, "item_id": item["id"]}
            empty: Json = {"arguments": ""}
            middle: list[tuple[str, Json]]
            if item["type"] == "message":
                [part], inside, empty = item["content"], where | {"content_index": 0}, {"content": []}
                middle = [
                    ("content_part.added", inside | {"part": part | {"text": ""}}),
                    ("output_text.delta", inside | {"delta": part["text"], "logprobs": []}),
                    ("output_text.done", inside | {"text": part["text"], "logprobs": []}),
                    ("content_part.done", inside | {"part": part}),
                ]
            else:
                middle = [
                    ("function_call_arguments.delta", where | {"delta": item["arguments"]}),
                    ("function_call_arguments.done", where | {"arguments": item["arguments"], "name": item["name"]}),
                ]
            added = {"output_index": index, "item": item | empty | {"status": "in_progress"}}
            events += [("output_item.added", added), *middle, ("output_item.done", added | {"item": item})]
        events.append(("completed", {"response": whole}))
        return [{"type": f"response.{kind}", "sequence_number": i} | data for i, (kind, data) in enumerate(events)]


FORMAT = Responses()

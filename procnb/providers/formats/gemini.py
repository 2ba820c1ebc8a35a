"""Gemini's generateContent and its embeddings, at Google AI and at Vertex."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from procnb.providers.content import Message, Part, part_of
from procnb.providers.shapes import Json, at, camel, count, fields, first, given, items, text
from procnb.providers.wire_format import Draft, Format, Reading, Request

_OUTER = ("contents", "tools", "toolConfig", "safetySettings", "cachedContent", "generationConfig", "labels")
_RENAMED = {"maxTokens": "maxOutputTokens", "stop": "stopSequences", "n": "candidateCount"}
_UNSIGNED = "skip_thought_signature_validator"  # Google's own word for a call that no model made


class Gemini(Format):
    name = vendor = "google"
    paths = r":(streamG|g)enerateContent|:embedContent|:batchEmbedContents"
    prompt, system = ("contents", "content", "requests"), ("systemInstruction", "system_instruction")
    has_choices = True
    call_ids = ("contents.*.parts.*.functionCall.id", "contents.*.parts.*.function_call.id")
    result_ids = ("contents.*.parts.*.functionResponse.id", "contents.*.parts.*.function_response.id")

    def operation(self, path: str) -> str:
        return "generate_content" if path.endswith("enerateContent") else "embeddings"

    def is_streamed(self, request: Request) -> bool:
        return request.path.endswith(":streamGenerateContent")

    def messages_in(self, item: Any) -> list[Message]:
        return super().messages_in(at(item, "content") or item)

    def tool_names(self, body: Json) -> list[str]:
        tools = items(body, "tools") or [body.get("tools")]
        declared = (items(first(tool, "functionDeclarations", "function_declarations")) for tool in tools)
        return [text(one, "name") for functions in declared for one in functions]

    def may_finish(self, event: Any) -> bool:
        return any(at(one, "finishReason") for one in items(event, "candidates"))

    def finishes_needed(self, body: Json) -> int:
        return count(body, *self.place_of("n", body)) or 1

    def is_last(self, event: Any) -> bool:
        return bool(at(event, "promptFeedback", "blockReason"))

    def delta(self, event: Any) -> str:
        parts = items(event, "candidates", 0, "content", "parts") if not at(event, "candidates", 0, "index") else []
        return "".join(text(part, "text") for part in parts if not at(part, "thought"))

    def joined(self, events: list[Any]) -> Json:
        whole: Json = {}
        candidates: dict[int, Json] = {}
        for event in events:
            whole |= given(event) | {"usageMetadata": fields(whole, "usageMetadata") | fields(event, "usageMetadata")}
            for new in items(event, "candidates"):
                old = candidates.setdefault(count(new, "index") or 0, {"content": {"role": "model", "parts": []}})
                old |= {name: value for name, value in fields(new).items() if value and name != "content"}
                parts = old["content"]["parts"]
                for part in map(fields, items(new, "content", "parts")):
                    if (
                        parts
                        and "text" in part
                        and "text" in parts[-1]
                        and part.get("thought") == parts[-1].get("thought")
                    ):
                        parts[-1] = parts[-1] | {"text": text(parts[-1], "text") + text(part, "text")}
                    else:
                        parts.append(part)
        return whole | {"candidates": list(candidates.values())}

    def said(self, whole: Json) -> list[Message]:
        if reason := text(whole, "promptFeedback", "blockReason"):
            return [Message("assistant", [Part("other", value={"blocked": reason})])]
        return [Message("assistant", _parts(one)) for one in items(whole, "candidates")]

    def stop_reason(self, whole: Json, choice: int) -> str:
        return text(whole, "candidates", choice, "finishReason") or "content_filter" * ("promptFeedback" in whole)

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        model, usage = text(whole, "modelVersion").removeprefix("models/") or None, whole.get("usageMetadata")
        queries = {text(query) for one in items(whole, "candidates") for query in _queries(one)} - {""}
        tier = text(usage, "serviceTier") or text(usage, "trafficType").partition("ON_DEMAND_")[2]
        counts = {"web_searches": billed_searches(model or request.model, len(queries))}
        return [Reading(whole, model, counts, {"service_tier": tier.lower()} if tier else {})]

    def place_of(self, setting: str, body: Json) -> Sequence[str]:
        """Either spelling is taken, so one that the request has already is kept."""
        name = _RENAMED.get(camel(setting), camel(setting))
        if name in (*_OUTER, "serviceTier") or "contents" not in body:
            return (_spelled(name, body),)
        config = _spelled("generationConfig", body)
        return config, _spelled(name, fields(body, config))

    def with_system(self, body: Json, system: str | None) -> Json:
        rest = {name: value for name, value in body.items() if name not in self.system}
        return rest if system is None else rest | {"systemInstruction": {"parts": [{"text": system}]}}

    def written(self, request: Request, draft: Draft) -> Json:
        calls = [
            {"functionCall": {"name": name, "args": args}, "thoughtSignature": _UNSIGNED}
            for _, name, args in draft.uses
        ]
        content = {"role": "model", "parts": [*[{"text": draft.text}] * bool(draft.text or not calls), *calls]}
        return {
            "candidates": [{"content": content, "finishReason": "STOP", "index": 0}],
            "usageMetadata": {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0},
            "modelVersion": request.model or "",
            "responseId": draft.id,
        }

    def stream_encoding(self, request: Request) -> str:
        return "sse" if "alt=sse" in request.url else "json"


def billed_searches(model: str | None, queries: int) -> int | None:
    """Before Gemini 3, a prompt paid once however many searches it led to."""
    return (min(queries, 1) if re.search(r"gemini-[12]\b", model or "") else queries) or None


def _spelled(name: str, within: Json) -> str:
    return next((old for old in within if camel(old) == name), name)


def _queries(candidate: Any) -> list[Any]:
    return items(candidate, "groundingMetadata", "webSearchQueries")


def _parts(candidate: Any) -> list[Part]:
    found, sources = [], at(candidate, "groundingMetadata", "groundingChunks")
    fetched = at(candidate, "urlContextMetadata", "urlMetadata")
    ran = {"google_search": _queries(candidate), "url_context": fetched}
    if name := next((name for name, sign in ran.items() if sign), "retrieval" if sources else None):
        asked = {"queries": ran[name]} if name == "google_search" else None
        found += [Part("call", "", name, name, asked), Part("result", "", name, name, fetched or sources)]
    for part in items(candidate, "content", "parts"):
        if code := at(part, "executableCode"):
            found.append(Part("call", "", "code_execution", "code_execution", code))
        elif result := at(part, "codeExecutionResult"):
            found.append(Part("result", "", "code_execution", "code_execution", result))
        elif fields(part).keys() - {"text", "thoughtSignature"} or text(part, "text"):
            found.append(part_of(part))
    return found


FORMAT = Gemini()

"""Bedrock's Invoke, for the models that take no list of messages: Titan, Llama, embeddings, images and rerankers."""

from __future__ import annotations

from typing import Any

from procnb.providers.content import Message, parts_of, picture
from procnb.providers.shapes import Json, at, count, fields, first, items, text
from procnb.providers.wire_format import Format, Reading, Request


class Invoke(Format):
    name, vendor = "invoke", "aws"
    paths = r"/model/.+/invoke(-with-response-stream)?"
    prompt = ("prompt", "inputText", "message", "texts", "query", "textToImageParams")

    def recognises(self, path: str, body: Json) -> bool:
        """A model's id has its maker before a dot, or is an ARN."""
        model = path.partition("/model/")[2]
        return "messages" not in body and ("." in model or model.startswith("arn"))

    def operation(self, path: str) -> str:
        return "embeddings" if "embed" in path else "rerank" if "rerank" in path else "text_completion"

    def may_finish(self, event: Any) -> bool:
        return bool(first(_inner(event), "stop_reason", "completionReason", "finish_reason"))

    def delta(self, event: Any) -> str:
        return text(first(_inner(event), "generation", "outputText", "completion", "text"))

    def joined(self, events: list[Any]) -> Json:
        return {"text": "".join(map(self.delta, events))}

    def said(self, whole: Json) -> list[Message]:
        images = [picture("image/png", one) for one in items(whole, "images") if type(one) is str]
        return [Message("assistant", parts_of(self.delta(whole)) + images)]

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        read = count(first(whole, "prompt_token_count", "inputTextTokenCount"))
        wrote = count(whole, "generation_token_count") or count(whole, "results", 0, "tokenCount")
        return [Reading({}, None, {"input_tokens": read, "output_tokens": wrote})]


def _inner(event: Any) -> Json:
    return fields(at(first(event, "results", "outputs", "generations", "choices"), 0) or event)


FORMAT = Invoke()

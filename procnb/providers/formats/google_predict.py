"""Google's `:predict`, for Imagen and for Vertex's embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from procnb.providers.content import Message, parts_of, picture
from procnb.providers.shapes import Json, camel, count, first, items, text
from procnb.providers.wire_format import Format, Reading, Request


class Predict(Format):
    name, vendor, paths = "predict", "google", ":predict"
    needs = prompt = ("instances",)

    def recognises(self, path: str, body: Json) -> bool:
        """TensorFlow Serving and KServe have `/v1/models/NAME:predict`, for models of the user's own."""
        is_googles = "/publishers/" in path or "/v1beta/models/" in path or "/models/imagen" in path
        return is_googles and super().recognises(path, body)

    def operation(self, path: str) -> str:
        return "embeddings" if "embedding" in path else "generate_content"

    def messages_in(self, item: Any) -> list[Message]:
        return [Message("user", parts_of(first(item, "prompt", "content") or item))]

    def said(self, whole: Json) -> list[Message]:
        made = [(text(one, "mimeType"), text(one, "bytesBase64Encoded")) for one in items(whole, "predictions")]
        return [Message("assistant", [picture(media or "image/png", data) for media, data in made if data])]

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        counts = [count(one, "embeddings", "statistics", "token_count") for one in items(whole, "predictions")]
        return [Reading({}, None, {"input_tokens": sum(filter(None, counts)) or None})]

    def place_of(self, setting: str, body: Json) -> Sequence[str]:
        return (setting,) if setting in ("instances", "parameters") else ("parameters", camel(setting))


FORMAT = Predict()

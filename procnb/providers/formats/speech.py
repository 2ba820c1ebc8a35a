"""OpenAI's text to speech. The reply is audio, or a stream of it that ends with the counts."""

from __future__ import annotations

from typing import Any

from procnb.providers.shapes import Json, at, count, text
from procnb.providers.wire_format import Format, Reading, Request


class Speech(Format):
    name, vendor, paths = "speech", "openai", "/audio/speech"
    needs = prompt = ("input",)
    system = ("instructions",)

    def operation(self, path: str) -> str:
        return "generate_content"

    def is_last(self, event: Any) -> bool:
        return bool(at(event, "type") == "speech.audio.done")

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        counts = {name: count(whole, "usage", name) for name in ("input_tokens", "output_tokens")}
        return [Reading({}, None, counts | {"input_characters": len(text(request.body, "input"))})]


FORMAT = Speech()

"""OpenAI's image generation."""

from __future__ import annotations

from typing import Any

from procnb.providers.content import Message, Part, picture
from procnb.providers.shapes import Json, at, count, fields, items, text
from procnb.providers.wire_format import Format, Reading, Request


class Images(Format):
    name, vendor, flavor = "images", "openai", "images"
    paths = r"/images/(generations|edits)"
    needs = prompt = ("prompt",)
    gives = ("data",)

    def operation(self, path: str) -> str:
        return "generate_content"

    def may_finish(self, event: Any) -> bool:
        return text(event, "type").endswith(".completed")

    def finishes_needed(self, body: Json) -> int:
        return count(body, "n") or 1

    def joined(self, events: list[Any]) -> Json:
        made = list(filter(self.may_finish, events))
        return fields(made, -1) | {"data": made}

    def said(self, whole: Json) -> list[Message]:
        media = f"image/{text(whole, 'output_format') or 'png'}"
        parts = [
            picture(media, text(one, "b64_json")) if at(one, "b64_json") else Part("image", text(one, "url"))
            for one in items(whole, "data")
        ]
        return [Message("assistant", parts)]

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        """All of the output is an image, unless the reply divides it."""
        usage = fields(whole, "usage")
        counts = {name: count(usage, name) for name in ("input_tokens", "output_tokens")}
        drawn = {} if usage.get("output_tokens_details") else {"output_image_tokens": counts["output_tokens"]}
        return [Reading(whole, None, counts | drawn)]


FORMAT = Images()

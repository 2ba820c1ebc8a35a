"""Embeddings, as OpenAI and Cohere serve them."""

from __future__ import annotations

from procnb.providers.shapes import Json, count, text
from procnb.providers.wire_format import Format, Reading, Request


class Embeddings(Format):
    name, vendor, flavor = "embeddings", "openai", "embeddings"
    paths = r"(?<!/api)/embeddings|/v[12]/embed"
    gives, prompt = ("data", "embeddings"), ("input", "texts", "inputs", "images")

    def recognises(self, path: str, body: Json) -> bool:
        return ("model" in body or "/deployments/" in path) and any(name in body for name in self.prompt)

    def operation(self, path: str) -> str:
        return "embeddings"

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        read = count(whole, "usage", "total_tokens") or count(whole, "meta", "billed_units", "input_tokens")
        return [Reading(whole, text(whole, "model") or None, {"input_tokens": read})]


FORMAT = Embeddings()

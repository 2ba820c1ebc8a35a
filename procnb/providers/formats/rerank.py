"""Reranking, as Cohere, Jina, Voyage and vLLM serve it."""

from __future__ import annotations

from procnb.providers.content import Message, Part, parts_of
from procnb.providers.shapes import Json, count, first, text
from procnb.providers.wire_format import Format, Reading, Request


class Rerank(Format):
    name, vendor, paths = "rerank", "cohere", "/rerank"
    gives, prompt = ("results", "data"), ("query", "documents")

    def recognises(self, path: str, body: Json) -> bool:
        return all(name in body for name in self.prompt)

    def operation(self, path: str) -> str:
        return "rerank"

    def asked(self, body: Json) -> list[Message]:
        return [Message("user", [*parts_of(body.get("query")), Part("other", value=body.get("documents"))])]

    def said(self, whole: Json) -> list[Message]:
        return [Message("assistant", [Part("other", value=first(whole, *self.gives))])] if self.fits(whole) else []

    def readings(self, request: Request, whole: Json) -> list[Reading]:
        counts = {
            "input_tokens": count(whole, "usage", "total_tokens")
            or count(whole, "meta", "billed_units", "input_tokens"),
            "rerank_searches": count(whole, "meta", "billed_units", "search_units"),
        }
        return [Reading({}, text(whole, "model") or None, counts)]


FORMAT = Rerank()

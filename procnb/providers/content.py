"""Chat messages in one shape. Providers and libraries borrow each other's blocks, so one reader serves them all."""

from __future__ import annotations

import json
from typing import NamedTuple

from procnb.providers.shapes import at, first, items, text
from procnb.values import Tree, freeze

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "chatbot": "assistant",
    "developer": "system",
    "function": "tool",
}
_CALL_ENDINGS = ("tool_use", "_call", "tool-call")
_RESULT_ENDINGS = ("_result", "_call_output", "tool-return", "retry-prompt")
_THOUGHTS = ("thinking", "reasoning", "thought", "redacted_thinking")
_CALL_FIELDS = ("functionCall", "function_call", "toolUse", "toolCall")
_RESULT_FIELDS = ("functionResponse", "function_response", "toolResult", "toolResponse")


class Part(NamedTuple):
    kind: str  # text, thinking, call, result, image or other
    text: str = ""  # for an image, its URL, which may be a data: URL
    id: str | None = None  # what pairs a call with its result
    name: str | None = None
    value: Tree = None


class Message(NamedTuple):
    role: str
    parts: list[Part]


def message_of(tree: Tree, role: str = "user") -> Message:
    """`role` is for one that names none."""
    role = text(tree, "role") or role
    role = _ROLES.get(role.lower(), role)
    if type(tree) is not dict:
        return Message(role, parts_of(tree))
    if role == "tool" and "parts" not in tree:
        name = text(first(tree, "name", "tool_name")) or None
        return Message(role, [Part("result", "", text(tree, "tool_call_id") or name, name, tree.get("content"))])
    thought = text(first(tree, "reasoning_content", "reasoning", "thinking", "tool_plan")) or "".join(
        text(first(detail, "text", "summary")) for detail in items(tree, "reasoning_details")
    )
    found = [Part("thinking", thought)] * bool(thought) + parts_of(first(tree, "content", "parts", "refusal"))
    known = {part.id for part in found if part.kind == "call"}  # LangChain lists Anthropic's calls twice
    calls = [call for call in map(call_of, items(tree, "tool_calls")) if call.id not in known]
    return Message(role, found + calls)


def alone(part: Part) -> Message:
    """A part that stands where a message would."""
    return Message("tool" if part.kind == "result" else "assistant", [part])


def parts_of(content: Tree) -> list[Part]:
    return [] if content in (None, "", []) else list(map(part_of, items(content) or [content]))


def part_of(block: Tree) -> Part:
    kind = text(first(block, "part_kind", "type"))
    if text(block) or block == "":
        return Part("text", text(block))
    if kind == "function" or kind.endswith(_CALL_ENDINGS) or first(block, *_CALL_FIELDS):
        return call_of(block)
    if kind.endswith(_RESULT_ENDINGS) and first(block, "tool_use_id", "call_id", "tool_call_id", "tool_name"):
        return _result(block)
    if result := first(block, *_RESULT_FIELDS):
        return _result(result)
    if kind in _THOUGHTS or at(block, "thought") or at(block, "reasoningContent"):
        return Part("thinking", _thought(at(block, "reasoningContent", "reasoningText") or block))
    if said := text(first(block, "text", "refusal") or (kind == "text" and at(block, "content"))):
        return Part("text", said)
    return _image(block) or Part("other", value=block)


def call_of(block: Tree) -> Part:
    inner = first(block, "function", *_CALL_FIELDS) or block
    name = text(first(inner, "name", "tool_name", "toolType")) or text(block, "type").removesuffix("_call")
    id = text(first(block, "call_id", "tool_call_id", "id") or first(inner, "id", "toolUseId"))
    return Part(
        "call", "", id or name, name, parsed(first(inner, "arguments", "args", "input", "parameters", "action"))
    )


def parsed(arguments: Tree) -> Tree:
    try:
        return freeze(json.loads(arguments)) if type(arguments) is str else arguments
    except (ValueError, RecursionError):
        return arguments


def picture(media: str, data: str) -> Part:
    return Part("image", f"data:{media};base64,{data}")


def _result(block: Tree) -> Part:
    name = text(first(block, "tool_name", "name", "toolType")) or None
    id = text(first(block, "tool_use_id", "call_id", "tool_call_id", "toolUseId", "id"))
    return Part("result", "", id or name, name, first(block, "content", "output", "response", "result"))


def _thought(block: Tree) -> str:
    for name in ("thinking", "reasoning", "text", "content", "summary"):
        pieces = [text(piece, "text") for piece in items(block, name)]
        if found := text(block, name) or ("\n\n" if name == "summary" else "").join(pieces):
            return found
    return ""


def _image(block: Tree) -> Part | None:
    inline = first(block, "source", "inlineData", "inline_data") or block
    media, data = text(first(inline, "media_type", "mimeType", "mime_type")), first(inline, "data", "base64")
    if media.startswith("image/") and data:
        return picture(media, text(data) or text(data, "base64"))
    if data := text(block, "image", "source", "bytes"):
        return picture(f"image/{text(block, 'image', 'format')}", data)
    url = text(block, "image_url", "url") or text(block, "image_url")
    return Part("image", url) if url else None

"""Chat messages in one shape, from any provider's wire format or library's objects. It reads frozen values."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from procnb.runtime.calls.models.wire import at, delta_of
from procnb.values import Tree, freeze

PROMPT_KEYS = ("messages", "input", "contents", "prompt")
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system", "function": "tool"}
_PYDANTIC_AI = {"system-prompt": "system", "user-prompt": "user", "retry-prompt": "tool", "tool-return": "tool"}
_CALLS = ("tool_use", "server_tool_use", "function_call", "tool_call", "tool-call", "custom_tool_call", "function")
_RESULTS = ("tool_result", "function_call_output", "tool-return", "custom_tool_call_output", "retry-prompt")


class Part(NamedTuple):
    kind: str  # text, thinking, call, result, image or other
    text: str = ""  # for an image, its URL, which may be a data: URL
    id: str | None = None  # what pairs a call with its result
    name: str | None = None
    value: Tree = None


class Message(NamedTuple):
    role: str
    parts: list[Part]


def is_chat(tree: Tree) -> bool:
    """Whether it is a list of messages."""
    return type(tree) is list and bool(tree) and all(map(is_message, tree[:3] + tree[-3:]))


def is_message(tree: Tree) -> bool:
    if type(tree) is not dict:
        return False
    has_body = any(name in tree for name in ("content", "parts", "tool_calls"))
    from_langchain = str(tree.get("$class", "")).startswith("langchain_core.messages")
    is_item = tree.get("type") in (*_CALLS[2:3], *_RESULTS[1:2], "reasoning") and ("id" in tree or "call_id" in tree)
    return is_item or (has_body and ("role" in tree or from_langchain or tree.get("kind") in ("request", "response")))


def messages_of(tree: Tree) -> list[Message]:
    if not is_message(tree):
        return [Message("", [_part(tree)])]
    if "role" not in tree and "parts" in tree:  # pydantic-ai puts the parts of several speakers in one request
        parts = [(_PYDANTIC_AI.get(at(one, "part_kind"), "assistant"), one) for one in _items(tree["parts"])]
        return [
            Message(role, _parts(one["content"]) if role in ("system", "user") else [_part(one)]) for role, one in parts
        ]
    if not any(name in tree for name in ("role", "$class")) or tree.get("type") in (*_CALLS, *_RESULTS, "reasoning"):
        return [Message("tool" if (part := _part(tree)).kind == "result" else "assistant", [part])]
    role = _text(tree.get("role")) or _text(tree.get("type")).removesuffix("MessageChunk").lower()
    role = _ROLES.get(role, role)
    if role == "tool" and "parts" not in tree:
        name = _text(tree.get("name") or tree.get("tool_name")) or None
        return [Message(role, [Part("result", "", _text(tree.get("tool_call_id")) or name, name, tree.get("content"))])]
    found = _parts(tree.get("content", tree.get("parts")))
    known = {part.id for part in found if part.kind == "call"}  # LangChain lists Anthropic's calls twice
    calls = [call for call in map(_call, _items(tree.get("tool_calls"))) if call.id not in known]
    return [Message(role, found + calls)]


def asked_in(request: Tree) -> list[Message]:
    """The prompt of a model call."""
    system = next(filter(None, (at(request, name) for name in ("system", "instructions", "systemInstruction"))), None)
    found = [Message("system", _parts(at(system, "parts") or system))] if system else []
    given: Tree = next(filter(None, (at(request, name) for name in PROMPT_KEYS)), [])
    for item in given if type(given) is list else [given]:
        found += messages_of(item) if is_message(item) else [Message("user", _parts(at(item, "parts") or item))]
    return found


def said_in(response: Tree, encoding: str | None) -> list[Message]:
    """The reply of a model call."""
    if encoding in ("sse", "ndjson") and type(response) is list:
        if whole := next((at(event, "response") for event in response[::-1] if at(event, "response", "output")), None):
            return said_in(whole, "json")
        text = "".join(map(delta_of, response))
        return [Message("assistant", [Part("text", text)] * bool(text) + _streamed_calls(response))]
    choices = [at(choice, "message") or at(choice, "text") for choice in _items(at(response, "choices"))]
    candidates = [at(candidate, "content") for candidate in _items(at(response, "candidates"))]
    items = (
        choices or candidates or _items(at(response, "output")) or [at(response, "message") or at(response, "response")]
    )
    items = [response] if is_message(response) else list(filter(None, items))
    return [
        one
        for item in items
        for one in (messages_of(item) if type(item) is dict else [Message("assistant", _parts(item))])
    ]


def _streamed_calls(events: list[Tree]) -> list[Part]:
    calls: dict[Any, list[Any]] = {}
    whole = [_call(call) for event in events for call in _items(at(event, "message", "tool_calls"))]
    for event in events:
        whole += [part for part in _parts(at(event, "candidates", 0, "content", "parts")) if part.kind == "call"]
        for piece in _items(at(event, "choices", 0, "delta", "tool_calls")):
            call = calls.setdefault(at(piece, "index"), [at(piece, "id"), at(piece, "function", "name"), ""])
            call[2] += _text(at(piece, "function", "arguments"))
        if at(event, "content_block", "type") == "tool_use":
            calls[event["index"]] = [at(event, "content_block", "id"), at(event, "content_block", "name"), ""]
        elif at(event, "delta", "partial_json") and at(event, "index") in calls:
            calls[event["index"]][2] += _text(event["delta"]["partial_json"])
    return whole + [Part("call", "", id, name, _parsed(arguments)) for id, name, arguments in calls.values()]


def _items(tree: Tree) -> list[Tree]:
    items = tree["items"] if at(tree, "$") == "tuple" else tree
    return items if type(items) is list else []


def _text(tree: Tree) -> str:
    text = tree.get("$value", tree.get("value")) if at(tree, "$") in ("subclass", "enum") else tree
    return text if type(text) is str else ""


def _parts(content: Tree) -> list[Part]:
    return [] if content in (None, "", []) else list(map(_part, _items(content) or [content]))


def _part(block: Tree) -> Part:
    kind = _text(at(block, "part_kind") or at(block, "type"))
    if _text(block) or block == "":
        return Part("text", _text(block))
    if kind in _CALLS or at(block, "functionCall") or at(block, "function_call"):
        return _call(block)
    if kind in _RESULTS or (reply := at(block, "functionResponse") or at(block, "function_response")):
        block = block if kind in _RESULTS else reply
        name, value = _first(block, "tool_name", "name"), _first(block, "content", "output", "response")
        return Part("result", "", _first(block, "tool_use_id", "call_id", "tool_call_id", "id") or name, name, value)
    if kind in ("thinking", "reasoning") or at(block, "thought"):
        summary = "\n\n".join(_text(at(one, "text")) for one in _items(at(block, "summary")))
        return Part("thinking", _text(_first(block, "thinking", "reasoning", "text", "content")) or summary)
    if text := _text(_first(block, "text", "refusal") or (kind == "text" and at(block, "content"))):
        return Part("text", text)
    inline = _first(block, "source", "inlineData", "inline_data") or block
    media, data = _text(_first(inline, "media_type", "mimeType", "mime_type")), _first(inline, "data", "base64")
    if media.startswith("image/") and data:
        return Part("image", f"data:{media};base64,{_text(data) or _text(at(data, 'base64'))}")
    if url := _text(at(block, "image_url", "url") or at(block, "image_url")):
        return Part("image", url)
    return Part("other", value=block)


def _call(block: Tree) -> Part:
    inner = _first(block, "function", "functionCall", "function_call") or block
    name, id = _first(inner, "name", "tool_name"), _first(block, "call_id", "tool_call_id", "id") or at(inner, "id")
    return Part("call", "", _text(id) or _text(name), _text(name), _parsed(_first(inner, "arguments", "args", "input")))


def _first(tree: Tree, *names: str) -> Any:
    return next((found for name in names if (found := at(tree, name)) is not None), None)


def _parsed(arguments: Tree) -> Tree:
    try:
        return freeze(json.loads(arguments)) if type(arguments) is str else arguments
    except (ValueError, RecursionError):
        return arguments

"""Chat messages in a step's values, whether they are a provider's dicts or a library's objects."""

from __future__ import annotations

from procnb.providers import Message, Part, asked_in, said_in
from procnb.providers.content import alone, message_of, part_of, parts_of
from procnb.providers.shapes import items, text
from procnb.values import Tree

__all__ = ["PROMPT_KEYS", "Message", "Part", "asked_in", "is_chat", "is_message", "messages_of", "said_in"]

PROMPT_KEYS = ("messages", "input", "contents", "prompt")
_PYDANTIC_AI = {"system-prompt": "system", "user-prompt": "user", "retry-prompt": "tool", "tool-return": "tool"}
_ITEMS = ("function_call", "function_call_output", "reasoning")  # of the Responses API


def is_chat(tree: Tree) -> bool:
    """Whether it is a list of messages."""
    return type(tree) is list and bool(tree) and all(map(is_message, tree[:3] + tree[-3:]))


def is_message(tree: Tree) -> bool:
    if type(tree) is not dict:
        return False
    has_body = any(name in tree for name in ("content", "parts", "tool_calls"))
    from_langchain = str(tree.get("$class", "")).startswith("langchain_core.messages")
    is_item = tree.get("type") in _ITEMS and ("id" in tree or "call_id" in tree)
    return is_item or (has_body and ("role" in tree or from_langchain or tree.get("kind") in ("request", "response")))


def messages_of(tree: Tree) -> list[Message]:
    if not is_message(tree):
        return [Message("", [part_of(tree)])]
    if "role" not in tree and "parts" in tree:  # pydantic-ai puts the parts of several speakers in one request
        parts = [(_PYDANTIC_AI.get(text(one, "part_kind"), "assistant"), one) for one in items(tree["parts"])]
        return [
            Message(role, parts_of(one["content"]) if role in ("system", "user") else [part_of(one)])
            for role, one in parts
        ]
    if not any(name in tree for name in ("role", "$class")) or tree.get("type") in _ITEMS:
        return [alone(part_of(tree))]
    return [message_of(tree, text(tree, "type").removesuffix("MessageChunk").lower())]

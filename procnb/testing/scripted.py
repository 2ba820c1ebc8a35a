"""A scripted stand-in for a model, behind the real openai client. It opens no connection."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

Script = Callable[[dict[str, Any]], str | tuple[str, dict[str, Any]]]


def stand_in(script: Script, *, asynchronous: bool = False) -> Any:
    """An `openai.OpenAI`, or an `AsyncOpenAI`, whose chat completions come from `script` and not from a model.

    `script(request)` returns the reply's text, a tool's name and arguments, or a list of such pairs.
    Four characters count as a token.
    """
    try:
        import openai
    except ImportError as error:
        raise ImportError("The stand-in speaks through the openai client. Run: pip install openai") from error
    http = sys.modules[openai.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0]]  # httpx, or httpx2

    def answer(request: Any) -> Any:
        if not request.url.path.endswith("/chat/completions"):
            return http.Response(404, json={"error": {"message": "The stand-in answers only chat completions."}})
        asked = json.loads(request.content)
        try:
            reply = _completion(asked, script(asked))
        except Exception as error:  # openai would report it as a lost connection
            return http.Response(400, json={"error": {"message": f"The stand-in's script raised {error!r}."}})
        if not asked.get("stream"):
            return http.Response(200, json=reply)
        events = "".join(f"data: {event}\n\n" for event in (*map(json.dumps, _chunks(asked, reply)), "[DONE]"))
        return http.Response(200, headers={"content-type": "text/event-stream"}, text=events)

    client, sender = (openai.AsyncOpenAI, http.AsyncClient) if asynchronous else (openai.OpenAI, http.Client)
    through = sender(transport=http.MockTransport(answer), trust_env=False)
    return client(base_url="http://scripted-stand-in.invalid/v1", api_key="none", http_client=through, max_retries=0)


def _completion(asked: dict[str, Any], said: Any) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": said}
    if not isinstance(said, str):
        items = [said] if len(said) == 2 and isinstance(said[0], str) and isinstance(said[1], dict) else said
        pairs, text = (
            [one for one in items if not isinstance(one, str)],
            "".join(one for one in items if isinstance(one, str)),
        )
        ids = [f"call-{len(asked['messages'])}{f'-{at}' * bool(at)}" for at in range(len(pairs))]
        functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in pairs]
        calls = [{"id": id, "type": "function", "function": one} for id, one in zip(ids, functions, strict=True)]
        message |= {"content": text or None} | ({"tool_calls": calls} if calls else {})
    given, made = len(json.dumps(asked["messages"])) // 4, len(json.dumps(said)) // 4
    return {
        "id": "scripted",
        "object": "chat.completion",
        "created": 0,
        "model": asked["model"],
        "choices": [
            {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        ],
        "usage": {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made},
    }


def _chunks(asked: dict[str, Any], reply: dict[str, Any]) -> Iterator[dict[str, Any]]:
    [choice], head = reply["choices"], reply | {"object": "chat.completion.chunk", "usage": None}
    deltas: list[Any] = [{"content": word} for word in re.findall(r"\S+\s*|\s+", choice["message"]["content"] or "")]
    deltas += [
        {"tool_calls": [call | {"index": at}]} for at, call in enumerate(choice["message"].get("tool_calls", ()))
    ]
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta | {"role": "assistant"}}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if asked.get("stream_options", {}).get("include_usage"):
        yield head | {"choices": [], "usage": reply["usage"]}

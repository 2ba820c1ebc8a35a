"""Small replies in each format. Each says "Hello", and counts 1,000 tokens in and 500 out."""

import base64
import json
import struct
import zlib

from tests.providers.conftest import Says, sse

COUNTS = {"input_tokens": 1000, "output_tokens": 500}
CHAT_COUNTS = {"prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500}


def chat(finish="stop", usage=CHAT_COUNTS, model="gpt-5", said=(), **more):
    choice = {"index": 0, "message": {"role": "assistant", "content": "Hello", **dict(said)}, "finish_reason": finish}
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [choice],
        "usage": usage,
    } | more


def chunk(finish=None, model="gpt-5", index=0, **delta):
    return {"id": "c", "model": model, "choices": [{"index": index, "delta": delta, "finish_reason": finish}]}


def response(*output, **more):
    said = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "Hello"}]}
    return {"id": "r", "model": "gpt-5", "status": "completed", "output": [*output, said], "usage": COUNTS} | more


def message(model="claude-sonnet-4-5-20250929", **usage):
    head = {"id": "m", "type": "message", "role": "assistant", "model": model, "stop_reason": "end_turn"}
    return head | {"content": [{"type": "text", "text": "Hello"}], "usage": COUNTS | usage}


def message_events(*blocks):
    """A block comes with its deltas."""
    events = [{"type": "message_start", "message": message(output_tokens=1) | {"content": [], "stop_reason": None}}]
    hello = ({"type": "text", "text": ""}, *({"type": "text_delta", "text": text} for text in ("Hel", "lo")))
    for index, (block, *deltas) in enumerate([*blocks, hello]):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 500}}
    return [*events, end, {"type": "message_stop"}]


def gemini(*parts, model="gemini-2.5-flash", usage=(), finish="STOP", **more):
    said = {"content": {"role": "model", "parts": list(parts) or [{"text": "Hello"}]}} | more
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 500, **dict(usage)}
    return {
        "candidates": [said | ({"finishReason": finish} if finish else {})],
        "modelVersion": model,
        "usageMetadata": counts,
    }


def frames(*events):
    """Each is its name and its payload. A name that ends in "Exception" is an error's."""

    def frame(name, payload):
        kind = "exception" if name.endswith("Exception") else "event"
        headers = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
        head = b"".join(
            struct.pack(f">B{len(k)}sBH", len(k), k.encode(), 7, len(v)) + v.encode() for k, v in headers.items()
        )
        body = json.dumps(payload).encode()
        start = struct.pack(">II", len(head) + len(body) + 16, len(head))
        data = start + struct.pack(">I", zlib.crc32(start)) + head + body
        return data + struct.pack(">I", zlib.crc32(data))

    return Says([frame(*event) for event in events], "application/vnd.amazon.eventstream")


def invoked(*events):
    return frames(*(("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}) for event in events))


_ENDING = {"usage": {"inputTokens": 1000, "outputTokens": 500, "totalTokens": 1500}, "metrics": {"latencyMs": 1}}
CONVERSE = {
    "output": {"message": {"role": "assistant", "content": [{"text": "Hello"}]}},
    "stopReason": "end_turn",
} | _ENDING
CONVERSE_EVENTS = [
    ("messageStart", {"role": "assistant"}),
    *(("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}}) for text in ("Hel", "lo")),
    ("contentBlockStop", {"contentBlockIndex": 0}),
    ("messageStop", {"stopReason": "end_turn"}),
    ("metadata", _ENDING),
]
_BEGUN = {"id": "i", "model": "gemini-2.5-flash", "status": "completed"}
_COUNTED = _BEGUN | {"usage": {"total_input_tokens": 1000, "total_output_tokens": 400, "total_thought_tokens": 100}}
INTERACTION = _COUNTED | {"steps": [{"type": "model_output", "content": [{"type": "text", "text": "Hello"}]}]}
INTERACTION_STREAM = sse(
    {"event_type": "interaction.created", "interaction": _BEGUN | {"status": "in_progress"}},
    {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
    *({"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": text}} for text in ("Hel", "lo")),
    {"event_type": "interaction.completed", "interaction": _COUNTED},
)
_COMPLETE = {"finish_reason": "COMPLETE", "usage": {"billed_units": COUNTS}}
COHERE = {"id": "c", "message": {"role": "assistant", "content": [{"type": "text", "text": "Hello"}]}} | _COMPLETE
COHERE_STREAM = sse(
    {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": "Hello"}}}},
    {"type": "message-end", "delta": _COMPLETE},
)

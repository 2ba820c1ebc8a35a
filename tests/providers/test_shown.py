"""What a reply is read as, however it is cut into chunks, and what otel makes of it."""

import json
import random

import httpx
import pytest

import procnb
from procnb import providers
from procnb.providers.encodings import as_sent, encoding_of
from procnb.providers.recognising import format_named
from procnb.providers.reply import Reply
from procnb.providers.wire_format import Request
from procnb.runtime.calls.models.prices import bill
from tests.providers import replies
from tests.providers.clients import HI
from tests.providers.conftest import only, sse, whole
from tests.providers.replies import chat, chunk, gemini

THOUGHT, HELLO = ("thinking", "Hm, so"), ("text", "Hello")
SEARCHED = [("call", "web_search", {"q": 1}), ("result", None, "found")]
PIECES = ("Hm, ", "so")
ARGUMENTS = ('{"q"', ": 1}")
LOOK = ("call", "look", {"q": 1})


def converse_delta(index, **delta):
    return "contentBlockDelta", {"contentBlockIndex": index, "delta": delta}


CASES = {
    "reasoning": ("chat", whole(chat(said={"reasoning": "Hm, so"})), [THOUGHT, HELLO]),
    "reasoning_content": (
        "chat",
        sse(
            *(chunk(reasoning_content=text, role="assistant") for text in PIECES),
            chunk(content="Hello"),
            chunk(tool_calls=[{"index": 0, "id": "a", "function": {"name": "look", "arguments": ARGUMENTS[0]}}]),
            chunk("tool_calls", tool_calls=[{"index": 0, "function": {"arguments": ARGUMENTS[1]}}]),
        ),
        [THOUGHT, HELLO, LOOK],
    ),
    "mistral": (
        "chat",
        sse(
            *(chunk(content=[{"type": "thinking", "thinking": [{"text": text}]}]) for text in PIECES),
            chunk("stop", content="Hello"),
        ),
        [THOUGHT, HELLO],
    ),
    "anthropic": (
        "anthropic",
        sse(
            *replies.message_events(
                ({"type": "thinking", "thinking": ""}, *({"thinking": text} for text in PIECES), {"signature": "s"}),
                (
                    {"type": "server_tool_use", "id": "a", "name": "web_search", "input": {}},
                    *({"partial_json": text} for text in ARGUMENTS),
                ),
                ({"type": "web_search_tool_result", "tool_use_id": "a", "content": "found"},),
            )
        ),
        [THOUGHT, *SEARCHED, HELLO],
    ),
    "gemini": (
        "google",
        sse(
            *(gemini({"text": text, "thought": True}, finish=None) for text in PIECES),
            gemini({"executableCode": {"code": "1"}}, {"codeExecutionResult": {"output": "1"}}, {"text": "Hello"}),
        ),
        [THOUGHT, ("call", "code_execution", {"code": "1"}), ("result", "code_execution", {"output": "1"}), HELLO],
    ),
    "responses": (
        "responses",
        sse(
            {
                "type": "response.completed",
                "response": replies.response(
                    {"type": "reasoning", "summary": [{"text": "Hm, so"}]},
                    {"type": "mcp_call", "id": "a", "name": "look", "arguments": '{"q": 1}', "output": "found"},
                ),
            }
        ),
        [THOUGHT, LOOK, ("result", "look", "found"), HELLO],
    ),
    "converse": (
        "converse",
        replies.frames(
            *(converse_delta(1, reasoningContent={"text": text}) for text in PIECES),
            ("contentBlockStart", {"contentBlockIndex": 2, "start": {"toolUse": {"toolUseId": "a", "name": "look"}}}),
            *(converse_delta(2, toolUse={"input": text}) for text in ARGUMENTS),
            *replies.CONVERSE_EVENTS,
        ),
        [THOUGHT, LOOK, HELLO],
    ),
}


def read(format, content_type, content, size):
    reply = Reply(Request(format_named(format), "http://h/", {"model": "gpt-5"}), encoding_of(content_type))
    for start in range(0, len(content), size):
        reply.feed(content[start : start + size])
    reply.close()
    return reply


@pytest.mark.parametrize("size", [1, 7, 10**6])
@pytest.mark.parametrize("name", CASES)
def test_thinking_and_tools_are_shown(name, size):
    format, says, wanted = CASES[name]
    reply = read(format, says.content_type, b"".join(says.pieces), size)
    parts = [part for one in providers.said_in(reply.body, reply.encoding, format) for part in one.parts]
    assert [(one.kind, one.text) if one.text else (one.kind, one.name, one.value) for one in parts] == wanted
    again = read(format, says.content_type, as_sent(reply.encoding, reply.body, reply.names), size)
    assert (reply.is_whole, again.body, again.names) == (True, reply.body, reply.names)


def damaged(data, chance):
    if chance.random() < 0.08:
        return chance.choice([None, 3, -1.5, True, "text", [], {}, [None], [[]], {"type": []}, ["a", {}]])
    if type(data) is dict:
        return {name: damaged(value, chance) for name, value in data.items()}
    return [damaged(item, chance) for item in data] if type(data) is list else data


def test_no_shape_of_reply_makes_a_format_raise():
    from procnb.providers.matching import fingerprint
    from procnb.providers.recognising import _formats

    chance = random.Random(1)
    given = [says for _, says, _ in CASES.values()] + [replies.COHERE_STREAM, replies.INTERACTION_STREAM]
    bodies = [read("chat", says.content_type, b"".join(says.pieces), 10**6).body for says in given]
    bodies += [replies.message(), replies.response(), replies.CONVERSE, replies.COHERE, replies.INTERACTION, gemini()]
    for name, format in _formats().items():
        for body in bodies * 12:
            body = damaged(body, chance)
            asked = {"model": "gpt-5"} | dict.fromkeys(("tools", *format.prompt, *format.system), body)
            request = Request(format, "http://h/", asked)
            reply = Reply(request, encoding := "sse" if type(body) is list else "json")
            reply.feed(as_sent(encoding, body, []))
            reply.close()
            cost = bill(request, reply, {}).cost
            assert cost is None or cost >= 0
            assert type(providers.text_of(reply.body, reply.encoding, name) + fingerprint(request, "", [])) is str
            assert all(type(one.role) is str for one in providers.asked_in(asked, name))
            assert all(type(one) is str for one in providers.tool_names(asked, name))


def span_of(url, body, says):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter, tracers = InMemorySpanExporter(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    procnb.otel.instrument(tracers, capture_content=True)
    try:
        with httpx.Client(
            transport=httpx.MockTransport(lambda _: httpx.Response(200, json=says)), trust_env=False
        ) as client:
            only(lambda: client.post(url, json=body).status_code).run().raise_for_status()
    finally:
        procnb.otel.uninstrument()
    return exporter.get_finished_spans()[0].attributes


VERTEX = "https://us-central1-aiplatform.googleapis.com/v1/projects/p/locations/l/publishers/google/models/m"


@pytest.mark.parametrize(
    ("url", "says", "wanted"),
    [
        ("https://api.openai.com/v1/completions", chat(), ("text_completion", "openai", 443)),
        ("http://gpu/api/embed", {"embeddings": []}, ("embeddings", "ollama", 80)),
        (
            "https://generativelanguage.googleapis.com/v1beta/models/m:embedContent",
            {},
            ("embeddings", "gcp.gemini", 443),
        ),
        (VERTEX + ":generateContent", gemini(), ("generate_content", "gcp.vertex_ai", 443)),
        ("http://gateway:8080/model/a.b/converse", replies.CONVERSE, ("chat", "aws.bedrock", 8080)),
    ],
)
def test_a_span_names_its_operation_provider_and_port(url, says, wanted):
    found = span_of(url, {"model": "m", "prompt": "hi"}, says)
    assert (found["gen_ai.operation.name"], found["gen_ai.provider.name"], found["server.port"]) == wanted


def test_a_spans_messages_follow_the_conventions(monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", secret := 'tide"pool\\9000')
    image = {"type": "image", "source": {"media_type": "image/png", "data": "aGk="}}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "low"}]}
    asked = {"model": "m", "system": f"Use {secret}", "messages": [*HI, {"role": "user", "content": [image]}, result]}
    use = {"type": "tool_use", "id": "b", "name": "look", "input": {"q": 1}}
    found = span_of(
        "https://api.anthropic.com/v1/messages",
        asked,
        replies.message() | {"content": [use], "stop_reason": "tool_use"},
    )
    [system] = json.loads(found["gen_ai.system_instructions"])
    assert (system["type"], system["content"].startswith("Use "), "pool" in system["content"]) == ("text", True, False)
    assert json.loads(found["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "hi"}]},
        {"role": "user", "parts": [{"type": "blob", "modality": "image", "mime_type": "image/png", "content": "aGk="}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "a", "response": "low"}]},
    ]
    call = {"type": "tool_call", "id": "b", "name": "look", "arguments": {"q": 1}}
    assert json.loads(found["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [call], "finish_reason": "tool_call"}
    ]

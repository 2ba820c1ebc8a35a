"""A fork's `reply=` and `request=`, through the real clients."""

import asyncio
import json
import re

import httpx
import pytest

from procnb import providers, testing
from tests.providers import replies
from tests.providers.clients import (
    AWS,
    HI,
    SONNET,
    anthropic_at,
    anthropic_bedrock_at,
    bedrock_at,
    cohere_at,
    google_at,
    litellm_bedrock,
    ollama_at,
    openai_at,
)
from tests.providers.conftest import only, records, whole

TOLD = [{"role": "system", "content": "Be long."}, *HI]
SCHEMA = {"type": "object", "properties": {"x": {"type": "integer"}}}
FUNCTION = {"name": "look", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
NOVA = "amazon.nova-micro-v1:0"


# Each of these asks once, and gives the reply's text and tool calls as its client reads them.


def of_message(message):
    calls = [(one.function.name, json.loads(one.function.arguments)) for one in message.tool_calls or ()]
    return message.content or "", calls


def openai_chat(url, stream):
    completions, asked = openai_at(url).chat.completions, {"model": "m", "messages": TOLD, "tools": TOOLS}
    if not stream:
        return of_message(completions.create(**asked).choices[0].message)
    with completions.stream(**asked, stream_options={"include_usage": True}) as events:
        return of_message(events.get_final_completion().choices[0].message)


def openai_responses(url, stream):
    asked = {"model": "m", "input": TOLD, "tools": [{"type": "function"} | FUNCTION]}
    if stream:
        with openai_at(url).responses.stream(**asked) as events:
            live = "".join(event.delta for event in events if event.type == "response.output_text.delta")
            reply = events.get_final_response()
            assert live == reply.output_text
    else:
        reply = openai_at(url).responses.create(**asked)
    return reply.output_text, [(one.name, json.loads(one.arguments)) for one in reply.output if one.type != "message"]


def anthropic_sdk(url, stream, at=anthropic_at, model="m"):
    asked = {"model": model, "max_tokens": 9, "system": "Be long.", "messages": HI}
    asked["tools"] = [{"name": "look", "input_schema": SCHEMA}]
    if stream:
        with at(url).messages.stream(**asked) as events:
            blocks = events.get_final_message().content
    else:
        blocks = at(url).messages.create(**asked).content
    calls = [(one.name, one.input) for one in blocks if one.type == "tool_use"]
    return "".join(one.text for one in blocks if one.type == "text"), calls


def anthropic_bedrock(url, stream):
    return anthropic_sdk(url, stream, anthropic_bedrock_at, SONNET)


GEMINI = {"model": "m", "contents": "hi"}
GEMINI["config"] = {"system_instruction": "Be long.", "tools": [{"function_declarations": [FUNCTION]}]}


def of_gemini(got):
    parts = [part for one in got for part in one.parts]
    calls = [(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
    return "".join(part.text or "" for part in parts), calls


def google_genai(url, stream):
    models = google_at(url).models
    return of_gemini(models.generate_content_stream(**GEMINI) if stream else [models.generate_content(**GEMINI)])


def google_over_aiohttp(url, stream):
    async def ask():
        async with google_at.__wrapped__(url).aio as client:
            if stream:
                return [one async for one in await client.models.generate_content_stream(**GEMINI)]
            return [await client.models.generate_content(**GEMINI)]

    return of_gemini(asyncio.run(ask()))


def interactions(url, stream):
    asked = {"model": "m", "input": "hi", "system_instruction": "Be long.", "tools": [{"type": "function"} | FUNCTION]}
    reply = google_at(url).interactions.create(**asked, stream=stream)
    if not stream:
        return reply.output_text or "", [
            (one.name, one.arguments) for one in reply.steps if one.type == "function_call"
        ]
    events = list(reply)
    deltas = [one.delta for one in events if one.event_type == "step.delta"]
    names = [one.step.name for one in events if one.event_type == "step.start" and one.step.type == "function_call"]
    arguments = [json.loads(one.arguments) for one in deltas if one.type == "arguments_delta"]
    return "".join(one.text for one in deltas if one.type == "text"), list(zip(names, arguments, strict=True))


def ollama_sdk(url, stream):
    reply = ollama_at(url).chat("m", TOLD, tools=TOOLS, stream=stream)
    said = [one.message for one in (reply if stream else [reply])]
    calls = [(call.function.name, call.function.arguments) for one in said for call in one.tool_calls or ()]
    return "".join(one.content for one in said), calls


def converse(url, stream):
    asked = {
        "modelId": SONNET,
        "system": [{"text": "Be long."}],
        "messages": [{"role": "user", "content": [{"text": "hi"}]}],
    }
    asked["toolConfig"] = {"tools": [{"toolSpec": {"name": "look", "inputSchema": {"json": SCHEMA}}}]}
    if not stream:
        blocks = bedrock_at(url).converse(**asked)["output"]["message"]["content"]
        uses = [one["toolUse"] for one in blocks if "toolUse" in one]
        return "".join(one.get("text", "") for one in blocks), [(one["name"], one["input"]) for one in uses]
    events = list(bedrock_at(url).converse_stream(**asked)["stream"])
    deltas = [one["contentBlockDelta"]["delta"] for one in events if "contentBlockDelta" in one]
    names = [one["contentBlockStart"]["start"]["toolUse"]["name"] for one in events if "contentBlockStart" in one]
    arguments = [json.loads(one["toolUse"]["input"]) for one in deltas if "toolUse" in one]
    return "".join(one.get("text", "") for one in deltas), list(zip(names, arguments, strict=True))


def litellm_converse(url, stream):
    import litellm

    reply = litellm_bedrock(url, "converse", tools=TOOLS, stream=stream)
    return of_message((litellm.stream_chunk_builder(list(reply)) if stream else reply).choices[0].message)


def cohere_sdk(url, stream):
    asked = {"model": "m", "messages": TOLD, "tools": TOOLS}
    if not stream:
        said = cohere_at(url).chat(**asked).message
        return "".join(one.text for one in said.content), of_message(said)[1]
    events = list(cohere_at(url).chat_stream(**asked))
    names, arguments = (
        [one.delta.message.tool_calls.function for one in events if one.type == f"tool-call-{stage}"]
        for stage in ("start", "delta")
    )
    text = "".join(one.delta.message.content.text for one in events if one.type == "content-delta")
    return text, [(one.name, json.loads(other.arguments)) for one, other in zip(names, arguments, strict=True)]


# Where each format has the temperature and the limit on tokens.
CLIENTS = {
    openai_chat: ("temperature", "max_tokens"),
    openai_responses: ("temperature", "max_output_tokens"),
    anthropic_sdk: ("temperature", "max_tokens"),
    anthropic_bedrock: ("temperature", "max_tokens"),
    google_genai: ("generationConfig.temperature", "generationConfig.maxOutputTokens"),
    google_over_aiohttp: ("generationConfig.temperature", "generationConfig.maxOutputTokens"),
    interactions: ("generation_config.temperature", "generation_config.max_output_tokens"),
    ollama_sdk: ("options.temperature", "options.num_predict"),
    converse: ("inferenceConfig.temperature", "inferenceConfig.maxTokens"),
    litellm_converse: ("inferenceConfig.temperature", "inferenceConfig.maxTokens"),
    cohere_sdk: ("temperature", "max_tokens"),
}
LOOKS = [("look", {"x": 1}), ("look", {"x": 2, "où": "潮"})]


def refused(provider, work):
    """A run whose one call the provider turned down."""
    provider.says = whole({"error": {"message": "No"}, "message": "No"}, 400)
    run = only(work).run()
    assert (run.status, len(run.calls)) == ("failed", 1), run.error.traceback
    return run


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_reply_comes_in_the_providers_own_format_and_costs_nothing(provider, client, stream):
    run = refused(provider, lambda: client(provider.url, stream))
    for reply, wanted in [
        ("潮 in\n\nat six", ("潮 in\n\nat six", [])),
        (LOOKS, ("", LOOKS)),
        (["So:", *LOOKS], ("So:", LOOKS)),
    ]:
        fork = run.fork(at=run.calls[0], reply=reply).wait().raise_for_status()
        made = records(fork)[-1]
        shown = [
            part for one in providers.said_in(made["response"], made["encoding"], made["format"]) for part in one.parts
        ]
        assert (
            fork.result == wanted == (fork.calls[0].reply or "", [(one.name, one.value) for one in shown if one.name])
        )
        assert (made["edited"], fork.usage.cost, fork.usage.output_tokens) == ("reply", 0, 0)
    assert (providers.tool_names(made["request"], made["format"]), len(provider.got)) == (["look"], 1)


def signature_for(got, url):
    """As AWS would work it out from what arrived."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    names = re.search("SignedHeaders=([^,]*)", got.headers["authorization"])[1].split(";")
    request = AWSRequest("POST", url + got.path, {name: got.headers[name] for name in names}, got.content)
    request.context["timestamp"] = got.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*AWS.values()), "bedrock", "us-east-1")
    return signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_request_is_sent_with_its_changes(provider, client):
    run = refused(provider, lambda: client(provider.url, False))
    changes = {"model": "other.model:1" if "bedrock" in str(client) else "other", "temperature": 0.25, "max_tokens": 77}
    fork = run.fork(at=run.calls[0], request=changes | {"system": "Be brief."}).wait()
    got, made = provider.got[-1], records(fork)[-1]
    for path, wanted in zip(CLIENTS[client], (0.25, 77), strict=True):
        outer, _, name = path.rpartition(".")
        assert (got.body[outer] if outer else got.body)[name] == wanted
    assert got.body.get("model") == "other" or ("/other" in got.path and "model" not in got.body)
    assert (b"Be brief." in got.content, b"Be long." in got.content) == (True, False)
    assert (made["request"], made["model"], made["edited"]) == (got.body, changes["model"], "request")
    said = [(one.role, one.parts[0].text) for one in providers.asked_in(made["request"], made["format"])]
    assert said == [("system", "Be brief."), ("user", "hi")]
    if got.headers.get("authorization", "").startswith("AWS4"):
        assert got.headers["authorization"].endswith(signature_for(got, provider.url))


def test_a_key_in_the_address_is_still_sent_and_none_removes_a_setting(provider):
    body = {"contents": [], "generation_config": {"top_p": 1, "temperature": 1}, "system_instruction": {"parts": []}}
    url = f"{provider.url}/v1beta/models/m:generateContent?key=dummy-key-0123"
    run = refused(provider, lambda: httpx.post(url, json=body).raise_for_status())
    run.fork(at=run.calls[0], request={"model": "models/n", "top_p": 0.5, "temperature": None, "system": None}).wait()
    assert provider.got[-1].path == "/v1beta/models/n:generateContent?key=dummy-key-0123"
    assert provider.got[-1].body == {"contents": [], "generation_config": {"top_p": 0.5}}


def test_a_request_that_follows_a_written_reply_brings_it_along(provider):
    provider.says, create = replies.response(), openai_at(provider.url).responses.create

    def work():
        first = create(model="m", input="one", previous_response_id="resp_real")
        return create(model="m", input="two", previous_response_id=first.id).output_text

    run = only(work).run()
    run.fork(at=run.calls[0], reply="Mine").wait().raise_for_status()
    sent = provider.got[-1].body
    said = [(one.role, one.parts[0].text) for one in providers.asked_in(sent, "responses")]
    assert (said, sent["previous_response_id"]) == (
        [("user", "one"), ("assistant", "Mine"), ("user", "two")],
        "resp_real",
    )


def test_a_conversation_at_the_server_cannot_be_given_a_reply(provider):
    run = refused(provider, lambda: openai_at(provider.url).responses.create(model="m", input="hi", conversation="c"))
    fork = run.fork(at=run.calls[0], reply="Mine").wait()
    assert ("conversation=" in fork.error.reason, len(provider.got)) == (True, 1)


@pytest.mark.parametrize("edit", [{"reply": "Mine"}, {"request": {"model": "n"}}])
def test_only_a_chat_can_be_edited(provider, edit):
    run = refused(provider, lambda: openai_at(provider.url).embeddings.create(model="m", input="hi"))
    with pytest.raises(TypeError, match="is for chat"):
        run.fork(at=run.calls[0], **edit)


def test_changes_last_through_a_further_fork_and_a_replay(provider):
    provider.says = lambda got: replies.chat(said={"content": f"{got.body['model']} {got.body.get('seed')}"})
    flow = only(lambda: [openai_chat(provider.url, False)[0] for _ in range(2)])
    run = flow.run()
    fork = run.fork(at=run.calls[0], request={"model": "n"}).wait()
    further = fork.fork(at=fork.calls[1], request={"seed": 1}).wait()
    assert (fork.result, further.result) == (["n None"] * 2, ["n None", "n 1"])
    assert [(call.name, call.request["model"], call.reused) for call in further.calls] == [
        ("n", "n", True),
        ("n", "n", False),
    ]
    assert (testing.replay(flow, further).result, len(provider.got)) == (further.result, 5)


@pytest.mark.parametrize(
    ("check", "bad"),
    [
        *((providers.check_reply, bad) for bad in (None, 3, [], [("look",)], [("look", [1])], [("look", {"x": {1}})])),
        *(
            (providers.check_changes, bad)
            for bad in ("m", {"stream": True}, {"model": None}, {"system": 1}, {"a": b""})
        ),
    ],
)
def test_a_bad_edit_is_refused_by_name(check, bad):
    with pytest.raises((TypeError, ValueError), match=r"(reply|request)="):
        check(bad)

"""Which requests are model calls, through the real clients."""

import asyncio
import json
import warnings

import httpx
import pytest

from procnb import FlowWarning, Timeline, providers
from tests.providers import replies
from tests.providers.clients import (
    HI,
    KEY,
    SONNET,
    anthropic_at,
    anthropic_bedrock_at,
    bedrock_at,
    cohere_at,
    google_at,
    litellm_bedrock,
    openai_at,
    vertex_at,
)
from tests.providers.conftest import Says, only, records, sse, twice, whole

CONVERSE = {"modelId": SONNET, "messages": [{"role": "user", "content": [{"text": "hi"}]}]}
INVOKE = {"modelId": SONNET, "body": json.dumps({"anthropic_version": "bedrock-2023-05-31", "messages": HI})}
LLAMA = {"modelId": "meta.llama3-1-8b-instruct-v1:0", "body": json.dumps({"prompt": "hi"})}
METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 1000, "outputTokenCount": 500}}
DRAWN = {"usage": replies.COUNTS | {"input_tokens_details": {"text_tokens": 1000, "image_tokens": 0}}}
CONVERSE_STREAM, INVOKE_STREAM = replies.frames(*replies.CONVERSE_EVENTS), replies.invoked(*replies.message_events())
PICTURE = {"model": "gpt-image-1", "prompt": "hi"}
GEMINI = {"model": "gemini-2.5-flash", "input": "hi"}


def words(stream):
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)


def streamed_by_anthropic(client):
    with client.messages.stream(model=SONNET, max_tokens=9, messages=HI) as stream:
        return stream.get_final_text()


def litellm_over_aiohttp(url):
    import litellm

    async def ask():
        return await litellm.acompletion("aiohttp_openai/gpt-5", HI, api_base=url, api_key=KEY)

    return asyncio.run(ask()).choices[0].message.content


# What the server says, the call, its format, the text that is shown, and the cost of 1,000 tokens in and 500 out.
CASES = {
    "converse": (
        replies.CONVERSE,
        lambda url: bedrock_at(url).converse(**CONVERSE)["output"],
        "converse",
        "Hello",
        0.0105,
    ),
    "converse_stream": (
        CONVERSE_STREAM,
        lambda url: list(bedrock_at(url).converse_stream(**CONVERSE)["stream"]),
        "converse",
        "Hello",
        0.0105,
    ),
    "invoke": (
        replies.message(),
        lambda url: json.load(bedrock_at(url).invoke_model(**INVOKE)["body"]),
        "anthropic",
        "Hello",
        0.0105,
    ),
    "invoke_stream": (
        INVOKE_STREAM,
        lambda url: list(bedrock_at(url).invoke_model_with_response_stream(**INVOKE)["body"]),
        "anthropic",
        "Hello",
        0.0105,
    ),
    "llama": (
        whole(
            {"generation": "Hello"}, x_amzn_bedrock_input_token_count="1000", x_amzn_bedrock_output_token_count="500"
        ),
        lambda url: bedrock_at(url).invoke_model(**LLAMA)["ResponseMetadata"]["HTTPHeaders"][
            "x-amzn-bedrock-input-token-count"
        ],
        "invoke",
        "Hello",
        0.00033,
    ),
    "llama_stream": (
        replies.invoked({"generation": "Hel"}, {"generation": "lo", "stop_reason": "stop"} | METRICS),
        lambda url: list(bedrock_at(url).invoke_model_with_response_stream(**LLAMA)["body"]),
        "invoke",
        "Hello",
        0.00033,
    ),
    "AnthropicBedrock": (
        replies.message(),
        lambda url: anthropic_bedrock_at(url).messages.create(model=SONNET, max_tokens=9, messages=HI).content[0].text,
        "anthropic",
        "Hello",
        0.0105,
    ),
    "AnthropicBedrock_stream": (
        INVOKE_STREAM,
        lambda url: streamed_by_anthropic(anthropic_bedrock_at(url)),
        "anthropic",
        "Hello",
        0.0105,
    ),
    "litellm_converse": (
        replies.CONVERSE,
        lambda url: litellm_bedrock(url, "converse").choices[0].message.content,
        "converse",
        "Hello",
        0.0105,
    ),
    "litellm_converse_stream": (
        CONVERSE_STREAM,
        lambda url: words(litellm_bedrock(url, "converse", stream=True)),
        "converse",
        "Hello",
        0.0105,
    ),
    "litellm_invoke_stream": (
        INVOKE_STREAM,
        lambda url: words(litellm_bedrock(url, "invoke", stream=True)),
        "anthropic",
        "Hello",
        0.0105,
    ),
    "litellm_aiohttp": (replies.chat(), litellm_over_aiohttp, "chat", "Hello", 0.00625),
    "transparent_image": (
        {"data": [{"b64_json": "aGk="}]} | DRAWN,
        lambda url: openai_at(url).images.generate(**PICTURE, background="transparent").data[0].b64_json,
        "images",
        "",
        0.025,
    ),
    "streamed_image": (
        sse(
            {"type": "image_generation.partial_image", "b64_json": "aA=="},
            {"type": "image_generation.completed", "b64_json": "aGk="} | DRAWN,
        ),
        lambda url: [event.b64_json for event in openai_at(url).images.generate(**PICTURE, stream=True)],
        "images",
        "",
        0.025,
    ),
    "compact": (
        replies.response(model=None),
        lambda url: openai_at(url).responses.compact(model="gpt-5", input="hi").id,
        "responses",
        "Hello",
        0.00625,
    ),
    "no_model": (
        replies.response(),
        lambda url: openai_at(url).responses.create(prompt={"id": "p", "version": "2"}).output_text,
        "responses",
        "Hello",
        0.00625,
    ),
    "interactions": (
        replies.INTERACTION,
        lambda url: google_at(url).interactions.create(**GEMINI).output_text,
        "interactions",
        "Hello",
        0.00155,
    ),
    "interactions_stream": (
        replies.INTERACTION_STREAM,
        lambda url: [one.event_type for one in google_at(url).interactions.create(**GEMINI, stream=True)],
        "interactions",
        "Hello",
        0.00155,
    ),
    "cohere": (
        replies.COHERE,
        lambda url: cohere_at(url).chat(model="command-r-plus-08-2024", messages=HI).message.content[0].text,
        "cohere",
        "Hello",
        0.0075,
    ),
    "cohere_stream": (
        replies.COHERE_STREAM,
        lambda url: [one.type for one in cohere_at(url).chat_stream(model="command-r-plus-08-2024", messages=HI)],
        "cohere",
        "Hello",
        0.0075,
    ),
    "cohere_1": (
        {"text": "Hello", "generation_id": "g", "meta": {"billed_units": replies.COUNTS}},
        lambda url: cohere_at(url, "Client").chat(model="command-r-plus-08-2024", message="hi").text,
        "cohere",
        "Hello",
        0.0075,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_call_is_recorded_priced_shown_and_reused(provider, name):
    provider.says, call, format, text, cost = CASES[name]
    run, again = twice(lambda: call(provider.url))
    [made, *_] = records(run)
    assert (made["format"], made["status"], run.usage.input_tokens, run.usage.output_tokens) == (
        format,
        "done",
        1000,
        500,
    )
    assert run.usage.cost == pytest.approx(cost)
    assert providers.text_of(made["response"], made["encoding"], format) == text
    assert name == "no_model" or providers.asked_in(made["request"], format)[0].parts[0].text == "hi"
    assert run.result
    assert (again.result, again.usage.reused, len(provider.got)) == (run.result, 1, 1)


def spoken(url):
    with openai_at(url).audio.speech.with_streaming_response.create(
        model="tts-1", voice="ash", input="x" * 1000
    ) as got:
        return got.headers["content-type"], b"".join(got.iter_bytes())


@pytest.mark.parametrize(
    ("says", "call", "result", "cost"),
    [
        (Says([b"\xff\xfb", b"\x00\n"], "audio/mpeg"), spoken, ("audio/mpeg", b"\xff\xfb\x00\n"), 0.015),
        (
            {"results": [{"index": 1, "relevance_score": 0.5}], "meta": {"billed_units": {"input_tokens": 1000}}},
            lambda url: (
                cohere_at(url).rerank(model="rerank-v5.0-pro", query="q", documents=["a", "b"]).results[0].index
            ),
            1,
            0.00005,
        ),
        (
            {"predictions": [{"embeddings": {"values": [0.5], "statistics": {"token_count": 1000}}}]},
            lambda url: (
                vertex_at(url).models.embed_content(model="text-embedding-005", contents="hi").embeddings[0].values
            ),
            [0.5],
            0.0001,
        ),
        (
            {"predictions": [{"bytesBase64Encoded": "aGk=", "mimeType": "image/png"}]},
            lambda url: vertex_at(url).models.generate_images(model="imagen-4.0", prompt="hi").images[0].image_bytes,
            b"hi",
            None,
        ),
    ],
    ids=["speech", "rerank", "vertex_embedding", "imagen"],
)
def test_calls_that_are_no_chat(provider, says, call, result, cost):
    provider.says = says
    run, again = twice(lambda: call(provider.url), timeline=Timeline(prices={"text-embedding-005": (0.1, 0)}))
    assert (run.result, again.result, len(provider.got), run.usage.calls) == (result, result, 1, 1)
    assert run.usage.cost == (cost and pytest.approx(cost))


@pytest.mark.parametrize("says", [replies.chat(), sse(replies.chunk(content="Hel"), replies.chunk("stop"), "[DONE]")])
def test_aiohttp_reads_a_reused_reply_as_it_does_a_live_one(provider, says):
    import aiohttp

    provider.says = says

    async def ask():
        async with (
            aiohttp.ClientSession(provider.url, raise_for_status=True) as session,
            session.post("/v1/chat/completions", json={"model": "m", "messages": HI}) as response,
        ):
            return response.status, response.content_type, [line async for line in response.content]

    run, again = twice(ask)
    assert (again.result, len(provider.got), run.result[0], bool(run.result[2])) == (run.result, 1, 200, True)


def test_a_refusal_through_aiohttp_is_recorded_and_raised(provider):
    import aiohttp

    provider.says = whole({"error": {"message": "Slow down"}}, 429)

    async def ask():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.post(f"{provider.url}/v1/chat/completions", json={"model": "m", "messages": HI})

    run = only(ask).run()
    assert (run.error.type, records(run)[0]["http_status"], run.usage.cost) == ("ClientResponseError", 429, 0)


def test_a_post_that_cannot_be_read_is_of_unknown_cost_and_warns_once(provider):
    provider.says = {"id": "batch_1", "text": "Hello"}
    client = openai_at(provider.url)

    def work():
        client.batches.create(input_file_id="f", endpoint="/v1/responses", completion_window="24h")
        client.responses.create(model="gpt-5", input="hi", background=True)
        return client.audio.transcriptions.create(model="whisper-1", file=("a.mp3", b"\xff")).text

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = only(work).run().raise_for_status()
    [warning] = [one for one in caught if one.category is FlowWarning]
    assert "/v1/batches" in str(warning.message)
    assert (run.result, run.usage.calls, run.usage.unknown, run.usage.cost) == ("Hello", 3, 3, None)
    with pytest.warns(FlowWarning):
        only(work).run(timeline=run.thread.timeline, reuse=True)
    assert len(provider.got) == 6


def test_counting_tokens_and_keeping_files_are_no_model_calls(provider):
    provider.says = {"input_tokens": 1, "inputTokens": 1}

    def work():
        anthropic_at(provider.url).messages.count_tokens(model="m", messages=HI)
        openai_at(provider.url).responses.input_tokens.count(model="m", input="hi")
        openai_at(provider.url).files.create(file=("a.txt", b"a"), purpose="batch")
        google_at(provider.url).models.count_tokens(model="m", contents="hi")
        bedrock_at(provider.url).count_tokens(modelId=SONNET, input={"converse": {}})
        at_vertex = "/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict"
        httpx.post(provider.url + at_vertex, json={"model": "m", "messages": HI, "anthropic_version": "v"})

    assert (only(work).run().raise_for_status().usage.calls, len(provider.got)) == (0, 6)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/surveys/7/responses", {"model": "Civic"}),
        ("/surveys/7/responses", {"model": "Civic", "input": "Too loud"}),
        ("/v1/chat", {"message": "hi"}),
        ("/crm/interactions", {"agent": "Ada", "input": "phone"}),
    ],
)
@pytest.mark.parametrize("says", [{"id": 7}, Says([], "text/plain", 201)])
def test_a_users_own_post_is_always_sent(provider, path, body, says):
    provider.says = says
    run, again = twice(lambda: httpx.post(provider.url + path, json=body).is_success)
    assert (again.result, run.usage.calls, again.usage.calls, len(provider.got)) == (True, 0, 0, 2)

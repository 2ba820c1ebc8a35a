"""Real clients send credentials to a loopback server. None of them is in the store's file, or in a span."""

import asyncio
import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from urllib.parse import quote

import aiohttp
import anthropic
import boto3
import httpx
import openai
import pytest
import requests
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from procnb import Process, Timeline, otel, tool
from tests.calls import server as formats
from tests.calls.conftest import server  # noqa: F401

# ruff: noqa: F811
ONE, TWO = "Zq7xFirst0Token0Value0", "Zq7xSecond0Token0Value"
HELLO = [{"role": "user", "content": "Hello"}]


def only(function, **options):
    return Process("p").add_step("only", function, **options).on_event("start", "only")


@pytest.fixture
def timeline(tmp_path):
    with Timeline(f"sqlite:///{tmp_path}/t.db") as timeline:
        yield timeline


@pytest.fixture
def stored(timeline, tmp_path):
    def stored():
        timeline.flush()
        return b"".join(path.read_bytes() for path in tmp_path.glob("t.db*"))

    return stored


def client(url, key="unused"):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)


def chat(url, key="unused", messages=HELLO, **more):
    return client(url, key).chat.completions.create(model="gpt-4o-mini", messages=messages, **more)


def with_mcp(url, **fields):
    tools = [{"type": "mcp", "server_label": "shop", "server_url": "https://shop.test/mcp"} | fields]
    return client(url).responses.create(model="gpt-4o-mini", input="Hello", tools=tools).output_text


def with_mcp_servers(url, key):
    servers = [{"type": "url", "name": "shop", "url": "https://shop.test/mcp", "authorization_token": key}]
    messages = anthropic.Anthropic(base_url=url, api_key="unused").beta.messages
    return messages.create(model="claude-haiku-4-5", max_tokens=9, messages=HELLO, mcp_servers=servers).content[0].text


def with_data_sources(url, key):
    source = {"type": "azure_search", "parameters": {"authentication": {"type": "api_key", "key": key}}}
    create = openai.AzureOpenAI(azure_endpoint=url, api_key=key[::-1], api_version="1").chat.completions.create
    return create(model="gpt-4o-mini", messages=HELLO, extra_body={"data_sources": [source]}).choices[0].message.content


def post(url, **options):
    return httpx.post(url, json={"model": "gpt-4o-mini", "messages": HELLO}, **options).raise_for_status().json()


def with_requests(url, **options):
    (response := requests.post(url, json={"model": "gpt-4o-mini", "messages": HELLO}, **options)).raise_for_status()
    return response.json()


def with_aiohttp(url, **options):
    async def send():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            return await (await session.post(url, json={"model": "gpt-4o-mini", "messages": HELLO}, **options)).json()

    return asyncio.run(send())


def with_boto3(url, key):
    keys = {"aws_access_key_id": "AKIA" + "A" * 16, "aws_secret_access_key": key[::-1], "aws_session_token": key}
    bedrock = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)
    body = json.dumps({"anthropic_version": "v", "max_tokens": 9, "messages": HELLO})
    return json.load(bedrock.invoke_model(modelId="anthropic.claude-haiku-4-5", body=body)["body"])


IN_A_REQUEST = {
    "authorization": lambda url, key: with_mcp(url, authorization=key),
    "headers": lambda url, key: with_mcp(url, headers={"Authorization": f"Bearer {key}"}),
    "server_url": lambda url, key: with_mcp(url, server_url=f"https://shop.test/mcp?api_key={key}"),
    "authorization_token": with_mcp_servers,
    "data_sources": with_data_sources,
    "option": lambda url, key: post(f"{url}/v1/chat/completions?key={key}"),
    "login": lambda url, key: post(f"{url}/v1/chat/completions".replace("://", f"://me:{key}@")),
    "requests": lambda url, key: with_requests(f"{url}/v1/chat/completions", params={"key": key}, auth=("me", key)),
    "aiohttp": lambda url, key: with_aiohttp(
        f"{url}/v1/chat/completions", params={"key": key}, headers={"Api-Key": key}
    ),
    "boto3": with_boto3,
}


@pytest.mark.parametrize("where", IN_A_REQUEST)
def test_a_credential_is_not_stored_and_a_new_one_costs_nothing(server, timeline, stored, monkeypatch, where):
    def echoing(request, *said):
        return formats.responses(request, *said) | {"tools": request["tools"]}

    monkeypatch.setitem(formats.FORMATS, "responses", echoing)
    monkeypatch.setitem(
        formats.FORMATS, "invoke", lambda asked, *said: formats.anthropic(asked | {"model": "m"}, *said)
    )
    flow = only(lambda ctx: IN_A_REQUEST[where](server.url, ctx.resources["key"]))
    first, second = (flow.run(timeline=timeline, reuse=True, resources={"key": key}) for key in (ONE, TWO))
    assert (server.count, second.usage.reused, second.result) == (1, 1, first.result)
    assert (ONE in json.dumps(server.requests)) == (where not in ("option", "login", "requests", "aiohttp", "boto3"))
    assert (b"Hello" in stored(), b"Zq7x" in stored()) == (True, False)


IN_AN_ERROR = {
    "401": lambda url: chat(url, ONE),
    "stream": lambda url: list(chat(url, ONE, stream=True)),
    "raise_for_status": lambda url: post(f"{url}/v1/chat/completions", params={"code": f"{ONE}=="}),
    "login": lambda url: post(f"{url}/v1/chat/completions".replace("://", f"://me:{quote(f'{ONE}/é', safe='')}@")),
    "requests": lambda url: with_requests(f"{url}/v1/chat/completions", params={"key": ONE}),
    "requests, no model": lambda url: with_requests(f"{url}/completions/search", params={"key": ONE}),
    "aiohttp": lambda url: with_aiohttp(f"{url}/v1/chat/completions", params={"key": ONE}),
    "aiohttp, no model": lambda url: with_aiohttp(f"{url}/completions/search", params={"key": ONE}),
}


@pytest.mark.parametrize("how", IN_AN_ERROR)
@pytest.mark.parametrize("wrap", [lambda work: work, tool], ids=["step", "tool"])
def test_a_key_that_an_error_quotes_is_not_stored(server, timeline, stored, how, wrap):
    def work(url):
        try:
            IN_AN_ERROR[how](url)
        except Exception as error:
            assert "Zq7x" in str(error)
            print(error)
            raise RuntimeError(f"No answer: {error!r}") from error

    server.say = lambda *_: 401
    run = only(lambda: wrap(work)(server.url)).run(timeline=timeline)
    assert (run.error.type, "[masked" in run.error.reason) == ("RuntimeError", True)
    assert b"Zq7x" not in stored()


async def text_by_aiohttp(url, **options):
    async with aiohttp.ClientSession() as session:
        try:
            return await (await session.post(url, **options)).text()
        except aiohttp.ClientResponseError as error:
            return f"Refused {error.request_info.headers['Authorization']} {error!r}"


TEXTS = {
    "httpx": lambda url, **options: httpx.post(url, **options).text,
    "requests": lambda url, **options: requests.post(url, **options).text,
    "aiohttp": lambda url, **options: asyncio.run(text_by_aiohttp(url, **options)),
    "raising": lambda url, **options: asyncio.run(text_by_aiohttp(url, raise_for_status=True, **options)),
}


@pytest.mark.parametrize("library", TEXTS)
def test_the_key_of_a_tools_own_request_is_not_stored_when_it_is_refused(server, timeline, stored, library):
    @tool
    def search():
        headers = {"Authorization": f"Token Zq7x0{library}0Own0Value"}  # no other test has sent it
        raise RuntimeError(TEXTS[library](f"{server.url}/completions/search", json={}, headers=headers))

    server.say = lambda *_: 401
    run = only(lambda: search()).run(timeline=timeline)
    assert ("Refused Token [masked" in run.error.reason, b"Zq7x" in stored()) == (True, False)


def test_a_key_in_a_gateways_path_is_not_stored(server, timeline, stored, monkeypatch):
    monkeypatch.setenv("GATEWAY_TOKEN", ONE)
    only(lambda: chat(f"{server.url}/{ONE}").id).run(timeline=timeline)
    assert (b"/[masked GATEWAY_TOKEN]/v1/chat/completions" in stored(), b"Zq7x" in stored()) == (True, False)


def test_a_key_that_an_error_quotes_is_not_stored_when_calls_are_not_recorded(server, timeline, stored):
    server.say = lambda *_: 401
    run = only(lambda: list(chat(server.url, f"odd!{ONE}"))).run(timeline=timeline, record_calls=False)
    assert (run.error.type, b"Zq7x" in stored()) == ("AuthenticationError", False)


def test_a_key_in_a_prompt_and_its_streamed_reply_is_not_stored_and_reuse_gives_the_same(server, timeline, stored):
    def repeat():
        chunks = chat(server.url, ONE, [{"role": "user", "content": f"Repeat {ONE}"}], stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == f"It is {ONE}"

    server.say = lambda *_: ["It is ", ONE[:7], ONE[7:]]
    results = [only(repeat).run(timeline=timeline, reuse=True).result for _ in range(2)]
    assert (results, server.count, b"Zq7x" in stored()) == ([True, True], 1, False)


def printing_its_refusal(url):
    try:
        chat(url, ONE)
    except openai.APIError as error:
        print(error)
        raise


def test_a_workers_key_is_not_stored(server, timeline, stored):
    server.say = lambda *_: 401
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        run = only(printing_its_refusal, executor=pool).run(server.url, timeline=timeline)
    assert (run.error.type, b"Zq7x" in stored()) == ("AuthenticationError", False)


def test_spans_hold_no_secret_however_it_is_spelled(server, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", password := 'Zq7x"p\\ss é/Tail9')
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    spelled = [password, quote(password), json.dumps(password), repr(password)]
    server.say = lambda *_: [password[:6], password[6:]]

    def work():
        tool(lambda values: values)([*spelled, password.encode()])
        list(chat(server.url, messages=[{"role": "user", "content": " ".join(spelled)}], stream=True))

    otel.instrument(provider, capture_content=True)
    try:
        only(work).run()
    finally:
        otel.uninstrument()
    text = str([dict(span.attributes) for span in spans.get_finished_spans()])
    assert (text.count("[masked SHOP_PASSWORD]"), "Zq7x" in text, "Tail9" in text) == (13, False, False)

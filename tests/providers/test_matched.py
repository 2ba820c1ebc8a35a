"""What makes two requests the same, and which replies may be reused."""

import contextlib
import json

import openai
import pytest

from procnb import Timeline
from procnb.providers.matching import fingerprint
from procnb.providers.recognising import recognise
from tests.providers import replies
from tests.providers.clients import HI, KEY, SONNET, anthropic_at, bedrock_at, google_at, openai_at
from tests.providers.conftest import Says, only, records, sse, twice
from tests.providers.replies import chunk


def sent_for(provider, *calls):
    """How many requests the calls make, each in its own run that reuses all it can."""
    timeline = Timeline()
    for call in calls:
        only(call).run(timeline=timeline, reuse=True).raise_for_status()
    return len(provider.got)


def test_the_order_of_properties_matters_and_no_other_order_does(provider):
    provider.says = replies.chat()

    def asking(names, message):
        schema = {"name": "s", "schema": {"properties": {name: {"type": "string"} for name in names}}}
        shape = {"type": "json_schema", "json_schema": schema}
        return lambda: (
            openai_at(provider.url).chat.completions.create(model="m", messages=[message], response_format=shape).id
        )

    turned = dict(reversed(HI[0].items()))
    assert sent_for(provider, asking("ab", HI[0]), asking("ab", turned), asking("ba", HI[0])) == 2


def test_a_header_that_changes_the_answer_matters_and_a_credential_does_not(provider):
    provider.says = replies.message()

    def asking(**headers):
        create = anthropic_at(provider.url).messages.create
        return lambda: create(model="m", max_tokens=9, messages=HI, extra_headers=headers).id

    same = {"anthropic-beta": "b,a", "X-Api-Key": "a-refreshed-token", "x-request-id": "7"}
    assert sent_for(provider, asking(**{"anthropic-beta": "a,b"}), asking(**same)) == 1
    assert sent_for(provider, asking(**{"anthropic-beta": "a"}), asking()) == 3


def test_ids_that_pydantic_ai_makes_up_for_gemini_break_no_match(provider):
    from pydantic_ai import Agent
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    call = {"functionCall": {"name": "look", "args": {}}}
    provider.says = lambda got: replies.gemini(*[call] * (len(got.body["contents"]) == 1))

    async def work():
        agent = Agent(GoogleModel("gemini-2.5-flash", provider=GoogleProvider(api_key=KEY, base_url=provider.url)))
        agent.tool_plain(lambda: "a tide", name="look")
        return (await agent.run("hi")).output

    _, again = twice(work)
    assert (again.result, again.usage.reused, len(provider.got)) == ("Hello", 2, 2)


@pytest.mark.parametrize(
    ("path", "field", "call", "result"),
    [
        ("chat/completions", "messages", lambda id: {"tool_calls": [{"id": id}]}, lambda id: {"tool_call_id": id}),
        ("messages", "messages", lambda id: {"content": [{"id": id}]}, lambda id: {"content": [{"tool_use_id": id}]}),
        ("responses", "input", lambda id: {"type": "function_call", "call_id": id}, lambda id: {"call_id": id}),
    ],
)
def test_an_id_still_says_which_call_a_result_answers(path, field, call, result):
    def of(calls, answered):
        body = {"model": "m", field: [*map(call, calls), result(answered)]}
        return fingerprint(recognise(f"http://h/v1/{path}", "", json.dumps(body).encode()), "", [])

    assert of("ab", "a") == of("xy", "x") != of("xy", "y")
    assert of("", "a") != of("", "b")  # those calls are at the server


def test_a_fingerprint_stays_what_stored_calls_have():
    schema = {"type": "object", "properties": {"b": {"type": "string", "title": "B"}, "a": {}}}
    body = {"tools": [schema], "model": "m", "messages": [{"role": "user", "content": 'é "properties": {'}]}
    request = recognise("http://h/v1/chat/completions", "", json.dumps(body).encode())
    found = fingerprint(request, "http://h/?alt=sse", [("OpenAI-Beta", "b, a")])
    assert found == "8df861243b56680eae519192d383fb46f565a89928a3c4f34196e1e4c75c3551"


def test_a_conversation_at_the_server_is_reused_only_to_continue_the_same_work(provider):
    provider.says, typos = replies.response(), [1]

    def turns(first):
        for said in (first, "And then?"):
            openai_at(provider.url).responses.create(model="m", input=said, conversation="conv_1")
        assert not (typos and typos.pop())

    run = only(turns).run("one")
    assert (run.rerun().wait().status, len(provider.got)) == ("completed", 2)
    only(turns).run("edited", timeline=run.thread.timeline, reuse=True).raise_for_status()
    assert [got.body["input"] for got in provider.got[2:]] == ["edited", "And then?"]


def ask(url, **more):
    return openai_at(url).chat.completions.create(model="gpt-5", messages=HI, **more)


def gemini_stream(url):
    return [one.text for one in google_at(url).models.generate_content_stream(model="gemini-2.5-flash", contents="hi")]


BARE_ERROR = json.dumps({"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}}, indent=2)
ERRORS = {
    "finish_reason": (replies.chat("error"), ask, "error"),
    "streamed": (sse(chunk(content="a"), chunk("error"), "[DONE]"), lambda url: list(ask(url, stream=True)), "error"),
    "gemini": (Says([*sse(replies.gemini(finish=None)).pieces, BARE_ERROR.encode()]), gemini_stream, "Overloaded"),
    "responses": (replies.response(status="failed"), lambda url: openai_at(url).responses.create(input="hi"), "failed"),
    "bedrock": (
        replies.frames(*replies.CONVERSE_EVENTS[:2], ("throttlingException", {"message": "Slow down"})),
        lambda url: list(bedrock_at(url).converse_stream(modelId=SONNET)["stream"]),
        "Slow down",
    ),
}


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_inside_a_200_is_recorded_and_never_reused(provider, name):
    provider.says, call, word = ERRORS[name]

    def work():
        with contextlib.suppress(Exception):
            call(provider.url)

    run, _ = twice(work)
    [made] = records(run)
    assert (made["status"], word in json.dumps(made["response"]), len(provider.got)) == ("failed", True, 2)
    assert run.usage.cost != 0


def hang_up():
    raise ConnectionError


COUNTED = {"choices": [], "usage": replies.CHAT_COUNTS}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("rest", "cost"), [((COUNTED, "[DONE]"), 0.00625), ((hang_up,), None)])
def test_a_stream_that_is_left_at_its_finish_reason_is_whole(provider, is_async, rest, cost):
    provider.says = sse(chunk(content="Hello"), chunk("stop"), *rest)

    def plain():
        return next(one for one in ask(provider.url, stream=True) if one.choices[0].finish_reason).id

    async def awaiting():
        client = openai.AsyncOpenAI(base_url=provider.url, api_key=KEY)
        async for one in await client.chat.completions.create(model="gpt-5", messages=HI, stream=True):
            if one.choices[0].finish_reason:
                return one.id

    run, again = twice(awaiting if is_async else plain)
    assert (records(run)[0]["status"], run.usage.cost, again.result, len(provider.got)) == ("done", cost, "c", 1)


def test_litellms_anthropic_stream_is_whole(provider):
    import litellm

    provider.says = sse(*replies.message_events())

    def work():
        stream = litellm.completion("anthropic/claude-sonnet-4-5", HI, api_base=provider.url, api_key=KEY, stream=True)
        return next(one for one in stream if one.choices[0].finish_reason).choices[0].finish_reason

    run, again = twice(work)
    assert (run.usage.cost, again.result, len(provider.got)) == (0.0105, "stop", 1)


@pytest.mark.parametrize("n", [1, 2])
def test_a_stream_that_is_left_sooner_is_cut_and_of_unknown_cost(provider, n):
    import threading

    left = threading.Event()
    provider.says = sse(
        chunk("stop" if n > 1 else None, content="a"), lambda: left.wait(30), chunk("stop", index=n - 1)
    )

    def work():
        with ask(provider.url, stream=True, n=n) as stream:
            next(stream)

    run, _ = twice(work)
    left.set()
    assert (records(run)[0]["status"], run.usage.cost, run.usage.unknown, len(provider.got)) == ("cut", None, 1, 2)


def test_a_blocked_gemini_prompt_is_whole(provider):
    provider.says = sse({"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 1000}})
    run, again = twice(lambda: gemini_stream(provider.url))
    assert (run.usage.cost, again.result, len(provider.got)) == (0.0003, [None], 1)

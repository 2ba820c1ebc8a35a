"""Each client library is recorded and reused, plain and async, whole and streamed, with no change to its calls."""

import asyncio
import inspect
import json
import threading

import httpx
import openai
import pytest

from procnb import Process, Timeline
from tests.calls.conftest import KEY, asker, said
from tests.timeline.flows import output, python

HI = [{"role": "user", "content": "hi"}]


def chunk_text(chunk):
    return chunk.choices[0].delta.content or "" if chunk.choices else ""


def openai_chat(url, is_async, stream):
    request = asker(url, openai.AsyncOpenAI if is_async else openai.OpenAI)
    more = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    return request("hi", **more), chunk_text if stream else said


def openai_responses(url, is_async, stream):
    client = (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=url, api_key=KEY)
    made = client.responses.create(model="gpt-4o-mini", input="hi", stream=stream)
    return made, lambda reply: getattr(reply, "delta", "") if stream else reply.output_text


def anthropic_sdk(url, is_async, stream):
    import anthropic

    client = (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(base_url=url, api_key=KEY)
    made = client.messages.create(model="claude-haiku-4-5", max_tokens=9, messages=HI, stream=stream)
    return made, lambda reply: getattr(getattr(reply, "delta", 0), "text", "") if stream else reply.content[0].text


def through_langchain(chat, is_async, stream):
    return getattr(chat, "a" * is_async + ("stream" if stream else "invoke"))("hi"), lambda message: str(message.text)


def langchain_openai(url, *how):
    from langchain_openai import ChatOpenAI

    return through_langchain(ChatOpenAI(model="gpt-4o-mini", base_url=url, api_key=KEY, stream_usage=True), *how)


def langchain_anthropic(url, *how):
    from langchain_anthropic import ChatAnthropic

    return through_langchain(ChatAnthropic(model="claude-haiku-4-5", base_url=url, api_key=KEY), *how)


def pydantic_ai(url, is_async, stream):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(base_url=url, api_key=KEY)))

    async def pieces():
        async with agent.run_stream("hi") as reply:
            async for piece in reply.stream_text(delta=True):
                yield piece

    if stream:
        return pieces() if is_async else agent.run_stream_sync("hi").stream_text(delta=True), str
    return agent.run("hi") if is_async else agent.run_sync("hi"), lambda reply: reply.output


def litellm_sdk(url, is_async, stream):
    import litellm

    more = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    create = litellm.acompletion if is_async else litellm.completion
    return create("openai/gpt-4o-mini", HI, api_base=url, api_key=KEY, **more), chunk_text if stream else said


def ollama_sdk(url, is_async, stream):
    import ollama

    client = (ollama.AsyncClient if is_async else ollama.Client)(url, headers={"Authorization": f"Bearer {KEY}"})
    return client.chat("mistral", HI, stream=stream), lambda reply: reply.message.content


def google_genai(url, is_async, stream):
    from google import genai

    client = google_genai.client = genai.Client(api_key=KEY, http_options={"base_url": url})  # it closes when freed
    create = getattr((client.aio if is_async else client).models, "generate_content" + "_stream" * stream)
    return create(model="gemini-2.5-flash", contents="hi"), lambda reply: reply.text


CLIENTS = [openai_chat, openai_responses, anthropic_sdk, langchain_openai, langchain_anthropic, pydantic_ai]
CLIENTS += [litellm_sdk, ollama_sdk, google_genai]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("is_async", [False, True], ids=["plain", "async"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_call_is_recorded_priced_and_reused(server, tmp_path, client, is_async, stream):
    got = []

    def plain():
        reply, text = client(server.url, False, stream)
        got.append("".join(map(text, reply)) if stream else text(reply))
        assert len(got) == 2, "a typo on the last line"

    async def awaiting():
        reply, text = client(server.url, True, stream)
        reply = await reply if inspect.isawaitable(reply) else reply
        got.append("".join([text(piece) async for piece in reply]) if stream else text(reply))
        assert len(got) == 2, "a typo on the last line"

    flow = Process("p").add_step("ask", awaiting if is_async else plain).on_event("start", "ask")
    run = flow.run(timeline=Timeline(f"sqlite:///{tmp_path}/t"))
    assert "typo" in run.error.reason, run.error.traceback
    again = run.rerun().wait().raise_for_status()
    assert (got, server.count) == (["answer 1"] * 2, 1)
    rows = run.thread.timeline.sql(
        "SELECT status, reused, input_tokens, output_tokens, cost > 0 FROM model_calls ORDER BY 2"
    )
    priced = client is not ollama_sdk
    assert rows.iloc[:, :4].values.tolist() == [["done", False, 1000, 500], ["done", True, 1000, 500]]
    assert (run.usage.cost > 0 if priced else run.usage.cost is None, again.usage.cost) == (True, 0)
    assert (again.usage.saved, "1 reused" in repr(again)) == (run.usage.cost, True)
    if stream:
        assert run.thread.timeline.sql("SELECT stream FROM activations").stream.tolist() == ["answer 1"] * 2
    assert KEY.encode() not in (tmp_path / "t").read_bytes() + run.thread.export_jsonl(tmp_path / "e").read_bytes()


def only(function, **options):
    return Process("p").add_step("only", function, **options).on_event("start", "only")


def test_chunks_arrive_live_and_a_count_that_was_not_sent_is_null(server):
    seen = threading.Event()
    server.between = lambda at: at == 1 and not seen.wait(30)

    def read():
        return [seen.set() or chunk_text(chunk) for chunk in asker(server.url)("hi", stream=True)]

    run = only(read).run()
    assert run.result == ["answer ", "1", ""]
    assert run.thread.timeline.sql("SELECT input_tokens, cost FROM model_calls").isna().values.all()
    assert (run.usage.cost, "stream_options" in server.requests[0]) == (None, False)


def test_the_view_has_the_request_the_response_and_your_own_price(server, model):
    run = only(lambda: model("x" * 3000)).run(timeline=Timeline(prices={"gpt-4o-mini": (2, 10)}))
    [row] = run.thread.timeline.sql("FROM model_calls").to_dict("records")
    assert (row["provider"], row["model"], row["cost"], row["step"]) == ("openai", "gpt-4o-mini", 0.007, "only")
    assert (json.loads(row["request"]), row["entry_id"]) == (server.requests[0], run.history().id.iloc[1])
    assert json.loads(row["response"])["choices"][0]["message"]["content"] == "answer 1"
    run.thread.prune(1)
    assert json.loads(run.thread.timeline.sql("SELECT request FROM model_calls").request[0]) == server.requests[0]


def test_a_key_in_a_url_or_quoted_by_an_error_is_not_stored(server, tmp_path):
    server.say = lambda *_: 401
    url = server.url.replace("//", "//ada:secret-password@") + f"/v1/chat/completions?key={KEY}"

    def refused():
        httpx.post(url, json={"model": "m", "messages": HI})
        with pytest.raises(openai.AuthenticationError):
            asker(server.url)("hi")

    run = only(refused).run()
    text = run.thread.export_jsonl(tmp_path / "e").read_text()
    assert (run.usage.calls, KEY in text, "secret-password" in text) == (2, False, False)


def test_other_traffic_and_calls_outside_a_step_are_untouched(server, model):
    run = only(lambda: httpx.post(f"{server.url}/v1/messages/send", json={"model": "m"}).status_code).run()
    off = only(lambda: model("hi")).run(record_calls=False)
    assert (run.result, run.usage.calls, off.result, off.usage.calls) == (200, 0, "answer 2", 0)
    with httpx.stream("POST", f"{server.url}/v1/chat/completions", json={"model": "m", "messages": HI}) as response:
        assert "iter_bytes" not in vars(response)


def test_a_client_that_is_first_imported_inside_a_step_is_seen(server):
    source = """
        def ask():
            assert "httpx2" not in sys.modules
            import openai
            openai.OpenAI(base_url=args[0], api_key="k").chat.completions.create(model="m", messages=[])
        print(Process("p").add_step("ask", ask).on_event("start", "ask").run().raise_for_status().usage.calls)
    """
    assert output(python(source, server.url)) == "1\n"


def test_calls_from_the_steps_own_threads_count(server, model):
    async def work():
        return await asyncio.to_thread(model, "hi")

    assert only(work).run().usage.calls == 1

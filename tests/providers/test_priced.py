"""What calls cost. Where the host matters, a mock transport answers for it, and nothing is sent."""

import socket

import httpx
import openai
import pytest

from procnb import FlowWarning, Timeline, Usage
from procnb.runtime.calls.models.memories import frozen_request
from procnb.runtime.calls.usage import with_call
from tests.providers import replies
from tests.providers.clients import HI, KEY, SONNET, openai_at
from tests.providers.conftest import only, records, sse, whole
from tests.providers.replies import CHAT_COUNTS, chat, chunk, gemini, message, response

OPENAI, ROUTER = "https://api.openai.com/v1/", "https://openrouter.ai/api/v1/chat/completions"
CLAUDE, GEMINI = "https://api.anthropic.com/v1/messages", "https://generativelanguage.googleapis.com/v1beta/"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/{}/invoke"
SEARCH, OPEN = ({"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page"))
GROUNDED = {"groundingMetadata": {"webSearchQueries": ["a", "b"]}}
THOUGHT = CHAT_COUNTS | {"total_tokens": 2000, "completion_tokens_details": {"reasoning_tokens": 500}}
ROUNDS = [{"type": "compaction", "input_tokens": 180_000, "output_tokens": 3000}, {"type": "message"} | replies.COUNTS]
ADVISED = [{"type": "advisor_message", "model": "claude-opus-4-6"} | replies.COUNTS, ROUNDS[1]]
FALLEN = [{"type": "message", "model": "claude-opus-4-6"} | replies.COUNTS, ROUNDS[1] | {"type": "fallback_message"}]
BYOK = {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}
GROQ = sse(chunk("stop", "llama-3.3-70b-versatile") | {"x_groq": {"usage": CHAT_COUNTS}}, "[DONE]")

# The address, the reply, the tokens in and out, and the cost.
CASES = {
    "stated": (ROUTER, chat(usage=CHAT_COUNTS | {"cost": 0.5}), 1000, 500, 0.5),
    "stated_as_free": (ROUTER, chat(usage=CHAT_COUNTS | {"cost": 0}), 1000, 500, 0),
    "own_key": (ROUTER, chat(usage=CHAT_COUNTS | BYOK), 1000, 500, 0.21),
    "flex": (OPENAI + "chat/completions", chat(service_tier="flex"), 1000, 500, 0.003125),
    "priority": (OPENAI + "responses", response(service_tier="priority"), 1000, 500, 0.0125),
    "unlisted_tier": (OPENAI + "chat/completions", chat(service_tier="scale"), 1000, 500, None),
    "no_tier": (OPENAI + "chat/completions", chat(service_tier="default"), 1000, 500, 0.00625),
    "unlisted_speed": (CLAUDE, message(speed="fast"), 1000, 500, None),
    "search": (OPENAI + "responses", response(SEARCH, OPEN, SEARCH), 1000, 500, 0.00625 + 0.02),
    "standard": (CLAUDE, message("claude-opus-4-8"), 1000, 500, 0.0175),
    "fast": (CLAUDE, message("claude-opus-4-8", speed="fast"), 1000, 500, 0.035),
    "compaction": (CLAUDE, message(iterations=ROUNDS), 181_000, 3500, 0.543 + 0.0525),
    "advisor": (CLAUDE, message(iterations=ADVISED), 2000, 1000, 0.0105 + 0.0175),
    "fallback": (CLAUDE, message(iterations=FALLEN), 2000, 1000, 0.0105 + 0.0175),
    "xai": ("https://api.x.ai/v1/chat/completions", chat(usage=THOUGHT, model="grok-3-mini"), 1000, 1000, 0.0008),
    "gemini_as_openai": (
        GEMINI + "openai/chat/completions",
        chat(usage=CHAT_COUNTS | {"total_tokens": 2000}, model="gemini-2.5-flash"),
        1000,
        1000,
        0.0028,
    ),
    "grounded_prompt": (GEMINI + "models/m:generateContent", gemini(**GROUNDED), 1000, 500, 0.00155 + 0.035),
    "grounded_queries": (
        GEMINI + "models/m:generateContent",
        gemini(model="gemini-3-flash-preview", **GROUNDED),
        1000,
        500,
        0.002 + 0.028,
    ),
    "groq_stream": ("https://api.groq.com/openai/v1/chat/completions", GROQ, 1000, 500, 0.000985),
    "global_profile": (BEDROCK.format(SONNET), message(), 1000, 500, 0.0105),
    "regional_profile": (BEDROCK.format(SONNET.replace("global", "us")), message(), 1000, 500, 0.01155),
    "ollama_port": ("http://localhost:11434/v1/chat/completions", chat(model="deepseek-r1"), 1000, 500, None),
    "ollama_elsewhere": ("http://gpu/v1/chat/completions", chat(system_fingerprint="fp_ollama"), 1000, 500, None),
    "gateway": ("http://gateway/v1/chat/completions", chat(), 1000, 500, 0.00625),
    "no_counts": (OPENAI + "chat/completions", chat(usage=None), None, None, None),
    "refused": (OPENAI + "chat/completions", whole({"error": {}}, 429), 0, 0, 0),
    "gateway_timeout": (OPENAI + "chat/completions", whole({"error": {}}, 504), None, None, None),
}


@pytest.mark.parametrize("name", CASES)
def test_the_price(name):
    url, says, read, wrote, cost = CASES[name]
    says = whole(says) if type(says) is dict else says
    got = httpx.Response(says.status, headers={"content-type": says.content_type}, content=b"".join(says.pieces))
    body = {"messages": HI, "input": "hi"} | ({"anthropic_version": "v"} if "bedrock" in url else {"model": "m"})
    with httpx.Client(transport=httpx.MockTransport(lambda _: got), trust_env=False) as client:
        used = only(lambda: client.post(url, json=body).status_code).run().raise_for_status().usage
    assert (used.calls, used.input_tokens, used.output_tokens, used.cost) == (
        1,
        read,
        wrote,
        cost and pytest.approx(cost),
    )


def ask(url, model="gpt-5", text="hi", **more):
    return openai_at(url).chat.completions.create(model=model, messages=[{"role": "user", "content": text}], **more)


def test_totals_say_at_least_and_how_many_are_unknown(provider):
    provider.says = lambda _: chat(usage=CHAT_COUNTS if len(provider.got) < 3 else None)
    used = only(lambda: [ask(provider.url).id for _ in range(3)]).run().usage
    assert (used.cost, used.at_least, used.unknown) == (None, 0.0125, 1)
    assert str(used) == "3 model calls, at least $0.013, 1 of unknown cost"


def test_a_call_that_ends_late_is_no_longer_unknown():
    cut = with_call(Usage(), {"status": "cut"})
    late = with_call(cut, {"status": "done", "late": True, "input_tokens": 3, "output_tokens": 4, "cost": 0.5})
    assert (str(cut), late) == ("1 model call, cost unknown", Usage(1, 0, 3, 4, 0.5, 0.0, 0, 0.5))


def test_a_timeout_may_have_been_billed_and_a_refused_connection_was_not():
    def usage_at(listener):
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", api_key=KEY, max_retries=0)
        return only(lambda: client.chat.completions.create(model="gpt-5", messages=HI, timeout=0.1)).run().usage

    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        assert str(usage_at(listener)) == "1 model call, $0.00"
        listener.listen()
        assert str(usage_at(listener)) == "1 model call, cost unknown"


@pytest.mark.parametrize("how", ["read", "closed", "dropped"])
def test_max_cost_holds_for_streams_with_no_counts(provider, how):
    is_left, kept = how != "read", []
    provider.says = sse(chunk(content="word " * 6000), *[] if is_left else [chunk("stop"), "[DONE]"])

    def work():
        for _ in range(20):
            kept.append(stream := ask(provider.url, stream=True))
            next(stream) if is_left else list(stream)
            if how == "closed":
                stream.close()

    run = only(work).run(max_cost=0.25)  # each is about 10,000 tokens, at $10 for a million
    assert (run.error.type, len(provider.got), run.usage.cost) == ("BudgetSpent", 3, None)
    assert records(run)[0]["estimate"] == pytest.approx(0.1, rel=0.01)


def test_an_image_is_not_estimated_by_its_length(provider):
    provider.says = chat(usage=None)
    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 600_000}}]
    assert records(only(lambda: ask(provider.url, text=image).id).run())[0]["estimate"] < 0.005


@pytest.mark.parametrize("usage", [CHAT_COUNTS, None])
def test_a_model_with_no_price_stops_a_budget_until_it_has_one(provider, usage):
    provider.says = chat(model="house-7b", usage=usage)
    flow = only(lambda: [ask(provider.url, "house-7b").id for _ in range(2)])
    run = flow.run(max_cost=1)
    assert (len(provider.got), "Timeline(prices={'house-7b'" in run.error.reason) == (1, True)
    assert flow.run(max_cost=1, timeline=Timeline(prices={"house-7b": (0, 0)})).status == "completed"


def test_a_request_that_cannot_be_read_stops_a_budget(provider):
    def work():
        openai_at(provider.url).batches.create(input_file_id="f", endpoint="/v1/responses", completion_window="24h")
        ask(provider.url)

    with pytest.warns(FlowWarning):
        run = only(work).run(max_cost=1)
    assert (len(provider.got), "/v1/batches" in run.error.reason) == (1, True)


def test_requests_share_an_image_that_they_repeat():
    first, second = (frozen_request({"images": ["A" * size]})["images"][0] for size in [10**5] * 2)
    assert first is second

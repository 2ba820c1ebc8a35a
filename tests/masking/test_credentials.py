import base64
import copy
import json

import pytest

from procnb.masking import Credentials, masked, note_refused

ONE, TWO = "Zq7xFirst0Token0Value0", "Zq7xSecond0Token0Value"
URL = "http://localhost/v1/responses"


def mcp(**fields):
    return {"tools": [{"type": "mcp", "server_label": "shop", "server_url": "https://shop.test/mcp"} | fields]}


def azure(**parameters):
    return {"data_sources": [{"type": "azure_search", "parameters": {"index_name": "books"} | parameters}]}


SURE = [
    lambda key: mcp(authorization=key),
    lambda key: mcp(headers={"Authorization": f"Bearer {key}"}),
    lambda key: mcp(headers={"X-API-Key": key}),
    lambda key: mcp(server_url=f"https://shop.test/mcp?tavilyApiKey={key}"),
    lambda key: mcp(server_url=f"https://me:{key}@shop.test/mcp"),
    lambda key: {"input": [{"role": "user"}, {"type": "tool_search_output"} | mcp(authorization=key)]},
    lambda key: {"mcp_servers": [{"type": "url", "url": "https://shop.test", "authorization_token": key}]},
    lambda key: azure(authentication={"type": "api_key", "key": key}),
    lambda key: azure(authentication={"connection_string": f"mongodb://me:{key}@db"}),
    lambda key: azure(embedding_dependency={"authentication": {"access_token": key}}),
    lambda key: {"tools": [{"mcpServers": [{"streamableHttpTransport": {"headers": {"x-goog-api-key": key}}}]}]},
    lambda key: {"tools": [{"environment": {"network_policy": {"domain_secrets": [{"name": "A", "value": key}]}}}]},
    lambda key: {"api_key": key},
]
UNSURE = [
    lambda key: mcp(headers={"X-Tenant": key}),
    lambda key: mcp(server_url=f"https://shop.test/mcp?project={key}"),
    lambda key: mcp(server_url=f"https://shop.test/s/{key}/mcp"),
]


@pytest.mark.parametrize("make", SURE + UNSURE)
def test_a_body_loses_its_credential_and_only_a_sure_one_leaves_the_match(make):
    body = make(ONE) | {"messages": [{"role": "user", "content": "Hello"}]}
    before = copy.deepcopy(body)
    first = Credentials(URL, [], body, json.dumps(body).encode())
    assert ("Zq7x" in json.dumps(first.request), body, first.request["messages"] is body["messages"]) == (
        False,
        before,
        True,
    )
    assert (first.request == Credentials(URL, [], body | make(TWO)).request) == (make in SURE)
    assert "Zq7x" not in masked(f"{ONE} and {TWO} were refused") + json.dumps(first.reply([{"response": body}]))


def test_the_users_own_fields_stay():
    schema = {"properties": {"api_key": {"type": "string"}}, "default": {"password": "Abc12345678"}}
    tools = [
        {"type": "function", "parameters": schema},
        {"input_schema": schema},
        {"type": "file_search", "filters": {"key": "region", "value": "north"}},
        *mcp(server_url="https://shop.test/knowledge-base-search-v2/mcp")["tools"],
    ]
    body = {"tools": tools, "messages": [{"content": "Hello", "password": "Abc12345678"}]}
    assert Credentials(URL, [("Idempotency-Key", "Abc12345678")], body).request is body


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        (URL, [("Authorization", f"Bearer {ONE}")]),
        (URL, [("Authorization", "Basic " + base64.b64encode(f"me:{ONE}".encode()).decode())]),
        (URL, [("Authorization", f"AWS4-HMAC-SHA256 Credential={ONE}/20260101/aws4_request, Signature=abc")]),
        (URL, [("Ocp-Apim-Subscription-Key", ONE)]),
        (URL, [("Cookie", f"theme=dark; session={ONE}")]),
        (f"{URL}?alt=sse&code={ONE}", []),
        (f"http://me:{ONE}@localhost", []),
    ],
    ids=["bearer", "basic", "aws", "azure", "cookie", "option", "password"],
)
def test_a_headers_or_a_urls_credential_is_known_from_then_on(url, headers):
    assert masked(ONE) == ONE
    credentials = Credentials(url, headers, {"messages": [f"My key is {ONE}"]})
    pieces = [{"delta": ONE[:9]}, {"delta": ONE[9:]}]
    later = Credentials(URL, [], {"messages": [f"The tool failed: {ONE}"]})
    assert "Zq7x" not in str([masked(ONE), credentials.request, credentials.reply(pieces), later.request])


def test_of_a_refused_request_that_is_no_model_call_only_what_is_named_a_credential_is_one():
    note_refused(f"http://localhost/orders?id={TWO}&key=created_at&app_key={ONE}", [("X-Request-Id", TWO)])
    assert masked(f"{ONE} {TWO} created_at") == f"[masked app_key] {TWO} created_at"


def test_a_dummy_key_that_is_a_word_changes_no_prompt_and_no_answer():
    body, reply = {"messages": ["Say anything"]}, [{"delta": "anything"}]
    credentials = Credentials(URL, [("authorization", "Bearer anything")], body)
    assert (credentials.request is body, credentials.reply(reply) is reply) == (True, True)
    assert credentials.reply({"error": "Refused anything"}, failed=True) == {"error": "Refused [masked authorization]"}


def test_a_short_credential_is_taken_from_the_echo_too():
    credentials = Credentials(URL, [], mcp(authorization="abc"))
    assert credentials.reply(mcp(authorization="abc")) == mcp(authorization="[masked authorization]")
    assert credentials.reply(mcp(authorization="<redacted>")) == mcp(authorization="<redacted>")


@pytest.mark.parametrize("reply", [{"text": f"It is {ONE}."}, [{"text": f"It is {ONE[:9]}"}, {"text": f"{ONE[9:]}."}]])
def test_prompts_that_quote_different_keys_differ_and_a_reused_reply_gets_its_key_back(reply):
    one, two = (Credentials(URL, [("x-api-key", key)], {"messages": [f"Repeat {key}"]}) for key in (ONE, TWO))
    stored = one.reply(reply)
    assert (one.request != two.request, "Zq7x" in str([one.request, stored])) == (True, False)
    assert f"It is {ONE}." in str(one.restored(stored))
    assert two.restored(stored) == stored

"""A model call that is written by hand with requests is a call like any other."""

import gzip
import json
import socket
import threading

import pytest
import requests

from procnb.testing import replay
from tests.providers.clients import HI, KEY
from tests.providers.conftest import Says, only, records, sse, twice, whole
from tests.providers.replies import CHAT_COUNTS, chat, chunk

EVENTS = [chunk(content="one "), chunk(content="two"), chunk("stop") | {"usage": CHAT_COUNTS}, "[DONE]"]


def post(url, streams=False, **options):
    body = {"model": "gpt-5", "messages": HI} | ({"stream": True} if streams else {})
    return requests.post(f"{url}/v1/chat/completions", json=body, headers={"Authorization": f"Bearer {KEY}"}, **options)


def text_of(lines):
    events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    return "".join(one["choices"][0]["delta"].get("content") or "" for one in events)


READERS = {
    "lines": lambda response: response.iter_lines(),
    "bytes": lambda response: response.iter_lines(1),
    "chunks": lambda response: response.iter_lines(None),
    "content": lambda response: response.content.splitlines(),
    "raw": lambda response: response.raw.read().splitlines(),
    "raw lines": lambda response: response.raw,
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_whole_reply_is_priced_and_reused(provider, stream, zipped):
    packed = Says([gzip.compress(json.dumps(chat()).encode())], "application/json", 200, [("Content-Encoding", "gzip")])
    provider.says = packed if zipped else chat()

    def work():
        with post(provider.url, stream=stream) as response:
            return response.status_code, response.reason, response.json()

    run, again = twice(work)
    assert run.result == again.result == (200, "OK", chat())
    assert (len(provider.got), run.usage.cost, again.usage.reused) == (1, pytest.approx(0.00625), 1)


@pytest.mark.parametrize("reader", READERS)
def test_a_stream_is_priced_and_reused_however_it_is_read(provider, reader):
    provider.says = sse(*EVENTS)
    run, again = twice(lambda: text_of(READERS[reader](post(provider.url, True, stream=True))))
    assert (run.result, again.result, run.calls[0].reply, len(provider.got)) == ("one two", "one two", "one two", 1)
    assert run.usage.cost == pytest.approx(0.00625)


def test_a_stream_arrives_live_and_is_cut_when_it_is_closed(provider):
    heard, waited = threading.Event(), []
    provider.says = sse(EVENTS[0], lambda: waited.append(heard.wait(30)), *EVENTS[1:])

    def work():
        with post(provider.url, True, stream=True) as response:
            return text_of([next(response.iter_lines())]), waited[:]

    run = only(work).run()
    heard.set()
    assert (run.result, records(run)[0]["status"], run.usage.unknown) == (("one ", []), "cut", 1)


def test_a_fork_edits_the_reply_and_the_request(provider):
    provider.says = chat()
    run = only(lambda: post(provider.url).json()["choices"][0]["message"]["content"]).run()
    assert (run.fork(at=run.calls[0], reply="No.").wait().result, len(provider.got)) == ("No.", 1)
    run.fork(at=run.calls[0], request={"temperature": 0}).wait().raise_for_status()
    assert (provider.got[1].body["temperature"], provider.got[1].headers["authorization"]) == (0, f"Bearer {KEY}")


def hang_up():
    raise ConnectionError


@pytest.mark.parametrize(
    ("says", "streams", "error", "usage"),
    [
        (whole({"error": {}}, 429), False, "HTTPError", "1 model call, $0.00"),
        (Says([b'{"id"', hang_up], "application/json"), False, "ChunkedEncodingError", "1 model call, cost unknown"),
        (sse(*EVENTS[:2], hang_up), True, "ChunkedEncodingError", "1 model call, cost unknown"),
    ],
)
def test_a_failure_raises_the_usual_error_and_replays(provider, says, streams, error, usage):
    def work():
        try:
            response = post(provider.url, streams, stream=streams)
            response.raise_for_status()
            list(response.iter_lines())
        except requests.RequestException as raised:
            return type(raised).__name__

    provider.says = says
    run = (flow := only(work)).run()
    assert (run.result, str(run.usage), replay(flow, run).result, len(provider.got)) == (error, usage, error, 1)


def test_a_timeout_may_have_been_billed_and_a_refused_connection_was_not():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        flow = only(lambda: post(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=(30, 0.1)).ok)
        refused = flow.run()
        listener.listen()
        assert (str(refused.usage), str(flow.run().usage)) == ("1 model call, $0.00", "1 model call, cost unknown")
        assert replay(flow, refused).error.type == "ConnectionError"


def test_a_post_to_a_service_of_ones_own_is_sent_each_time(provider):
    provider.says = {"ok": True}
    run, again = twice(lambda: requests.post(f"{provider.url}/surveys/7/responses", json={"model": "Civic"}).json())
    assert (again.result, run.usage.calls, len(provider.got)) == ({"ok": True}, 0, 2)

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from procnb import Process

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing litellm would fetch its prices
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


class Got(NamedTuple):
    path: str
    headers: dict
    content: bytes

    @property
    def body(self):
        return json.loads(self.content)


class Says(NamedTuple):
    """A piece that is callable is called, and not sent."""

    pieces: list
    content_type: str = "text/event-stream"
    status: int = 200
    headers: tuple = ()


def sse(*events):
    def named(event):
        name = type(event) is dict and (event.get("type") or event.get("event_type"))
        return f"event: {name}\n" * bool(name) + f"data: {event if type(event) is str else json.dumps(event)}\n\n"

    return Says([one if callable(one) else named(one).encode() for one in events])


def whole(body, status=200, **headers):
    return Says([json.dumps(body).encode()], "application/json", status, tuple(headers.items()))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.got.append(got := Got(self.path, {k.lower(): v for k, v in self.headers.items()}, content))
        says = self.server.says(got) if callable(self.server.says) else self.server.says
        says = says if type(says) is Says else whole(says)
        self.send_response(says.status)
        for name, value in (("Content-Type", says.content_type), ("Transfer-Encoding", "chunked"), *says.headers):
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        for piece in says.pieces:
            piece() if callable(piece) else self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    """On loopback. `says` is a body, a `Says`, or a function from the request to either."""

    block_on_close = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.got, self.says, self.url = [], {}, f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):
        """A client may hang up, and a test may do so for the server."""


@pytest.fixture
def provider():
    with Provider() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


def only(function, **options):
    return Process("p").add_step("only", function, **options).on_event("start", "only")


def records(run):
    """Those of its thread's model calls, in full."""
    from procnb.timeline import access

    run.thread.timeline.flush()
    reader = access.reader_of(run.thread)
    return [one for one in reader.records(reader.store.calls(run.thread.name)) if one["kind"] == "model"]


def twice(function, **options):
    """A run, and one that may reuse it."""
    flow = only(function)
    run = flow.run(**options).raise_for_status()
    return run, flow.run(timeline=run.thread.timeline, reuse=True).raise_for_status()

"""A loopback model that works through a script of tool calls, and counts its requests."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def support(order, parallel):
    """Five replies: four with tool calls, and the answer."""
    first = [("search", {"query": order}), *[("search", {"query": "policy"})] * parallel]
    email = [("send_email", {"to": f"{order}@example.org"}), *[("search", {"query": "address"})] * parallel]
    return [first, [("search", {"query": "stock"})], email, [("search", {"query": "receipt"})]]


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(request)
            number = len(server.requests)
        messages = request["messages"]
        start, (order, both) = [
            (at, found[-1])
            for at, one in enumerate(messages)
            if one["role"] == "user" and (found := re.findall(r"Refund (\w+)( in parallel)?", text_of(one)))
        ][-1]
        turn = sum(one["role"] == "assistant" for one in messages[start:])
        if status := server.trouble(order, turn):
            return self.send(status, "application/json", json.dumps({"error": {"message": "Refused"}}))
        script = server.scripts.get(order) or support(order, bool(both))
        said = script[turn] if turn < len(script) else f"Done with {order}"
        if isinstance(said, str) and any(one["function"]["name"] == "final_answer" for one in request.get("tools", ())):
            said = [("final_answer", {"answer": said})]
        self.reply(request, said, number)

    def reply(self, request, said, number):
        message = {"role": "assistant", "content": said}
        if not isinstance(said, str):
            calls = [
                {"index": at, "id": f"call-{number}-{at}", "type": "function"}
                | {"function": {"name": name, "arguments": json.dumps(arguments)}}
                for at, (name, arguments) in enumerate(said)
            ]
            message |= {"content": None, "tool_calls": calls}
        head = {"id": f"reply-{number}", "created": 1, "model": request["model"], "object": "chat.completion"}
        end = {"index": 0, "finish_reason": "stop" if isinstance(said, str) else "tool_calls"}
        usage = {"usage": {"prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500}}
        if not request.get("stream"):
            return self.send(
                200, "application/json", json.dumps(head | usage | {"choices": [end | {"message": message}]})
            )
        head["object"] = "chat.completion.chunk"
        events = [
            {"choices": [{"index": 0, "delta": message}]},
            {"choices": [end | {"delta": {}}]},
            usage | {"choices": []},
        ]
        lines = [*(json.dumps(head | event) for event in events), "[DONE]"]
        self.send(200, "text/event-stream", "".join(f"data: {line}\n\n" for line in lines))

    def send(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`scripts` gives an order its own replies. `trouble(order, turn)` may give a status, or block."""

    request_queue_size = 64
    block_on_close = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.lock, self.url = [], threading.Lock(), f"http://127.0.0.1:{self.server_port}/v1"
        self.scripts, self.trouble = {}, lambda order, turn: None

    def handle_error(self, *_):
        """A client may hang up."""


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Desk:
    """The model, and the file in which tools note what they did, from whichever process."""

    def __init__(self, server, folder):
        self.server, self.url, self.log = server, server.url, folder / "deeds"
        self.log.touch()
        self._before = 0, 0

    @property
    def deeds(self):
        return self.log.read_text().splitlines()

    @property
    def emails(self):
        return [deed.removeprefix("email ") for deed in self.deeds if deed.startswith("email ")]

    def since(self):
        """How many requests there were since it was last asked, and which deeds."""
        (requests, deeds), self._before = self._before, (len(self.server.requests), len(self.deeds))
        return len(self.server.requests) - requests, sorted(self.deeds[deeds:])

    def told(self, at=-1):
        """All that a request said to the model."""
        return "\n".join(map(text_of, self.server.requests[at]["messages"]))

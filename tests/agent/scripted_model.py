"""A chat-completions server on loopback that streams replies from a script."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def _deltas(turn, text, calls):
    yield {"role": "assistant"}
    for word in text:
        yield {"content": word}
    for index, (name, arguments) in enumerate(calls):
        head = {"index": index, "id": f"call-{turn}-{index}", "type": "function"}
        yield {"tool_calls": [head | {"function": {"name": name, "arguments": ""}}]}
        whole = json.dumps(arguments)
        for piece in (whole[:5], whole[5:]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request["messages"])
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        text, calls = self.server.script[turn]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        choices = [{"delta": delta, "finish_reason": None} for delta in _deltas(turn, text, calls)]
        for choice in [*choices, {"delta": {}, "finish_reason": "tool_calls" if calls else "stop"}]:
            chunk = {"id": "reply", "object": "chat.completion.chunk", "created": 0, "model": request["model"]}
            self.wfile.write(f"data: {json.dumps(chunk | {'choices': [choice | {'index': 0}]})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


@contextmanager
def scripted_model():
    """Set `script` to a (tokens, tool calls) pair for each turn. `requests` holds the messages of each call."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script, server.requests = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

"""A loopback server that speaks each provider's format, and counts its requests. The real SDKs parse what it sends."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def sse(events, named=False):
    return [
        (f"event: {e['type']}\n" if named else "") + f"data: {e if e == '[DONE]' else json.dumps(e)}\n\n"
        for e in events
    ]


def chat(request, words, calls, id="c"):
    head = {"id": id, "created": 1, "model": request["model"]}
    usage = {"usage": {"prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500}}
    tools = [
        {"id": own[0] if own else f"call-{i}", "type": "function", "function": {"name": n, "arguments": json.dumps(a)}}
        for i, (n, a, *own) in enumerate(calls)
    ]
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    if not request.get("stream"):
        message = {"role": "assistant", "content": "".join(words) or None} | ({"tool_calls": tools} if tools else {})
        return head | usage | {"object": "chat.completion", "choices": [end | {"message": message}]}
    head["object"] = "chat.completion.chunk"
    deltas = [{"content": word} for word in words] + [
        {"tool_calls": [{"index": i} | one]} for i, one in enumerate(tools)
    ]
    events = [head | {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta}]} for delta in deltas]
    events.append(head | {"choices": [end | {"delta": {}}]})
    counted = [head | usage | {"choices": []}] if request.get("stream_options", {}).get("include_usage") else []
    return sse([*events, *counted, "[DONE]"])


def responses(request, words, calls, id="r"):
    """Its `calls` are whole items of the output."""
    text = {"type": "output_text", "text": "".join(words), "annotations": []}
    item = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}
    whole = {
        "id": id,
        "object": "response",
        "created_at": 1,
        "model": request["model"],
        "status": "completed",
        "error": None,
    }
    whole["output"] = [one for one in calls if type(one) is dict] or [item]
    whole["usage"] = {"input_tokens": 1000, "output_tokens": 500, "total_tokens": 1500}
    if not request.get("stream"):
        return whole
    deltas = [
        {"type": "response.output_text.delta", "delta": word, "item_id": "m", "output_index": 0, "content_index": 0}
        for word in words
    ]
    return sse([*deltas, {"type": "response.completed", "response": whole}], True)


def anthropic(request, words, calls):
    head = {"id": "m", "type": "message", "role": "assistant", "model": request["model"]}
    if not request.get("stream"):
        content, usage = [{"type": "text", "text": "".join(words)}], {"input_tokens": 1000, "output_tokens": 500}
        return head | {"content": content, "stop_reason": "end_turn", "usage": usage}
    events = [
        {
            "type": "message_start",
            "message": head | {"content": [], "usage": {"input_tokens": 1000, "output_tokens": 1}},
        },
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}} for word in words),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 500}},
        {"type": "message_stop"},
    ]
    return sse(events, True)


def ollama(request, words, calls):
    def line(text, **more):
        return {"model": request["model"], "message": {"role": "assistant", "content": text}, "done": False} | more

    last = {"done": True, "prompt_eval_count": 1000, "eval_count": 500}
    if not request.get("stream"):
        return line("".join(words), **last)
    return [json.dumps(one) + "\n" for one in (*map(line, words), line("", **last))]


def google(request, words, calls):
    def part(text, **more):
        return {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}} | more]}

    end = {"modelVersion": "gemini-2.5-flash", "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 500}}
    if not request.get("stream"):
        return part("".join(words), finishReason="STOP") | end
    return sse([*map(part, words[:-1]), part(words[-1], finishReason="STOP") | end])


FORMATS = {
    "completions": chat,
    "responses": responses,
    "messages": anthropic,
    "api/chat": ollama,
    "enerateContent": google,
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request |= {"stream": True} if "streamGenerate" in self.path else {}
        with server.lock:
            server.requests.append(request)
            number = len(server.requests)
        said = server.say(request, number)
        speak = next((speak for end, speak in FORMATS.items() if end in self.path), None)
        if type(said) is int or speak is None:
            return self.whole(
                said if speak else 200, {"error": {"message": f"Refused {self.headers['Authorization']}"}}
            )
        reply = speak(request, *said if type(said) is tuple else (said, []))
        if type(reply) is dict:
            return self.whole(200, reply)
        self.send_response(200)
        self.send_header("Content-Type", "application/x-ndjson" if speak is ollama else "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        self.close_connection = True
        for at, piece in enumerate(reply):
            if server.between(at):
                break
            self.wfile.write(piece.encode())

    def whole(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            "retry-after-ms": 1,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`say(request, number)` gives words, or a status, or a tuple of words, tool calls and perhaps the reply's id.

    `between(at)` may cut a stream.
    """

    request_queue_size = 256
    block_on_close = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.lock, self.url = [], threading.Lock(), f"http://127.0.0.1:{self.server_port}"
        self.say, self.between = lambda request, number: ["answer ", str(number)], lambda at: False

    @property
    def count(self):
        return len(self.requests)

    def handle_error(self, *_):
        """A client may hang up."""


@contextmanager
def counting_server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

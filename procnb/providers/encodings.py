"""How a reply's events are laid out in bytes: as JSON, server-sent events, lines of JSON or AWS event frames."""

from __future__ import annotations

import base64
import json
import struct
import zlib
from typing import Any

from procnb.providers.shapes import fields, text

STREAMS = ("sse", "ndjson", "aws")
CONTENT_TYPES = {
    "json": "application/json",
    "sse": "text/event-stream",
    "ndjson": "application/x-ndjson",
    "aws": "application/vnd.amazon.eventstream",
    "base64": "application/octet-stream",
}
_HEADER_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by type; the others give their own length

Event = tuple[str, Any]  # its name, if the server gives one, and its data


def encoding_of(content_type: str) -> str:
    marks = {"event-stream": "sse", "eventstream": "aws", "ndjson": "ndjson", "stream+json": "ndjson"}
    marks |= dict.fromkeys(("audio/", "image/", "octet-stream"), "base64")
    return next((encoding for mark, encoding in marks.items() if mark in content_type), "json")


class Decoder:
    """It takes bytes in pieces of any size, and gives each event once that is complete."""

    def __init__(self, encoding: str) -> None:
        self.encoding = encoding
        self._rest = bytearray()
        self._name, self._data, self._bare = "", list[str](), list[str]()

    def feed(self, chunk: bytes) -> list[Event]:
        self._rest += chunk
        if self.encoding == "json" and self._rest.startswith((b"data:", b"event:")):  # some servers mislabel a stream
            self.encoding, chunk = "sse", bytes(self._rest)
        if self.encoding == "aws":
            return self._frames()
        if self.encoding not in STREAMS or b"\n" not in chunk:
            return []
        *lines, self._rest = self._rest.split(b"\n")
        return [event for line in lines for event in self._line(line.rstrip(b"\r").decode(errors="replace"))]

    def close(self) -> list[Event]:
        if self.encoding == "base64":
            return [("", base64.b64encode(self._rest).decode())]
        if self.encoding == "json":
            return [("", _loaded(self._rest.decode(errors="replace")))]
        return [] if self.encoding == "aws" else self.feed(b"\n\n")

    def _line(self, line: str) -> list[Event]:
        field, _, value = line.partition(":")
        if self.encoding == "ndjson":
            return [("", _loaded(line))] if line else []
        if field == "event":
            self._name = value.strip()
        elif field == "data":
            self._data.append(value.removeprefix(" "))
        elif not line and self._data:
            event = self._name, _loaded("\n".join(self._data))
            self._name, self._data = "", []
            return [event]
        elif line.startswith("{") or (self._bare and line):  # Gemini sends an error as bare JSON, over many lines
            self._bare.append(line)
            if line.rstrip().endswith("}") and type(data := _loaded("".join(self._bare))) is dict:
                self._bare = []
                return [("", data)]
        return []

    def _frames(self) -> list[Event]:
        found = []
        while len(self._rest) >= 16 and len(self._rest) >= (size := int.from_bytes(self._rest[:4])) >= 16:
            frame, self._rest = bytes(self._rest[:size]), self._rest[size:]
            start = 12 + int.from_bytes(frame[4:8])
            found.append(_event_in(_frame_headers(frame[12:start]), _loaded(frame[start:-4].decode(errors="replace"))))
        return found


def _loaded(data: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return data


def _frame_headers(data: bytes) -> dict[str, str]:
    found = {}
    while len(data) > 1 and len(data) > (end := 1 + data[0]):
        name, size, data = data[1:end], _HEADER_SIZES.get(data[end]), data[end + 1 :]
        if size is None:
            size, data = int.from_bytes(data[:2]), data[2:]
        found[name.decode(errors="replace")], data = data[:size].decode(errors="replace"), data[size:]
    return found


def _event_in(headers: dict[str, str], payload: Any) -> Event:
    """Converse's events are kept as boto3 gives them, and Invoke's as the model's own JSON."""
    if headers.get(":message-type", "event") != "event":
        kind = headers.get(":exception-type") or headers.get(":error-code", "")
        return "exception", {"error": {"type": kind, "message": headers.get(":error-message", "")} | fields(payload)}
    if (name := headers.get(":event-type", "")) != "chunk":
        return name, {name: payload}
    try:
        return name, _loaded(base64.b64decode(text(payload, "bytes")).decode(errors="replace"))
    except ValueError:
        return name, payload


def as_sent(encoding: str, body: Any, names: list[str]) -> bytes:
    """The bytes of a recorded reply. A stream's `body` is the list of its events' data."""
    if encoding == "base64":
        return base64.b64decode(body)
    if encoding == "json":
        return _dumped(body).encode()
    events = list(zip(names or [""] * len(body), body, strict=True))
    if encoding == "aws":
        return b"".join(_frame(name, data) for name, data in events)
    if encoding == "ndjson":
        return "".join(f"{_dumped(data)}\n" for data in body).encode()
    lines = (
        f"event: {name}\n" * bool(name) + "data: " + _dumped(data).replace("\n", "\ndata: ") for name, data in events
    )
    return "".join(f"{line}\n\n" for line in lines).encode()


def _dumped(data: Any) -> str:
    return data if type(data) is str else json.dumps(data)


def _frame(name: str, data: Any) -> bytes:
    headers = {":message-type": "event", ":event-type": name}
    if name == "exception":
        headers, data = {":message-type": name, ":exception-type": text(data, "error", "type")}, data["error"]
    else:
        data = {"bytes": base64.b64encode(_dumped(data).encode()).decode()} if name == "chunk" else data[name]
    pairs = ((key.encode(), value.encode()) for key, value in (headers | {":content-type": "application/json"}).items())
    head = b"".join(bytes([len(key)]) + key + struct.pack(">BH", 7, len(value)) + value for key, value in pairs)
    payload = _dumped(data).encode()
    frame = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    frame += zlib.crc32(frame).to_bytes(4) + head + payload
    return frame + zlib.crc32(frame).to_bytes(4)

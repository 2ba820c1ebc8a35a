"""A reply as it arrives, and what one that was stored says."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from procnb.providers.encodings import STREAMS, Decoder, Event
from procnb.providers.shapes import Json, at, count, fields
from procnb.providers.wire_format import Format, Reading, Request

_METRICS = "amazon-bedrock-invocationMetrics"


def events_of(response: Any, encoding: str | None) -> list[Any]:
    """Gemini may stream a JSON list."""
    return response if type(response) is list else [] if encoding in STREAMS or response is None else [response]


def whole_of(format: Format, response: Any, encoding: str | None) -> Json:
    return format.joined(response) if type(response) is list else fields(response)


class Reply:
    def __init__(self, request: Request, encoding: str, headers: Mapping[str, str] | None = None) -> None:
        self.headers = headers or {}
        self.names: list[str] = []  # of the events, if the server names them
        self.is_over = False  # nothing more will come
        self.is_error = False
        self._request, self._format, self._decoder = request, request.format, Decoder(encoding)
        self._events: list[Any] = []
        self._missing = self._format.finishes_needed(request.body)

    @property
    def encoding(self) -> str:
        return self._decoder.encoding

    @property
    def is_whole(self) -> bool:
        """The model has said all that it will, though the counts may be still to come."""
        return self._missing <= 0

    @property
    def body(self) -> Any:
        """As it is stored. A stream's is the list of its events' data."""
        return self._events if self.encoding in STREAMS else at(self._events, 0)

    def feed(self, chunk: bytes) -> str:
        """Returns the text that the chunk adds to a streamed reply."""
        return self._add(self._decoder.feed(chunk))

    def close(self) -> str:
        """The server has sent all that it means to."""
        self.is_over = True
        added = self._add(self._decoder.close())
        if self.encoding not in STREAMS and (self.encoding == "base64" or type(self.body) in (dict, list)):
            self._missing = 0
        return added

    def whole(self) -> Json:
        return whole_of(self._format, self.body, self.encoding)

    def fits(self) -> bool:
        return self._format.fits(self.whole())

    def readings(self, whole: Json) -> list[Reading]:
        return self._format.readings(self._request, whole)

    def counted_by_bedrock(self) -> Reading:
        """Bedrock counts for every model that it serves, whatever that model's own format."""
        counts = {
            f"{side}_tokens": int(header)
            if (header := self.headers.get(f"x-amzn-bedrock-{side}-token-count", "")).isdecimal()
            else count(self._events, -1, _METRICS, f"{side}TokenCount")
            for side in ("input", "output")
        }
        return Reading({}, None, counts)

    def _add(self, events: list[Event]) -> str:
        for name, data in events:
            self._events.append(data)
            self.names.append(name)
            self.is_error |= name == "error" or any(map(self._format.is_error, events_of(data, "json")))
            self._missing -= self._format.may_finish(data)
            if self._format.is_last(data) or at(data, _METRICS):
                self.is_over, self._missing = True, 0
        return "".join(self._format.delta(data) for _, data in events) if self.encoding in STREAMS else ""

"""The hook on botocore's HTTP session, through which boto3 reaches Bedrock."""

from __future__ import annotations

import functools
import io
import sys
from collections.abc import Iterator
from typing import Any

from procnb.runtime.calls.models.model_call import Answer, ModelCall
from procnb.runtime.calls.models.seen import is_watched, model_call_from, passed_on
from procnb.runtime.calls.pipeline import in_flight, stored
from procnb.runtime.calls.waits import blocking


def hook(sessions: Any) -> None:
    original = sessions.URLLib3Session.send

    @functools.wraps(original)
    def send(session: Any, request: Any) -> Any:
        call = model_call_from(request) if is_watched(request.method) else None
        if call is None:
            return passed_on(request, original(session, request))
        library = sys.modules["botocore.awsrequest"]
        if isinstance(prepared := blocking(call.prepared()), Answer):
            raw = _BrokenOff(prepared) if prepared.rest else _raw(prepared.content)
            response = library.AWSResponse(request.url, prepared.status, prepared.headers, raw)
            if prepared.rest and not request.stream_output:
                blocking(prepared.rest())
            return response
        if prepared:
            request = library.AWSPreparedRequest("POST", *prepared, request.stream_output)
        with in_flight(call), call.watching():
            response = original(session, request)
            if call.begin(response.status_code, response.headers.items()):
                if call.is_stream and request.stream_output:
                    response.raw = _Tee(response.raw, call)
                    return response
                content = _read(response) if request.stream_output else response.content
                call.read(content)
        blocking(stored(call))
        return response

    sessions.URLLib3Session.send = send


def _raw(content: bytes) -> Any:
    return sys.modules["urllib3"].HTTPResponse(io.BytesIO(content), preload_content=False)


def _read(response: Any) -> bytes:
    """Invoke leaves the body for its caller to read. `StreamingBody` raises the errors that the caller expects."""
    content: bytes = sys.modules["botocore.response"].StreamingBody(response.raw, None).read()
    response.raw = _raw(content)
    return content


class _BrokenOff:
    """All that botocore uses of a response, for one that gives what it had got and then raises."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    def stream(self) -> Iterator[bytes]:
        yield self._answer.content
        self.read()

    def read(self, *_: object) -> None:
        assert self._answer.rest
        blocking(self._answer.rest())

    def close(self) -> None: ...


class _Tee:
    """All that botocore's `EventStream` uses of a response."""

    def __init__(self, raw: Any, call: ModelCall) -> None:
        self._raw, self._call = raw, call

    def stream(self) -> Iterator[bytes]:
        return self._call.relayed(self._raw.stream())

    def close(self) -> None:
        self._call.give_up()
        self._raw.close()

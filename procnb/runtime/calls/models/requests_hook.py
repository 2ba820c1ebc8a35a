"""The hook on the HTTP adapter of requests, through which hand-written calls and a few clients go."""

from __future__ import annotations

import functools
import io
import sys
from collections.abc import Callable, Iterator
from http.client import responses
from typing import Any

from procnb.runtime.calls.models.httpx_hook import chunks_of
from procnb.runtime.calls.models.model_call import Answer, ModelCall
from procnb.runtime.calls.models.seen import is_watched, model_call_from, passed_on
from procnb.runtime.calls.pipeline import in_flight, stored
from procnb.runtime.calls.waits import blocking


def hook(adapters: Any) -> None:
    original = adapters.HTTPAdapter.send

    @functools.wraps(original)
    def send(adapter: Any, request: Any, stream: bool = False, *args: Any, **options: Any) -> Any:
        call = model_call_from(request) if is_watched(request.method) else None
        if call is None:
            return passed_on(request, original(adapter, request, stream, *args, **options))
        if isinstance(prepared := blocking(call.prepared()), Answer):
            reason = responses.get(prepared.status)
            head = sys.modules["urllib3"].HTTPResponse(headers=prepared.headers, status=prepared.status, reason=reason)
            return adapter.build_response(request, _Body(head, chunks_of(prepared), head.close))
        if prepared:
            request = request.copy()
            request.url, request.body = prepared.url, prepared.content
            request.prepare_headers(prepared.headers)
        with in_flight(call), call.watching():
            try:
                response = original(adapter, request, stream, *args, **options)
            except OSError as error:
                _note_if_unsent(call, error)
                raise
            if call.begin(response.status_code, response.headers.items()):
                # Its reader may ask for a few bytes at a time, or for none, so only a stream is left to it.
                chunks = call.relayed(response.raw.stream(None, decode_content=True))
                if not (stream and call.is_stream):
                    chunks = _at_once(chunks)
                response.raw = _Body(response.raw, chunks, call.leave)
                return response
        blocking(stored(call))
        return response

    adapters.HTTPAdapter.send = send


def _note_if_unsent(call: ModelCall, error: OSError) -> None:
    """requests has one error for a connection that was refused and for one that was lost."""
    reason = getattr(error.args[0], "reason", None) if error.args else None
    if isinstance(reason, sys.modules["urllib3"].exceptions.NewConnectionError):
        call.was_not_sent()


def _at_once(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """It reads them all now. An error waits for the reader, where requests turns it into one of its own."""
    got: list[bytes] = []
    failure = None
    try:
        got.extend(chunks)
    except Exception as error:
        failure = error

    def again() -> Iterator[bytes]:
        yield from got
        if failure:
            raise failure

    return again()


class _Body(io.RawIOBase):
    """urllib3's response, with its decoded body taken from `chunks`. No read waits for more than the next chunk."""

    def __init__(self, raw: Any, chunks: Iterator[bytes], on_close: Callable[[], None]) -> None:
        self._raw, self._chunks, self._on_close, self._rest = raw, chunks, on_close, memoryview(b"")

    def __del__(self) -> None:
        """A file closes when it is collected, which would end the call on any thread, under any lock."""

    def __getattr__(self, name: str) -> Any:
        if name in ("data", "json", "read1", "read_chunked"):  # they would find the body gone
            raise AttributeError(f"In a step, a model's raw response has no {name}. Use response.iter_content().")
        return getattr(self._raw, name)

    def stream(self, amt: int | None = None, decode_content: object = None) -> Iterator[bytes]:
        return iter(lambda: self._next(amt), b"")

    def read(self, amt: int | None = None, *_: object, **__: object) -> bytes:
        return b"".join(self.stream()) if amt is None or amt < 0 else self._next(amt)

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._on_close()
        self._raw.close()

    def _next(self, size: int | None) -> bytes:
        rest = self._rest or memoryview(next(filter(None, self._chunks), b""))
        data = rest[:size]
        self._rest = rest[len(data) :]
        return bytes(data)

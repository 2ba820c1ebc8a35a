"""The hook on `send` of httpx and httpx2, through which most model clients go."""

from __future__ import annotations

import datetime as dt
import functools
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from procnb.runtime.calls.models.model_call import Answer, ModelCall, Sent
from procnb.runtime.calls.models.seen import is_watched, model_call, passed_on
from procnb.runtime.calls.pipeline import in_flight, stored
from procnb.runtime.calls.waits import awaiting, blocking

is_sending = ContextVar("procnb_sending", default=False)  # litellm's transport passes a request on to aiohttp
_hooked: set[type] = set()  # httpx2 can be told to stand in for httpx


def hook(library: Any) -> None:
    if library.Client not in _hooked:
        _hooked.add(library.Client)
        _hook_plain(library)
        _hook_async(library)


def _call_of(request: Any) -> ModelCall | None:
    if not is_watched(request.method):
        return None
    if call := model_call(str(request.url), request.headers.items(), getattr(request, "_content", None)):
        call.library = type(request).__module__.partition(".")[0]
    return call


def _response(library: Any, request: Any, answer: Answer, chunks: Any) -> Any:
    content = chunks(answer) if answer.rest else answer.content
    response = library.Response(answer.status, headers=answer.headers, content=content, request=request)
    response.elapsed = dt.timedelta(0)
    return response


def chunks_of(answer: Answer) -> Iterator[bytes]:
    yield answer.content
    if answer.rest:
        blocking(answer.rest())


async def chunks_async(answer: Answer) -> AsyncIterator[bytes]:
    yield answer.content
    if answer.rest:
        await awaiting(answer.rest())


def _request(library: Any, request: Any, edited: Sent | None) -> Any:
    if edited is None:
        return request
    return library.Request(
        "POST", edited.url, headers=edited.headers, content=edited.content, extensions=request.extensions
    )


def _hook_plain(library: Any) -> None:
    original = library.Client.send

    @functools.wraps(original)
    def send(client: Any, request: Any, **options: Any) -> Any:
        if (call := _call_of(request)) is None:
            return passed_on(request, original(client, request, **options))
        if isinstance(prepared := blocking(call.prepared()), Answer):
            response = _response(library, request, prepared, chunks_of)
            if not options.get("stream"):
                response.read()
            return response
        with in_flight(call), call.watching():
            response = original(client, _request(library, request, prepared), **options)
            if call.begin(response.status_code, response.headers.items()):
                if not response.is_closed and response.status_code < 300:
                    return _tee(response, call)
                call.read(response.read())
        blocking(stored(call))
        return response

    library.Client.send = send


def _hook_async(library: Any) -> None:
    original = library.AsyncClient.send

    @functools.wraps(original)
    async def send(client: Any, request: Any, **options: Any) -> Any:
        if (call := _call_of(request)) is None:
            return passed_on(request, await original(client, request, **options))
        if isinstance(prepared := await awaiting(call.prepared()), Answer):
            response = _response(library, request, prepared, chunks_async)
            if not options.get("stream"):
                await response.aread()
            return response
        with in_flight(call), call.watching():
            with _sending():
                response = await original(client, _request(library, request, prepared), **options)
            if call.begin(response.status_code, response.headers.items()):
                if not response.is_closed and response.status_code < 300:
                    return _tee_async(response, call)
                call.read(await response.aread())
        await call.settled()
        return response

    library.AsyncClient.send = send


@contextmanager
def _sending() -> Iterator[None]:
    is_sending.set(True)
    try:
        yield
    finally:
        is_sending.set(False)


def _tee(response: Any, call: ModelCall) -> Any:
    """Every way of reading a response goes through `iter_bytes`."""
    chunks, close = response.iter_bytes, response.close

    def leave() -> None:
        call.leave()
        close()

    response.iter_bytes, response.close = lambda *args, **kwargs: call.relayed(chunks(*args, **kwargs)), leave
    return response


def _tee_async(response: Any, call: ModelCall) -> Any:
    chunks, close = response.aiter_bytes, response.aclose

    async def leave() -> None:
        call.leave()
        await close()

    response.aiter_bytes, response.aclose = lambda *args, **kwargs: call.relayed_async(chunks(*args, **kwargs)), leave
    return response

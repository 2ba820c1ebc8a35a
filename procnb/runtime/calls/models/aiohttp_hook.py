"""The hook on aiohttp's sessions, which google-genai and litellm may use."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
import sys
from collections.abc import AsyncIterator, Awaitable
from http.client import responses
from types import SimpleNamespace
from typing import Any

from procnb.runtime.calls.models.httpx_hook import chunks_async, is_sending
from procnb.runtime.calls.models.model_call import Answer, ModelCall
from procnb.runtime.calls.models.seen import is_watched, model_call, note_if_refused
from procnb.runtime.calls.pipeline import in_flight
from procnb.runtime.calls.waits import awaiting
from procnb.runtime.trace import current


def hook(library: Any) -> None:
    original = library.ClientSession._request

    @functools.wraps(original)
    async def request(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        if current.get() is None:
            return await original(session, method, str_or_url, **options)
        is_new = is_watched(method) and not is_sending.get()
        if (call := _call_of(session, str_or_url, options) if is_new else None) is None:
            return await _passed_on(library, original(session, method, str_or_url, **options))
        check = options.get("raise_for_status")
        check = session._raise_for_status if check is None else check
        if isinstance(prepared := await awaiting(call.prepared()), Answer):
            response = _response(library, session, _url(session, str_or_url, options), prepared)
        else:
            if prepared:
                str_or_url = sys.modules["yarl"].URL(prepared.url, encoded=True)
                options |= {"params": None, "json": None, "data": prepared.content, "headers": prepared.headers}
            with in_flight(call), call.watching():
                response = await original(session, method, str_or_url, **options | {"raise_for_status": False})
                if call.begin(response.status, response.headers.items()):
                    await _tee(library, response, call)
            await call.settled()
        if callable(check):
            await check(response)
        elif check:
            response.raise_for_status()
        return response

    library.ClientSession._request = request


async def _passed_on(library: Any, sending: Awaitable[Any]) -> Any:
    try:
        response = await sending
    except library.ClientResponseError as error:  # its repr has the request's headers
        note_if_refused(error.request_info, error.status)
        raise
    note_if_refused(response.request_info, response.status)
    return response


def _url(session: Any, given: Any, options: dict[str, Any]) -> Any:
    url = session._build_url(given)
    return url.extend_query(options["params"]) if options.get("params") else url


def _call_of(session: Any, url: Any, options: dict[str, Any]) -> ModelCall | None:
    headers, body = session._prepare_headers(options.get("headers")), options.get("data")
    if options.get("json") is not None:
        body = getattr(session, "json_serialize", json.dumps)(options["json"])
        headers.setdefault("content-type", "application/json")
    content = body.encode() if isinstance(body, str) else body if isinstance(body, bytes) else None
    return model_call(str(_url(session, url, options)), [(str(k), str(v)) for k, v in headers.items()], content)


async def _tee(library: Any, response: Any, call: ModelCall) -> None:
    if call.is_stream:
        response.content = _reader(library)(call.relayed_async(response.content.iter_any()), call)
    else:
        call.read(content := await response.content.read())
        response.content = _reader(library)(_once(content), None)


def _response(library: Any, session: Any, url: Any, answer: Answer) -> Any:
    dicts = sys.modules["multidict"]
    headers = dicts.CIMultiDictProxy(dicts.CIMultiDict(answer.headers))
    parts = {
        "writer": None,
        "continue100": None,
        "timer": None,
        "request_info": library.RequestInfo(url, "POST", session.headers, url),
        "traces": [],
        "loop": asyncio.get_running_loop(),
        "session": session,
        "stream_writer": SimpleNamespace(output_size=0),
    }
    taken = inspect.signature(library.ClientResponse).parameters  # they differ from one release to the next
    response = session._response_class("POST", url, **{name: part for name, part in parts.items() if name in taken})
    response.status, response.reason, response._headers = answer.status, responses.get(answer.status, ""), headers
    response._raw_headers = tuple((name.encode(), value.encode()) for name, value in answer.headers.items())
    response.content = _reader(library)(chunks_async(answer), None)
    return response


async def _once(content: bytes) -> AsyncIterator[bytes]:
    yield content


class _NoFlowControl:
    """A reader that fetches only what is asked for has no connection to pause."""

    _reading_paused = False

    def pause_reading(self) -> None: ...
    def resume_reading(self, **_: object) -> None: ...


@functools.cache
def _reader(library: Any) -> Any:
    class Reader(library.StreamReader):  # type: ignore[misc]
        """Every way of reading waits in `_wait`, which here fetches the next chunk."""

        def __init__(self, chunks: AsyncIterator[bytes], call: ModelCall | None) -> None:
            super().__init__(_NoFlowControl(), 2**30, loop=asyncio.get_running_loop())
            self._chunks, self._call = chunks, call

        async def _wait(self, _: str) -> None:
            if (chunk := await anext(self._chunks, None)) is None:
                self.feed_eof()
            else:
                self.feed_data(chunk)

        def set_exception(self, *causes: BaseException) -> None:
            """The response was closed."""
            if self._call:
                self._call.give_up()
            super().set_exception(*causes)

    return Reader

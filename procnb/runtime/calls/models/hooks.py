"""The one hook through which model clients are seen: `send` of httpx and httpx2. Outside a step it only passes on."""

from __future__ import annotations

import asyncio
import datetime as dt
import functools
import importlib.util
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from procnb.runtime.calls.kept import Interruption
from procnb.runtime.calls.ledger import Ledger, ledger_of
from procnb.runtime.calls.models import wire
from procnb.runtime.calls.models.model_call import ModelCall
from procnb.runtime.calls.pipeline import in_flight, stored
from procnb.runtime.calls.waits import Until, awaiting, blocking
from procnb.runtime.trace import current

_CREDENTIAL = re.compile("authorization|key|token|secret", re.IGNORECASE)


def _recording_ledger() -> Ledger | None:
    trace = current.get()
    return ledger_of(trace) if trace and trace.host and trace.host.records_models else None


def _model_call(request: Any) -> ModelCall | None:
    if current.get() is None or not wire.may_be_model_call(request.method, request.url.path):
        return None
    ledger, content = _recording_ledger(), getattr(request, "_content", None)  # an upload has none
    found = wire.model_request(str(request.url), content) if ledger and content else None
    if ledger is None or found is None:
        return None
    if ledger.is_ending:
        raise Interruption("The step was cancelled.")
    given = [*request.headers.items(), *request.url.params.items(), ("secret", request.url.password)]
    return ModelCall(ledger, found, (value.rpartition(" ")[2] for name, value in given if _CREDENTIAL.search(name)))


def _response(library: Any, request: Any, recorded: tuple[int, str, bytes]) -> Any:
    headers = {"content-type": recorded[1], "x-should-retry": "false"}
    response = library.Response(recorded[0], headers=headers, content=recorded[2], request=request)
    response.elapsed = dt.timedelta(0)
    return response


@contextmanager
def _watched(model: ModelCall) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        model.give_up(error)
        raise


def _hook_sync(library: Any) -> None:
    original = library.Client.send

    @functools.wraps(original)
    def send(client: Any, request: Any, **options: Any) -> Any:
        if (model := _model_call(request)) is None:
            return original(client, request, **options)
        if recorded := blocking(model.stand_in()):
            return _response(library, request, recorded)
        with in_flight(model.call), _watched(model):
            response = original(client, request, **options)
            model.begin(response.status_code, response.headers.get("content-type", ""))
            if not response.is_closed and response.status_code < 400:
                return _tee(response, model)
            model.feed(response.read())
            model.close()
        blocking(stored(model.call))
        return response

    library.Client.send = send


def _tee(response: Any, model: ModelCall) -> Any:
    """Every way of reading a response goes through `iter_bytes`."""
    chunks = response.iter_bytes

    def iter_bytes(*args: Any, **kwargs: Any) -> Iterator[bytes]:
        with _watched(model):
            for chunk in chunks(*args, **kwargs):
                if model.feed(chunk):
                    blocking(stored(model.call))
                yield chunk
        model.close()
        blocking(stored(model.call))

    response.iter_bytes = iter_bytes
    return response


async def _after_async(model: ModelCall) -> None:
    ledger = model.call.ledger
    await awaiting(stored(model.call))
    if ledger.is_ending:  # its step was kept alive only for the calls, and must do nothing with their replies
        await Until(ledger.calls_ended)
        raise asyncio.CancelledError


def _hook_async(library: Any) -> None:
    original = library.AsyncClient.send

    @functools.wraps(original)
    async def send(client: Any, request: Any, **options: Any) -> Any:
        if (model := _model_call(request)) is None:
            return await original(client, request, **options)
        if recorded := await awaiting(model.stand_in()):
            return _response(library, request, recorded)
        with in_flight(model.call), _watched(model):
            response = await original(client, request, **options)
            model.begin(response.status_code, response.headers.get("content-type", ""))
            if not response.is_closed and response.status_code < 400:
                return _tee_async(response, model)
            model.feed(await response.aread())
            model.close()
        await _after_async(model)
        return response

    library.AsyncClient.send = send


def _tee_async(response: Any, model: ModelCall) -> Any:
    chunks = response.aiter_bytes

    async def aiter_bytes(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        with _watched(model):
            async for chunk in chunks(*args, **kwargs):
                if model.feed(chunk):
                    await _after_async(model)
                yield chunk
        model.close()
        await _after_async(model)

    response.aiter_bytes = aiter_bytes
    return response


def _hook_httpx(library: ModuleType) -> None:
    _hook_sync(library)
    _hook_async(library)


def _hook_google(module: Any) -> None:
    """google-genai prefers aiohttp if it is installed. Inside a step, it is made to use its httpx client."""
    if original := getattr(getattr(module, "BaseApiClient", None), "_use_aiohttp", None):

        def use_aiohttp(client: Any) -> bool:
            is_made = hasattr(client, "_async_httpx_client") and sys._getframe(1).f_code.co_name != "__init__"
            return bool(original(client)) and not (is_made and _recording_ledger())

        module.BaseApiClient._use_aiohttp = use_aiohttp


_unhooked: dict[str, Callable[[ModuleType], None]] = {
    "httpx": _hook_httpx,
    "httpx2": _hook_httpx,
    "google.genai._api_client": _hook_google,
}


class _AfterImport:
    """procnb imports no client. This hooks one that the user imports later, perhaps inside a step."""

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, *_: object) -> Any:
        if name not in _unhooked or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                _hook(module.__name__, module)

            spec.loader.exec_module = exec_module
        return spec


def _hook(name: str, module: ModuleType) -> None:
    if hook := _unhooked.pop(name, None):
        hook(module)


@functools.cache
def install() -> None:
    sys.meta_path.insert(0, _AfterImport())
    for name in _unhooked.keys() & sys.modules.keys():
        _hook(name, importlib.import_module(name))  # it waits for another thread that is importing it

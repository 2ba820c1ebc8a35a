"""What every hook asks: whether a request is a model call, and what to note of one that is not."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any

from procnb.masking import note_refused
from procnb.providers.recognising import recognise
from procnb.runtime.calls.kept import Interruption
from procnb.runtime.calls.ledger import ledger_of
from procnb.runtime.calls.models.model_call import ModelCall, Sent
from procnb.runtime.trace import current


def is_watched(method: str) -> bool:
    trace = current.get()
    return bool(trace and trace.host and trace.host.records_models) and method.upper() == "POST"


def model_call(url: str, headers: Iterable[tuple[str, str]], content: bytes | None) -> ModelCall | None:
    """For a request that `is_watched`."""
    sent = Sent(url, {name.lower(): value for name, value in headers}, content)
    request = recognise(url, sent.headers.get("user-agent", ""), content)
    if request is None or (ledger := ledger_of(current.get())) is None:
        return None
    if ledger.is_ending:
        raise Interruption("The step was cancelled.")
    return ModelCall(ledger, sent, request)


def model_call_from(request: Any) -> ModelCall | None:
    """For a prepared request of botocore or of requests."""
    body = request.body.getvalue() if isinstance(request.body, io.BytesIO) else request.body
    content = body.encode() if isinstance(body, str) else bytes(body) if isinstance(body, bytes | bytearray) else None
    return model_call(request.url, _headers_of(request), content)


def passed_on(request: Any, response: Any) -> Any:
    """The response to a request that is no model call."""
    note_if_refused(request, response.status_code)
    return response


def note_if_refused(request: Any, status: int) -> None:
    if current.get() is not None and status >= 300:
        note_refused(str(request.url), _headers_of(request))


def _headers_of(request: Any) -> list[tuple[str, str]]:
    return [(name, one.decode("latin-1") if type(one) is bytes else str(one)) for name, one in request.headers.items()]

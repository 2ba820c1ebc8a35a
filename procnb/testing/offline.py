"""Stopping the HTTP requests of a replay before they are sent. For any other code, each hook only passes on.

The usual libraries are stopped before they connect. Any other is stopped where it writes its request to a socket.
Such a request may still lie in a buffer that is flushed after the replay, so that connection takes no more writes.
"""

from __future__ import annotations

import asyncio.selector_events
import asyncio.sslproto
import functools
import http.client
import re
import socket
import ssl
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakSet

import wrapt

from procnb.masking import with_masked_path
from procnb.runtime.calls.kept import Interruption
from procnb.runtime.trace import current

_REQUEST_LINE = re.compile(rb"([A-Z]{3,10}) (\S+) HTTP/1\.[01]\r\n")
_HOST = re.compile(rb"\r\nhost:[ \t]*(\S+)", re.IGNORECASE)
_HEAD = 16_384  # bytes of a write that are looked at
_fence: ContextVar[Fence | None] = ContextVar("procnb_fence", default=None)
_cut: WeakSet[object] = WeakSet()  # the connections on which a request was stopped


class Fence:
    def __init__(self, allow: Iterable[str], on_request: Callable[[str], None]) -> None:
        self._allowed, self._on_request = set(map(_host_and_port, allow)), on_request

    def put_up(self) -> None:
        """Around the running task, and all that it starts."""
        _install()
        _fence.set(self)

    def allows(self, url: str) -> bool:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme in ("https", "wss") else 80)
        return not self._allowed.isdisjoint({(parts.hostname, None), (parts.hostname, port)})

    def check(self, method: str, url: str) -> None:
        if not self.allows(url):
            parts = urlsplit(url)
            bare = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            request = f"{method} {with_masked_path(bare)}"
            self._on_request(request)
            raise Interruption(f"A replay does not send {request}.")


def _host_and_port(given: object) -> tuple[str | None, int | None]:
    try:
        if isinstance(given, str) and "/" not in given and (parts := urlsplit(f"//{given}")).hostname:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise ValueError(f"allow takes hosts, such as 'localhost' or '127.0.0.1:6333', not {given!r}.")


def _around() -> Fence | None:
    """A thread that a step has started knows its step, but has none of its other context."""
    fence, trace = _fence.get(), current.get()
    while fence is None and trace and trace.host:
        fence, trace = getattr(trace.host.policy, "fence", None), trace.host.outer
    return fence


def _guard(owner: Any, name: str, request_of: Callable[..., tuple[str, str] | None]) -> None:
    """`request_of` takes the method's arguments, and gives the HTTP method and the URL."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if (fence := _around()) and (request := request_of(*args, **kwargs)):
            fence.check(*request)
        return original(*args, **kwargs)

    setattr(owner, name, guarded)


def _guard_writes(owner: type, name: str, scheme: str) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def guarded(connection: object, data: Any, *args: Any, **kwargs: Any) -> Any:
        if connection in _cut:
            raise ConnectionAbortedError("A replay stopped a request on this connection. Open a new one.")
        if (fence := _around()) and (request := _of_bytes(scheme, data)):
            try:
                fence.check(*request)
            except Interruption:
                _cut.add(connection)
                raise
        return original(connection, data, *args, **kwargs)

    setattr(owner, name, guarded)


@functools.cache
def _install() -> None:
    _guard(http.client.HTTPConnection, "putrequest", _of_http_client)  # urllib, urllib3, requests and boto3
    for name in ("send", "sendall"):
        _guard_writes(socket.socket, name, "http")
    for secure, name in ((ssl.SSLSocket, "send"), (ssl.SSLSocket, "write"), (ssl.SSLObject, "write")):
        _guard_writes(secure, name, "https")
    # What a transport has to queue is written by the loop, where no fence is known.
    plain = asyncio.selector_events._SelectorSocketTransport  # type: ignore[attr-defined]
    for transport, scheme in ((plain, "http"), (asyncio.sslproto._SSLProtocolTransport, "https")):
        _guard(transport, "write", functools.partial(_of_data, scheme))
        _guard(transport, "writelines", functools.partial(_of_lines, scheme))
    for name in ("httpcore", "httpcore2"):  # httpx
        wrapt.register_post_import_hook(_guard_httpcore, name)
    wrapt.register_post_import_hook(lambda library: _guard(library.BaseConnector, "connect", _of_aiohttp), "aiohttp")


def _guard_httpcore(library: Any) -> None:
    _guard(library.ConnectionPool, "handle_request", _of_httpcore)
    _guard(library.AsyncConnectionPool, "handle_async_request", _of_httpcore)


def _of_httpcore(_: object, request: Any) -> tuple[str, str]:
    url = request.url
    return request.method.decode(), _url(url.scheme.decode(), url.host.decode(), url.port, url.target.decode("latin-1"))


def _of_aiohttp(_: object, req: Any, *args: object, **kwargs: object) -> tuple[str, str]:
    return req.method, str(req.url)


def _of_http_client(connection: Any, method: str, url: str, *args: object, **kwargs: object) -> tuple[str, str]:
    if re.match("https?://", url):  # through a proxy
        return method, url
    tunnel = connection._tunnel_host
    host, port = (tunnel, connection._tunnel_port) if tunnel else (connection.host, connection.port)
    return method, _url("https" if connection.default_port == 443 else "http", host, port, url)


def _url(scheme: str, host: str, port: int | None, target: str) -> str:
    host = f"[{host}]" if ":" in host and host[0] != "[" else host
    return f"{scheme}://{host}{f':{port}' if port else ''}{target if target[:1] == '/' else ''}"


def _of_bytes(scheme: str, data: Any) -> tuple[str, str] | None:
    head = bytes(memoryview(data).cast("B")[:_HEAD])
    if not (line := _REQUEST_LINE.match(head)):
        return None
    method, target = (part.decode("latin-1") for part in line.groups())
    if method == "CONNECT" or target[0] != "/":
        return method, target if "://" in target else f"{scheme}://{target}"
    host = _HOST.search(head)
    return method, f"{scheme}://{host[1].decode('latin-1') if host else 'unnamed'}{target}"


def _of_data(scheme: str, _: object, data: Any) -> tuple[str, str] | None:
    return _of_bytes(scheme, data)


def _of_lines(scheme: str, _: object, list_of_data: Any) -> tuple[str, str] | None:
    return _of_bytes(scheme, b"".join(list_of_data)) if isinstance(list_of_data, (list, tuple)) else None

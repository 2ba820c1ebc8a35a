"""One model call, from the request to its record, whichever client sends it."""

from __future__ import annotations

import asyncio
import hashlib
import json
import re
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from procnb.errors import FlowWarning
from procnb.masking import Credentials, with_masked_path
from procnb.providers import rewriting
from procnb.providers.encodings import CONTENT_TYPES, STREAMS, as_sent, encoding_of
from procnb.providers.matching import fingerprint
from procnb.providers.recognising import UNREAD, is_providers
from procnb.providers.reply import Reply, whole_of
from procnb.providers.shapes import given
from procnb.providers.wire_format import Request
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.kept import Interruption, Record
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.models import prices, signing
from procnb.runtime.calls.models.memories import frozen_request, made_up
from procnb.runtime.calls.pipeline import as_reused, decided, stored
from procnb.runtime.calls.reuse import Replace, Reuse
from procnb.runtime.calls.usage import is_unbilled
from procnb.runtime.calls.waits import Until, Waiting, awaiting, blocking
from procnb.runtime.trace import frozen_or_repr
from procnb.values import thaw

_COPIED = ("response", "http_status", "encoding", "events", "headers", "input_tokens", "output_tokens")
_KEPT_HEADERS = ("x-amzn-bedrock-", "x-amzn-errortype")  # boto3 and LangChain read these as part of the reply
_warned: weakref.WeakSet[Any] = weakref.WeakSet()  # the hosts that have heard of a request that cannot be read


class Sent(NamedTuple):
    """A POST as it goes out. The names of its headers are in lower case, and an upload has no content."""

    url: str
    headers: dict[str, str]
    content: bytes | None


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    content: bytes
    rest: Callable[[], Waiting[None]] | None = None  # see `Reuse`


class ModelCall(Call):
    library = "builtins"  # the module whose errors its client expects

    def __init__(self, ledger: Ledger, sent: Sent, request: Request) -> None:
        self._sent, self._request = sent, request
        self._credentials = Credentials(sent.url, sent.headers.items(), request.body, sent.content)
        self._reply: Reply | None = None  # from when the request is sent
        self._response: Record = {}  # the facts of its head
        self._is_over = False
        self._unfed: deque[bytes] = deque()
        self._is_reading = False  # its client is waiting for a chunk
        self._charged = 0  # how many of its events the budget has been told of
        shown, trace = request._replace(body=self._credentials.request), ledger.trace
        asked = f"{trace.step} {trace.item} {fingerprint(shown, sent.url, sent.headers.items())}"
        self.takes_changes = request.format.is_chat(request.path)
        self.only_same_work = request.format.depends_on_server(request.body)
        self.former_base = lambda: _digest(
            f"{request.url} {trace.step} {trace.item} {json.dumps(request.body, sort_keys=True)}"
        )
        facts = {"provider": prices.provider_of(request), "format": request.format.name}
        super().__init__(ledger, "model", _digest(asked), facts | _described(shown))

    # Before it is sent

    def prepared(self) -> Waiting[Answer | Sent | None]:
        """What the call gets without being sent; or else what to send in its place, if anything."""
        for other in list(self.ledger.open):
            if isinstance(other, ModelCall):
                other._charge_so_far()
        decision = yield from decided(self)
        try:
            asked = self._request
            if changes := (decision.record if isinstance(decision, Reuse) else self.record).get("changes"):
                self._change(thaw(changes))
            if decision is None:
                self._request = made_up.spliced_into(self._request)
                self._reply = Reply(self._request, "json")
                return None if self._request is asked else self._resent()
            facts = self._written(decision.value) if isinstance(decision, Replace) else _reused(decision.record)
        except (ValueError, TypeError) as error:  # a client would take it for a lost connection, and try again
            self.drop()
            self.ledger.host.fail(self.ledger.trace, error)
            raise Interruption(str(error)) from error
        return self._stood_in(facts, decision.rest if isinstance(decision, Reuse) else None)

    def _charge_so_far(self) -> None:
        """A stream that was dropped and never closed stays open until its step ends, which must not escape a budget."""
        host, reply = self.ledger.host, self._reply
        if host.has_budget and reply and not self._is_reading and len(reply.names) > self._charged:
            self._charged = len(reply.names)
            self.charge(prices.bill(self._request, reply, host.store.prices).facts() | {"status": "cut"})

    def _change(self, changes: Mapping[str, Any]) -> None:
        self._request = rewriting.edited(self._request, changes)
        self._credentials = Credentials(self._sent.url, self._sent.headers.items(), self._request.body)
        described = _described(self._request._replace(body=self._credentials.request))
        self.record |= {"unedited": {name: self.record[name] for name in described}} | described

    def _resent(self) -> Sent:
        """The model may be in the address, whose credentials only the original has."""
        url, headers, _ = self._sent
        if "model" in self.record.get("changes", ()):
            url = rewriting.with_model(url, self.record["changes"]["model"])
        content = json.dumps(self._request.body).encode()
        return Sent(url, signing.signed_again(url, headers | {"content-length": str(len(content))}, content), content)

    def _written(self, reply: Any) -> Record:
        self.mark_edited("reply")
        encoding, events = rewriting.written(self._request, reply, self.key)
        names, data = ([event[side] for event in events] for side in (0, 1))
        facts = {"status": "done", "http_status": 200, "encoding": encoding, "events": names if any(names) else None}
        return given(facts | prices.FREE.facts()) | {
            "response": frozen_or_repr(data if encoding in STREAMS else data[0])
        }

    def _stood_in(self, facts: Record, rest: Callable[[], Waiting[None]] | None) -> Answer:
        format, encoding = self._request.format, facts["encoding"]
        body = self._credentials.restored(thaw(facts["response"]))
        if encoding in STREAMS:
            self.ledger.trace.stream_reply(self.id, "".join(map(format.delta, body)))
        if (self.record | facts).get("edited") == "reply":
            made_up.add(self._request, whole_of(format, body, encoding))
        content = as_sent(encoding, body, facts.get("events", []))
        headers = {"content-type": CONTENT_TYPES[encoding], "x-should-retry": "false"}
        headers |= {} if rest else {"content-length": str(len(content))}
        self._finish(facts.pop("status"), facts)
        return Answer(facts["http_status"], headers | facts.get("headers", {}), content, rest)

    # While its reply arrives

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.give_up(error)
            raise

    def was_not_sent(self) -> None:
        self._response["unsent"] = True

    def begin(self, status: int, headers: Iterable[tuple[str, str]]) -> bool:
        """Returns whether procnb needs the reply's body."""
        found = {name.lower(): value for name, value in headers}
        encoding = encoding_of(found.get("content-type", "")) if status < 300 else "json"
        kept = (*_KEPT_HEADERS, "content-type") if encoding == "base64" else _KEPT_HEADERS
        self._reply = Reply(self._request, encoding, {name: found[name] for name in found if name.startswith(kept)})
        self._response = given({"http_status": status, "headers": self._reply.headers or None})
        if self._request.format is UNREAD:
            self._end_unread()
        return not self._is_over

    @property
    def is_stream(self) -> bool:
        return self._reply is not None and self._reply.encoding in STREAMS

    def read(self, content: bytes) -> None:
        """The whole body, at once."""
        self._feed(content)
        self._close()

    def relayed(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The chunks as they come. The one with the reason to stop waits for the counts, as readers leave there."""
        held: list[bytes] = []
        self._is_reading = True
        try:
            for chunk in (event for got in chunks for event in self._events_in(got)):
                held.append(chunk)
                if self._feed(chunk):
                    blocking(stored(self))
                while held and not self._is_finishing:
                    self._is_reading = False
                    yield held.pop(0)
                    self.ledger.trace.show_reply()
                    self._is_reading = True
            self._close()
        except BaseException as error:
            self.give_up(error)
            if isinstance(error, Exception):
                blocking(stored(self))
                yield from held
            raise
        blocking(stored(self))
        yield from held

    async def relayed_async(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        held: list[bytes] = []
        self._is_reading = True
        try:
            async for chunk in (event async for got in chunks for event in self._events_in(got)):
                held.append(chunk)
                if self._feed(chunk):
                    await self.settled()
                while held and not self._is_finishing:
                    self._is_reading = False
                    yield held.pop(0)
                    self.ledger.trace.show_reply()
                    self._is_reading = True
            self._close()
        except BaseException as error:
            self.give_up(error)
            if held and isinstance(error, Exception):
                await self.settled()
                yield b"".join(held)
            raise
        await self.settled()
        for chunk in held:
            yield chunk

    async def settled(self) -> None:
        await awaiting(stored(self))
        if self.ledger.is_ending:  # its step was kept alive only for the calls, and must do nothing with their replies
            await Until(self.ledger.calls_ended)
            raise asyncio.CancelledError

    def _events_in(self, chunk: bytes) -> Iterator[bytes]:
        """One at a time, so that what the step does with each does not depend on how the network grouped them."""
        is_sse = self._reply is not None and self._reply.encoding == "sse"
        self._unfed += filter(None, re.split(rb"(?<=\n\n)", chunk)) if is_sse else [chunk]
        while self._unfed:
            yield self._unfed.popleft()

    @property
    def _is_finishing(self) -> bool:
        return not self._is_over and self._reply is not None and (self._reply.is_whole or self._reply.is_error)

    def _feed(self, chunk: bytes) -> bool:
        """Returns whether that ended the call."""
        if self._is_over or self._reply is None:
            return False
        self.ledger.trace.stream_reply(self.id, self._reply.feed(chunk))
        if self._reply.is_over or self._reply.is_error:
            self._end(self._reply)
        return self._is_over

    def _close(self) -> None:
        if not self._is_over and self._reply is not None:
            self.ledger.trace.stream_reply(self.id, self._reply.close())
            self._end(self._reply)

    # Its end

    def leave(self) -> None:
        """Its response is being closed. In the middle of a read, that only means that the body has ended."""
        if not self._is_reading:
            self.give_up()

    def give_up(self, error: BaseException | None = None) -> None:
        while self._unfed:  # they have arrived, and may make the reply whole
            self._feed(self._unfed.popleft())
        if not self._is_over and self._reply is not None:
            self._end(self._reply, error)

    def end(self, status: str, facts: Record, error: BaseException | None = None) -> None:
        """When its attempt ends first, it is charged for what has come so far."""
        if not self._is_over and (reply := self._reply) is not None:
            facts = facts | self._facts(reply, status)
        elif self not in self.ledger.open:  # it ends late, and what was guessed then no longer holds
            self.record = {name: value for name, value in self.record.items() if name not in prices.Bill._fields}
        super().end(status, facts, error)

    def _end(self, reply: Reply, error: BaseException | None = None) -> None:
        is_broken = isinstance(error, Exception) and not reply.is_whole
        if self._response.get("http_status", 0) >= 300 or reply.is_error or (is_broken and len(reply.names) < 2):
            status = "failed"
        elif reply.is_over and not self._is_of_a_model(reply):
            self._is_over = True
            return self.drop()
        else:
            status = "done" if reply.is_whole else "cut"
        if is_broken:
            kind, message = type(error), self._credentials.reply(str(error), failed=True)
            self._response |= {"error": kind.__name__, "raised": {"module": kind.__module__, "message": message}}
        elif status == "cut" and not reply.is_over:
            self._response["left"] = True
        self._finish(status, self._facts(reply, status), None if status == "done" else error)

    def _is_of_a_model(self, reply: Reply) -> bool:
        """A service of the user's own may take a like request at a like address."""
        is_known = is_providers(self._sent.url, self._sent.headers.get("user-agent", ""))
        return is_known or reply.encoding == "base64" or (reply.fits() and type(reply.body) in (dict, list))

    def _facts(self, reply: Reply, status: str) -> Record:
        own = self.ledger.host.store.prices
        bill = prices.FREE if is_unbilled(self._response) else prices.bill(self._request, reply, own)
        response = frozen_or_repr(self._credentials.reply(reply.body, failed=status != "done"))
        is_lost = status == "done" and type(response) not in (dict, list) and reply.encoding != "base64"
        more = {"events": reply.names[:] if any(reply.names) else None, "incomplete": is_lost or None}
        return self._response | {"response": response, "encoding": reply.encoding} | given(more | bill.facts())

    def _end_unread(self) -> None:
        """Neither its request nor its reply is stored, since procnb cannot tell what in them is private."""
        host, is_done = self.ledger.host, self._response["http_status"] < 300
        bill = prices.FREE if is_unbilled(self._response) else prices.Bill(unpriced=True)
        facts = {"response": None, "encoding": "json", "incomplete": True} | self._response | given(bill.facts())
        self._finish("done" if is_done else "failed", facts)
        if is_done and host not in _warned:
            _warned.add(host)
            host.warn(
                FlowWarning(
                    f"procnb cannot read a POST to {self.record['url']}, so it counts as a call of unknown cost, and "
                    "is sent again when its step runs again. To keep its result, make it inside a @tool."
                )
            )

    def _finish(self, status: str, facts: Record, error: BaseException | None = None) -> None:
        self._is_over = True
        self.end(status, facts, error)
        # A client's response may live long, and it refers to this call.
        self._sent, self._request = self._sent._replace(content=None), self._request._replace(body={})
        self._reply = self.former_base = self._credentials.request = None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _described(request: Request) -> Record:
    body = frozen_request(request.body)
    return {"model": request.model, "url": with_masked_path(request.url), "request": body}


def _reused(found: Record) -> Record:
    return {name: found[name] for name in ("status", *_COPIED) if name in found} | as_reused(found)

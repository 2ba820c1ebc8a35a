"""One model call, from the request to its record, whichever client sends it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from procnb.masking import Masker
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.kept import Record
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.calls.models import prices, wire
from procnb.runtime.calls.pipeline import as_reused, decided
from procnb.runtime.calls.reuse import Replace
from procnb.runtime.calls.waits import Waiting
from procnb.runtime.trace import frozen_or_repr
from procnb.values import Tree, thaw

_COPIED = ("response", "http_status", "encoding", "events", "model", "input_tokens", "output_tokens")


class ModelCall:
    def __init__(self, ledger: Ledger, request: wire.ModelRequest, credentials: Iterable[str]) -> None:
        self._ledger, self._request, self._credentials = ledger, request, [one for one in credentials if len(one) > 7]
        trace, text = ledger.trace, json.dumps(request.body, sort_keys=True)
        base = hashlib.sha256(f"{request.url} {trace.step} {trace.item} {text}".encode()).hexdigest()[:24]
        body = json.loads(self._hidden(json.dumps(request.body))) if self._hidden(text) != text else request.body
        facts = {"provider": prices.provider_of(request), "model": request.model, "format": request.format}
        facts |= {"url": request.url, "request": frozen_or_repr(body)}
        self.call = Call(ledger, "model", base, facts)
        self.reply = wire.Reply("json")
        self._status = 0

    def stand_in(self) -> Waiting[tuple[int, str, bytes] | None]:
        """The status, content type and body that the call gets without being sent. None if it is to be sent."""
        if (decision := (yield from decided(self.call))) is None:
            return None
        assert not isinstance(decision, Replace)
        found = decision.record
        body = thaw(found["response"])
        if found["encoding"] != "json":
            self._ledger.trace.stream_reply("".join(map(wire.delta_of, body)))
        facts = {name: found[name] for name in _COPIED if name in found} | as_reused(found)
        self.call.end(found["status"], facts)
        return found["http_status"], *wire.as_sent(found["encoding"], body, found.get("events", []))

    def begin(self, status: int, content_type: str) -> None:
        self._status, self.reply = status, wire.Reply(wire.encoding_of(content_type) if status < 400 else "json")

    def feed(self, chunk: bytes) -> bool:
        """Returns whether the call is over. A client may stop reading at the last event."""
        if self.is_open:
            self._ledger.trace.stream_reply(self.reply.feed(chunk))
            if self.reply.ended:
                self._end()
                return True
        return False

    def close(self) -> None:
        """The whole response has been read."""
        if self.is_open:
            self.reply.close()
            self._end()

    def give_up(self, error: BaseException | None = None) -> None:
        if self.is_open:
            failed = isinstance(error, Exception) or self.reply.reports_an_error
            facts = self._facts(hide=True) | ({"error": type(error).__name__} if isinstance(error, Exception) else {})
            self.call.end("failed" if failed and not self.reply.events[1:] else "cut", facts, error)

    @property
    def is_open(self) -> bool:
        return self.call.record.get("status", "cut") == "cut" and not self.call.record.get("encoding")

    def _end(self) -> None:
        failed = self._status >= 300 or self.reply.reports_an_error
        if failed or not self.reply.ended:
            self.call.end("failed" if failed else "cut", self._facts(hide=True))
            return
        summary = wire.summary_of(self.reply)
        bill = prices.bill(self._request, summary, self._ledger.host.store.prices)
        facts = self._facts(hide=False) | bill._asdict()
        self.call.end("done", facts | ({"incomplete": True} if type(facts["response"]) is str else {}))

    def _facts(self, *, hide: bool) -> Record:
        """An error often quotes the key that it refuses."""
        body: Any = self.reply.body
        response: Tree = frozen_or_repr(Masker().tree(json.loads(self._hidden(json.dumps(body)))) if hide else body)
        names = {"events": self.reply.names} if any(self.reply.names) else {}
        return {"response": response, "http_status": self._status, "encoding": self.reply.encoding, **names}

    def _hidden(self, text: str) -> str:
        for credential in self._credentials:
            text = text.replace(credential, "[masked]")
        return text

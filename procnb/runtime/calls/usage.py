"""What a run's model calls have cost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_TOTALS = ("input_tokens", "output_tokens", "cost", "saved")
_NEVER_SENT = {"ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol"}
_NEVER_SENT |= {"EndpointConnectionError", "ConnectTimeoutError", "ClientConnectorError", "ClientConnectorDNSError"}
_GAVE_UP_WAITING = (504, 524)  # a gateway did, and the model may have gone on


@dataclass(frozen=True)
class Usage:
    """Totals of model calls. `calls` and the tokens include the reused calls, which cost nothing.

    Costs are in US dollars, and `saved` is what the reused calls cost when they were made. A total is None if it is
    unknown for any call. `unknown` counts the calls of unknown cost, and `at_least` is what the others cost.
    """

    calls: int = 0
    reused: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cost: float | None = 0.0
    saved: float | None = 0.0
    unknown: int = 0
    at_least: float = 0.0
    # For each total, the sum of what is known and how many calls it lacks. A call that ends late makes up for one.
    _sums: tuple[tuple[Any, int], ...] = field(default=((0, 0), (0, 0), (0.0, 0), (0.0, 0)), repr=False, compare=False)

    def __str__(self) -> str:
        words = [f"{self.calls:,} model call{'s' * (self.calls != 1)}", spent(self) if self.calls else ""]
        if self.unknown and self.at_least:
            words.append(f"{self.unknown:,} of unknown cost")
        if self.reused:
            words.append(f"{self.reused:,} reused" + ("" if self.saved is None else f", saving {dollars(self.saved)}"))
        return ", ".join(filter(None, words))


def spent(usage: Usage) -> str:
    return f"at least {dollars(usage.at_least)}" if usage.unknown and usage.at_least else dollars(usage.cost)


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:,.2f}" if cost >= 0.1 or not cost else "$" + f"{float(f'{cost:.2g}'):.10f}".rstrip("0")


def is_unbilled(call: Mapping[str, Any]) -> bool:
    """Whether the request never reached the provider, or was turned down."""
    status = call.get("http_status") or 0
    is_unsent = call.get("error") in _NEVER_SENT or "unsent" in call
    return is_unsent or (status >= 300 and status not in _GAVE_UP_WAITING)


def with_call(usage: Usage, call: Mapping[str, Any]) -> Usage:
    """A call that was cut, and then ends `late`, counts once."""
    given = dict.fromkeys(_TOTALS, 0) if is_unbilled(call) else {"saved": 0.0, **call}
    sums = tuple(
        (total + (given.get(name) or 0), max(0, lacks - bool(call.get("late"))) + (given.get(name) is None))
        if name != "saved"
        else (total + (given[name] or 0), lacks + (given[name] is None))
        for name, (total, lacks) in zip(_TOTALS, usage._sums, strict=True)
    )
    read, wrote, cost, saved = (None if lacks else total for total, lacks in sums)
    calls, reused = usage.calls + (not call.get("late")), usage.reused + bool(call.get("reused"))
    return Usage(calls, reused, read, wrote, cost, saved, sums[2][1], sums[2][0], sums)

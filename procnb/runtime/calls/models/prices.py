"""What a model call cost. What is not known is None, never 0."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from procnb.providers.reply import Reply
from procnb.providers.shapes import Json, at, count, given
from procnb.providers.wire_format import Reading, Request

OwnPrices = Mapping[str, tuple[float, float]]  # by model, for a million tokens in and a million out
_BYTES_IN_A_TOKEN = 3  # English has about four, and an estimate for a budget should err on the high side
_TOKENS_IN_A_FILE = 1500
_STANDARD = frozenset({"auto", "default", "on_demand", "standard", "unspecified"})  # tiers and speeds
_FILES = ("data", "bytes", "images", "file_data", "b64_json", "bytesBase64Encoded", "encrypted_content")


class Bill(NamedTuple):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    estimate: float | None = None  # for the budget, if the model has a price and the reply no counts
    unpriced: bool = False

    def facts(self) -> Json:
        return self._asdict() | {"unpriced": self.unpriced or None}


FREE = Bill(0, 0, 0.0)


@functools.cache
def _providers() -> dict[str, Any]:
    from genai_prices.data_snapshot import get_snapshot  # it takes 0.4 s, which only a flow that calls a model pays

    return {provider.id: provider for provider in get_snapshot().providers}


@functools.lru_cache(maxsize=256)
def _host_of(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.netloc.endswith(":11434") or parts.hostname == "ollama.com":
        return "ollama"
    return next((id for id, provider in _providers().items() if re.match(provider.api_pattern, url)), None)


def provider_of(request: Request) -> str:
    """Whoever answers at that address; for an unknown one, whose format it speaks."""
    is_bedrock = re.search("/model/.+/(invoke|converse)[^/]*$", request.path)
    return _host_of(request.url) or ("aws" if is_bedrock else request.format.vendor)


def _seller(request: Request, whole: Json) -> str | None:
    """Whose prices apply. None leaves that to the model's name, as for a gateway."""
    provider = "ollama" if whole.get("system_fingerprint") == "fp_ollama" else provider_of(request)
    return provider if provider in ("ollama", "aws") else _host_of(request.url)


@functools.lru_cache(maxsize=256)
def _listed(model: str, seller: str | None) -> tuple[Any, Any] | None:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return None if seller == "ollama" else get_snapshot().find_provider_model(model, None, seller, None)
    except LookupError:
        return None


class _Pricer:
    def __init__(self, request: Request, whole: Json, own: OwnPrices) -> None:
        self._request, self._own, self._seller = request, own, _seller(request, whole)

    def counts(self, reading: Reading) -> dict[str, Any]:
        """By the seller's own extractor, or else by that of the format."""
        format, found = self._request.format, {}
        tried = [(self._seller, format.flavor), (self._seller, format.name), (self._seller, "default")]
        for id, flavor in [reading.extractor] if reading.extractor else [*tried, (format.vendor, format.flavor)]:
            with suppress(ValueError, LookupError, TypeError):
                usage = _providers()[id or ""].extract_usage(reading.reported, api_flavor=flavor)[1]
                found = dict(vars(usage))
                break
        return found | given(dict(reading.counts))

    def own_price(self, reading: Reading) -> tuple[float, float] | None:
        return next(filter(None, map(self._own.get, self._names(reading))), None)

    def cost(self, reading: Reading, counts: Mapping[str, Any]) -> float | None:
        from genai_prices import Usage

        if price := self.own_price(reading):
            if "input_tokens" not in counts and any(price):
                return None
            return float(counts.get("input_tokens", 0) * price[0] + counts.get("output_tokens", 0) * price[1]) / 1e6
        sellers = [self._seller] if self._seller else [None, self._request.format.vendor]
        for provider, model in filter(None, (_listed(name, one) for one in sellers for name in self._names(reading))):
            with suppress(ValueError, LookupError):
                found = model.calc_price(Usage(**counts), provider, price_context=dict(reading.context))
                is_special = not _STANDARD.issuperset(reading.context.values())
                if is_special and found.model_price == model.calc_price(Usage(**counts), provider).model_price:
                    return None  # the list lacks that tier, and would give the standard price for it
                is_in_other_units = (
                    any(counts.values()) and not found.total_price and any(vars(found.model_price).values())
                )
                return None if is_in_other_units else float(found.total_price)
        return None

    def _names(self, reading: Reading) -> list[str]:
        """Bedrock's price depends on the profile that was asked for, which the reply does not repeat."""
        asked = self._request.model
        if reading.is_helper:
            return [reading.model or ""]
        return list(filter(None, (asked, reading.model) if self._seller == "aws" else (reading.model, asked)))


def bill(request: Request, reply: Reply, own: OwnPrices) -> Bill:
    """A reply that is not whole may lack counts that would have come later, so it gets only an estimate."""
    whole = reply.whole()
    pricer, readings = _Pricer(request, whole, own), reply.readings(whole)
    used = [pricer.counts(reading) for reading in readings]
    if "input_tokens" not in used[0]:
        used[0] |= given(dict(reply.counted_by_bedrock().counts))
    found = Bill()
    if reply.is_whole and used[0].keys() - {"web_searches", "storage_searches"}:
        read, wrote = (int(sum(one.get(name, 0) for one in used)) for name in ("input_tokens", "output_tokens"))
        found = Bill(read, wrote)
        costs = list(map(pricer.cost, readings, used))
        found = found if None in costs else found._replace(cost=sum(filter(None, costs), 0.0))
    if reply.is_whole and not pricer.own_price(readings[0]) and (stated := _stated(whole.get("usage"))) is not None:
        return found._replace(cost=stated)
    if found.cost is not None:
        return found
    if found.input_tokens:  # all was counted, so it is a price that is missing
        return found._replace(unpriced=True)
    said = [[part.text, part.value] for message in request.format.said(whole) for part in message.parts]
    sizes = {"input_tokens": _tokens_in(request.body), "output_tokens": _tokens_in(said)}
    sizes = {name: max(size, used[0].get(name, 0)) for name, size in sizes.items()}
    estimate = pricer.cost(readings[0], used[0] | sizes)
    return Bill(estimate=estimate, unpriced=estimate is None)


def _stated(usage: Any) -> float | None:
    """OpenRouter, Perplexity and xAI say what they charged. With the user's own key, the model's maker charges too."""
    if (ticks := count(usage, "cost_in_usd_ticks")) is not None:
        return ticks / 1e10
    cost = at(usage, "cost", "total_cost") if type(at(usage, "cost")) is dict else at(usage, "cost")
    upstream = at(usage, "cost_details", "upstream_inference_cost") if at(usage, "is_byok") else 0
    return float(cost + upstream) if {type(cost), type(upstream)} <= {int, float} and cost >= 0 else None


def _tokens_in(data: Any, is_file: bool = False) -> int:
    if type(data) is str:
        size = -(-(len(data) if data.isascii() else len(data.encode(errors="replace"))) // _BYTES_IN_A_TOKEN)
        return min(size, _TOKENS_IN_A_FILE) if is_file or data.startswith("data:") else size
    if type(data) is dict:
        return sum(1 + _tokens_in(value, name in _FILES) for name, value in data.items())
    return sum(_tokens_in(item, is_file) for item in data) if type(data) is list else int(data is not None)

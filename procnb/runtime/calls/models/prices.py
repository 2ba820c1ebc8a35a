"""Tokens and cost. What is not known is None, never 0."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from procnb.runtime.calls.models.wire import ModelRequest

_FORMATS = {  # as genai-prices names them
    "chat": ("openai", "chat"),
    "responses": ("openai", "responses"),
    "embeddings": ("openai", "embeddings"),
    "images": ("openai", "images"),
    "anthropic": ("anthropic", "default"),
    "google": ("google", "default"),
}


class Bill(NamedTuple):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None


@functools.cache
def _providers() -> dict[str, Any]:
    from genai_prices.data_snapshot import get_snapshot  # it takes 0.4 s, which only a flow that calls a model pays

    return {provider.id: provider for provider in get_snapshot().providers}


@functools.lru_cache(maxsize=256)
def _host_of(url: str) -> str | None:
    return next((id for id, provider in _providers().items() if re.match(provider.api_pattern, url)), None)


def provider_of(request: ModelRequest) -> str:
    """Whoever answers at that address; for an unknown one, whose format it speaks."""
    return _host_of(request.url) or _FORMATS.get(request.format, (request.format,))[0]


@functools.lru_cache(maxsize=256)
def _priced(model: str, host: str | None) -> tuple[Any, Any] | None:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(model, None, host, None)
    except LookupError:
        return None


def bill(request: ModelRequest, summary: dict[str, Any], own: Mapping[str, tuple[float, float]]) -> Bill:
    """`own` holds the user's prices for a million tokens, by model."""
    names = [name for name in (summary.get("model") or summary.get("modelVersion"), request.model) if type(name) is str]
    usage = _usage(request, summary)
    if usage is None:
        tokens = [summary.get(name) for name in ("prompt_eval_count", "eval_count")]
        found = Bill(*(count if type(count) is int else None for count in tokens))
    else:
        found = Bill(usage.input_tokens, usage.output_tokens)
    if found.input_tokens is None:
        return found
    for price in filter(None, map(own.get, names)):
        return found._replace(cost=(found.input_tokens * price[0] + (found.output_tokens or 0) * price[1]) / 1e6)
    for provider, model in filter(None, (_priced(name, _host_of(request.url)) for name in names if usage)):
        with suppress(ValueError, LookupError):
            return found._replace(cost=float(model.calc_price(usage, provider).total_price))
    return found


def _usage(request: ModelRequest, summary: dict[str, Any]) -> Any:
    provider, flavor = _FORMATS.get(request.format, ("", ""))
    try:
        return _providers()[provider].extract_usage({"model": "", "modelVersion": ""} | summary, api_flavor=flavor)[1]
    except (ValueError, LookupError, TypeError):
        return None

"""What of a request decides its answer."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from procnb.masking import is_credential
from procnb.providers.shapes import mapped
from procnb.providers.wire_format import Request

_DECIDING_HEADERS = re.compile(
    r".*-beta|anthropic-version|api-revision|extra-parameters|x-amzn-bedrock-(?!request-metadata).*|x-vertex-ai-.*"
    r"|(.*-)?(model|deployment|provider)(-id|-name)?|x-portkey-config|helicone-target-url"
)


def fingerprint(request: Request, url: str, headers: Iterable[tuple[str, str]]) -> str:
    """Equal for two requests that ask the same. `url` is as it was sent, and `request` has no credentials."""
    options = sorted(pair for pair in parse_qsl(urlsplit(url).query) if not is_credential(pair[0]))
    deciding = sorted(
        (name.lower(), one.strip())
        for name, value in headers
        if _DECIDING_HEADERS.fullmatch(name.lower()) and not is_credential(name)
        for one in value.split(",")
    )
    body = mapped(request.format.with_numbered_ids(request.body), ["anthropic_beta"], _in_any_order)
    return hashlib.sha256(json.dumps([request.url, options, deciding, _ordered(body)]).encode()).hexdigest()


def _in_any_order(names: Any) -> Any:
    return sorted(names, key=str) if type(names) is list else names


def _ordered(data: Any, keeps_order: bool = False) -> Any:
    """Fields are sorted, except a schema's properties, since a model writes them in their order."""
    if type(data) is list:
        return [_ordered(item) for item in data]
    if type(data) is not dict:
        return data
    fields = {}
    for name in data if keeps_order else sorted(data):
        value = data[name]
        fields[name] = value if type(value) is str else _ordered(value, name == "properties" and not keeps_order)
    return fields

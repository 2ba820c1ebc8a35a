"""What of a request decides its answer."""

from __future__ import annotations

import functools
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
_sorted_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def fingerprint(request: Request, url: str, headers: Iterable[tuple[str, str]]) -> str:
    """Equal for two requests that ask the same. `url` is as it was sent, and `request` has no credentials."""
    options = sorted(pair for pair in parse_qsl(urlsplit(url).query) if not is_credential(pair[0]))
    deciding = sorted(
        (name.lower(), one.strip()) for name, value in headers if _decides(name) for one in value.split(",")
    )
    body = mapped(request.format.with_numbered_ids(request.body), ["anthropic_beta"], _in_any_order)
    head = json.dumps([request.url, options, deciding])[1:-1]
    fields = ", ".join(_ordered_json({name: body[name]})[1:-1] for name in sorted(body))
    return hashlib.sha256(f"[{head}, {{{fields}}}]".encode()).hexdigest()


@functools.lru_cache(maxsize=512)
def _decides(header: str) -> bool:
    return bool(_DECIDING_HEADERS.fullmatch(header.lower())) and not is_credential(header)


def _in_any_order(names: Any) -> Any:
    return sorted(names, key=str) if type(names) is list else names


def _ordered_json(data: Any) -> str:
    """The JSON of `_ordered(data)`. What holds no schema, as a long chat seldom does, needs no walk."""
    text = _sorted_json(data)
    return json.dumps(_ordered(data)) if '"properties": {' in text else text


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

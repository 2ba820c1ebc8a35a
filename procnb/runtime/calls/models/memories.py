"""The little that is remembered from one model call to the next."""

from __future__ import annotations

import threading
from typing import Any

from procnb.providers.shapes import Json, text
from procnb.providers.wire_format import Request

_LONG = 2**14  # characters
_ROOM = 2**24
_texts: dict[str, str] = {}  # the one that was used last comes last
_lock = threading.Lock()


def sharing_long_texts(data: Any) -> Any:
    """A copy that shares its long texts with recent requests, since a chat sends its images each time."""
    if type(data) is dict:
        fields = data.copy()
        for name, value in data.items():
            if type(value) is not str or len(value) >= _LONG:
                fields[name] = sharing_long_texts(value)
        return fields
    if type(data) is list:
        return list(map(sharing_long_texts, data))
    if type(data) is not str or len(data) < _LONG:
        return data
    with _lock:
        known = _texts.pop(data, data)
        _texts[known] = known
        while known is data and sum(map(len, _texts)) > _ROOM:
            del _texts[next(iter(_texts))]
    return known


class MadeUp:
    """The replies that the user wrote. No server knows their ids, so a request that names one must bring it along."""

    def __init__(self) -> None:
        self._turns: dict[str, tuple[Json, Json]] = {}

    def add(self, request: Request, whole: Json) -> None:
        if request.format.previous:
            self._turns[text(whole, "id")] = self.spliced_into(request).body, whole

    def spliced_into(self, request: Request) -> Request:
        turn = self._turns.get(text(request.body, request.format.previous))
        return request._replace(body=request.format.continued(request.body, *turn)) if turn else request


made_up = MadeUp()

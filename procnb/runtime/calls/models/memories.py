"""The little that is remembered from one model call to the next."""

from __future__ import annotations

import hashlib
import marshal
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from procnb.providers.shapes import Json, text
from procnb.providers.wire_format import Request
from procnb.runtime.trace import frozen_or_repr
from procnb.timeline.packing import BLOCK
from procnb.values import Tree, freeze

_LONG = 2**14  # characters
_ROOM = 2**24
_T = TypeVar("_T")


class _Recent(Generic[_T]):
    """The values that were used last, up to a total size."""

    def __init__(self) -> None:
        self._held: OrderedDict[object, tuple[_T, int]] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()

    def get(self, key: object, size: int, make: Callable[[], _T]) -> _T:
        with self._lock:
            if key not in self._held:
                self._held[key], self._size = (make(), size), self._size + size
            self._held.move_to_end(key)
            value = self._held[key][0]
            while self._size > _ROOM:
                self._size -= self._held.popitem(last=False)[1][1]
        return value


_texts, _blocks = _Recent[str](), _Recent[list[Tree]]()


def frozen_request(body: Json) -> Tree:
    """It shares what it can with recent requests, since a chat sends all its messages and images each time."""
    chats = {name: items for name, items in body.items() if type(items) is list and len(items) >= BLOCK}
    frozen = frozen_or_repr(_sharing_long_texts(body | dict.fromkeys(chats)))
    if type(frozen) is dict and frozen.keys() == body.keys():
        with suppress(ValueError):
            return frozen | {name: _frozen_in_blocks(items) for name, items in chats.items()}
    return frozen_or_repr(body)


def _frozen_in_blocks(items: list[Any]) -> list[Tree]:
    whole, frozen = len(items) - len(items) % BLOCK, []
    for block in (items[at : at + BLOCK] for at in range(0, whole, BLOCK)):
        exact = marshal.dumps(block, 2)  # unlike ==, it tells 1 from True, and one order of keys from another
        frozen += _blocks.get(hashlib.sha256(exact).digest(), len(exact), partial(_frozen, block))
    return frozen + _frozen(items[whole:])


def _frozen(items: list[Any]) -> list[Tree]:
    frozen: list[Tree] = freeze(_sharing_long_texts(items))
    return frozen


def _sharing_long_texts(data: Any) -> Any:
    if type(data) is dict:
        return {name: _sharing_long_texts(value) for name, value in data.items()}
    if type(data) is list:
        return list(map(_sharing_long_texts, data))
    return _texts.get(data, len(data), lambda: data) if type(data) is str and len(data) >= _LONG else data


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

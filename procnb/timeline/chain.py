"""A keyframe and the changes after it: written link by link, and replayed on demand."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping

from procnb.values import Change, Ref, Tree, apply, encode_in_pieces, is_large, loads

# A keyframe is written when the changes since the last outweigh it by this much, so disk stays linear in the data.
KEYFRAME_RATIO = 4
KEYFRAME_FLOOR = 64_000
MANY_CHANGES = 500


class Chain:
    __slots__ = ("_last", "_pins", "texts")

    def __init__(self, keyframe: str, pins: Mapping[str, Ref]) -> None:
        self.texts = [keyframe]
        self._pins = pins
        self._last: tuple[int, Tree] | None = None  # so that reading entries in order replays each change once

    def tree(self, link: int) -> Tree:
        last = self._last
        done, tree = last if last and last[0] <= link else (0, loads(self.texts[0], self._pins))
        if done < link:
            later = loads(f"[{','.join(self.texts[done + 1 : link + 1])}]", self._pins)
            tree = apply(tree, (change for changes in later for change in changes))
        self._last = link, tree
        return tree


class NewChain(Chain):
    """One that is being written. A large link stays a tree until `finish`, so the event loop need not encode it."""

    __slots__ = ("_encode", "_late_size", "_lock", "_size", "unencoded")

    def __init__(self, keyframe: Tree, encode: Callable[[Tree], str], pins: Mapping[str, Ref]) -> None:
        self._encode, self._lock = encode, threading.Lock()
        self.unencoded: dict[int, Tree] = {0: keyframe} if is_large(keyframe) else {}
        self._size = self._late_size = 0  # of the changes; `add` and `finish` each keep their own
        super().__init__("" if self.unencoded else encode(keyframe), pins)

    @property
    def is_full(self) -> bool:
        size = self._size + self._late_size
        return size >= KEYFRAME_FLOOR and size >= KEYFRAME_RATIO * len(self.texts[0]) > 0

    def add(self, groups: Collection[list[Change]]) -> None:
        """Changes come in groups, since even joining tens of thousands is too long a job for the loop."""
        changes = _joined(groups) if len(groups) < MANY_CHANGES else None
        if changes is not None and len(changes) < MANY_CHANGES and not is_large([change[-1] for change in changes]):
            self.texts.append(text := self._encode(changes))
            self._size += len(text)
        else:
            self.texts.append("")
            self.unencoded[len(self.texts) - 1] = groups

    def finish(self) -> None:
        """Give every link so far its text."""
        with self._lock:
            for link in list(self.unencoded):
                tree = _joined(self.unencoded[link]) if link else self.unencoded[link]
                self.texts[link] = text = encode_in_pieces(tree, self._encode)
                del self.unencoded[link]
                if link:
                    self._late_size += len(text)
                    while tree:  # freeing them all at once would hold the GIL too
                        del tree[-MANY_CHANGES:]


def _joined(groups: Collection[list[Change]]) -> list[Change]:
    return [change for group in groups for change in group]

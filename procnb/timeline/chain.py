"""A keyframe and the changes after it: written link by link, and replayed on demand."""

from __future__ import annotations

from collections.abc import Mapping

from procnb.values import Ref, Tree, apply, loads

# A keyframe is written when the changes since the last outweigh it by this much, so disk stays linear in the data.
KEYFRAME_RATIO = 4
KEYFRAME_FLOOR = 64_000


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
    """One that is being written."""

    __slots__ = ("_size",)

    def __init__(self, keyframe: str, pins: Mapping[str, Ref]) -> None:
        super().__init__(keyframe, pins)
        self._size = 0  # of the changes

    @property
    def is_full(self) -> bool:
        return self._size >= KEYFRAME_FLOOR and self._size >= KEYFRAME_RATIO * len(self.texts[0])

    def add(self, changes: str) -> None:
        self.texts.append(changes)
        self._size += len(changes)

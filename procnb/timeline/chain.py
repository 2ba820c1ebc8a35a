"""A keyframe and the changes after it: written link by link, and replayed on demand."""

from __future__ import annotations

from collections.abc import Mapping

from procnb.timeline.packing import Part, Unpacker, texts_of
from procnb.values import Ref, Tree, apply

# A keyframe is written when the changes since the last outweigh it by this much, so that loading an entry stays quick.
KEYFRAME_RATIO = 4
KEYFRAME_FLOOR = 64_000


class Chain:
    __slots__ = ("_last", "_unpacker", "texts")

    def __init__(self, texts: list[str], unpacker: Unpacker) -> None:
        self.texts, self._unpacker = texts, unpacker
        self._last: tuple[int, Tree] | None = None  # so that reading entries in order replays each change once

    def tree(self, link: int) -> Tree:
        last = self._last
        done, tree = last if last and last[0] <= link else (0, self._unpacker.loads(self.texts[0]))
        if done < link:
            later = self._unpacker.loads(f"[{','.join(self.texts[done + 1 : link + 1])}]")
            tree = apply(tree, (change for changes in later for change in changes))
        self._last = link, tree
        return tree


class NewChain:
    """One that is being written. `weight` is how long its keyframe would be without references."""

    __slots__ = ("parts", "room", "texts")

    def __init__(self, keyframe: str, weight: int) -> None:
        self.texts = [keyframe]
        self.parts: list[Part] = []
        self.room = max(KEYFRAME_FLOOR, KEYFRAME_RATIO * weight)  # characters of changes until it is full

    def tree(self, link: int, pins: Mapping[str, Ref]) -> Tree:
        return Chain(self.texts, Unpacker(texts_of(self.parts), pins)).tree(link)

"""A keyframe and the changes after it, replayed on demand."""

from __future__ import annotations

from collections.abc import Mapping

from procnb.values import Ref, Tree, apply, loads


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

"""Questions that other packages ask of a snapshot tree, so that they need not know its keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from procnb.values import Tree, digest


class RunInfo(NamedTuple):
    """What a snapshot says of its run as a whole."""

    epoch: str = ""  # the start of its activation and event ids
    graph: str | None = None  # the hash under which its graph is stored
    began: str | None = None  # see `beginning`; None in format 1
    forked: bool = False  # `fork` or `rerun` made its branch
    mends: str | None = None  # the branch whose failure it is a rerun of


def run_info(tree: Tree) -> RunInfo:
    saved = tree.get("$run", {})
    return RunInfo(**{name: saved[name] for name in RunInfo._fields if name in saved})


def with_run_info(tree: Tree, info: RunInfo) -> Tree:
    return tree | {"$run": info._asdict()}


def beginning(events: Mapping[str, Tree], context: Mapping[str, Tree], states: Mapping[str, Tree]) -> str:
    """A digest of what a run was started with."""
    return digest([dict(events), dict(context), dict(states)])


def status_of(tree: Tree) -> str:
    return str(tree["status"])


def context_of(tree: Tree) -> dict[str, Tree]:
    return dict(tree["context"])


def was_held(tree: Tree) -> bool:
    """Format 1 did not record a hold, but only a hold pauses a run that has no open question."""
    asks = any(work.get("phase") == "paused" for work in tree["$work"].values())
    return bool(tree.get("$held", tree["status"] == "paused" and not asks))

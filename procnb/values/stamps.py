"""The ids and times that agent libraries put on their messages, which differ in every run."""

from __future__ import annotations

from procnb.values.tree import Tree

_STAMPS = {  # by the start of the class's module
    "langchain_core.messages": {"id"},
    "pydantic_ai.messages": {"timestamp", "request_timestamp", "duration", "run_id", "conversation_id"},
}


def without_stamps(tree: Tree) -> Tree:
    """For telling whether two runs gave the same."""
    if type(tree) is list:
        return list(map(without_stamps, tree))
    if type(tree) is not dict:
        return tree
    made = tree.get("$class") if "$" in tree else None
    stamps = next((names for start, names in _STAMPS.items() if made.startswith(start)), ()) if made else ()
    return {name: without_stamps(item) for name, item in tree.items() if name not in stamps}

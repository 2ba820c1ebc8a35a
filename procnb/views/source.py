"""Python source for a frozen value, and for an edit of one."""

from __future__ import annotations

import dataclasses
import keyword
import sys
from collections.abc import Sequence
from typing import Any

from procnb.values import Ref, Tree, children, thaw
from procnb.values.types.classes import find_class

_TIMES = ("date", "datetime", "time", "timedelta")


class Source:
    """It notes the imports that the source needs."""

    def __init__(self) -> None:
        self.imports: dict[str, None] = {}

    def of(self, tree: Tree) -> str:
        if type(tree) is list:
            return f"[{', '.join(map(self.of, tree))}]"
        if type(tree) is Ref:
            return f"the_{type(tree.target).__name__}"  # nothing can write it, so the line fails until it is named
        if type(tree) is not dict:
            return repr(tree)
        tag, parts = tree.get("$"), children(tree) or {}
        if tag is None:
            return "{" + ", ".join(f"{key!r}: {self.of(item)}" for key, item in tree.items()) + "}"
        if tag == "tuple":
            return f"({', '.join(map(self.of, tree['items']))}{',' * (len(tree['items']) == 1)})"
        if tag in _TIMES and "zoneinfo" not in (text := repr(thaw(tree))) and text.startswith("datetime."):
            return text.replace("datetime.", f"{self._module('datetime')}.", 1).replace(
                "=datetime.", f"={self._module('datetime')}."
            )
        if (name := self._class(tree)) and tag == "enum" and _is_name(tree["name"]):
            return f"{name}.{tree['name']}"
        if name and all(map(_is_name, parts)) and (tag == "model" or (tag == "dataclass" and _is_plain(tree))):
            fields = ", ".join(f"{key}={self.of(item)}" for key, item in parts.items())
            return f"{name}{'.model_construct' * (tag == 'model')}({fields})"
        self.imports["from procnb.values import thaw"] = None
        return f"thaw({tree!r})"

    def of_edit(self, old: str, path: Sequence[Any], new: Tree) -> str:
        """`old` is the source of a value, and `new` is that value once it has been changed at `path`."""
        if not path:
            return self.of(new)
        key, tag = path[0], new.get("$") if type(new) is dict else None
        part = f"{old}[{key!r}]" if tag in (None, "tuple") else f"{old}.{key}"
        inner = self.of_edit(part, path[1:], (children(new) or {})[key])
        if type(new) is list or tag == "tuple":
            items = f"*{old}[:{key}], {inner}, *{old}[{key + 1}:]"
            return f"({items})" if tag else f"[{items}]"
        if tag == "dataclass":
            return f"{self._module('dataclasses')}.replace({old}, {key}={inner})"
        return f"{old}.model_copy(update={{{key!r}: {inner}}})" if tag else f"{old} | {{{key!r}: {inner}}}"

    def _module(self, name: str) -> str:
        """`from datetime import datetime` is common, and an import must not undo it."""
        held = vars(sys.modules["__main__"]).get(top := name.partition(".")[0], sys.modules.get(top))
        if held is not sys.modules.get(top):
            return f"__import__({name!r})" + name[len(top) :]
        self.imports[f"import {name}"] = None
        return name

    def _class(self, tree: Tree) -> str | None:
        module, _, name = str(tree.get("$class", "")).partition(":")
        if not name or not all(map(_is_name, name.split("."))):
            return None
        return name if module == "__main__" else f"{self._module(module)}.{name}"


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)


def _is_plain(tree: Tree) -> bool:
    """Whether calling the dataclass with its fields makes just that instance."""
    cls: Any = find_class(tree["$class"])
    if not dataclasses.is_dataclass(cls) or hasattr(cls, "__post_init__"):
        return False
    return [field.name for field in dataclasses.fields(cls) if field.init] == list(children(tree) or ())

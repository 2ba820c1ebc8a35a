"""Reading part of a long context list, as in `ctx["chat"][-5:]`, without copying the rest.

`ctx["chat"]` must be a real list, since steps hand it to `json` and to model clients. But where the caller's very next
act is to index it, the list itself is never seen, and a stand-in that copies only the chosen items will do.
"""

from __future__ import annotations

import dis
from collections.abc import Callable
from functools import lru_cache
from types import CodeType
from typing import Any

LONG = 200  # items; a shorter list is simply copied
_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")


class Indexable:
    def __init__(self, length: int, item: Callable[[int], Any]) -> None:
        self._places, self._item = range(length), item

    def __getitem__(self, index: Any) -> Any:
        try:
            chosen = self._places[index]
        except (IndexError, TypeError) as error:
            raise type(error)(
                str(error).replace("range object", "list").replace("range indices", "list indices")
            ) from None
        return list(map(self._item, chosen)) if isinstance(chosen, range) else self._item(chosen)


def _subscripts(instruction: dis.Instruction) -> int:
    """How many values it takes besides the container, if it is a subscript; else 0."""
    if instruction.opname == "BINARY_SLICE":
        return 2
    return instruction.opname == "BINARY_SUBSCR" or (instruction.opname, instruction.argrepr) == ("BINARY_OP", "[]")


@lru_cache(maxsize=1024)
def is_indexed_at_once(code: CodeType, offset: int) -> bool:
    """Whether the subscript at `offset` is followed by another one on its result. If in doubt, it is not."""
    instructions = list(dis.get_instructions(code))
    at = max(i for i, instruction in enumerate(instructions) if instruction.offset <= offset)
    above = 0  # values on the stack above the list
    for instruction in instructions[at + 1 :] if _subscripts(instructions[at]) else ():
        if instruction.opname in _LOADS:
            above += dis.stack_effect(instruction.opcode, instruction.arg)
        elif instruction.opname == "BUILD_SLICE" and above >= (instruction.arg or 0):
            above -= (instruction.arg or 0) - 1
        elif not (instruction.opname == "UNARY_NEGATIVE" and above):
            return above > 0 and above == _subscripts(instruction)
    return False

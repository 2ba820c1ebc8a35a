"""A flow's shape as boxes and arrows, before any layout."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from procnb.engine.snapshot.shape import Shape


@dataclass(frozen=True)
class Box:
    id: str
    kind: str  # step or process; or a pill: entry, external, errors, unknown (no emitter), unbound (no taker)
    label: str
    inside: str = ""  # the path of the sub-process that holds it
    path: str = ""
    slots: tuple[tuple[str, str], ...] = ()  # name and label; only if it has several
    tags: str = ""
    faults: tuple[str, ...] = ()
    warning: str = "⚠ fault"  # what it says in place of its state if it has any


@dataclass(frozen=True)
class Arrow:
    tail: str
    head: str
    label: str = ""
    slot: int | None = None
    error: bool = False


@dataclass(frozen=True)
class Diagram:
    name: str
    boxes: tuple[Box, ...]
    arrows: tuple[Arrow, ...]


def diagram(shape: Shape, seen: Iterable[Sequence[str]] = ()) -> Diagram:
    """`seen` holds the (step, event) pairs that a run added to what the code shows."""
    drawing = _Drawing()
    for step, event in seen:
        drawing.seen.setdefault(event, []).append(step)
    drawing.add_boxes(shape, "")
    drawing.add_arrows(shape, "", (), set())
    return Diagram(shape["name"], tuple(drawing.boxes.values()), tuple(drawing.arrows))


@dataclass
class _Drawing:
    seen: dict[str, list[str]] = field(default_factory=dict)
    boxes: dict[tuple[str, ...], Box] = field(default_factory=dict)
    arrows: dict[Arrow, None] = field(default_factory=dict)

    def add_boxes(self, shape: Shape, inside: str) -> None:
        for step in shape["steps"]:
            path, child = _path(inside, step["name"]), step["child"]
            names = step["required"] if child else step["slots"]
            slots = tuple((slot, _slot_label(step, slot)) for slot in names) if len(names) > 1 else ()
            tags = ["map"] * bool(step["map"]) + ["guard"] * step["guard"] + ["retry"] * bool(step["retries"])
            kind, home, id = "process" if child else "step", path if child else inside, f"n{len(self.boxes)}"
            faults, warning = (*step["faults"], *step.get("mismatches", ())), "⚠ fault" if step["faults"] else "⚠ types"
            self.boxes[path,] = Box(id, kind, step["name"], home, path, slots, " ".join(tags), faults, warning)
            if child:
                self.add_boxes(child, path)

    def pill(self, kind: str, label: str, inside: str, faults: tuple[str, ...] = ()) -> Box:
        return self.boxes.setdefault(
            (kind, label, inside), Box(f"n{len(self.boxes)}", kind, label, inside, faults=faults)
        )

    def add_arrows(self, shape: Shape, inside: str, entries: Sequence[str], taken_outside: set[str]) -> None:
        steps = {step["name"]: step for step in shape["steps"]}
        for binding in shape["bindings"]:
            event, known = binding["event"], binding["step"] in steps
            head = self.boxes[_path(inside, binding["step"]),] if known else None
            head = head or self.pill("unknown", binding["step"], inside, (f"{binding['step']!r} is not a step.",))
            slot = next((i for i, (name, _) in enumerate(head.slots) if name == binding["slot"]), None)
            tails = [(box, event) for box in self._emitters(steps, inside, binding)]
            if binding["source"] is None:
                tails += [(self.boxes[inside,], event)] if event in entries else []
                for kind, names in (("entry", shape["initial"]), ("external", shape["externals"])):
                    tails += [(self.pill(kind, event, ""), "")] if not inside and event in names else []
            for tail, label in tails or [(self.pill("unknown", event, inside), "")]:
                self.arrows[Arrow(tail.id, head.id, label, slot, event.endswith(".failed"))] = None
        if shape["handler"] in steps:
            handler = self.boxes[_path(inside, shape["handler"]),]
            self.arrows[Arrow(self.pill("errors", "any error", inside).id, handler.id, error=True)] = None
        taken = taken_outside | {binding["event"] for binding in shape["bindings"]}
        for name, step in steps.items():
            if step["child"]:
                self.add_arrows(step["child"], _path(inside, name), step["required"], taken | {step["output"]})
                continue
            for event in step["emits"]:
                if event not in taken:
                    self.arrows[Arrow(self.boxes[_path(inside, name),].id, self.pill("unbound", event, inside).id)] = (
                        None
                    )

    def _emitters(self, steps: dict[str, Shape], inside: str, binding: Shape) -> Iterator[Box]:
        for name in binding["from"]:
            yield from self._within(steps[name], _path(inside, name), binding["event"])
        prefix = _path(inside, "")
        for path in self.seen.get(binding["event"], ()):
            source = path.removeprefix(prefix).partition("/")[0]
            if path.startswith(prefix) and (path,) in self.boxes and binding["source"] in (None, source):
                yield self.boxes[path,]

    def _within(self, step: Shape, path: str, event: str) -> list[Box]:
        """The boxes that an event of this step comes from: for a sub-process, the steps in it that emit it."""
        found: list[Box] = []
        if step["child"]:
            event = step["output"] if event == f"{step['name']}.done" else event
            for inner in step["child"]["steps"]:
                if event in inner["emits"] or event == f"{inner['name']}.done":
                    found += self._within(inner, _path(path, inner["name"]), event)
        return found or [self.boxes[path,]]


def _path(inside: str, name: str) -> str:
    return f"{inside}/{name}" if inside else name


def _slot_label(step: Shape, slot: str) -> str:
    return f"{slot} (kept)" if slot in step["keep"] else slot if slot in step["required"] else f"{slot}?"

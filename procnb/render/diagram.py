"""A flow's shape as boxes and arrows, before any layout."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from procnb.engine.snapshot.shape import Shape


@dataclass(frozen=True)
class Box:
    id: str
    # step, process or folded (a process); or a pill: entry, external, errors, unknown (no emitter), unbound (no taker)
    kind: str
    label: str
    inside: str = ""  # the path of the sub-process that holds it
    path: str = ""
    slots: tuple[tuple[str, str], ...] = ()  # name and label; only if it has several
    tags: str = ""
    faults: tuple[str, ...] = ()
    warning: str = "⚠ fault"  # what it says in place of its state if it has any
    steps: int = 0  # how many a sub-process holds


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


def diagram(shape: Shape, seen: Iterable[Sequence[str]] = (), folded: Container[str] = ()) -> Diagram:
    """`seen` holds the (step, event) pairs that a run added to what the code shows.

    A sub-process whose path is in `folded` is one box.
    """
    drawing = _Drawing(folded)
    for step, event in seen:
        drawing.seen.setdefault(event, []).append(step)
    drawing.add_boxes(shape, "")
    drawing.add_arrows(shape, "", (), set())
    return Diagram(shape["name"], tuple(drawing.boxes.values()), tuple(drawing.arrows))


def steps_in(shape: Shape, inside: str = "") -> Iterator[tuple[str, Shape]]:
    """At any depth, each with its path."""
    for step in shape["steps"]:
        yield (path := _path(inside, step["name"])), step
        if step["child"]:
            yield from steps_in(step["child"], path)


@dataclass
class _Drawing:
    folded: Container[str]
    seen: dict[str, list[str]] = field(default_factory=dict)
    boxes: dict[tuple[str, ...], Box] = field(default_factory=dict)
    arrows: dict[Arrow, None] = field(default_factory=dict)

    def add_boxes(self, shape: Shape, inside: str) -> None:
        for step in shape["steps"]:
            path, child = _path(inside, step["name"]), step["child"]
            names = step["required"] if child else step["slots"]
            slots = tuple((slot, _slot_label(step, slot)) for slot in names) if len(names) > 1 else ()
            tags = ["map"] * bool(step["map"]) + ["guard"] * step["guard"] + ["retry"] * bool(step["retries"])
            kind = "step" if not child else "folded" if path in self.folded else "process"
            inner = [one for _, one in steps_in(child)] if child else []
            own = [step, *inner] if kind == "folded" else [step]  # folding hides no fault
            faults = tuple(text for one in own for text in (*one["faults"], *one.get("mismatches", ())))
            warning = "⚠ fault" if any(one["faults"] for one in own) else "⚠ types"
            id, home = f"n{len(self.boxes)}", path if kind == "process" else inside
            self.boxes[path,] = Box(
                id, kind, step["name"], home, path, slots, " ".join(tags), faults, warning, len(inner)
            )
            if kind == "process":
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
            tails = [(box, _label(event, box, inside)) for box in self._emitters(steps, inside, binding)]
            if binding["source"] is None:
                tails += [(self.boxes[inside,], event if len(entries) > 1 else "")] if event in entries else []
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
                if _path(inside, name) not in self.folded:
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
            if path.startswith(prefix) and binding["source"] in (None, source) and (box := self._box_of(path)):
                yield box

    def _box_of(self, path: str) -> Box | None:
        """The step's own box, or that of the folded sub-process that holds it."""
        while (path,) not in self.boxes and "/" in path:
            path = path.rpartition("/")[0]
        return self.boxes.get((path,))

    def _within(self, step: Shape, path: str, event: str) -> list[Box]:
        """The boxes that an event of this step comes from: for a sub-process, the steps in it that emit it."""
        found: list[Box] = []
        if step["child"] and path not in self.folded:
            event = step["output"] if event == f"{step['name']}.done" else event
            for inner in step["child"]["steps"]:
                if event in inner["emits"] or event == f"{inner['name']}.done":
                    found += self._within(inner, _path(path, inner["name"]), event)
        return found or [self.boxes[path,]]


def _label(event: str, tail: Box, inside: str) -> str:
    """An arrow already says where it comes from, and with no label it means that the step is done."""
    source = tail.path.removeprefix(_path(inside, "")).partition("/")[0]
    return {f"{source}.done": "", f"{source}.failed": "failed"}.get(event, event)


def _path(inside: str, name: str) -> str:
    return f"{inside}/{name}" if inside else name


def _slot_label(step: Shape, slot: str) -> str:
    return f"{slot} (kept)" if slot in step["keep"] else slot if slot in step["required"] else f"{slot}?"

"""A thread as a tree, newest at the top. Each branch sits in a lane beside its parent's, just above its fork point."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from procnb.inspect.branches import Standing
from procnb.inspect.records import CallRecord
from procnb.render.branch_table import in_words
from procnb.render.call_rows import CallLine, described, selecting
from procnb.render.history import reason, tone
from procnb.render.markup import GLYPHS, Html, act, badge, counted, cut, h, join
from procnb.runtime.calls.usage import Usage, spent
from procnb.timeline.index import BranchState, Index
from procnb.timeline.stores.base import Row

ROW = 26  # pixels
_LANE_COLOURS = ("#3f7fd9", "#b0559f", "#1f9a94", "#c9722b", "#7a68d6", "#77932c")


@dataclass(eq=False)
class Knot:
    """One row of the drawing: an entry, a call, a folded stretch below the entry with seq `above`, or a caption."""

    line: BranchState
    lane: int
    row: Row | None = None
    call: CallRecord | None = None
    folded: int = 0
    above: int = 0
    parent: Knot | None = None

    @property
    def id(self) -> str | None:
        return self.row.id if self.row else self.call.id if self.call else None


class Labels(NamedTuple):
    selected: str | None  # the id of an entry or of a call
    caption: Callable[[BranchState], Html]
    calls: Mapping[str, CallLine]
    toggles: Mapping[str, Html]  # by entry: what unfolds its calls


def knots(
    index: Index,
    rows: Iterable[Row],
    departures: Mapping[str, CallRecord],
    unfolded: Mapping[str, Sequence[CallRecord]] | None = None,
    under_way: Sequence[CallRecord] = (),
) -> list[Knot]:
    """`rows` are the entries to show, which include every head and fork point. What lies between them is folded.

    `departures` has the call at which a branch left, if it left at one. `unfolded` has the calls to show, by entry.
    """
    unfolded, own = unfolded or {}, dict[str, list[Row | CallRecord]]()
    listed = {call.id for calls in (under_way, *unfolded.values()) for call in calls}
    alone: dict[tuple[str, str | None], dict[str, CallRecord]] = {}  # by its branch, and the entry that it followed
    for name, call in sorted(departures.items(), key=lambda item: item[1].started_at):
        if call.id not in listed and (fork := index.lines[name].fork):
            alone.setdefault((call.branch, fork.id if fork.branch == call.branch else None), {})[call.id] = call
    for name in index.lines:
        own[name] = list(alone.get((name, None), {}).values())
    for row in sorted(rows):
        own[row.branch] += [*unfolded.get(row.id, ()), row, *alone.get((row.branch, row.id), {}).values()]
    for call in under_way:
        own[call.branch].append(call)
    shown = {one.id for held in own.values() for one in held}
    children: dict[str | None, list[BranchState]] = {}
    for name, line in index.lines.items():
        origins = [one.id for one in (departures.get(name), line.fork) if one and one.id in shown]
        children.setdefault(origins[0] if origins else None, []).append(line)
    found: list[Knot] = []
    pending: list[Knot | tuple[BranchState, Knot | None]] = [(line, None) for line in reversed(children.get(None, []))]
    while pending:  # oldest first, and with no recursion, since forks of forks go to any depth
        next_up = pending.pop()
        if isinstance(next_up, Knot):
            found.append(next_up)
            if next_up.id:
                pending += [(line, next_up) for line in reversed(children.get(next_up.id, []))]
        else:
            pending += reversed(_of_branch(*next_up, own[next_up[0].name]))
    return found[::-1]


def _of_branch(line: BranchState, fork: Knot | None, items: list[Row | CallRecord]) -> list[Knot]:
    lane, made = fork.lane + 1 if fork else 0, list[Knot]()
    version, below = (line.fork.version, line.fork.id) if line.fork else (0, None)
    for item in items:
        if isinstance(item, CallRecord):
            made.append(Knot(line, lane, call=item))
            continue
        if item.parent_id != below:
            last = next((at for at in reversed(range(len(made))) if made[at].row), -1)
            gap = Knot(line, lane, folded=max(1, item.version - version - 1), above=item.seq)
            # The calls that began right after the last entry shown lie below the stretch, and the others above it.
            made.insert(last + 1 + sum(bool(one.call and one.call.entry == below) for one in made[last + 1 :]), gap)
        made.append(Knot(line, lane, item))
        version, below = item.version, item.id
    made.append(Knot(line, lane))
    for knot, parent in zip(made, [fork, *made], strict=False):
        knot.parent = parent
    return made


def standing(how: Standing, usage: Usage | None) -> Html:
    words = how.trouble or in_words(how.result)
    return join(
        how.status and badge(how.status),
        bool(words) and h("span.words", cut(words, 200), title=cut(words, 1000)),
        usage and usage.calls > 0 and h("span.hint.cost", spent(usage), title=usage),
    )


def tree(every: Sequence[Knot], window: range, index: Index, last: Knot | None, labels: Labels) -> Html:
    """The rows of `window`. The way to `last` is highlighted."""
    place = {knot: i for i, knot in enumerate(every)}
    colours = {name: _LANE_COLOURS[i % len(_LANE_COLOURS)] for i, name in enumerate(index.lines)}
    lanes = max(knot.lane for knot in every) + 1
    pitch = min(16.0, 120 / lanes)

    way = set()
    while last:
        way.add(last)
        last = last.parent
    lit = way.__contains__

    def centre(knot: Knot) -> tuple[float, float]:
        return round(14 + knot.lane * pitch, 1), (place[knot] - window.start + 0.5) * ROW

    wires = []
    for knot in sorted(every, key=lit):
        if (
            knot.parent
            and not (is_caption(knot) and knot.line.head)
            and place[knot] < window.stop
            and place[knot.parent] >= window.start
        ):
            (x, y), (px, py) = centre(knot), centre(knot.parent)
            path = f"M{x},{y}V{py}" if x == px else f"M{x},{y}C{x},{y + 18} {px},{y + 8} {px},{y + ROW}V{py}"
            dashes = bool(knot.folded or knot.parent.folded) and "2 4"
            wires.append(
                h("path.wire", d=path, stroke=colours[knot.line.name], stroke_dasharray=dashes, data_lit=lit(knot))
            )
    visible = every[window.start : window.stop]
    dots = [
        _dot(knot, *centre(knot), colours[knot.line.name], lit(knot))
        for knot in visible
        if knot.id or not knot.line.head
    ]
    gutter = round(28 + (lanes - 1) * pitch)
    forks = {knot.parent.id for knot in every if knot.parent and knot.parent.line is not knot.line}
    return h(
        "div.branches",
        [
            _caption(knot.line, colours[knot.line.name], labels.caption)
            if is_caption(knot)
            else _label(knot, index, forks, labels, lit(knot))
            for knot in visible
        ],
        h("svg.lanes", wires, dots, width=gutter, height=len(visible) * ROW, aria_hidden="true"),
        style=f"--pn-gutter:{gutter}px",
        role="group",
        aria_label="Branches",
    )


def _dot(knot: Knot, x: float, y: float, colour: str, lit: bool) -> Html:
    head = knot.row is not None and knot.line.head is not None and knot.row.id == knot.line.head.id
    return h(
        "circle.dot",
        cx=x,
        cy=y,
        r=5 if head else 2.5 if knot.call else 3.5,
        stroke=colour,
        fill=colour,
        data_head=head,
        data_lit=lit,
    )


def is_caption(knot: Knot) -> bool:
    return knot.id is None and not knot.folded


def _caption(line: BranchState, colour: str, caption: Callable[[BranchState], Html]) -> Html:
    name = h("span.branch", line.name, style=f"--pn-lane:{colour}", title=line.name)
    about = caption(line) if line.head else h("span.hint", "empty")
    return h("button.knot", name, about, type="button", data_branch=line.name, **act("look", line.name))


def _label(knot: Knot, index: Index, forks: set[str | None], labels: Labels, lit: bool) -> Html:
    row, line = knot.row, knot.line
    if knot.call:
        about = labels.calls[knot.call.id]
        body = described(about, names_forks=False)
        return h("button.knot", body, type="button", data_lit=lit, **selecting(about, None, labels.selected))
    if row is None:
        whole = line.head and line.count == line.head.version - (line.fork.version if line.fork else 0)
        text = counted(knot.folded, "entry", "entries") if whole else "earlier entries"  # pruning leaves gaps
        return h("button.knot.folded", f"⋯ {text}", type="button", **act("unfold", [line.name, knot.above]))
    mark = tone(row) not in ("waiting", "done") and h(
        "span.glyph", GLYPHS.get(tone(row)), data_tone=tone(row), aria_hidden="true"
    )
    here = index.position is not None and index.position.id == row.id
    words = row.step if row.reason == "step_done" and tone(row) == "done" else f"{reason(row)} {row.step or ''}"
    label = h(
        "button.knot",
        h("span.hint", f"#{row.version}"),
        mark,
        h("span.words", words),
        row.id in forks and h("span.flag", "fork"),
        here and h("span.flag.here", "position", title="Where save() and flow.restore(thread) go on from"),
        type="button",
        data_entry=row.id,
        data_key=row.id,
        data_lit=lit,
        aria_current=row.id == labels.selected and "true",
        **act("entry", row.id),
    )
    return join(label, row.id in labels.toggles and h("div.beside", labels.toggles[row.id]))

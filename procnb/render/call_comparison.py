"""The calls of two branches side by side."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from procnb.inspect.call_differences import Difference
from procnb.render import comparison
from procnb.render.call_rows import CallLine, described
from procnb.render.folds import Folds
from procnb.render.markup import Html, act, counted, h, join

ROWS = 20  # calls that differ, shown at first


class Match(NamedTuple):
    old: CallLine | None
    new: CallLine | None
    differences: list[Difference]
    repeats: int = 0  # how many of its prompt's differences are left out, since an earlier call has them

    @property
    def is_same(self) -> bool:
        return bool(self.old and self.new and not self.differences)

    @property
    def lines(self) -> list[CallLine]:
        return [line for line in (self.old, self.new) if line]

    def holds(self, id: str | None) -> bool:
        return any(line.call.id == id for line in self.lines)


def parting(matches: Sequence[Match]) -> str:
    """Where the calls begin to differ, in a sentence."""
    first = next((one for one in matches if not one.is_same), None)
    if first is None:
        return "Their calls are the same." if matches else ""
    line, kinds = first.lines[0], dict.fromkeys(_kind(one) for one in first.differences)
    listed = " and ".join(", ".join(kinds).rsplit(", ", 1))
    how = f"in its {listed}" if kinds else "which only one of them made"
    return f"Their calls first differ at {line.title} ({line.call.name}), {how}."


def _kind(difference: Difference) -> str:
    return difference.what.partition(".")[0].partition("[")[0]


def rows(matches: Sequence[Match], at: str | None, is_linked: Sequence[bool], folds: Folds) -> Html:
    """The call `at` is marked and shown, wherever it is. `is_linked` says on which sides a click selects a call."""
    room, shown, rest = folds.room(("compare", "calls"), ROWS), list[Html](), 0

    def row(one: Match) -> Html:
        return _match(one, one.holds(at), is_linked, folds)

    for is_same, group in groupby(_without_repeats(matches, at), lambda one: one.is_same and not one.holds(at)):
        stretch = list(group)
        if is_same and not rest:
            address = "compare", "same", stretch[0].lines[0].call.id
            label = counted(len(stretch), "equal call")
            if any(one.repeats for one in stretch):
                label = f"{counted(len(stretch), 'call')} with no new difference"
            shown.append(h("div.equal", folds.fold(address, label, None, partial(list, map(row, stretch)), False)))
        for one in () if is_same else stretch:
            if (room := room - 1) >= 0 or one.holds(at):
                shown += [_more(rest, folds), row(one)]
                rest = 0
            else:
                rest += 1
    return join(shown, _more(rest, folds))


def _without_repeats(matches: Sequence[Match], at: str | None) -> Iterator[Match]:
    """A prompt holds the messages of those before it, and so their differences. The call `at` keeps them all."""
    seen: set[Difference] = set()
    for one in matches:
        fresh = [each for each in one.differences if _kind(each) != "prompt" or each not in seen or one.holds(at)]
        seen.update(each for each in fresh if _kind(each) == "prompt")
        yield one._replace(differences=fresh, repeats=len(one.differences) - len(fresh))


def _more(count: int, folds: Folds) -> Html:
    label = counted(count, "more call that differs", "more calls that differ")
    return h("div.equal", folds.more(("compare", "calls"), label)) if count else Html()


def _match(one: Match, is_chosen: bool, is_linked: Sequence[bool], folds: Folds) -> Html:
    def side(line: CallLine | None, is_link: bool) -> Html:
        if line is None:
            return h("span.hint", "no such call")
        if not is_link:
            return h("div.knot", described(line))
        return h("button.knot", described(line), type="button", **act("call", [line.call.id, None]))

    key = "/".join(line.call.id for line in one.lines)
    return h(
        "div.match",
        comparison.pair(one.lines[0].call.label, side(one.old, is_linked[0]), side(one.new, is_linked[1])),
        comparison.values(((what, "changed", old, new) for what, old, new in one.differences), key, folds),
        one.repeats > 0 and h("div.hint.again", f"The prompt repeats {counted(one.repeats, 'difference')} from above."),
        data_key=key,
        aria_current=is_chosen and "true",
        data_reveal=is_chosen and key,
    )

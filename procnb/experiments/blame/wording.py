"""A verdict in plain words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from procnb.experiments.blame.forking import Fork
from procnb.experiments.blame.inquiry import Inquiry


def range_of(inquiry: Inquiry) -> tuple[int, int] | None:
    """The numbers of the first and last call that the evidence allows."""
    if inquiry.outcome in ("passes", "unrepeatable") or not (between := inquiry.finding.between):
        return None
    return inquiry.suspects[between[0]], inquiry.suspects[between[1]]


def sentences(inquiry: Inquiry) -> list[str]:
    """The finding, and then its evidence and what to do."""
    outcome, detail, (first, last) = inquiry.outcome, inquiry.detail, range_of(inquiry) or (None, None)
    tried = [fork for fork in inquiry.forks if fork.place < len(inquiry.subject.calls)]
    if outcome == "passes" and not detail:
        return ["The run passes, so there is nothing to blame.", "If it should not pass, look at the scorer."]
    if outcome == "passes":
        return [
            "The run passes when it is run again with all its calls kept, so no call is to blame.",
            "The code or a live tool has changed, or something that procnb does not record decides it.",
        ]
    if outcome == "unrepeatable":
        return [
            "The run does not repeat with all its calls kept, so no call can be blamed.",
            detail,
            "If the code has changed, blame a new run. If it reads the time or draws lots, do that in a @procnb.tool.",
        ]
    if outcome == "found":
        before = [fork for fork in inquiry.forks if first is not None and fork.place <= first]
        after = [fork for fork in inquiry.forks if first is not None and fork.place > first]
        return [
            f"The run could still succeed before call {first}, and not after it.",
            f"Of the forks that made that call afresh, {_passed(before)}. Of those that kept it, {_passed(after)}.",
        ]
    if outcome == "hopeless":
        nearly = "Nearly every" if any(fork.has_passed for fork in tried) else "Every"
        return [
            f"{nearly} fork fails, even from the start, so no call is to blame.",
            f"Of the forks, {_passed(tried)}. Look at the prompt, the tools or the code.",
            *_commonest_error(tried),
        ]
    if outcome == "gradual":
        return [
            f"The chance of success drains away over calls {first} to {last}, so no one call is to blame.",
            "Look for something that builds up, such as a long context or small mistakes.",
        ]
    where = f"call {first}" if first == last else f"calls {first} to {last}"
    so_far = [f"Of the forks so far, {_passed(tried)}."] * bool(tried)
    so_far += [f"The evidence leans to {where}."] * (first is not None)
    if outcome == "running":
        return ["Blame is at work.", *so_far]
    return ["There is not enough evidence to name a call.", detail, *so_far]


def cautions(inquiry: Inquiry) -> list[str]:
    """What the forks could not try, or did otherwise than the run."""
    subject, found = inquiry.subject, []
    if inquiry.outcome == "passes" and not inquiry.detail:
        return []
    closed = [tool for number in subject.replies() for tool in subject.closed(number, inquiry.plan.live)]
    if names := sorted({tool["tool"] for tool in closed if not tool.get("once") and "edited" not in tool}):
        found.append(f"The model calls inside {', '.join(names)} were not tried afresh. For that, pass live={names!r}.")
    if names := inquiry.forker.tools.skipped_changes():
        found.append(
            f"In the run, {', '.join(names)} changed something in its self or closure. The forks got the recorded "
            f"results without that change. If the run depends on it, pass live={names!r}."
        )
    if not all(map(subject.is_since_edits, subject.replies())):
        found.append(f"The calls before call {inquiry.suspects[0]} were not tried, since the run was edited there.")
    if inquiry.varies:
        found.append(f"With all calls kept, {inquiry.varies} is not the same each time.")
    return found


def _passed(forks: Iterable[Fork]) -> str:
    passes = [bool(fork.has_passed) for fork in forks]
    return f"{sum(passes)} of {len(passes)} passed"


def _commonest_error(forks: list[Fork]) -> list[str]:
    errors = Counter(str(fork.run.error) for fork in forks if fork.run.error)
    return [f"The commonest error, in {count} of them, is this: {error:.300}" for error, count in errors.most_common(1)]

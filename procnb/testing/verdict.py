"""The first difference between what a replay gave and what its recording holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice

from procnb.engine.snapshot.reading import RunState
from procnb.inspect.records import Emission
from procnb.testing.cues import Cues, named
from procnb.testing.differing import Comparer, Found, shown, without_addresses
from procnb.testing.prompter import Prompter
from procnb.testing.recording import Asked, Commit, Recording, Try
from procnb.values import Tree

_DID = {"done": "returned", "paused": "paused", "failed": "failed", "retrying": "failed with retries left"}


class Verdict:
    def __init__(self, then: Recording, now: Recording, prompter: Prompter, comparer: Comparer) -> None:
        self._then, self._now, self._prompter, self._comparer = then, now, prompter, comparer

    def so_far(self) -> str | None:
        """Of the steps and questions that the replay got to. The earliest is likely the cause of the others."""
        found = [*islice(self._of_steps(), 1), *islice(self._of_questions(), 1)]
        found = [one for one in found if self._now.times[one[0]] <= self._prompter.differed_at]
        return min(found, key=lambda pair: pair[0])[1] if found else None

    def at_the_end(self, explanation: str) -> str | None:
        """Of a replay that has taken all its inputs and come to rest."""
        then, now = self._then.last, self._now.last
        for asked in self._unmatched(self._then, self._now):
            return f"Step {asked.step!r} did not ask {asked.pause['reason']!r}, as it did in the recording."
        was_cut_off = then.status in ("stopped", "running") and now.status != "failed"
        if not was_cut_off and then.status != now.status:
            return f"The recorded run was {then.status}. {explanation}"
        for id, commit in self._then.commits.items():
            if commit.activation.status != "cancelled" and not _has_ended(self._now.commits.get(id)):
                return f"Step {commit.activation.label!r} did not run as often as in the recording. {explanation}"
        old, new = ({"events": _named(one.delayed)} for one in (self._then, self._now))
        if found := self._comparer.between(old, new):
            return f"The events that were emitted with a delay differ from the recorded ones.\n{shown(found)}"
        for id in self._then.calls:
            if missing := self._missing_call(id):
                return missing
        if found := self._comparer.between(_ending(then, then), _ending(now, then)):
            return f"The run ends otherwise than in the recording.\n{shown(found)}"
        for step in then.states.keys() & now.states.keys():
            if found := self._comparer.between({"state": then.states[step]}, {"state": now.states[step]}, step):
                return f"Step {step!r} ends with another state than in the recording.\n{shown(found)}"
        return None

    def _of_steps(self) -> Iterator[tuple[int, str]]:
        for id, now in self._now.commits.items():
            then = self._then.commits.get(id)
            if then and _has_ended(then) and _has_ended(now) and (found := self._of_step(id, then, now)):
                yield now.place, found

    def _of_step(self, id: Try, then: Commit, now: Commit) -> str | None:
        old, new = then.activation, now.activation
        if old.status != new.status:
            text = f"In the recording, step {old.label!r} {_DID[old.status]}. Now it has {_DID[new.status]}."
            return f"{text}\n{new.error.traceback}" if new.error else text
        if missing := self._missing_call(id):
            return missing
        calls, keys = self._then.calls.get(id, ()), {*old.writes, *new.writes}
        parts: dict[str, Callable[[Commit], dict[str, Tree]]] = {
            "asks another question" if old.status == "paused" else "returns another value": _given,
            "emits other events": _events,
            "leaves another context": lambda one: {"context": {k: v for k, v in one.context.items() if k in keys}},
        }
        if not then.has_timed_out:
            has_own_words = all(one["status"] == "done" for one in calls)  # a client's may hold its address or key
            parts["raises another error"] = lambda one: _error(one, has_own_words)
            if not any(type(one.get("response")) is list for one in calls):  # a model's stream is mixed into it
                parts["streams another text"] = lambda one: {"stream": one.activation.stream}
        for what, part in parts.items():
            if found := self._comparer.between(part(then), part(now), old.step):
                return f"In the replay, step {old.label!r} {what} than in the recording.\n{shown(found)}"
        return None

    def _missing_call(self, id: Try) -> str | None:
        records, then = self._then.calls.get(id, ()), self._then.commits.get(id)
        is_partial = then is None or then.was_cut_off
        if is_partial and any(one["status"] in ("cut", "unfinished") or one.get("late") for one in records):
            return None
        for cue in (self._prompter.latest.get(id) or Cues(records, self._comparer)).left:
            call = f"call {cue.record['tool']}" if cue.record["kind"] == "tool" else f"make a {named(cue.record)}"
            return f"Step {cue.record['step']!r} did not {call}, as it did in the recording."
        return None

    def _of_questions(self) -> Iterator[tuple[int, str]]:
        gone = self._unmatched(self._then, self._now)
        for asked in self._unmatched(self._now, self._then):
            if twin := next((one for one in gone if one.step == asked.step), None):
                found = shown(question_differences(twin.pause, asked.pause, asked.step, self._comparer))
                yield asked.place, f"Step {asked.step!r} asks another question than in the recording.\n{found}"
            elif self._then.last.status == "paused" or asked.step not in self._then.last.steps_at_work:
                yield asked.place, f"Step {asked.step!r} asks {asked.pause['reason']!r}, which was not recorded."

    def _unmatched(self, side: Recording, other: Recording) -> list[Asked]:
        left, found = other.questions[:], []
        for asked in side.questions:
            twins = (one for one in left if one.step == asked.step)
            twin = next((one for one in twins if is_same_question(asked, one.key, one.pause, self._comparer)), None)
            if twin:
                left.remove(twin)
            elif not self._prompter.is_unasked(asked.step, asked.key, asked.pause["reason"]):
                found.append(asked)
        return found


def is_same_question(asked: Asked, key: str, pause: Tree, comparer: Comparer) -> bool:
    """A key is made before secrets are masked, and covers all but what happens if nobody answers."""
    if key == asked.key:
        pause = pause | {name: asked.pause[name] for name in ("reason", "data", "expects")}
    return not question_differences(asked.pause, pause, asked.step, comparer)


def question_differences(old: Tree, new: Tree, step: str, comparer: Comparer) -> Found:
    return comparer.between({"question": old}, {"question": new}, step)


def _has_ended(commit: Commit | None) -> bool:
    return commit is not None and commit.activation.status != "cancelled"


def _given(commit: Commit) -> dict[str, Tree]:
    return {"question" if commit.activation.status == "paused" else "result": commit.activation.result}


def _events(commit: Commit) -> dict[str, Tree]:
    """Those that every step emits as it ends only repeat its result or its error."""
    name = commit.activation.step.rpartition("/")[2]
    own = [one for one in commit.events if one.name.rpartition("/")[2] not in (f"{name}.done", f"{name}.failed")]
    return {"events": _named(own)}


def _named(events: list[Emission]) -> Tree:
    return [{"name": one.name, "data": one.data} for one in events]


def _error(commit: Commit, with_reason: bool) -> dict[str, Tree]:
    error = commit.activation.error
    return {"error": error and {"type": error.type, "reason": with_reason and without_addresses(str(error.reason))}}


def _ending(state: RunState, recorded: RunState) -> dict[str, Tree]:
    error = state.error and {"step": state.error.step, "type": state.error.type}
    return {"error": error, "context": state.context, "result": recorded.status == "completed" and state.result}

"""Tools that must not happen twice: whether a call is skipped, asked about or made."""

from __future__ import annotations

import datetime as dt
import inspect
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from procnb import clock
from procnb.engine.expects import AboutTool
from procnb.errors import InvalidState
from procnb.runtime.calls.ask import ask
from procnb.runtime.calls.call import new_id
from procnb.runtime.calls.kept import Kept, Record, work_of
from procnb.runtime.calls.reuse import Reuse, reuse_of
from procnb.runtime.calls.tools.ctx_watch import sight
from procnb.runtime.calls.tools.firings import (
    Firing,
    by_value,
    firings_of,
    has_same_arguments,
    is_this_branchs,
    sees_otherwise,
    whole_arguments,
    work_likeness,
    work_now,
)
from procnb.runtime.calls.tools.tool_call import ToolCall
from procnb.runtime.calls.tries import try_now
from procnb.runtime.calls.waits import Until, Waiting, doing
from procnb.values import digest, freeze, thaw

_CHOICE = "Skip it if that was this same call, or run it now."
_WHICH = "Which of the earlier calls is this one?"
_RESULT_LOST = "The user confirms that this call has been made already. Its result was lost. Do not make it again."
_CUT_SHORT = ("failed", "unfinished")
_making: weakref.WeakValueDictionary[str, ToolCall] = weakref.WeakValueDictionary()  # in this kernel, by firing


class _Rival(NamedTuple):
    """A firing that may be this same call."""

    firing: Firing
    is_certain: bool
    has_same_arguments: bool


def decided(call: ToolCall) -> Waiting[Reuse | None]:
    """None once the call may be made, and its beginning is stored."""
    try:
        return (yield from _Once(call).decided())
    except BaseException:
        call.drop()
        raise


class _Once:
    def __init__(self, call: ToolCall) -> None:
        self._call, self._policy = call, call.ledger.host.policy
        self._store = self._policy.once_store(call)
        self._try = try_now()
        self._passed: set[str] = set()  # the firings that a person has said are not this call
        assert call.use.once
        self._key = key = call.use.once.key
        self._effect = _named(key, {**call.use.arguments, **call.use.defaults}) if key else self._policy.once_key(call)
        self._effect_facts = {} if self._effect is None else {"effect": self._effect}

    def decided(self) -> Waiting[Reuse | None]:
        call = self._call
        if call.ledger.trace.ctx is None:
            raise InvalidState(f"{call.name} has once=True, so only a step that is still running can call it.")
        call.record |= {"work": work_now(call), **self._effect_facts}
        open_ones: set[str] = set()  # firings that had no end at an earlier look
        while True:
            rivals = self._rivals((yield from self._firings()))
            if not rivals:
                if (yield from self._began()):
                    return None
                continue
            busy = [one for rival in rivals if (one := _making.get(rival.firing.id)) and not rival.firing.end]
            busy = [one for one in busy if not one.at_rest.done() and one not in call.parents]
            if busy and (yield Until(busy[0].at_rest)):
                continue
            if unseen := {rival.firing.id for rival in rivals if not rival.firing.end} - open_ones:
                open_ones |= unseen  # one may have ended while the store was being read
                continue
            firing: Firing | None = rivals[0].firing
            if not (rivals[0].is_certain and rivals[0].firing.end):
                firing = yield from self._ask(rivals)
                call.record["decided_at"] = clock.now()
            if firing and self._claim(firing):
                return (yield from doing(lambda: self._reuse(firing), is_slow=self._store.is_slow))  # noqa: B023

    def _firings(self) -> Waiting[list[Firing]]:
        def read() -> list[Firing]:
            found = firings_of(self._call, self._store.firings())
            for one in found:
                if "work" not in one.first or (self._key and "effect" not in one.first):
                    one.mark = Kept(one.mark.key, self._store.load([one.mark])[0])
            return found

        return doing(read, is_slow=self._store.is_slow)

    def _rivals(self, firings: list[Firing]) -> list[_Rival]:
        """The one that is certainly this call, or else all that may be."""
        call, own = self._call, work_of(self._call.ledger.trace.id)
        found = [rival for one in firings if one.id not in self._passed and (rival := self._as_rival(one))]
        certain = [rival for rival in found if rival.is_certain]
        if not certain:
            return found

        def distance(rival: _Rival) -> tuple[bool, ...]:
            first = rival.firing.first
            others = (first.get(name) != call.record.get(name) for name in ("tool_call_id", "source"))
            return (
                not self._repeats(rival.firing),
                not rival.firing.end,
                work_of(first["activation_id"]) != own,
                *others,
            )

        return [min(certain, key=distance)]

    def _as_rival(self, firing: Firing) -> _Rival | None:
        """A namesake from elsewhere may be this tool before it was moved, as from a notebook to a module."""
        use, first = self._call.use, firing.first
        if first.get("origin", use.origin) == use.origin:
            return self._as_own_rival(firing)
        if is_this_branchs(self._call, firing) and self._effect is None:
            return None
        may_have_moved = self._effect is None or (bool(use.source) and first["source"] == use.source)
        rival = self._as_own_rival(firing) if may_have_moved else None
        return rival and rival._replace(is_certain=False)

    def _as_own_rival(self, firing: Firing) -> _Rival | None:
        call = self._call
        if not self._key and (repeats := self._repeats(firing)):
            is_same = has_same_arguments(call, firing.first)
            if is_same or (repeats == "surely" and self._effect is None):
                return _Rival(firing, is_same and (repeats == "surely" or not firing.end), is_same)
        if self._effect is not None and not self._key and "effect" not in firing.first:  # from under another policy
            return _Rival(firing, True, True) if has_same_arguments(call, firing.first) else None
        if self._effect is not None:
            effect = firing.first.get("effect") or self._effect_of(firing.first)
            is_certain = effect is not None and (bool(self._key) or not sees_otherwise(call, firing))
            return _Rival(firing, is_certain, True) if effect in (None, self._effect) else None
        is_same = has_same_arguments(call, firing.first)
        if is_same and firing.id in call.ledger.raised:  # another branch may have settled it since
            return _Rival(firing, True, True)
        if is_this_branchs(call, firing):
            # A call that raised or was cancelled, and that the step now makes again, may have happened all the same.
            maker = _making.get(firing.id)
            is_over = firing.id in call.ledger.fired and (maker is None or maker.record.get("status") in _CUT_SHORT)
            return _Rival(firing, True, True) if is_same and is_over and not firing.end else None
        ends = [one.outline for one in (firing.end, *firing.also) if one and "work" in one.outline]
        views = [one for one in ends if one.get("firing")] + [
            next((one for one in ends if one.get("begun")), firing.first)
        ]
        if any(has_same_arguments(call, one) and work_likeness(call, one) == "same" for one in views):
            return _Rival(firing, True, True)
        return _Rival(firing, False, is_same) if is_same or work_likeness(call, views[-1]) != "other" else None

    def _repeats(self, firing: Firing) -> str | None:
        """Whether the code that the firing was made in is now being tried again. A later step may resume a graph."""
        ledger, task = self._call.ledger, self._call.record["work"].get("task")
        if earlier := ledger.fired_in.get(firing.id):
            return self._try.repeats(earlier)
        is_its_task = task and task == firing.first.get("work", {}).get("task") and firing.id not in ledger.fired
        return "surely" if is_its_task else None

    def _effect_of(self, record: Record) -> str | None:
        """For a firing from before the tool had a key."""
        try:
            return _named(self._key, thaw(whole_arguments(record))) if self._key else ""
        except Exception:
            return None

    def _claim(self, firing: Firing) -> bool:
        """Two calls of one attempt may want the same firing at once, and only one may have it."""
        ledger = self._call.ledger
        with ledger.host.lock:
            is_taken = firing.id in ledger.fired - ledger.raised and not self._repeats(firing)
            if self._effect is None and firing.end and is_taken:
                return False
            ledger.repeated[self._call.base] += firing.id in ledger.fired_in and bool(self._repeats(firing))
            ledger.fired_in[firing.id] = self._try
            ledger.raised.discard(firing.id)
            ledger.fired.add(firing.id)
            ledger.host.matched[firing.id] = ledger.trace.id
        return True

    def _reuse(self, firing: Firing) -> Reuse:
        if firing.end is None:
            result = _RESULT_LOST if self._call.use.is_adapted else None  # a model that reads "None" tries again
            return Reuse({"status": "done", "result": result, "firing": firing.id})
        call, found = self._call, reuse_of(self._store, firing.end)
        # The new record says what this call sees and was told, so that the same call again needs no question.
        record = found.record | {"firing": firing.id}
        record["sees"] = {name: sight(call.ledger.trace.ctx, name) for name in record.get("sees", ())}
        if not call.has_the_answers(record):
            record.pop("asked", None)
        return Reuse(record, found.inner)

    def _ask(self, rivals: list[_Rival]) -> Waiting[Firing | None]:
        """The firing that the person says this call is."""
        call, first = self._call, rivals[0]
        if not self._policy.may_ask:
            raise InvalidState(
                f"{_reason(call.name, first)} Nobody can be asked here. Check, and give it a stub or a new key."
            )
        marks = yield from doing(
            lambda: self._store.load([one.firing.mark for one in rivals]), is_slow=self._store.is_slow
        )
        calls = [{"earlier": thaw(whole_arguments(mark)), "began": _time(mark)} for mark in marks]
        data = {"tool": call.name, "now": thaw(whole_arguments(call.record)), **calls[0], "others": calls[1:]}
        if not (yield ask(f"{_reason(call.name, first)} {_CHOICE}", data, AboutTool.REPEAT)):
            self._passed |= {rival.firing.id for rival in rivals}
            if first.is_certain:
                self._mark("did not happen", begun=first.firing.id)
            return None
        if len(rivals) == 1:
            return first.firing
        labels = [f"{place}. {one['earlier']}"[:200] for place, one in enumerate(calls, 1)]
        chosen = yield ask(f"{call.name} is skipped. {_WHICH}", data, labels).of_procnb()
        return rivals[labels.index(chosen)].firing

    def _began(self) -> Waiting[bool]:
        """If two runs store their marks at once, the one whose mark comes first goes on."""
        call = self._call
        _making[id := new_id()] = call
        call.ledger.fired.add(id)
        self._mark("begun", id=id)
        try:
            firings = yield from self._firings()
            is_first = not self._rivals(firings[: [one.id for one in firings].index(id)])
        except BaseException:
            self._withdraw(id)
            raise
        if is_first:
            call.record["begun"] = id
            call.ledger.match(id)
        else:
            self._withdraw(id)
        return is_first

    def _withdraw(self, id: str) -> None:
        self._mark("did not happen", begun=id)
        self._call.ledger.fired.discard(id)
        self._call.wake_waiters()

    def _mark(self, status: str, **facts: str) -> None:
        self._store.put(self._call.key, self._call.record | {"kind": "mark", "id": new_id(), "status": status} | facts)


def is_about_a_repeat(reason: str) -> bool:
    """Whether a question is one of these. The last ending is that of format 2."""
    return reason.endswith((_CHOICE, _WHICH, "If not, it runs now."))


def _reason(name: str, rival: _Rival) -> str:
    if not rival.firing.end:
        return f"A call of {name} began, but it raised or was cut off, so it may have happened."
    if rival.has_same_arguments:
        return f"{name} has already been called with these arguments, for what may be other work."
    return f"{name} has already been called for this work, with other arguments."


def _time(record: Record) -> str:
    """It makes each doubt a question of its own."""
    return dt.datetime.fromtimestamp(record["started_at"], dt.UTC).isoformat()


def _named(key: Callable[..., Any], arguments: Mapping[str, Any]) -> str:
    """The key function gets the arguments that it names."""
    parameters = inspect.signature(key).parameters.values()
    names = [one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    if any(one.kind is one.VAR_KEYWORD for one in parameters):
        name = key(**arguments)
    elif names and all(one in arguments for one in names):
        name = key(**{one: arguments[one] for one in names})
    else:
        raise TypeError(
            f"The key function takes {', '.join(names) or 'nothing'}, but the tool's arguments are "
            f"{', '.join(arguments) or 'none'}. Name its parameters after those that identify the effect."
        )
    return digest(by_value(freeze(name)))[:16]

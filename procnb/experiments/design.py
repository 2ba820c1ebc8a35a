"""What an experiment is made of, checked before anything runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from procnb.builder.process import built, current_code
from procnb.builder.runnable import Runnable
from procnb.engine.snapshot.loading import Edits
from procnb.engine.spec import Callback, Flow
from procnb.errors import check_name, check_number, hint
from procnb.experiments.cases import Case, cases_of
from procnb.experiments.experiment_log import COLUMNS, Manifest
from procnb.experiments.replies import check_entrance
from procnb.experiments.reusing import Stubs, checked_stubs
from procnb.experiments.scoring import checked
from procnb.providers import check_changes
from procnb.runtime.calls.reuse import ReuseOption
from procnb.runtime.options import check_cost, edits_of
from procnb.values import Tree, digest, freeze

_PARTS = ("context", "states", "resources", "request")


@dataclass(frozen=True)
class Variant:
    name: str
    flow: Flow
    code: Callable[[], Flow]  # what a fork of one of its runs uses
    source: int  # equal for the variants that are the same flow
    edits: Edits
    resources: Any
    request: dict[str, Tree]


@dataclass(frozen=True)
class Design:
    manifest: Manifest
    variants: dict[str, Variant]
    scorers: dict[str, Callback]
    edits: Edits  # what every run starts with
    resources: Any
    from_step: str | None
    answers: Any
    turns: str | None
    user: Callback | None
    max_turns: int
    stubs: Stubs
    reuse: ReuseOption
    max_cost: float | None
    recheck: bool
    retry_failed: bool


def design(flow: Runnable, given: Mapping[str, Any]) -> Design:
    """`given` holds the arguments of `flow.experiment`."""
    _check_options(given)
    edits, from_step, turns = edits_of(given["context"], given["states"]), given["from_step"], given["turns"]
    cases = cases_of(given["cases"])
    user = None if given["user"] is None else checked(given["user"], "The function for user=", ("case", "replies"))
    if turns is not None and user is None:
        _check_conversations(cases)
    variants = {
        name: _variant(check_name(name, "A variant's name"), one, flow, given)
        for name, one in (given["variants"] or {"default": {}}).items()
    }
    scorers = {name: _scorer(name, function) for name, function in (given["scorers"] or {}).items()}
    start = [edits.context, edits.states, from_step, turns]
    rows = [freeze({_column(name): cell for name, cell in case.items()}) for case in cases]
    keys = [digest(row)[:10] for row in rows]
    manifest = Manifest(
        _ids_of(rows, keys, []),
        keys,
        {
            name: digest([*start, one.edits.context, one.edits.states, one.request])[:12]
            for name, one in variants.items()
        },
        dict.fromkeys(variants, from_step and digest(start)[:12]),
        dict.fromkeys(scorers, ""),
        given["repeats"],
        user is not None or _has_function(given["answers"]),
        {_column(name): freeze(name) for case in cases for name in case if _column(name) != name},
        rows,
    )
    same = "resources", "answers", "max_turns", "reuse", "max_cost", "recheck", "retry_failed"
    rest: dict[str, Any] = {name: given[name] for name in same} | {"stubs": checked_stubs(given["stubs"])}
    return Design(manifest, variants, scorers, edits, from_step=from_step, turns=turns, user=user, **rest)


def continuing(planned: Design, earlier: Sequence[Manifest]) -> Design:
    """The same, with the ids that its cases had in those earlier manifests."""
    now = planned.manifest
    return replace(planned, manifest=now._replace(cases=_ids_of(now.values, now.case_keys, earlier)))


def _ids_of(rows: Sequence[Tree], keys: list[str], earlier: Sequence[Manifest]) -> list[str]:
    """An id is made of the input, so it outlasts an edit of another column. Equal inputs go by those columns."""
    had: dict[str, dict[str, None]] = {}
    for old in reversed(earlier):
        for key, id in zip(old.case_keys, old.cases, strict=True):
            had.setdefault(key, {})[id] = None
    ids, taken, tried = dict[int, str](), set[str](), Counter[str]()
    for at, key in enumerate(keys):
        if own := next((id for id in had.get(key, ()) if id not in taken), None):
            ids[at] = own
            taken.add(own)
    for at, row in enumerate(rows):
        while at not in ids:
            tried[stem := digest(row["input"])[:10]] += 1
            if (free := stem if tried[stem] == 1 else f"{stem}-{tried[stem]}") not in taken:
                ids[at] = free
    return [ids[at] for at in range(len(rows))]


def _has_function(answers: Any) -> bool:
    return any(map(callable, answers.values())) if isinstance(answers, Mapping) else callable(answers)


def _column(name: object) -> str:
    """The key under which a column is stored, which must be plain text."""
    return name if type(name) is str and not name.startswith(("$", "#")) else f"#{name!r}"


def _check_options(given: Mapping[str, Any]) -> None:
    for name in ("repeats", "max_concurrency", "max_turns"):
        check_number(given[name], name, least=1, whole=True)
    check_cost(given["max_cost"])
    for name in ("variants", "scorers"):
        if given[name] is not None and not isinstance(given[name], Mapping):
            raise TypeError(f"{name} must be a dict from a name to each one, not a {type(given[name]).__name__}.")
    if given["reuse"] not in (True, False, "all"):
        raise ValueError(f"reuse must be True, False or 'all', not {given['reuse']!r}.")
    if given["turns"] is not None:
        check_name(given["turns"], "The event for turns=")
    elif given["user"] is not None:
        raise ValueError("user= needs turns=, the external event that its messages are sent as.")


def _check_conversations(cases: list[Case]) -> None:
    for at, case in enumerate(cases):
        if type(case["input"]) not in (list, tuple) or not case["input"]:
            raise TypeError(
                f"With turns=, each input is a list of one or more messages, and case {at} has {case['input']!r:.60}. "
                "Put a single message in a list, or pass user= to make the messages."
            )


def _variant(name: str, one: Any, base: Runnable, given: Mapping[str, Any]) -> Variant:
    source, parts = (one, {}) if isinstance(one, Runnable) else (base, one)
    if not isinstance(parts, Mapping):
        raise TypeError(f"Variant {name!r} must be a flow, or a dict with any of {', '.join(_PARTS)}; not {one!r}.")
    for key in parts.keys() - set(_PARTS):
        raise ValueError(
            f"Variant {name!r} has no part {key!r}. The parts are {', '.join(_PARTS)}. "
            f"To set a context key, write {{'context': {{{key!r}: ...}}}}."
        )
    flow, edits = built(source), edits_of(parts.get("context"), parts.get("states"))
    check_entrance(flow, given["turns"], f"the flow {flow.name!r}")
    steps, from_step = dict(flow.walk()), given["from_step"]
    for step in edits.states.keys() - steps.keys():
        raise ValueError(f"Variant {name!r} gives a state to {step!r}, which is no step. {hint(step, steps, 'steps')}")
    if from_step is not None and from_step not in flow.steps:
        known = hint(from_step, flow.steps, "steps")
        raise ValueError(f"from_step={from_step!r} is no top-level step of variant {name!r}. {known}")
    common, own = given["resources"], parts.get("resources")
    if isinstance(common, Mapping) and isinstance(own, Mapping):
        own = {**common, **own}
    request = freeze(check_changes(parts["request"])) if "request" in parts else {}
    return Variant(name, flow, current_code(source), id(source), edits, common if own is None else own, request)


def _scorer(name: str, function: Callable[..., Any]) -> Callback:
    if check_name(name, "A scorer's name") in COLUMNS:
        raise ValueError(f"A scorer cannot be called {name!r}, since the table has such a column. Rename it.")
    return checked(function, f"The scorer {name!r}")

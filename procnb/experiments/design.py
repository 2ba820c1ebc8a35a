"""What an experiment is made of, checked before anything runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from procnb.builder.callbacks import callback
from procnb.builder.process import built, current_code
from procnb.builder.runnable import Runnable
from procnb.engine.snapshot.loading import Edits
from procnb.engine.spec import Callback, Flow
from procnb.errors import check_name, hint
from procnb.experiments.experiment_log import COLUMNS, Manifest
from procnb.experiments.fingerprints import before, fingerprint
from procnb.runtime.options import edits_of
from procnb.runtime.start.breakpoints import breakpoint_steps
from procnb.values import MISSING, Tree, digest, freeze

_PARTS = ("context", "states", "resources")


@dataclass(frozen=True)
class Variant:
    name: str
    flow: Flow
    code: Callable[[], Flow]  # what a fork of one of its runs uses
    edits: Edits
    resources: Any
    shared: str | None  # the fingerprint of all that comes before `from_step`
    version: str


@dataclass(frozen=True)
class Design:
    manifest: Manifest
    variants: dict[str, Variant]
    scorers: dict[str, Callback]
    edits: Edits  # what every run starts with
    resources: Any


def design(
    flow: Runnable,
    cases: Any,
    variants: Mapping[str, Any] | None,
    scorers: Mapping[str, Callable[..., Any]] | None,
    from_step: str | None,
    repeats: int,
    base: Mapping[str, Any],
    earlier: list[Manifest],
) -> Design:
    for name, given in (("variants", variants), ("scorers", scorers)):
        if given is not None and not isinstance(given, Mapping):
            raise TypeError(f"{name} must be a dict from a name to each one, not a {type(given).__name__}.")
    edits, resources, rows = edits_of(base["context"], base["states"]), base["resources"], _cases(cases)
    # The first `answers` go on with the rows that wait. Only other answers than those make the rows run again.
    given_answers = [old.answers for old in earlier if old.answers]
    given_answers += [] if base["answers"] is MISSING else [fingerprint(base["answers"])]
    answers = given_answers[-1:] if given_answers[-1:] != given_answers[:1] else []
    each = {
        name: _variant(check_name(name, "A variant's name"), given, flow, edits, resources, from_step, answers)
        for name, given in (variants or {"default": {}}).items()
    }
    judges = {name: _scorer(name, function) for name, function in (scorers or {}).items()}
    seen, ids = Counter[str](), []
    for row in rows:  # a case keeps its id when others are added, removed or moved
        seen[key := digest(row["input"])[:10]] += 1
        ids.append(key if seen[key] == 1 else f"{key}-{seen[key]}")
    manifest = Manifest(
        ids,
        [digest(row)[:10] for row in rows],
        {name: one.version for name, one in each.items()},
        {name: one.shared for name, one in each.items()},
        {name: fingerprint(one.function) for name, one in judges.items()},
        repeats,
        given_answers[-1] if given_answers else None,
        rows,
    )
    return Design(manifest, each, judges, edits, resources)


def _cases(cases: Any) -> list[Tree]:
    if hasattr(cases, "columns") and hasattr(cases, "iloc"):
        if "input" not in cases.columns:
            known = hint("input", map(str, cases.columns), "columns")
            raise ValueError(f"The cases have no column 'input', which holds what each run starts with. {known}")
        if not cases.columns.is_unique:
            raise ValueError("Two columns of the cases have the same name. Rename or drop one.")
        rows = [{str(name): cell for name, cell in row.items()} for row in cases.to_dict("records")]
    elif isinstance(cases, Iterable) and not isinstance(cases, (str, bytes, Mapping, set, frozenset)):
        rows = [_case(one) for one in cases]
    else:
        raise TypeError(f"cases must be a list of inputs, or a DataFrame; not a {type(cases).__name__}.")
    if not rows:
        raise ValueError("There are no cases. Give at least one input.")
    return list(map(freeze, rows))


def _case(given: Any) -> dict[str, Any]:
    """A dict with the key "input" is a row. Any other is the input itself, and its keys can be read too."""
    if type(given) is dict and all(type(key) is str and key != "$" for key in given):
        return given if "input" in given else given | {"input": given}
    return {"input": given}


def _variant(
    name: str, given: Any, base: Runnable, edits: Edits, resources: Any, from_step: str | None, answers: list[str]
) -> Variant:
    source, parts = (given, {}) if isinstance(given, Runnable) else (base, given)
    if not isinstance(parts, Mapping):
        raise TypeError(f"Variant {name!r} must be a flow, or a dict of context, states and resources; not {given!r}.")
    for key in parts.keys() - set(_PARTS):
        raise ValueError(
            f"Variant {name!r} has no part {key!r}. To set a context key, write {{'context': {{{key!r}: ...}}}}."
        )
    flow, own, theirs = built(source), edits_of(parts.get("context"), parts.get("states")), parts.get("resources")
    steps = dict(flow.walk())
    for step in own.states.keys() - steps.keys():
        raise ValueError(f"Variant {name!r} gives a state to {step!r}, which is no step. {hint(step, steps, 'steps')}")
    if isinstance(resources, Mapping) and isinstance(theirs, Mapping):
        theirs = {**resources, **theirs}
    theirs = resources if theirs is None else theirs
    start, shared = digest([edits.context, edits.states, *answers]), None
    if from_step is not None:
        if from_step not in steps or "/" in from_step:
            known = hint(from_step, flow.steps, "steps")
            raise ValueError(f"from_step={from_step!r} is no top-level step of variant {name!r}. {known}")
        shared = fingerprint(before(flow, from_step), sorted(breakpoint_steps(flow, [from_step])), start, resources)
    version = fingerprint(flow, theirs, start, shared, digest([own.context, own.states]))
    return Variant(name, flow, current_code(source), own, theirs, shared, version)


def _scorer(name: str, function: Callable[..., Any]) -> Callback:
    if check_name(name, "A scorer's name") in COLUMNS:
        raise ValueError(f"A scorer cannot be called {name!r}, since the table has such a column. Rename it.")
    found = callback(function, f"The scorer {name!r}")
    for unknown in set(found.required).difference(("result", "case", "run")):
        raise TypeError(f"The scorer {name!r} takes {unknown!r}. A scorer may name result, case and run.")
    return found

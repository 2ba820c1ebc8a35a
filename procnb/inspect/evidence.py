"""What each cause gave: the values that it sent, wrote or returned, and the calls that it made on the way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from procnb.engine.snapshot.reading import RunState
from procnb.errors import NotFound, hint
from procnb.inspect.call_tree import nested
from procnb.inspect.calls import CallLog
from procnb.inspect.causes import Cause, History, Role
from procnb.inspect.conversation import of_calls
from procnb.inspect.deeds import Deed
from procnb.inspect.records import Record, record_from
from procnb.inspect.turns import Turn
from procnb.timeline.index import ref_of
from procnb.timeline.reader import Reader
from procnb.values import Tree, same, thaw

if TYPE_CHECKING:
    import pandas as pd


class Evidence(NamedTuple):
    cause: Cause
    values: dict[str, Tree]  # each under a name that says what it is
    calls: list[Turn]  # as a tree


def evidence(reader: Reader, log: CallLog, causes: Sequence[Cause]) -> list[Evidence]:
    made = [log.among(one.calls) if (one := cause.deed.activation) else [] for cause in causes]
    calls = [nested(of_calls(reader, own)) for own in made]
    return list(map(Evidence, causes, values_of(reader, causes), calls))


def values_of(reader: Reader, causes: Sequence[Cause]) -> list[dict[str, Tree]]:
    rows = {cause.deed.row.id: cause.deed.row for cause in causes}
    records = dict(zip(rows, map(record_from, reader.records(list(rows.values()))), strict=True))
    needed = [cause.deed.row for cause in causes if any(role.gave in ("path", "input") for role in cause.roles)]
    parents = {row.parent_id for row in needed if row.parent_id} - {row.id for row in needed}
    needed += reader.rows(ids=sorted(parents)) if parents else []
    links, oldest_first = reader.links(needed), sorted(needed, key=lambda row: row.seq)
    trees = {row.id: reader.replayed(*links[row.id], row.id) for row in oldest_first}
    return [
        {name: tree for role in roles for name, tree in _given(deed, role, records[deed.row.id], trees).items()}
        for deed, roles in causes
    ]


def _given(deed: Deed, role: Role, record: Record, trees: dict[str, Tree]) -> dict[str, Tree]:
    if role.gave == "event" or deed.kind == "sent":
        event = record.events[deed.number if role.key is None else role.key]
        return {} if event.data is None else {event.name: event.data}
    if role.gave == "input":
        return {role.key[1]: RunState(trees[deed.row.id]).inputs_of(role.key[0])[role.key[1]]}
    if role.gave == "path":
        return _written(deed, role.key, record, trees)
    if deed.kind == "answered":
        given = record.answers[deed.number]
        return ({} if given.reason is None else {"question": given.reason}) | {"answer": given.shown}
    one = record.activations[deed.number]
    if one.error:
        return {one.error.type: one.error.reason}
    if one.status == "paused":
        return {"question": one.result["reason"]} | ({} if one.result["data"] is None else {"data": one.result["data"]})
    return {} if one.result is None else {"result": one.result}


def _written(deed: Deed, path: str, record: Record, trees: dict[str, Tree]) -> dict[str, Tree]:
    """Nothing, if a later activation changed it before an entry was saved. For a list that grew, the new items."""
    state, key, is_context = RunState(trees[deed.row.id]), path.removeprefix("context."), path.startswith("context.")
    later = record.activations[deed.number + 1 :] if deed.activation else record.activations
    if any(key in one.writes if is_context else path == f"{one.step}.state" for one in later):
        return {}
    held, name = (state.context, key) if is_context else (state.states, path.removesuffix(".state"))
    if name not in held:
        return {}
    if deed.activation and key in deed.activation.extends and (before := trees.get(deed.row.parent_id or "")):
        old, new = before.get("context", {}).get(key, []), held[name]
        is_alone = sum(key in one.writes for one in record.activations) == 1
        if is_alone and type(old) is type(new) is list and same(old[-1:], new[len(old) - 1 : len(old)]):
            return {f"added to {key}": new[len(old) :]}
    return {key: held[name]}


def why(reader: Reader, last_id: str | None, key: str | None, keys: Sequence[str]) -> pd.DataFrame:
    import pandas as pd

    if key is not None and key not in keys:
        raise NotFound(f"The context has no key {key!r}. {hint(key, keys, 'keys')}")
    if last_id is None and key is not None:
        raise NotFound(f"No entry records a change of context.{key}, since the run keeps no entries.")
    causes = []
    if last_id is not None:
        row = reader.row(last_id)
        history = History(reader, reader.index().lineage(ref_of(row)))
        causes = history.explain(row, ["outcome"] if key is None else ["context", key]).causes
    rows = [
        (deed.row.id, deed.row.version, deed.step, deed.activation and deed.activation.item, deed.kind)
        for deed, _ in causes
    ]
    frame = pd.DataFrame(rows, columns=["entry_id", "version", "step", "item", "kind"], dtype=object)
    frame["what"] = pd.Series([cause.what for cause in causes], dtype=object)
    frame["value"] = pd.Series(
        [thaw(next(iter(one.values()), None)) for one in values_of(reader, causes)], dtype=object
    )
    return frame.astype({"version": "int64"})

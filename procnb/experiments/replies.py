"""A conversation as a case: whether a flow can be given its case, and what it replied."""

from __future__ import annotations

from collections.abc import Iterable

from procnb.engine.snapshot.shape import Shape
from procnb.engine.spec import Flow
from procnb.errors import hint
from procnb.values import Tree


def check_entrance(flow: Flow, turns: str | None, what: str) -> None:
    """Refuse a flow that would never get its case."""
    if turns is not None:
        if turns not in flow.externals:
            known = hint(turns, flow.externals, "external events")
            raise ValueError(f"turns={turns!r} is no external event of {what}. {known}")
        return
    first = [flow.steps[binding.step] for binding in flow.routes.get("start", ())]
    takes_it = any(not one.on_activate or one.on_activate.names or one.on_activate.takes_any for one in first)
    if flow.externals and not takes_it:
        raise ValueError(
            f"No step of {what} takes the data of 'start', so it would never get its case. To send each case as a "
            f"list of messages, pass turns={flow.externals[0]!r}."
        )
    if not first:
        raise ValueError(f"No step of {what} is bound to 'start', so it would never get its case. Bind its first one.")


def replies_in(records: Iterable[Tree], shape: Shape) -> list[Tree]:
    """One for each message that was sent: what the last steps returned before the next. Several make a list.

    `records` are those of the run's entries. A last step is one whose result is bound to no step. So is one that
    ends the run with `Terminate`, which the records show as a result with no event.
    """
    bound = {binding["event"] for binding in shape["bindings"]}
    plain = {step["name"] for step in shape["steps"] if not (step["map"] or step["child"])}
    top = {step["name"] for step in shape["steps"]}
    turns: list[list[Tree]] = []
    for record in records:
        done = set()
        for event in record.get("events", ()):
            name, source = event["name"], event["source"]
            if not source and name in shape["externals"]:
                turns.append([])
            elif source in top and name == f"{source}.done":
                done.add(source)
                if turns and name not in bound:
                    turns[-1].append(event["data"])
        for one in record.get("activations", ()) if turns else ():
            if one["status"] == "done" and one["step"] in plain and one["step"] not in done:
                turns[-1].append(one["result"])
    said = [[value for value in turn if value is not None] for turn in turns]
    return [values if len(values) > 1 else next(iter(values), None) for values in said]

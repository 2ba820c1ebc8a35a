"""The times that once-only tools have fired in a thread, and how each stands to a new call."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from procnb.runtime.calls.agent_runs import current_run
from procnb.runtime.calls.kept import Kept, Record, epoch_of, visit_of, work_of
from procnb.runtime.calls.tools import ctx_watch
from procnb.runtime.calls.tools.tool_call import ToolCall
from procnb.runtime.trace import NotRecorded
from procnb.values import MISSING, Tree, digest

Likeness = Literal["same", "unsure", "other"]
_last_map: tuple[Tree, str] = None, ""


@dataclass
class Firing:
    """A mark is stored before the tool runs, and a record when it has ended."""

    id: str
    mark: Kept
    end: Kept | None = None  # the record of how it ended well, or of a person's word that it did
    also: list[Kept] = field(default_factory=list)  # later calls that were skipped for it

    @property
    def first(self) -> Record:
        return self.mark.outline

    @property
    def tally(self) -> str:
        """Its name among a branch's tallies. Format 2 used its key."""
        return self.id if "work" in self.first else self.mark.key


def firings_of(call: ToolCall, records: Iterable[Kept]) -> list[Firing]:
    """Those of tools with the call's name, oldest first, without those that are known not to have happened."""
    found: dict[str, Firing] = {}
    for kept in records:
        record = kept.outline
        if record["tool"] != call.name:
            continue
        firing = found.get(record.get("begun") or record.get("firing") or "")
        earlier = () if firing or record["status"] == "begun" else found.values()  # format 2 went by the key
        of_its_key = [one for one in earlier if one.mark.key == kept.key and "work" not in one.first]
        if record["status"] == "begun":
            found[record["id"]] = Firing(record["id"], kept)
        elif record["status"] == "done" and (firing := firing or next(iter(of_its_key), None)):
            firing.also += [kept] if firing.end else []
            firing.end = firing.end or kept
        elif record["status"] == "did not happen":
            for one in [firing] if firing else of_its_key:
                del found[one.id]
        elif firing and not firing.end and record["status"] == "failed" and not record.get("unknown"):
            del found[firing.id]
    return list(found.values())


def by_value(arguments: Tree) -> Tree:
    """A model that is asked again may write 30 as 30.0."""
    if type(arguments) is dict:
        return {key: by_value(item) for key, item in arguments.items()}
    if type(arguments) is list:
        return list(map(by_value, arguments))
    return int(arguments) if type(arguments) is float and arguments.is_integer() else arguments


def whole_arguments(record: Record) -> Tree:
    return record["arguments"] | record.get("defaults", {})


def work_now(call: ToolCall) -> Record:
    """What makes two calls the same work, and a digest of the arguments."""
    ledger, trace = call.ledger, call.ledger.trace
    given = [trace.step, trace.item, trace.inputs, [] if trace.answer is MISSING else [trace.answer]]
    answers = sorted(answer for answer in list(ledger.heard.values()) if answer)
    reads = {name: ctx_watch.started_with(trace.ctx, name) for name in ctx_watch.read_so_far(trace.ctx)}
    arguments = digest(by_value(whole_arguments(call.record)))[:16]
    work = {"given": digest([by_value(given), answers])[:16], "reads": reads, "arguments": arguments}
    if tasks := (run := current_run.get()) and run.tasks():
        work["task"] = tasks[-1].id
    return work if trace.map_inputs is None else work | {"map": _digest_of_map(trace.map_inputs)}


def _digest_of_map(inputs: Tree) -> str:
    """Every item would work it out again."""
    global _last_map
    if (last := _last_map)[0] is not inputs:
        last = _last_map = inputs, digest(inputs)[:16]
    return last[1]


def is_this_branchs(call: ToolCall, firing: Firing) -> bool:
    """Whether it has been matched, or another activation made it on this branch."""
    ledger, made_by = call.ledger, firing.first["activation_id"]
    host, own = ledger.host, ledger.trace.id
    then = firing.first.get("work", {}).get("map")
    if then and visit_of(made_by) == visit_of(own) and then != call.record["work"].get("map"):
        return firing.id in ledger.fired or firing.id in host.matched  # a rerun has given the map other items
    if firing.id in ledger.fired or firing.id in host.tallies or firing.tally in host.tallies:
        return True
    if work_of(made_by) == work_of(own):
        return False
    epochs = (epoch_of(own), *host.taken_up.get(visit_of(made_by), ()))
    return epoch_of(made_by) in epochs or host.matched.get(firing.id, own) != own


def has_same_arguments(call: ToolCall, record: Record) -> bool:
    """`record` must be whole if it is of format 2, which kept no digest and no defaults."""
    if "work" in record:
        return bool(record["work"]["arguments"] == call.record["work"]["arguments"])
    then = call.record.get("defaults", {}) | record["arguments"]
    return bool(digest(by_value(then))[:16] == call.record["work"]["arguments"])


def sees_otherwise(call: ToolCall, firing: Firing) -> bool:
    """Whether the tool is known to hold or read something else than it did then. What it changes is left out."""
    then = firing.end.outline if firing.end else {}
    held = call.reach(then.get("holds", ()))
    names = then.get("holds", {}).keys() - {"arguments", "request changes", *then.get("changed", ())}
    unknown = [name for name, seen in then.get("sees", {}).items() if not seen]
    return any(
        None not in (pair := (then["holds"][name], held.get(name))) and pair[0] != pair[1] for name in names
    ) or (not call.sees_as(then, but=(*ctx_watch.OF_THE_ATTEMPT, "attr resources", "keys", *unknown)))


def work_likeness(call: ToolCall, record: Record) -> Likeness:
    """It is unsure if the step was given the same, and yet the tool would see something else."""
    trace, now = call.ledger.trace, call.record["work"]
    if "work" not in record:  # format 2 knew only the activation
        is_own = epoch_of(record["activation_id"]) in (epoch_of(trace.id), *call.ledger.carryover.epochs)
        return "same" if is_own and work_of(record["activation_id"]) == work_of(trace.id) else "unsure"
    reads = record["work"]["reads"]
    if record["work"]["given"] != now["given"] or any(
        ctx_watch.started_with(trace.ctx, name) != reads[name] for name in reads
    ):
        return "other"
    answers, held, run = call.ledger.answers, call.reach(record["holds"]), current_run.get()
    unchanged = {**held, **record["holds"]}.keys() - {"arguments", *record.get("changed", ())}
    is_sure = (
        now["reads"].keys() <= reads.keys()
        and not (run and run.is_resumed and record["work"].get("task") != now.get("task"))  # it may be past that call
        and all(held.get(name) and held[name] == record["holds"].get(name) for name in unchanged)
        and not any(type(tree) is NotRecorded for tree in call.record["arguments"].values())
        and all(key not in answers or digest(answers[key]) == then for key, then in record.get("asked", ()))
        and call.sees_as(record, but=(*ctx_watch.OF_THE_ATTEMPT, "attr resources", "keys"))
    )
    return "same" if is_sure else "unsure"

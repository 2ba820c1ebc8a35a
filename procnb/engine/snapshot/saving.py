"""Pending work as it stands in a snapshot tree."""

from __future__ import annotations

from procnb.engine.origins import Origin, Pass
from procnb.engine.work import Ask, Batch, Carryover, Job, Timer, Undelivered, Value, Work
from procnb.values import MISSING, Tree


def work_tree(work: Work) -> Tree:
    tree: dict[str, Tree] = {"step": work.node.path}
    if isinstance(work, Job):
        tree["kind"] = "job"
        tree["phase"] = work.phase
        tree |= {"batch": work.batch.id, "index": work.index} if work.batch else {"inputs": work.inputs}
        if work.attempt > 1:
            tree["attempt"] = work.attempt
        if work.due is not None:
            tree["due"] = work.due
        if work.pause is not None:
            tree |= {"pause": work.pause, "resumes": work.resumes}
        if work.answer is not MISSING:
            tree["answer"] = work.answer
    elif isinstance(work, Value):
        tree |= {"kind": "value", "slot": work.slot, "data": work.data}
        tree |= {flag: True for flag in ("sent", "rejected", "taken") if getattr(work, flag)}
        if work.rejected:
            tree["guard"] = work.node.spec.guard_version
    elif isinstance(work, Batch):
        results = {str(index): result for index, result in work.results.items()}
        tree |= {"kind": "batch", "inputs": work.inputs, "size": len(work.items), "results": results}
        tree["abandoned"] = work.abandoned
    elif isinstance(work, Ask):
        tree |= {
            "kind": "ask",
            "phase": "paused",
            "job": work.job.id,
            "key": work.key,
            "pause": work.pause,
            "resumes": 0,
        }
        tree |= {name: item for name, item in (("due", work.due), ("index", work.job.index)) if item is not None}
        return tree
    elif isinstance(work, Timer):
        tree |= {"kind": "timer", "event": work.event, "data": work.data, "type": work.type, "due": work.due}
    elif isinstance(work, Undelivered):
        tree |= {"kind": "undelivered", "slot": work.slot, "event": work.event, "source": work.source}
        tree["data"] = work.data
    if isinstance(work, (Job, Batch)) and any(work.carryover):
        tree["carryover"] = carryover_tree(work.carryover)
    wave, forks, events = work.origin
    if wave:
        tree["wave"] = list(wave)
    if not (isinstance(work, Job) and work.batch):  # an item has its map's
        if forks:
            tree["forks"] = [[fork, id, list(taken), list(offered)] for fork, (id, taken, offered) in forks.items()]
        if events:
            tree["events"] = list(events)
    return tree


def carryover_tree(kept: Carryover) -> Tree:
    return kept._asdict() | {"epochs": list(kept.epochs), "answers": dict(kept.answers)}


def carryover_of(saved: Tree) -> Carryover:
    kept = Carryover(**saved.get("carryover", {}))
    return kept._replace(epochs=tuple(kept.epochs))


def origin_of(saved: Tree) -> Origin:
    forks = {fork: Pass(id, tuple(taken), tuple(offered)) for fork, id, taken, offered in saved.get("forks", ())}
    return Origin(tuple(saved.get("wave", ())), forks, tuple(saved.get("events", ())))

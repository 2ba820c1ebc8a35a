"""The pure machine, under random flows, outcomes and orders of completion."""

import copy
import itertools
import json
import random
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from procnb import Pause
from procnb.engine.commands import Dropped, Emitted, Ended, SetTimer, Start
from procnb.engine.context import Write
from procnb.engine.explain import explain
from procnb.engine.machine import Machine
from procnb.engine.messages import Outcome, failure_of, frozen_pause
from procnb.engine.origins import rival_forks
from procnb.engine.snapshot import loading, saving
from procnb.engine.snapshot.journal import Journal
from procnb.engine.state import Rules, State
from procnb.engine.work import Batch, Job, Node, Timer, Value
from procnb.values import apply
from tests.engine.random_flows import tangled


class Bench:
    """Plays the driver's part, and keeps books of its own to hold the machine's against."""

    def __init__(self, rng):
        self.rng, self.numbers = rng, itertools.count(rng.randint(1, 50))
        self.flow = tangled(rng)[0]._flow()
        assert not self.flow.faults
        self.rules = Rules(max_concurrency=rng.choice([None, None, 1, 3]), max_activations=60)
        self.take_up(loading.fresh(self.flow, self.rules, loading.Edits()))
        self.check(self.machine.start({"start": next(self.numbers)}))

    def take_up(self, state):
        self.state, self.machine, self.journal = state, Machine(state), Journal(state)
        self.running, self.timers, self.saved = {}, {}, None
        self.handed_out = None, None
        self.counts = Counter({node: node.count for node in state.nodes.values()})
        self.put, self.left, self.visits = [], [], []

        def adding(state, work):
            if type(work) is Value:
                self.put.append(work)
            elif type(work) is Batch or (type(work) is Job and not work.batch):
                self.visits.append(work)
            State.add(state, work)

        def removing(state, work):
            if type(work) is Value:
                self.left.append(work)
            State.remove(state, work)

        state.__class__ = type("Watched", (State,), {"__slots__": (), "add": adding, "remove": removing})

    def move(self):
        """Give one random stimulus. Returns False if there is none to give."""
        rng, state, machine = self.rng, self.state, self.machine
        if state.ended:
            return state.ended != "completed" and rng.random() < 0.8 and self.restore()
        moves = [lambda job=job: self.finish(job) for job in self.running.values()] * 2
        moves += [lambda id=id: self.fire(id) for id in self.timers]
        moves += [lambda job=job: machine.resume(job, next(self.numbers)) for job in state.pauses.values()]
        if self.flow.externals and state.closed_by is None:
            moves.append(lambda: machine.send("outside", next(self.numbers)))
        if state.held:
            moves += [machine.release, lambda: machine.hold(advance=True)]
        assert moves, "the run has not ended, yet nothing could make it go on"
        if (luck := rng.random()) < 0.03:
            return self.restore()
        self.check(machine.hold() if luck < 0.05 else machine.end("stopped") if luck < 0.06 else rng.choice(moves)())
        return True

    def restore(self):
        tree = json.loads(json.dumps(self.whole()))
        self.take_up(loading.restored(self.flow, self.rules, tree, loading.Edits()))
        if not self.state.commands or all(type(command) is SetTimer for command in self.state.commands):
            again = self.whole()
            for id, work in tree["$work"].items():
                if work["kind"] != "undelivered":
                    assert again["$work"][id] == work | ({"phase": "ready"} if work.get("phase") == "running" else {})
            assert (again["context"], again["step_states"]) == (tree["context"], tree["step_states"])
        self.check(self.machine.proceed(), restored=True)
        return True

    def fire(self, id):
        del self.timers[id]
        return self.machine.timer(id)

    def finish(self, job):
        rng, number = self.rng, next(self.numbers)
        if (luck := rng.random()) < 0.12:
            return self.machine.fail(job, failure_of(job.node.path, ValueError("no"), job.inputs), 0)
        events = [
            (rng.choice("xy"), next(self.numbers), rng.choice(["public", "internal"]), rng.choice([None, None, 1]))
            for _ in range(rng.choice([0, 0, 1, 2]))
        ]
        writes = [("append", "log", [number]), ("set", "last", number), ("del", "last", None), ("set", "log", [])]
        kind, value = "terminated" if luck > 0.95 else "done", number
        if luck < 0.25:
            kind, value = "paused", frozen_pause(Pause("?", blocking=rng.random() < 0.5, timeout=rng.choice([None, 1])))
        outcome = Outcome(kind, value, events, [Write(*write) for write in rng.sample(writes, rng.randint(0, 2))])
        if not job.batch:
            outcome.state = [*(job.node.state or []), number]
        return self.machine.commit(job, outcome, 0)

    def whole(self):
        state = self.state
        whole = self.journal.whole(self.machine.status, {"last_id": state.last_id})
        nodes, listed = state.nodes.items(), state.work.values()
        assert whole["step_states"] == {path: {"state": n.state, "activation_count": n.count} for path, n in nodes}
        assert whole["$visits"] == {path: [node.visits, node.failed] for path, node in nodes}
        assert whole["$work"] == {str(work.id): saving.work_tree(work) for work in listed}
        return whole

    def check(self, commands, restored=False):
        self.carry_out(commands)
        if not restored:
            self.check_deliveries(commands)
            self.check_values(commands)
        self.put, self.left, self.visits = [], [], []
        self.check_counters()
        self.check_nothing_is_left_waiting()
        assert explain(self.state, self.machine.status, 0)
        if self.saved is None or self.rng.random() < 0.6:  # the other policies skip checkpoints
            whole = self.whole()
            changes, _ = self.journal.changes(whole["status"], whole["$about"])
            self.saved = copy.deepcopy(whole) if self.saved is None else apply(self.saved, copy.deepcopy(changes))
            assert self.saved == whole
            assert self.handed_out[0] == self.handed_out[1], "a snapshot changed afterwards"
            self.handed_out = (whole, changes), copy.deepcopy((whole, changes))
        else:
            self.rng.choice([self.whole, int])()  # a view may look

    def carry_out(self, commands):
        state = self.state
        for command in commands:
            if type(command) is Start:
                job = command.job
                assert all(other.node is not job.node or other.index != job.index for other in self.running.values())
                self.running[job.id] = job
                if job.pause is None and job.phase == "running":
                    assert not any(asking.pause["blocking"] for asking in state.pauses.values())
                    assert sum(j.pause is None for j in self.running.values()) <= (self.rules.max_concurrency or 999)
            elif type(command) is Ended and command.job:
                del self.running[command.job.id]
                self.counts[command.node] += command.status == "done"
            elif type(command) is SetTimer:
                self.timers.pop(command.id, None)
                if command.due is not None:
                    self.timers[command.id] = command.due

    def check_deliveries(self, commands):
        """Each event of a top-level step reaches each plain slot that is bound to it, once."""
        if self.state.closed_by is not None or self.state.ended:
            return
        events = [c for c in commands if type(c) is Emitted]
        for event in (e for e in events if "/" not in (e.source or "") and e.type != "error"):
            for binding in self.flow.routes.get(event.name, ()):
                if not binding.transform and not self.flow.steps[binding.step].child:
                    place = binding.step, binding.slot, event.data
                    alike = [e for e in events if e.data == event.data]
                    assert 1 <= sum((v.node.path, v.slot, v.data) == place for v in self.put) <= len(alike)

    def check_values(self, commands):
        """A value leaves its queue for exactly one of: an activation, a guard's error, or the record of drops."""

        def key(path, slot, data):
            return path, slot, json.dumps(data)

        assert len(set(self.left)) == len(self.left)
        left = Counter(key(v.node.path, v.slot, v.data) for v in self.left if not v.taken)
        left.subtract(key(c.step, c.slot, c.data) for c in commands if type(c) is Dropped)
        for work in self.visits:
            spec = work.node.spec
            assert work.inputs.keys() >= set(spec.required)
            fresh = {slot: data for slot, data in work.inputs.items() if slot not in spec.keep}
            assert not spec.join_on or len(set(map(spec.join_on, fresh.values()))) <= 1
            assert not spec.can_activate or spec.can_activate.function(work.inputs["a"])
            left.subtract(key(work.node.path, *pair) for pair in fresh.items())
        raised = [c for c in commands if type(c) is Ended and c.job is None]
        excused = Counter(key(c.node.path, *pair) for c in raised for pair in c.failure["inputs"].items())
        assert all(0 <= count <= excused[place] for place, count in left.items())

    def check_counters(self):
        state = self.state
        works = list(state.work.values())
        jobs, values = ([work for work in works if type(work) is kind] for kind in (Job, Value))
        assert Counter(state.phases) == Counter(job.phase for job in jobs)
        assert self.running.keys() == {job.id for job in jobs if job.phase == "running"}
        assert state.pauses.keys() == {job.id for job in jobs if job.phase == "paused"}
        assert state.blockers == {job.id for job in jobs if job.pause and job.pause["blocking"]}
        assert state.timers == sum(type(work) is Timer for work in works)
        assert self.timers == {work.id: work.due for work in works if getattr(work, "due", None) is not None}
        assert state.inbox == sum(value.sent for value in values)
        assert set(state.nodes.values()) == set(state.root.walk()) >= {work.node for work in works}
        for node in state.nodes.values():
            assert node.spec.child or node.count == self.counts[node]
            queued = [value for group in node.groups.values() for queue in group.values() for value in queue]
            assert Counter([*queued, *node.kept.values()]) == Counter(value for value in values if value.node is node)
            visits = [w for w in node.work.values() if type(w) is Batch or (type(w) is Job and not w.batch)]
            assert visits == ([node.busy] if node.busy else [])
            if type(batch := node.busy) is Batch:
                assert batch.asking == sum(job.phase == "paused" for job in batch.jobs.values())
                assert sum(job.resumes == 0 and not job.pause for job in batch.jobs.values()) <= (
                    node.spec.max_concurrency or 999
                )
                places = [*batch.todo, *batch.results, *(job.index for job in batch.jobs.values())]
                assert batch.abandoned or sorted(places) == list(range(len(batch.items)))
            if (scope := node.scope) is scope.instance:
                waking = sum(type(item) is Node and item.scope.instance is scope for item in state.ready)
                assert scope.live == waking + sum(type(w) is not Value for w in works if w.node.scope.instance is scope)

    def check_nothing_is_left_waiting(self):
        state = self.state
        if state.ended == "completed":
            assert all(type(work) is Value for work in state.work.values())
        if state.ended in ("failed", "stopped") or state.held or state.blockers or self.rules.max_concurrency:
            return
        assert not state.phases["ready"]
        for node in state.nodes.values():
            spec, values = node.spec, [work for work in node.work.values() if type(work) is Value]
            if not (node.busy or spec.join_on or node.path == state.closed_by):
                for pair in itertools.product(*([v for v in values if v.slot == slot] for slot in spec.required)):
                    rivals = rival_forks(pair[0].origin, pair[-1].origin, strictly=spec.pair == "round")
                    one_round = not (spec.pairs_by_round and rivals)
                    assert not (one_round and any(not (value.taken or value.rejected) for value in pair))


@settings(max_examples=400)
@given(seed=st.integers(0, 2**32))
def test_the_invariants_hold_after_every_transition(seed):
    bench = Bench(random.Random(seed))
    for _ in range(60):
        if not bench.move():
            break

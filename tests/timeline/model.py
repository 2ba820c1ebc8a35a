"""A thread held against a plain model of one, through random saves, moves, branches, removals and reopenings."""

import random
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from procnb import Branch, NotFound, Timeline
from tests.values.samples import assert_identical, evolved

picks = st.integers(0, 30)
has_entries = precondition(lambda self: self.saved)


def check_against_model(new_location, *, examples=10, steps=30):
    """`new_location()` returns the location of an empty timeline, or None for memory."""
    run_state_machine_as_test(
        lambda: ThreadModel(new_location), settings=settings(max_examples=examples, stateful_step_count=steps)
    )


@dataclass
class Saved:
    parent: str | None
    branch: str
    version: int
    data: object


class ThreadModel(RuleBasedStateMachine):
    def __init__(self, new_location):
        super().__init__()
        self.location = new_location()
        self.timeline = Timeline(self.location)
        self.thread = self.timeline.thread("model")
        self.saved = {}  # by id, oldest first
        self.forks = {}  # by branch
        self.current, self.position = "main", None
        self.dice = random.Random(0)

    def teardown(self):
        self.timeline.close()

    def on(self, branch):
        return [id for id, saved in self.saved.items() if saved.branch == branch]

    def tip(self, branch):
        return self.on(branch)[-1] if self.on(branch) else self.forks.get(branch)

    def lineage(self, id):
        return [] if id is None else [*self.lineage(self.saved[id].parent), id]

    def pick(self, number):
        return list(self.saved)[-1 - number % len(self.saved)]

    def forget(self, id):
        parent = self.saved.pop(id).parent
        for saved in self.saved.values():
            saved.parent = parent if saved.parent == id else saved.parent
        self.forks = {name: parent if fork == id else fork for name, fork in self.forks.items()}
        if self.position == id:
            self.position = parent or next(iter(self.lineage(self.tip(self.current))), None)

    def landed(self, entry):
        assert (entry and entry.id) == self.position

    @rule(count=st.integers(1, 4), large=st.booleans())
    def save(self, count, large):
        for _ in range(count):
            parent = self.saved.get(self.position)
            data = {"value": evolved(parent.data["value"] if parent else {}, self.dice)}
            data["ballast"] = str(self.dice.random()) * 2500 * large  # enough to bring on keyframes
            entry = self.thread.save(data, meta={"count": count})
            if self.tip(self.current) != self.position:
                assert entry.branch not in self.forks
                assert re.fullmatch(r".+-\d+", entry.branch)
                self.current = entry.branch
            self.forks.setdefault(self.current, self.position)
            assert entry.id not in self.saved
            assert (entry.parent_id, entry.meta) == (self.position, {"count": count})
            self.saved[entry.id] = Saved(self.position, self.current, parent.version + 1 if parent else 1, data)
            self.position = entry.id

    @rule(n=st.integers(0, 5))
    def go_back(self, n):
        self.position = next(iter(self.lineage(self.position)[-1 - n :]), None)
        self.landed(self.thread.go_back(n))

    @has_entries
    @rule(n=st.integers(0, 5))
    def go_forward(self, n):
        if path := self.lineage(self.tip(self.current)):
            self.position = path[: path.index(self.position) + 1 + n][-1]
        self.landed(self.thread.go_forward(n))

    @has_entries
    @rule(number=picks)
    def goto(self, number):
        self.position = self.pick(number)
        self.current = self.saved[self.position].branch
        self.landed(self.thread.goto(self.position))

    @has_entries
    @rule(number=picks, then_save=st.booleans())
    def switch_branch(self, number, then_save):
        self.current = list(self.forks)[-1 - number % len(self.forks)]
        self.position = self.tip(self.current)
        self.landed(self.thread.switch_branch(self.current))
        self.save(int(then_save), False)

    @rule(name=st.sampled_from(["main", "main-2", "idea", "另一条 'x'"]), number=st.none() | picks)
    def create_branch(self, name, number):
        at = self.pick(number) if self.saved and number is not None else None
        if name in self.forks:
            with pytest.raises(ValueError, match="exists"):
                self.thread.create_branch(name, at)
        else:
            self.forks[name] = at or self.position
            assert self.thread.create_branch(name, at) == Branch(name, self.forks[name], None)

    @has_entries
    @rule(keep_last=st.integers(0, 4))
    def prune(self, keep_last):
        spared = {self.position, *self.forks.values(), *map(self.tip, self.forks)}
        doomed = [id for name in self.forks for id in self.on(name)[::-1][keep_last:] if id not in spared]
        assert self.thread.prune(keep_last) == len(doomed)
        for id in doomed:
            self.forget(id)

    @has_entries
    @rule(number=picks)
    def delete(self, number):
        id = self.pick(number)
        self.thread.delete(id)
        self.forget(id)
        with pytest.raises(NotFound):
            self.thread.load(id)

    @has_entries
    @rule(compact=st.booleans())
    def reopen(self, compact):
        if compact:
            self.timeline.compact()
        if self.location is not None:
            self.timeline.close()
            self.timeline = Timeline(self.location)
        self.thread = self.timeline.thread(self.thread.name)

    @has_entries
    @rule()
    def go_on_from_an_export(self):
        with tempfile.TemporaryDirectory() as folder:
            path = self.thread.export_jsonl(Path(folder, "thread.jsonl"))
            self.thread = self.timeline.import_jsonl(path, thread=f"{self.thread.name}+")

    @invariant()
    def agrees(self):
        thread, entries = self.thread, self.thread.entries()
        assert [entry.id for entry in entries] == list(self.saved)
        for entry, saved in zip(entries, self.saved.values(), strict=True):
            assert (entry.parent_id, entry.branch, entry.version) == (saved.parent, saved.branch, saved.version)
            assert_identical(entry.data, saved.data)
        heads = {name: self.tip(name) if self.on(name) else None for name in self.forks}
        assert thread.branches() == [Branch(name, fork, heads[name]) for name, fork in self.forks.items()]
        assert thread.current_branch == self.current
        self.landed(thread.position)
        assert getattr(thread.latest(), "id", None) == self.tip(self.current)
        if self.saved:
            id = self.pick(self.dice.randrange(100))
            assert_identical(thread.load(id).data, self.saved[id].data)
            assert [entry.id for entry in thread.lineage(id)] == self.lineage(id)
            branch = self.saved[id].branch
            assert list(thread.history(branch, limit=2).id) == self.on(branch)[-2:]

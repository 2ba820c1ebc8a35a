"""The Store interface, held against a list of rows."""

import json
import random

import pytest

from procnb.timeline.stores import locate
from procnb.timeline.stores.base import LIGHT, NOTABLE, Commit, Head, Query, Row, Span


def searched_data(row):
    """A run's keyframe repeats old values, so a search that looked in it would find the wrong entries."""
    return row.data if row.base != row.seq or row.reason in (None, "started", "edited") else ""


def row(seq, **fields):
    plain = Row(seq, f"e{seq}", None, "main", seq, 1.7e9 + seq / 7, seq, None, None, None, None, None, "[]", "{}", "0")
    return plain._replace(**fields)


@pytest.fixture
def store(location):
    store = locate(location)[1]
    store.open()
    yield store
    store.close()


def fill(store, rows, thread="t"):
    assert store.commit(Commit(thread, None, Head("r1", "{}"), rows))


def seqs(store, **conditions):
    return [found.seq for found in store.scan(Query("t", **conditions))]


def test_an_empty_store_has_nothing(store):
    assert store.heads() == store.heads("t") == store.texts("t") == store.texts("t", ["h"]) == {}
    assert store.scan(Query("t")) == []
    assert store.count(Query("t")) == 0


def test_a_commit_needs_the_expected_rev_and_else_changes_nothing(store):
    assert not store.commit(Commit("t", "r0", Head("r1", "{}"), [row(9)]))
    assert store.commit(Commit("t", None, Head("r1", '{"a": "b c"}'), [row(1)], (), {"h": "one"}))
    for stale in None, "r0":
        assert not store.commit(Commit("t", stale, Head("r2", "{}"), [row(2)], [1], {"i": "two"}))
    assert store.heads() == {"t": Head("r1", '{"a": "b c"}')}
    assert store.scan(Query("t", heavy=True)) == [row(1)]
    assert store.texts("t") == {"h": "one"}


@pytest.mark.parametrize("hurry", [False, True])
def test_rows_are_removed_before_any_is_added(store, hurry):
    fill(store, [row(1, step="old", status="failed"), row(2, step="old", record="{}"), row(3)])
    again = row(2, step="new", data="5")
    assert store.commit(Commit("t", "r1", Head("r2", "{}"), [again], [1, 2]), hurry=hurry)
    store.rest()
    assert store.scan(Query("t", heavy=True)) == [again, row(3)]
    assert seqs(store, step="old") == seqs(store, notable=True) == seqs(store, ids=["e1"]) == []
    assert seqs(store, ids=["e2"]) == [2]
    assert store.count(Query("t")) == 2


def test_a_text_that_is_there_is_kept(store):
    assert store.commit(Commit("t", None, Head("r1", "{}"), texts={"h": "一", "i": "two"}))
    assert store.commit(Commit("t", "r1", Head("r2", "{}"), texts={"h": "other", "j": "three"}))
    assert store.texts("t") == {"h": "一", "i": "two", "j": "three"}
    assert store.texts("t", ["j", "missing"]) == {"j": "three"}
    assert store.texts("t", []) == store.texts("u") == {}


def test_a_large_commit_and_a_large_removal(store):
    rows = [row(seq, step="s", status="paused", record="{}") for seq in range(1, 5101)]
    fill(store, rows)
    assert store.scan(Query("t", heavy=True)) == rows
    assert seqs(store, text="E5099") == [5099]
    assert store.commit(Commit("t", "r1", Head("r2", "{}"), (), range(2, 5100)))
    assert seqs(store) == seqs(store, notable=True) == [1, 5100]


@pytest.mark.parametrize("location", ["sqlite", "postgres", "redis"], indirect=True)  # DuckDB takes seconds over it
def test_a_lineage_through_more_forks_than_an_expression_may_be_deep(store):
    fill(store, [row(seq, branch=f"b{seq}") for seq in range(1, 1201)])
    assert seqs(store, spans=[Span(f"b{seq}", 0, seq) for seq in range(1100, 0, -1)]) == list(range(1, 1101))


def test_a_closed_store_connects_again(store):
    fill(store, [row(1)])
    store.close()
    assert seqs(store) == [1]


TEXTS = [
    "100%",
    "a_b",
    "a.c",
    "[x]*",
    "it's ?",
    "C:\\Temp",
    'say "Hi"',
    "two\nlines",
    "nul\0l",
    "ÉCOLE",
    "潮汐",
    "ΟΔΟΣ",
]
TEXTS += ["Привет", "İstanbul", "%s $1"]


def test_search_is_literal_and_ignores_case(store):
    values = [*TEXTS, "1000 axb abc x ecole"]
    fill(store, [row(seq, data=json.dumps(text, ensure_ascii=False)) for seq, text in enumerate(values, 1)])
    for seq, text in enumerate(TEXTS, 1):
        for spelling in (text, "istanbul") if text == "İstanbul" else (text, text.upper(), text.title().swapcase()):
            assert seqs(store, text=spelling.replace("ς", "σ")) == [seq], spelling
    assert seqs(store, text="\ud800") == []


def test_search_looks_in_each_column_but_not_across_them_or_in_a_repeated_keyframe(store):
    word = '"Needle"'
    found = [{"id": "needle"}, {"reason": "needle"}, {"step": "a/needle"}, {"changed": f"[{word}]"}, {"meta": word}]
    found += [{"record": word}, *({"data": word, "reason": reason} for reason in (None, "started", "edited"))]
    found += [{"data": word, "reason": "step_done", "base": 1}]
    missed = [{"data": word, "reason": "step_done"}, {"branch": "needle"}, {"reason": "nee", "step": "dle"}]
    fill(store, [row(seq, **fields) for seq, fields in enumerate(found + missed, 1)])
    assert seqs(store, text="NEEDLE") == list(range(1, len(found) + 1))


def meets(row, query):
    searched = row.id, row.reason, row.step, row.changed, row.meta, row.record, searched_data(row)
    return (
        (query.spans is None or any(s.branch == row.branch and s.first <= row.seq <= s.last for s in query.spans))
        and (query.ids is None or row.id in query.ids)
        and (query.seqs is None or row.seq in query.seqs)
        and query.step in (None, row.step)
        and (query.within is None or (row.step is not None and row.step.startswith(query.within)))
        and (not query.through or (row.step is not None and query.through in f"{row.step}/"))
        and query.status in (None, row.status, row.outcome)
        and (not query.notable or row.status in NOTABLE or row.outcome in NOTABLE)
        and (not query.text or any(query.text.lower() in (text or "").lower() for text in searched))
    )


def test_every_condition_alone_and_with_others(store):
    chance = random.Random(7)
    pick = chance.choice
    branches, steps = ["main", "main-2", "分支"], ["a", "ab", "a/b", "a/鱼", "each[0]/fry", "A", "%"]
    statuses = ["running", "paused", "failed", "done", "stopped"]
    rows = [
        row(
            seq,
            branch=pick(branches),
            base=pick([1, seq]),
            reason=pick([None, "started", "step_done"]),
            step=pick([None, *steps]),
            status=pick([None, *statuses]),
            outcome=pick([None, None, *statuses]),
            duration_ms=pick([None, 0.1, 1e-7]),
            data=pick(['"Tide"', '"é"', "1"]),
            record=pick([None, '{"x":"É"}']),
        )
        for seq in sorted(chance.sample(range(1, 130), 100))
    ]
    fill(store, rows)
    fill(store, [row(seq, step="a", status="failed") for seq in range(1, 20)], thread="t2")

    def span():
        name = pick([*branches, "mai", "\0"])
        return pick([Span(name), Span(name, chance.randrange(60), chance.randrange(40, 130))])

    choices = {
        "spans": lambda: [span() for _ in range(chance.randrange(5))],
        "ids": lambda: [pick([f"e{chance.randrange(130)}"] * 9 + ["\0"]) for _ in range(pick([0, 1, 60]))],
        "seqs": lambda: [chance.randrange(130) for _ in range(pick([0, 1, 60]))],
        "step": lambda: pick([*steps, "", "a\0", "\ud800"]),
        "within": lambda: pick(["a", "a/", "each[0]/", "%", "_", "", "a/鱼", "a\0"]),
        "through": lambda: pick(["]/fry/", "]/fr/", "/b/", "a/", "%", "", "鱼/", "\0"]),
        "status": lambda: pick([*statuses, "other"]),
        "notable": lambda: True,
        "text": lambda: pick(["tIDE", "é", "É", "E1", "/", "absent", ""]),
    }
    matched = 0
    for names in [[], [], *([name] for name in choices)] * 10 + [chance.sample(list(choices), 2) for _ in range(60)]:
        page = {"limit": pick([None, None, 0, 3, 10**30]), "offset": pick([0, 0, 2]), "newest_first": pick([0, 1]) == 1}
        query = Query("t", **{name: choices[name]() for name in names}, **page, heavy=pick([False, True]))
        expected = sorted((each for each in rows if meets(each, query)), reverse=query.newest_first)
        width = None if query.heavy else len(LIGHT)
        found = [each[:width] for each in store.scan(query)]
        assert found == [each[:width] for each in expected[query.offset :][: query.limit]], query
        assert store.count(query) == len(expected), query
        matched += bool(found)
    assert matched > 60

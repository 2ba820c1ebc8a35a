"""Scores with reasons, a case's own columns, labels, and conversations as cases."""

import math

import numpy as np
import pandas as pd
import pytest

from procnb import InvalidState, NotFound, Pause, Process, Score, Terminate, Timeline
from tests.experiments.trials import ONE_CALL, only, stored, tried


def test_a_scorer_gives_a_reason_several_scores_or_none():
    scorers = {
        "big": lambda result: Score(np.True_ if result > 1 else False, reason=f"it is {result}"),
        "parts": lambda result: {"half": result / 2, "odd": Score(result % 2, "why")} if result else None,
        "even": lambda result: None if result % 2 else result,
    }
    trial = tried(only(lambda n: n), range(4), variants={"a": {}, "b": {}}, scorers=scorers)
    table, summary = trial.table.query("variant == 'a'"), trial.summary().loc["a"]
    assert list(table.columns[3:13]) == [
        *("input", "status", "result", "error"),
        *("big", "big_reason", "half", "odd", "odd_reason", "even"),
    ]
    assert (table.big_reason.iloc[3], table.error.isna().all()) == ("it is 3", True)
    assert summary[["big", "half", "half_skipped", "even", "even_skipped"]].tolist() == [0.5, 1, 1, 1, 2]
    assert "even: It does not apply to 2 row(s)" in summary.note
    assert trial.compare("a", "b").cases.to_dict() == {"big": 4, "half": 3, "odd": 3, "even": 2}
    found = trial.timeline.sql("""SELECT scorer, score, reason FROM scores WHERE "case" = 3 AND variant = 'a'""")
    assert found.sort_values("scorer").astype(object).fillna(-1).values.tolist() == [
        ["big", 1, "it is 3"],
        ["even", -1, -1],
        ["half", 1.5, -1],
        ["odd", 1, "why"],
    ]
    assert trial.timeline.experiment("f").table.equals(trial.table)


def test_two_scores_cannot_share_a_name():
    scorers = {"a": lambda: {"tone": 1}, "b": lambda: {"tone": 0}, "c": lambda: {"cost": 1}}
    row = tried(only(lambda n: n), [1], scorers=scorers).table.iloc[0]
    assert (row.tone, row.cost) == (1, 0)
    assert "'tone' is also given by the scorer 'a'" in row.error
    assert "'cost' is also a column of the table" in row.error


def test_an_edited_scorer_is_never_stale_even_when_rows_are_trusted():
    options = {"timeline": Timeline(), "recheck": False}
    tables = (tried(only(lambda n: n), [1], scorers={"s": lambda k=k: k}, **options).table for k in (1, 2))
    assert [table.s[0] for table in tables] == [1, 2]


def test_a_named_index_and_any_column_name_reach_the_scorer_and_the_table():
    cases = pd.DataFrame({"input": [1, 2], 7: [10, 20], "7": [0, 0], "cost": [5, 6]}, pd.Index(["x", "y"], name="id"))
    scorers = {"s": lambda case: case[7] + case["7"] + (case["id"] == "y")}
    table = tried(only(lambda n: n), cases, scorers=scorers).timeline.experiment("f").table
    assert table[["id", 7, "case_cost", "cost", "s"]].values.tolist() == [["x", 10, 5, 0, 10], ["y", 20, 6, 0, 21]]


def test_a_dict_with_no_input_is_refused():
    with pytest.raises(ValueError, match="Case 1 has no key 'input'"):
        only(lambda n: n).experiment([{"input": 1}, {"question": "q", "label": "a"}])
    assert tried(only(lambda n: n), [{"input": {"question": "q"}}]).table.result[0] == {"question": "q"}


def test_output_gives_a_steps_last_result():
    inner = Process("inner").add_step("twice", lambda n: 2 * n).on_event("start", "twice")
    flow = Process("f").add_step("each", lambda n: n + 1, map=True).on_event("start", "each")
    flow.add_process("sub", inner, on="each.done", output="twice.done")
    flow.add_step("end", lambda n: Terminate("over")).on_event("sub.done", "end")
    flow.add_step("never", lambda: 1).on_external_event("x", "never")
    run = flow.run([1, 2])
    for one in (run, run.rerun("end").wait()):
        assert [one.output(step) for step in ("each", "sub", "sub/twice", "end")] == [
            [2, 3],
            *[[2, 3, 2, 3]] * 2,
            "over",
        ]
    with pytest.raises(InvalidState, match="No entry"):
        run.output("never")
    with pytest.raises(NotFound, match="Did you mean 'each'"):
        run.output("eachh")


def test_a_label_belongs_to_its_result(tmp_path):
    words = {n: f"<b>{n}" for n in range(6)}
    options = {
        "scorers": {"judge": lambda case: Score(case["input"] < 4, "so")},
        "timeline": Timeline(tmp_path / "t.duckdb"),
    }
    flow = only(lambda n: words[n])
    trial = tried(flow, range(6), **options)
    for case in range(6):
        trial.label(case, "default", person=case < 3)
    trial.label(0, "default", stars=4)
    found = trial.timeline.experiment("f").agreement("judge", "person")
    assert (found.rows, found.share, found.kappa) == (6, pytest.approx(5 / 6), pytest.approx(2 / 3))
    assert found.differences[["case", "result", "judge_reason"]].values.tolist() == [[3, "<b>3", "so"]]
    assert "agree on 5 of 6 rows" in repr(found)
    assert "<b>" not in found._repr_html_()

    words[0] = "edited"
    trial = tried(flow, range(6), **options)
    assert (math.isnan(trial.table.person[0]), trial.table.person[1], trial.summary().person.iloc[0]) == (True, 1, 0.4)
    words[0] = "<b>0"
    trial = tried(flow, range(6), **options)
    trial.label(0, "default", stars=None)
    assert (trial.table.person[0], math.isnan(trial.table.stars[0])) == (1, True)


def test_bad_labels_are_explained():
    trial = tried(only(lambda n: n or Pause("?")), [1, 0], scorers={"judge": lambda: {"tone": 1}})
    for error, message, wrong in [
        (ValueError, "its own name", lambda: trial.label(0, "default", tone=True)),
        (TypeError, "a bool or a finite number", lambda: trial.label(0, "default", good="yes")),
        (TypeError, "needs a verdict", lambda: trial.label(0, "default")),
        (InvalidState, "paused", lambda: trial.label(1, "default", good=True)),
        (NotFound, "Did you mean 'tone'", lambda: trial.agreement("tone", "tones")),
    ]:
        with pytest.raises(error, match=message):
            wrong()
    trial.stop()


def chat(model):
    flow = Process("chat")

    @flow.step(external="message")
    def think(message, ctx):
        ctx.append("said", message)
        return model(" ".join(ctx["said"])) and message

    @flow.step(on=think)
    def reply(message, ctx):
        return {"quiet": None, "bye": Terminate("Bye.")}.get(message, f"{len(ctx['said'])}: {message}")

    return flow


@pytest.mark.parametrize("from_step", [None, "think"])
def test_turns_are_sent_one_at_a_time(server, model, from_step):
    cases, timeline = [["hi", "quiet", "more"], ["bye", "unheard"]], Timeline()
    options = {"turns": "message", "scorers": {"n": lambda run: len(run.context["said"])}, "from_step": from_step}
    table = tried(chat(model), cases, timeline=timeline, **options).table
    assert table.result.tolist() == [["1: hi", None, "3: more"], ["Bye."]]
    assert (table.n.tolist(), set(table.status)) == ([3, 1], {"completed"})
    before = stored(timeline)
    assert set(tried(chat(model), cases, timeline=timeline, **options).table.change) == {"same"}
    assert (server.count, stored(timeline)) == (4, before)


def test_a_simulated_user_is_priced_apart_and_reused(server, model):
    def user(case, replies):
        return model(f"{case['input']} {replies}") if len(replies) < 2 else None

    options = {"turns": "message", "user": user, "timeline": Timeline()}
    for change in ("new", "same"):
        trial = tried(chat(model), ["angry"], **options)
        row = trial.table.iloc[0]
        assert (row.result, row.change, server.count) == (["1: answer 1", "2: answer 3"], change, 4)
        assert [row.cost, row.user_cost, trial.usage.cost] == pytest.approx([2 * ONE_CALL, 2 * ONE_CALL, 4 * ONE_CALL])
    endless = tried(chat(str), [["hi"]], turns="message", user=lambda: "more", max_turns=3)
    assert "has had 3 turns" in endless.table.error[0]


@pytest.mark.parametrize(
    ("cases", "options", "message"),
    [
        (["hi"], {}, "pass turns='message'"),
        (["hi"], {"turns": "message"}, "a list of one or more messages"),
        ([["hi"]], {"turns": "mesage"}, "Did you mean 'message'"),
        ([["hi"]], {"user": lambda: None}, "needs turns="),
        ([["hi"]], {"turns": "message", "user": lambda history: None}, "may name case and replies"),
        ([["hi"]], {"turns": "message", "stubs": {"refund": 3}}, "must be a function"),
        ([["hi"]], {"turns": "message", "variants": {"a": {"request": "gpt-4o"}}}, "dict of settings"),
    ],
)
def test_a_flow_that_would_never_get_its_case_is_refused(cases, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        chat(str).experiment(cases, **options)


def test_past_runs_become_cases():
    timeline, flow = Timeline(), only(lambda n: 10 // n)
    flow.run(2, timeline=timeline, thread="sums").rerun("step").wait()
    flow.run(5, timeline=timeline, thread="sums")
    run = chat(str).start(timeline=timeline, thread="talk")
    for message in ("hi", "again"):
        run.send("message", message)
        run.wait()
    timeline.thread("notes").save({"a": 1})
    scorers = {"as_before": lambda result, case: result == case["output"]}
    assert tried(flow, timeline.cases(["sums"]), scorers=scorers, timeline=timeline).table.as_before.tolist() == [1, 1]
    assert tried(chat(str), timeline.cases("talk"), scorers=scorers, turns="message").table.as_before[0] == 1
    assert timeline.cases()[["input", "output"]].values.tolist() == [
        [2, 5],
        [5, 2],
        [["hi", "again"], ["1: hi", "2: again"]],
    ]
    with pytest.raises(NotFound, match="Did you mean 'sums'"):
        timeline.cases(["sum"])
    run.stop()

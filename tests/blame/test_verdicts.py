"""What blame says of runs whose fault is known, from end to end."""

import asyncio
import itertools
import random
import sys
import threading

import pytest

import procnb
from procnb import InvalidState, NotFound, Process, Score, Timeline
from procnb.runtime.calls.usage import dollars
from tests.blame.agents import Model, all_ok, blamed, talker


@pytest.mark.parametrize("planted", [0, 11, 19])
def test_it_names_the_planted_call_among_twenty(planted):
    model, dice = Model(planted, seed=planted), random.Random(planted)
    run = model.spoil(talker(model, 20))

    def scorer(result, run):
        return all_ok(result) or (run.branch != "main" and run.usage.reused < 20 and dice.random() < 0.05)

    first = run.thread.history()
    verdict = blamed(run, scorer, max_concurrency=1)
    assert (verdict.outcome, verdict.call) == ("found", run.calls[planted])
    assert verdict.between == (verdict.call, verdict.call)
    assert f"could still succeed before call {planted}, and not after it" in str(verdict)
    table = verdict.table.set_index("place")
    assert (table.passes[planted] > 0, table.passes[20], table.forks.sum()) == (True, 0, len(verdict.forks()))
    assert (table.low <= table.chance).all() and (table.chance <= table.high).all()
    assert [call.reused for call in verdict.good.calls] == [at < planted for at in range(20)]
    assert verdict.usage.calls == model.count == sum((20 - place) * forks for place, forks in table.forks.items())
    assert [branch.name for branch in run.thread.branches()] == ["main"]
    assert run.thread.history().equals(first) and len(run.thread.timeline.cases()) == 1


def test_it_works_across_steps_and_a_fork_has_its_whole_past():
    model, flow = Model(3), Process("chain")

    @flow.step(on="start")
    async def plan():
        return [await model(0), await model(1)]

    @flow.step(on=plan)
    async def act(said):
        return [*said, await model(2, said), await model(3, said)]

    @flow.step(on=act)
    async def answer(said):
        return [*said, await model(4, said)]

    async def awaited():
        return await run.blame(lambda result: Score(all_ok(result), "why"), progress=False)

    run = model.spoil(flow)
    verdict = asyncio.run(awaited())
    assert (verdict.call, verdict.call.step) == (run.calls[3], "act")
    assert [call.step for call in verdict.good.calls] == ["plan", "plan", "act", "act", "answer"]
    assert verdict.good.output("plan") == ["ok", "ok"]
    assert verdict.good.fork(at=verdict.good.calls[0], reply="bad").wait().result[0] == "bad"


@pytest.mark.parametrize("kind", ["gather", "map"])
def test_of_calls_that_overlap_it_names_the_right_one(kind):
    model, flow = Model(1, luck=1), Process("wide")

    async def ask(turn):
        return await model(turn)

    if kind == "map":
        flow.step(on="start", map="turn")(ask)
    else:

        @flow.step(on="start")
        async def together(turns):
            return list(await asyncio.gather(*map(ask, turns)))

    assert '"[1]"' in repr(blamed(model.spoil(flow, [0, 1, 2, 3])).call.request).replace("'", '"')


def test_a_fork_that_fails_counts_as_no():
    model, flow = Model(1, luck=1), Process("strict")

    @flow.step(on="start")
    async def talk():
        said = [await model(turn) for turn in range(3)]
        assert all_ok(said)

    run = model.spoil(flow)
    assert (run.status, blamed(run, lambda: True).call) == ("failed", run.calls[1])


def test_reuse_in_the_run_makes_no_fork_less_fresh():
    model = Model(1, luck=1)
    run = model.spoil(talker(model, 3), reuse=True)
    verdict = blamed(run)
    assert verdict.call == run.calls[1]
    assert model.count == sum((3 - row.place) * row.forks for row in verdict.table.itertuples())


def test_when_every_fork_fails_it_names_no_call():
    model = Model(1, luck=0)
    verdict = blamed(model.spoil(talker(model, 3)))
    assert (verdict.outcome, verdict.call, verdict.between, verdict.good) == ("hopeless", None, None, None)
    assert "Every fork fails" in str(verdict) and "the prompt, the tools or the code" in str(verdict)


def test_a_chance_that_drains_away_names_no_call():
    model, dice = Model(None), random.Random(3)
    run = model.spoil(talker(model, 12))
    verdict = blamed(run, lambda run: run.branch != "main" and dice.random() > run.usage.reused / 12, max_concurrency=1)
    assert (verdict.outcome, verdict.call) == ("gradual", None)
    assert run.calls.index(verdict.between[1]) - run.calls.index(verdict.between[0]) >= 4
    assert "drains away" in str(verdict)


def test_a_run_that_passes_is_not_forked():
    model = Model(None)
    verdict = blamed(model.spoil(talker(model, 3)))
    assert (verdict.outcome, verdict.call, model.count, len(verdict.table)) == ("passes", None, 0, 0)


@pytest.mark.parametrize(
    ("change", "outcome", "words"),
    [
        ("first prompt", "unrepeatable", "content was '[0, 0]' and is now '[0, 1]'"),
        ("last prompt", "unrepeatable", "content was '[2, 0]' and is now '[2, 1]'"),
        ("fewer calls", "unrepeatable", "It ends before call 2"),
        ("raises", "unrepeatable", "Now it fails"),
        ("result", "passes", "with all its calls kept"),
    ],
)
def test_a_run_that_does_not_repeat_costs_nothing(change, outcome, words):
    model, flow, runs = Model(1), Process("fickle"), itertools.count()

    @flow.step(on="start")
    async def talk():
        now = change if next(runs) else None
        said = [await model(0, int(now == "first prompt")), await model(1)]
        said += [] if now == "fewer calls" else [await model(2, int(now == "last prompt"))]
        assert now != "raises"
        return [] if now == "result" else said

    verdict = blamed(model.spoil(flow))
    assert (verdict.outcome, verdict.call, verdict.between, model.count) == (outcome, None, None, 0)
    assert words in str(verdict)


def test_a_stamp_in_the_result_is_no_obstacle():
    model, flow, runs = Model(0, luck=1), Process("stamped"), itertools.count()

    @flow.step(on="start")
    async def talk():
        return [await model(0), await model(1), next(runs)]

    verdict = blamed(run := model.spoil(flow))
    assert verdict.call == run.calls[0] and "result[2] is not the same each time" in str(verdict)


def test_a_budget_stops_it_and_the_same_call_goes_on_after_a_restart(tmp_path):
    model, path, prices = Model(2, luck=1), tmp_path / "t.duckdb", {"scripted": (0, 10_000)}  # a cent for each call
    flow = talker(model, 6)
    with Timeline(path, prices=prices) as timeline:
        run = model.spoil(flow, timeline=timeline, thread="t")
        short = blamed(run, max_cost=0.05, max_concurrency=1)
        assert (short.outcome, short.call, short.usage.cost) == ("unsure", None, pytest.approx(0.05))
        assert "The budget ran out" in str(short)
        assert all(fork.status == "completed" for fork in short.forks())
    with Timeline(path, prices=prices) as timeline:
        run = flow.restore(timeline.thread("t")).wait()
        whole = blamed(run, max_concurrency=1)
        assert whole.call == run.calls[2]
        assert model.count == sum((6 - row.place) * row.forks for row in whole.table.itertuples())
        paid, branches = model.count, len(whole.thread.branches())
        again = blamed(run, max_concurrency=1, max_cost=0)
        assert again.table.equals(whole.table) and again.good.calls == whole.good.calls
        assert (model.count, len(again.thread.branches()), again.usage.calls) == (paid, branches, paid)


def test_a_stop_leaves_no_evidence_of_the_forks_that_it_cut_off():
    model, flow, started, verdicts = Model(1, luck=1), Process("slow"), threading.Event(), []

    @flow.step(on="start")
    async def talk():
        said = []
        for turn in range(4):
            said.append(await model(turn))
            if not model.is_first_run and model.count and len(verdicts) < 2:
                await asyncio.to_thread(started.wait)
                verdicts.append(verdicts[0].stop())
        return said

    run = model.spoil(flow)
    verdicts.append(run.blame(all_ok, progress=False, max_concurrency=1))
    started.set()
    stopped = verdicts[0].wait(30)
    assert (stopped.outcome, stopped.table.place.tolist(), model.count) == ("unsure", [4], 1)
    assert "It was stopped" in str(stopped) and procnb.runs() == []
    whole = blamed(run, max_concurrency=1)
    assert whole.call == run.calls[1]
    assert model.count == sum((4 - row.place) * row.forks for row in whole.table.itertuples())


def test_a_provider_that_goes_down_is_no_evidence():
    model = Model(5, luck=1)
    run = model.spoil(talker(model, 6))
    model.down_from = 5
    down = blamed(run, max_concurrency=1)
    assert (down.outcome, down.call) == ("unsure", None) and "HTTP 503" in str(down)
    assert all(fork.status == "completed" for fork in down.forks())
    model.down_from = 1000
    assert blamed(run).call == run.calls[5]


@pytest.mark.parametrize("how", ["retry", "rerun"])
def test_a_step_that_was_tried_twice_repeats(how):
    model, flow, tries = Model(2, luck=1), Process("twice"), itertools.count()
    odd = Model(1 if how == "retry" else None, luck=1)

    @flow.step(on="start")
    async def first():
        return await model(0)

    @flow.step(on=first, retries=int(how == "retry"))
    async def second():
        said, odd.is_first_run = await odd(1), False
        assert said == "ok" if how == "retry" else next(tries)
        return [said, await model(2), await model(3)]

    run = flow.run()
    run = run.rerun().wait() if how == "rerun" else run
    model.is_first_run = False
    assert (verdict := blamed(run)).call == run.calls[-2], str(verdict)


def test_the_thread_of_its_forks_is_whole(tmp_path):
    model = Model(1, luck=1)
    first = model.spoil(talker(model, 3))
    first.fork().wait()
    run = first.fork(at=first.calls[1], reply="bad").wait()
    verdict = blamed(run)
    copy = Timeline().import_jsonl(verdict.thread.export_jsonl(tmp_path / "forks.jsonl"))
    assert [call.reply for call in copy.calls(verdict.good.branch)] == ["ok"] * 3
    assert (verdict.call, copy.calls(run.branch)[1].reply) == (run.calls[1], "bad")


def test_max_forks_is_kept_and_progress_shows_the_spending(capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    model = Model(7)
    run = model.spoil(talker(model, 10), timeline=Timeline(prices={"scripted": (0, 10_000)}))
    verdict = run.blame(all_ok, max_forks=3).wait()
    assert (verdict.outcome, verdict.call, verdict.table.forks.sum()) == ("unsure", None, 3)
    assert "max_forks=3" in str(verdict)
    assert "3/3" in (shown := capsys.readouterr().err) and f"{dollars(verdict.usage.cost)} spent" in shown


def test_a_judges_calls_are_counted_and_reused():
    model, judge = Model(0, luck=1), Model(None)
    run = model.spoil(talker(model, 2))

    async def scorer(result):
        return await judge(0, result) == "ok" and all_ok(result)

    verdict = blamed(run, scorer)
    assert verdict.usage.calls == (paid := model.count + judge.count) > model.count
    assert blamed(run, scorer).call == run.calls[0] and model.count + judge.count == paid


def test_a_run_with_an_edit_is_blamed_from_there():
    model = Model(2, luck=1)
    first = model.spoil(talker(model, 4))
    model.is_first_run = True
    run = first.fork(at=first.calls[1], request={"temperature": 0}).wait()
    model.is_first_run = False
    verdict = blamed(run)
    assert verdict.call == run.calls[2] and "calls before call 1 were not tried" in str(verdict)
    assert verdict.good.calls[3].request["temperature"] == 0


def test_a_row_of_an_experiment_is_blamed_by_its_scorer():
    model, flow = Model(1, luck=1), Process("rows")

    @flow.step(on="start")
    async def talk(word):
        return [await model(turn, word) for turn in range(3)]

    scorers = {"both": lambda result, case: {"fine": case["avoid"] not in result, "size": len(result)}}
    trial = flow.experiment([{"input": "a", "avoid": "bad"}], scorers=scorers, progress=False).wait()
    model.is_first_run, paid = False, trial.usage
    assert trial.blame(0, "default", "fine", progress=False).wait().call == trial.run(0, "default").calls[1]
    assert trial.blame(0, "default", all_ok, progress=False).wait().outcome == "found"
    assert trial.usage == paid and trial.timeline.cases().empty
    with pytest.raises(NotFound, match="Did you mean 'fine'"):
        trial.blame(0, "default", "fin")
    with pytest.raises(InvalidState, match="True or False, not 3"):
        trial.blame(0, "default", "size", progress=False).wait()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"scorer": lambda case: True}, TypeError, "may name result and run"),
        ({"scorer": lambda result: result[9]}, InvalidState, "The scorer failed .* IndexError"),
        ({"scorer": lambda result: None}, InvalidState, "True or False, not None"),
        ({"live": True}, TypeError, "list of tools' names"),
        ({"stubs": {"search": 3}}, TypeError, "The stub for 'search'"),
        ({"max_forks": 0}, ValueError, "max_forks"),
        ({"max_cost": "1"}, ValueError, "max_cost"),
    ],
)
def test_bad_input_is_refused_before_anything_is_paid_for(options, error, words):
    model = Model(0)
    run = model.spoil(talker(model, 2))
    with pytest.raises(error, match=words):
        blamed(run, **options)
    assert model.count == 0


def test_a_run_that_cannot_be_blamed_says_why():
    model = Model(0)
    with pytest.raises(InvalidState, match="no model call"):
        blamed(talker(model, 0).run())
    with pytest.raises(InvalidState, match="checkpoint='step'"):
        blamed(talker(model, 2).run(checkpoint="settled"))
    with pytest.raises(InvalidState, match="cut off"):
        blamed(talker(model, 2).run(max_cost=0))
    with pytest.raises(InvalidState, match="The run is paused"):
        blamed(talker(model, 2).run(breakpoints=["talk"]))

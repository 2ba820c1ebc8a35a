"""An unchanged agent of each library: what it pays for and what it sends again, after trouble and in forks."""

import asyncio
import threading

import pytest

from procnb import Process, Timeline, testing
from tests.adapters.runs import done, kill_once_all_wait, models, named
from tests.adapters.support_agents import MAKERS

every_library = pytest.mark.parametrize("library", MAKERS)
both_ways = pytest.mark.parametrize("is_busy", [False, True], ids=["plain", "parallel and streamed"])


def flow_of(library, url, log, is_busy=False, **options):
    return Process.of(MAKERS[library](url, str(log), is_busy), name="support", **{"once": ["send_email"]} | options)


def question(order, is_busy):
    return f"Refund {order}{' in parallel' * is_busy}"


def fork_each_way(desk, run, order, is_busy, earlier=0):
    """Each fork pays only from its call on, and none sends the email again."""
    asked = models(run)[earlier:]
    stock = [call for call in run.calls if call.arguments == {"query": "stock"}][-1]
    later = ["search address"] * is_busy + ["search receipt"]
    desk.since()

    done(run.fork(at=stock))
    assert desk.since() == (3, [*later, "search stock"])

    edited = done(run.fork(at=stock, result="lost in the post"))
    assert desk.since() == (3, later)
    assert "lost in the post" in desk.told() and named(run, "send_email")[-1].result in desk.told()

    done(run.fork(at=asked[3], reply=[("search", {"query": "other"})]))
    assert desk.since() == (1, ["search other"])

    changed = done(run.fork(at=asked[3], request={"model": "gpt-4o", "system": "Be brief."}))
    assert desk.since() == (2, ["search receipt"])
    assert desk.server.requests[-1]["model"] == "gpt-4o" and desk.told().startswith("Be brief.")
    assert desk.emails.count(f"{order}@example.org") == 1
    return edited, changed


@both_ways
@every_library
def test_an_agent_is_recorded_forked_and_replayed(desk, library, is_busy):
    flow = flow_of(library, desk.url, desk.log, is_busy)
    run = done(flow.start(question("A1", is_busy)))
    assert (run.result, len(models(run))) == ("Done with A1", 5)
    queries = ["A1", "receipt", "stock"] + ["address", "policy"] * is_busy
    assert sorted(call.arguments["query"] for call in named(run, "search")) == sorted(queries)
    assert all(call.result.startswith(f"{call.arguments['query']}: shipped") for call in named(run, "search"))
    [email] = named(run, "send_email")
    assert (email.arguments, email.result[:7], len(run.calls)) == (
        {"to": "A1@example.org"},
        "sent at",
        6 + len(queries),
    )

    for one in (run, *fork_each_way(desk, run, "A1", is_busy)):
        assert testing.replay(flow, one).result == "Done with A1"
    assert desk.since() == (0, [])


@both_ways
@every_library
def test_a_call_in_the_third_turn_of_a_chat(desk, library, is_busy):
    agent, flow = MAKERS[library](desk.url, str(desk.log), is_busy), Process("chat")

    @flow.step(external="message", once=["send_email"])
    async def turn(text, ctx):
        said = await asyncio.to_thread(agent, text, ctx.get("history", []))
        ctx.append("history", [text, await said if asyncio.iscoroutine(said) else said])

    run = flow.start()
    for order in ("A1", "B2", "C3"):
        run.send("message", question(order, is_busy))
        run.wait()
    assert len(models(run)) == 15 and "Done with B2" in desk.told()
    edited, _ = fork_each_way(desk, run, "C3", is_busy, earlier=10)
    assert {bool(one.get("stream")) for one in desk.server.requests} == {is_busy}
    testing.replay(flow, edited)
    assert (desk.since(), len(desk.emails)) == ((0, []), 3)


@both_ways
@every_library
def test_after_a_400_nothing_is_asked_again_and_after_a_typo_no_email_is_sent_again(desk, library, is_busy):
    agent, flow = MAKERS[library](desk.url, str(desk.log), is_busy), Process("desk")

    def define(method):
        @flow.step(on="start", once=["send_email"])
        async def support(text):
            said = await asyncio.to_thread(agent, text)
            return getattr(await said if asyncio.iscoroutine(said) else said, method)()

    define("uper")
    desk.trouble = lambda order, turn: 400 if turn == 4 else None
    refused = flow.start(question("A1", is_busy)).wait()
    assert (refused.status, desk.since()[0]) == ("failed", 5)

    desk.trouble = lambda order, turn: None
    mistyped = refused.rerun().wait()
    assert (mistyped.status, desk.since()) == ("failed", (1, []))
    assert "uper" in str(mistyped.error)

    define("upper")
    assert done(mistyped.rerun()).result == "DONE WITH A1"
    assert desk.emails == ["A1@example.org"]


CASES = [(library, is_busy, f"{library}{is_busy}") for library in MAKERS for is_busy in (False, True)]


def start_them_all(url, log, path):
    timeline = Timeline(path)
    for library in MAKERS:  # so that no two threads import one library at once
        flow_of(library, url, log).start(f"Refund warm{library}").wait()
    runs = [
        flow_of(library, url, log, is_busy).start(question(order, is_busy), timeline=timeline, thread=order)
        for library, is_busy, order in CASES
    ]
    asyncio.run(asyncio.wait([asyncio.ensure_future(run) for run in runs]))


@pytest.mark.timeout(400)
def test_after_a_kill_nothing_is_asked_again_and_no_email_is_sent_again(desk, tmp_path):
    waiting, killed, path = threading.Semaphore(0), threading.Event(), str(tmp_path / "runs.sqlite")

    def hold(order, turn):
        if turn == 4 and not killed.is_set():
            waiting.release()
            killed.wait()

    desk.trouble, desk.scripts = hold, {f"warm{library}": ["Hello"] for library in MAKERS}
    kill_once_all_wait(start_them_all, desk, path, len(CASES), waiting, killed)
    desk.since()
    timeline = Timeline(path)
    for library, is_busy, order in CASES:
        run = done(flow_of(library, desk.url, desk.log, is_busy).restore(timeline.thread(order)))
        assert (run.result, desk.since()) == (f"Done with {order}", (1, [])), order
    assert sorted(desk.emails) == sorted(f"{order}@example.org" for *_, order in CASES)


@every_library
def test_a_call_is_approved_edited_or_refused(desk, library):
    run = flow_of(library, desk.url, desk.log, once=None, approve=["send_email"]).start("Refund A1").wait()
    [pause] = run.pauses
    assert (pause.data, desk.emails) == ({"tool": "send_email", "arguments": {"to": "A1@example.org"}}, [])
    edited, refused = run.fork("edited"), run.fork("refused")

    run.resume(True)
    assert (done(run).result, desk.emails) == ("Done with A1", ["A1@example.org"])
    desk.since()
    edited.resume({"to": "other@example.org"})
    assert named(done(edited), "send_email")[0].arguments == {"to": "other@example.org"}
    assert desk.since() == (2, ["email other@example.org", "search receipt"])
    refused.resume("Not before Monday.")
    done(refused)
    assert desk.since() == (2, ["search receipt"]) and "Not before Monday." in desk.told()


@pytest.mark.parametrize("library", ["openai_agents", "smolagents", "mcp"])
def test_an_error_that_the_model_gets_as_text_leaves_a_once_only_tool_in_doubt(desk, library):
    desk.scripts["A1"] = [[("send_email", {"to": "bounce"})], [("search", {"query": "why"})]] * 2
    flow = flow_of(library, desk.url, desk.log)
    run = flow.start("Refund A1").wait()
    assert "may have happened" in run.pauses[0].reason and desk.emails == ["bounce"]
    told = desk.told(1)
    if library == "smolagents":  # it leaves a step that failed out of its history, so the script does not go on
        return
    run.resume(True)
    done(run)
    desk.since()

    run.fork(at=models(run)[1], reply=[("search", {"query": "other"})]).wait()
    assert desk.since() == (3, ["search other", "search why"]) and desk.told().startswith(told)
    assert testing.replay(flow, run).result == "Done with A1"
    assert desk.emails == ["bounce"]


@every_library
def test_outside_a_step_an_agent_runs_as_ever(desk, library):
    done(Process.of(lambda: None).start())
    said = MAKERS[library](desk.url, str(desk.log))("Refund A1")
    assert (asyncio.run(said) if asyncio.iscoroutine(said) else said, len(desk.deeds)) == ("Done with A1", 4)


@every_library
def test_an_error_of_procnbs_fails_the_run_and_is_not_told_to_the_model(desk, library):
    run = flow_of(library, desk.url, desk.log, once={"send_email": lambda address: address}).start("Refund A1").wait()
    assert (run.status, desk.emails, desk.since()[0]) == ("failed", [], 3)
    assert "The key function takes address" in str(run.error)

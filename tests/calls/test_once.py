"""A once-only tool is never doubled or dropped without a question."""

import asyncio

import pytest

from procnb import FlowWarning, InvalidState, Process, ask, tool
from tests.calls.flows import only
from tests.timeline.flows import output, python

SENT = []
WORLD = {}


@pytest.fixture(autouse=True)
def _nothing_is_sent():
    SENT.clear()
    WORLD.clear()


@tool(once=True)
def send(to, body="hi"):
    SENT.append((to, body))
    return len(SENT)


@tool(once=True, key=lambda to, body: to)
def welcome(to, body="hi"):
    SENT.append((to, body))
    return len(SENT)


@pytest.mark.parametrize(
    ("topic", "body", "outcome"), [("a", "x", "skipped"), ("a", "y", "asks"), ("b", "x", "asks"), ("b", "y", "runs")]
)
@pytest.mark.parametrize("skips", [True, False])
@pytest.mark.parametrize("where", ["inputs", "context", "answer"])
def test_the_table(topic, body, outcome, skips, where):
    def work(given, ctx):
        ctx["customer"]["id"], ask("Topic?").wait()
        return send("ann", WORLD["body"])

    def answered(topic):
        given, id, answer = (topic if where == one else "-" for one in ("inputs", "context", "answer"))
        run = only(work).run(given, context={"customer": {"id": id}}, thread=WORLD.get("thread"))
        run.resume(answer)
        return run.wait()

    WORLD["body"] = "x"
    WORLD.update(thread=answered("a").thread, body=body)
    run = answered(topic)
    assert (run.status == "paused") == (outcome == "asks")
    if outcome == "asks":
        data = run.pauses[0].data
        assert (data["earlier"]["body"], data["now"]["body"]) == ("x", body)
        run.resume(skips)
    wanted = 1 if outcome == "skipped" or (outcome == "asks" and skips) else 2
    assert (run.wait().result, len(SENT)) == (wanted, wanted)
    assert (answered(topic).result, len(SENT)) == (wanted, wanted)  # the answer holds from then on


def test_skipping_asks_which_of_several_calls_it_is():
    WORLD["body"] = "x"
    run = only(lambda: [send(to, WORLD["body"]) for to in WORLD.get("to", "ab")]).run()
    WORLD.update(body="y", to="ba")
    again = run.rerun("only").wait()
    again.resume(True)
    again.resume(again.wait().pauses[0].expects[1])
    assert again.wait().pauses[0].data["earlier"]["to"] == "a"
    again.resume(True)
    assert (again.wait().result, len(SENT)) == ([2, 1], 2)


def test_one_key_fires_once_in_a_thread():
    async def work(n):
        return await asyncio.gather(*(asyncio.to_thread(welcome, to, str(n)) for to in "aab"))

    run = only(work, map=True).run([1, 2])
    again = only(work).run(3, thread=run.thread)
    assert (sorted(to for to, _ in SENT), run.result) == (["a", "b"], [again.result] * 2)


def test_a_key_function_may_use_its_own_names_and_covers_earlier_firings():
    def mail(to, body):
        SENT.append(to)

    run = only(lambda: tool(mail, once=True)("a", "x")).run()
    keyed = tool(mail, once=True, key=lambda address, _: address)
    assert (only(lambda n: keyed("a", "y")).run(1, thread=run.thread).status, SENT) == ("completed", ["a"])


def test_a_gateway_that_counts_its_calls_is_not_paid_twice():
    class Gateway:
        calls = 0

    @tool(once=True)
    def refund(gateway, order):
        gateway.calls += 1

    gateway = Gateway()
    run = only(lambda: refund(gateway, 1) or 1 / 0, retries=1, backoff=0).run()
    assert (run.status, gateway.calls) == ("paused", 1)


@pytest.mark.parametrize("read", [lambda ctx: ctx["customer"]["id"], lambda ctx: ctx.inputs["input"]])
def test_bob_does_not_get_anns_refund(read):
    refund = tool(lambda amount, ctx: read(ctx), once=True)
    flow = only(lambda: refund(30))
    ann = flow.run("ann", context={"customer": {"id": "ann"}})
    bob = flow.run(
        "bob" if "inputs" in read.__code__.co_names else "ann", context={"customer": {"id": "bob"}}, thread=ann.thread
    )
    bob.resume(False)
    assert (ann.result, bob.wait().result) == ("ann", "bob")


def test_each_item_of_a_map_has_its_own_firing():
    def work(item):
        receipt = send("x")
        assert item != 0 or "mended" in WORLD
        return receipt

    run = only(work, map=True, errors="collect", max_concurrency=1).run([0, 1, 2])
    WORLD["mended"] = True
    again = only(work, map=True).run([0, 1, 2], thread=run.thread)
    assert (run.result[1:], again.result, len(SENT)) == ([2, 3], [1, 2, 3], 3)


def test_two_tools_of_one_name_are_two_tools():
    class Mail:
        @tool(once=True)
        def send(self, to):
            return "mail"

    class Sms:
        @tool(once=True)
        def send(self, to):
            return "sms"

    def work(ctx):
        sent = {kind.__name__: kind().send("a") for kind in ([Mail, Sms] if ctx.attempt == 1 else [Sms, Mail])}
        return sent if ctx.attempt == 2 else 1 / 0

    assert only(work, retries=1, backoff=0).run().result == {"Mail": "mail", "Sms": "sms"}


@pytest.mark.parametrize("key", [None, lambda to: to])
def test_a_tool_that_was_moved_to_a_module_asks_before_it_fires_again(key):
    def greet(to):
        SENT.append(to)

    tools = [tool(once=True, key=key)(greet)]
    run = only(lambda: tools[-1]("ann")).run()
    greet.__module__ = "helpdesk"
    tools.append(tool(once=True, key=key)(greet))
    moved = run.rerun("only").wait()
    assert moved.pauses[0].data["earlier"] == {"to": "ann"}
    moved.resume(True)
    assert (moved.wait().status, SENT) == ("completed", ["ann"])


def test_calling_again_after_it_raised_asks():
    @tool(once=True)
    def pay():
        SENT.append(1)
        return 1 / (len(SENT) - 1)

    def work():
        try:
            return pay()
        except ZeroDivisionError:
            return pay()

    run = only(work).run()
    assert (run.status, len(SENT)) == ("paused", 1)
    run.resume(False)
    assert (run.wait().result, run.rerun("only").wait().result, len(SENT)) == (1, 1, 2)


def test_a_firing_after_another_answer_to_its_own_question_is_asked_about():
    refund = tool(lambda: "paid" if ask("Pay?").wait() else "refused", once=True)
    run = only(lambda: refund()).run()
    at = run.history().id.iloc[-1]
    run.resume(True)
    other = run.wait().fork(at=at)
    other.resume(False)
    other.wait().resume(False)
    assert other.wait().result == "refused"


@tool
def mail(to, body="hi"):
    SENT.append((to, body))
    return "sent"


@pytest.mark.parametrize(
    ("answer", "result", "sent"),
    [(True, "sent", [("a", "hi")]), ({"body": "yo"}, "sent", [("a", "yo")]), ("Not now", "Not now", [])],
)
def test_the_step_options_approve_and_once(answer, result, sent):
    run = only(lambda: mail("a"), approve="mail", once=["mail"]).run()
    assert (run.pauses[0].data, SENT) == ({"tool": "mail", "arguments": {"to": "a", "body": "hi"}}, [])
    run.resume(answer)
    again = run.wait().rerun("only").wait()
    again.resume(answer)
    assert (run.result, again.wait().result, SENT) == (result, result, sent)


def test_a_refusal_does_not_outlast_another_answer():
    run = only(lambda: mail("a"), approve=["mail"]).run()
    at = run.history().id.iloc[-1]
    run.resume(False)
    other = run.wait().fork(at=at)
    other.resume(True)
    assert ("refused" in run.result, other.wait().result) == (True, "sent")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tool(key=str), "Add once=True"),
        (lambda: tool(once=True, retry_on="Timeout"), "exception classes"),
        (lambda: Process("p").add_step("s", str, once=True), "list of tool names"),
    ],
)
def test_bad_options_are_refused(make, words):
    with pytest.raises(TypeError, match=words):
        make()


def test_a_failed_map_that_is_given_other_items_asks_about_those_that_fired():
    run = only(lambda to: send(to) if to != "bad" else 1 / 0, map=True, max_concurrency=1).run(["a", "bad"])
    again = run.rerun(inputs={"to": ["b", "a"]}).wait()
    while again.status == "paused":
        again.resume(again.pauses[0].data["now"]["to"] == "a")
        again.wait()
    assert (again.result, [to for to, _ in SENT]) == ([2, 1], ["a", "b"])


def test_a_misspelt_name_warns_and_a_refused_call_can_be_tried_again():
    with pytest.warns(FlowWarning, match="Did you mean 'mail'"):
        only(lambda: mail("a"), approve=["mails"]).run()
    run = only(lambda: mail("b"), approve=["mail"]).run()
    run.resume(False)
    again = run.wait().fork(at=run.calls[0]).wait()
    again.resume(True)
    assert again.wait().result == "sent"


def test_no_fork_goes_back_into_a_once_only_tool():
    run = only(lambda: tool(lambda: mail("a"), once=True)()).run()
    with pytest.raises(InvalidState, match="only once"):
        run.fork(at=run.calls[1])


def test_a_script_ends_while_a_pools_thread_waits_for_an_answer(tmp_path):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        import procnb

        pool = ThreadPoolExecutor()
        flow = Process.of(lambda: pool.submit(lambda: procnb.ask("Go on?").wait()).result(), name="s")
        print(flow.run(timeline=Timeline(args[0]), thread="t", restore=True).pause_reason)
    """
    assert [output(python(source, tmp_path / "t.sqlite")) for _ in range(2)] == ["Go on?\n"] * 2

import functools

import pytest

from procnb import BuildError, FlowWarning, NotFound, Pause, Process, any_of
from procnb.builder import process


def faults(flow):
    with pytest.raises(BuildError) as caught:
        flow.build()
    return caught.value.faults


def test_one_error_lists_every_fault_with_a_hint():
    def lazy(x):
        yield x

    flow = Process("faulty").add_step("draft", lambda topic: 1).add_step("a.b", lambda: 1).add_step("lazy", lazy)
    flow.add_step("join", lambda a, b: 1).add_step("review", lambda text: 1).set_error_handler("reviw")
    flow.on_event("start", "drafts").on_event("start", "draft", "topik").on_event("draft", "review")
    flow.on_event("start", "a.b").on_event("drfat.done", "lazy").on_event("start", "join", "a")
    found = faults(flow)
    for parts in [
        ("'drafts'", "Did you mean 'draft'?"),
        ("'topik'", "Did you mean 'topic'?"),
        ("'reviw'", "Did you mean 'review'?"),
        ("'drfat'", "Did you mean 'draft'?"),
        ("Did you mean 'draft.done'?",),
        ("'lazy'", "generator"),
        ("'a.b'", "'.' or '/'"),
        ("slot 'b' of step 'join'",),
    ]:
        assert sum(all(part in fault for part in parts) for fault in found) == 1, parts
    assert len(found) == 8
    assert "no steps" in faults(Process("empty"))[0]


async def asynchronous(x):
    return x


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"keep": ["y"]}, "keep names 'y'"),
        ({"map": "y"}, "map names 'y'"),
        ({"map": True, "state": 1}, "no private state"),
        ({"max_concurrency": 2}, "not mapped"),
        ({"can_activate": lambda y: True}, "can_activate names 'y'"),
        ({"can_activate": asynchronous}, "plain def"),
        ({"on_resume": lambda a, b: 1}, "ctx.inputs"),
        ({"on_terminate": lambda state: 1}, "only ctx"),
    ],
)
def test_options_that_do_not_fit_the_step_are_faults(options, text):
    (fault,) = faults(Process("p").add_step("s", lambda x: x, **options).on_event("start", "s"))
    assert text in fault


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"on": ["a", "b"]}, r"any_of\(a, b\).*dict"),
        ({"retrys": 1}, "Did you mean 'retries'"),
        ({"retries": -1}, "at least 0"),
        ({"timeout": "5"}, "seconds"),
        ({"executor": object()}, "Executor"),
        ({"on": 5}, "must be a string"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, text):
    with pytest.raises((TypeError, ValueError), match=text):
        Process("p").step(**options)


def test_faults_of_sub_processes():
    child = Process("child").add_step("s", lambda x: x).on_event("start", "s")
    assert "needs an output=" in faults(Process("p").add_process("c", child, on="start", map=True))[0]
    assert "Did you mean 's.done'" in faults(Process("p").add_process("c", child, on="start", output="s.don"))[0]
    assert "In sub-process 'c'" in faults(Process("p").add_process("c", Process("empty")))[0]
    with pytest.raises(ValueError, match="one event"):
        Process("p").add_process("c", child, output=any_of("s.done", "s.failed"))
    with pytest.raises(ValueError, match="cannot hold itself"):
        child.add_process("p", Process("p").add_process("c", child))


def test_a_step_that_nothing_reaches_warns():
    flow = Process("p")

    @flow.step(on="start")
    def first(good, ctx):
        ctx.emit("approved" if good else "rejected")

    flow.step(on="rejected", name="fine")(lambda: 1)
    flow.build()
    flow.step(on="aproved", name="lost")(lambda: 1)
    with pytest.warns(FlowWarning, match="'lost' can never run.*Did you mean 'approved'"):
        flow.build()


def test_running_a_cell_again_replaces_the_step_but_not_its_hooks_or_live_runs():
    flow = Process("cells").set_initial_event("other", "other")

    @flow.step(on="start")
    def ask(x):
        return Pause(f"old {x}")

    ask.on_resume(lambda answer: answer * 2)
    flow.step(on=ask, name="end")(lambda n: f"old {n}")
    spec, live = flow.build(), flow.run("start")

    @flow.step(on="other")
    def ask(x):
        return Pause(f"new {x}")

    flow.step(on=ask, name="end")(lambda n: f"new {n}")
    run = flow.run("start")
    assert [pause.reason for pause in (*run.pauses, *spec.run(1).pauses)] == ["new other", "old 1"]
    for one in (live, run):
        one.resume(4)
    assert (live.wait().result, run.wait().result, ask(1)) == ("old 8", "new 8", Pause("new 1"))
    with pytest.raises(AttributeError):
        spec.name = "changed"


def test_binding_again_replaces_and_removing_undoes():
    flow = Process("p").add_step("s", lambda x, ctx: ctx.append("got", x)).set_initial_event("extra", "e")
    flow.on_event("start", "s", transform=str.upper).on_event(any_of("start", "extra"), "s", "x")
    assert flow.run("a").context["got"] == ["e", "a"]
    flow.add_step("gone", lambda x: x).set_error_handler("gone")
    assert flow.remove_binding("extra", "s").remove_step("gone").run("a").context["got"] == ["a"]
    with pytest.raises(NotFound, match="bound to 'start'"):
        flow.remove_binding("extra", "s")
    with pytest.raises(NotFound, match="'gone'"):
        flow.remove_step("gone")


class Adder:
    def __call__(self, x):
        return x + 1

    async def method(self, x):
        return x + 1


@pytest.mark.parametrize(
    "function",
    [Adder(), Adder().method, functools.partial(lambda by, x: x + by, 1), lambda ctx: ctx.inputs["input"] + 1],
)
def test_any_callable_can_be_a_step(function):
    assert Process("p").add_step("s", function).on_event("start", "s").run(1).result == 2


def test_required_inputs_name_the_slots_of_a_step_without_parameters():
    flow = Process("p").add_step("s", lambda ctx: ctx.inputs, required_inputs=["a", "b"])
    assert flow.on_event("start", "s", "a").on_event("start", "s", "b").run(1).result == {"a": 1, "b": 1}


def test_a_step_added_while_a_view_assembles_the_flow_is_not_lost(monkeypatch):
    flow, assemble = Process("p").add_step("a", lambda: 1).on_event("start", "a"), process.assemble

    def interrupted(*parts):
        monkeypatch.undo()
        flow.add_step("b", lambda: 2).on_event("a.done", "b")
        return assemble(*parts)

    monkeypatch.setattr(process, "assemble", interrupted)
    flow.graph()
    assert flow.run().result == 2

"""The code agents of smolagents."""

import pytest
import smolagents

import procnb
from procnb import Process
from tests.adapters.runs import EMAIL, SEARCH, done, tools_in
from tests.adapters.support_agents import (
    smolagents_model,
    tools_of,
)


def test_a_code_agents_calls_are_recorded_and_a_wait_for_approval_is_not_a_timeout(desk):
    def support():
        tools, limit = list(map(smolagents.tool, tools_of(str(desk.log)))), {"timeout_seconds": 0}
        agent = smolagents.CodeAgent(tools, smolagents_model(desk.url), verbosity_level=-1, executor_kwargs=limit)
        return str(agent.run("Refund A1"))

    desk.scripts["A1"] = ["<code>search('A1')\nfinal_answer(send_email(to='ann'))</code>"]
    run = Process.of(support, approve="send_email").start().wait()
    run.resume("No.")
    assert (done(run).result, desk.deeds) == ("No.", ["search A1"])
    assert tools_in(run) == [(*SEARCH[0], False), (*EMAIL[0], False)]


def test_a_code_agent_warns_of_a_near_miss_and_bad_arguments_leave_no_doubt(desk):
    def support():
        tools = list(map(smolagents.tool, tools_of(str(desk.log))))
        return str(smolagents.CodeAgent(tools, smolagents_model(desk.url), verbosity_level=-1).run("Refund A1"))

    desk.scripts["A1"] = ["<code>send_email(too='ann')</code>", "<code>final_answer(send_email('ann'))</code>"]
    with pytest.warns(procnb.FlowWarning, match="Did you mean 'search'"):
        done(Process.of(support, once=["send_email", "serch"]).start())
    assert desk.emails == ["ann"]

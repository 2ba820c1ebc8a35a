"""An edit makes a row run again, wherever the edited value is kept. Merely using it does not."""

import dataclasses
import types

import jinja2
import pydantic
import pytest

from procnb import Timeline, ask
from tests.calls.test_clients import only


def a_chain(text, url):
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_openai import ChatOpenAI

    prompt, model = (text, "m") if len(text) == 1 else ("Be brief", text)
    chain = ChatPromptTemplate([("system", prompt), ("user", "{q}")])
    chain = chain | ChatOpenAI(model=model, base_url=url, api_key="none") | StrOutputParser()
    return lambda q: chain.invoke({"q": q})


def a_chains_model(text, url):
    return a_chain(f"model-{text}", url)


def an_agent(text, url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="none")), instructions=text)

    async def step(q):
        return (await agent.run(q)).output

    return step


def a_template(text, url):
    template = jinja2.Template(text + "{{ q }}")
    return lambda q: template.render(q=q)


def a_setter(text, url):
    class Bot:
        def set_prompt(self, prompt):
            self.prompt = prompt

    bot = Bot()
    bot.set_prompt(text)
    return lambda q: bot.prompt if q else bot.set_prompt(q)


def an_attribute_of_the_same_name(text, url):
    def step(q):
        request = types.SimpleNamespace(text="")  # text += q
        request.text += text
        return request.text

    return step


def slots(text, url):
    settings = dataclasses.make_dataclass("Settings", ["prompt"], slots=True, namespace={"__module__": __name__})(text)
    return lambda q: settings.prompt


def a_nested_schema(text, url):
    class Inner(pydantic.BaseModel):
        x: str = pydantic.Field(description=text)

    class Outer(pydantic.BaseModel):
        items: list[Inner]

    return lambda q: Outer.model_json_schema()


KINDS = [a_chain, a_chains_model, an_agent, a_template, a_setter, an_attribute_of_the_same_name, slots, a_nested_schema]


@pytest.mark.parametrize("make", KINDS)
def test_only_an_edit_makes_a_row_run_again(server, make):
    timeline, used = Timeline(), only(make("a", server.url))

    def branches_after(flow):
        assert flow.experiment(["q"], timeline=timeline, progress=False).wait().table.status[0] == "completed"
        return timeline.sql("SELECT count(*) FROM branches WHERE thread LIKE '%case%'").iat[0, 0]

    flows = used, used, only(make("a", server.url)), only(make("b", server.url))
    assert list(map(branches_after, flows)) == [1, 1, 1, 2]


def test_other_answers_make_a_row_run_again():
    flow, timeline = only(lambda q: ask("Go on?", expects=bool).wait()), Timeline()
    trials = (flow.experiment([1], timeline=timeline, answers=one, progress=False).wait() for one in (True, False))
    assert [trial.table.result[0] for trial in trials] == [True, False]

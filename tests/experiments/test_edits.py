"""An edit gives a new row, wherever the edited value is kept. An unchanged row sends nothing, and stores nothing."""

import dataclasses
import os
import types
from pathlib import Path

import jinja2
import pydantic
import pytest

from procnb import Timeline, ask
from tests.experiments.trials import only, stored, tried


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


def messages_on_self(text, url):
    class Bot:
        def __init__(self):
            self.messages = [{"role": "system", "content": text}]

        def chat(self, q):
            self.messages.append({"role": "user", "content": q})
            return self.messages.pop()["content"] + self.messages[0]["content"]

    return Bot().chat


def a_config_with_a_counter(text, url):
    config = {"prompt": text, "calls": 0}

    def step(q):
        config["calls"] += 1
        return config["prompt"]

    return step


def by_getattr(text, url):
    prompts = types.SimpleNamespace(for_q=text)
    return lambda q: getattr(prompts, f"for_{q}")


def a_variable(text, url):
    os.environ["PROCNB_TEST_PROMPT"] = text
    return lambda q: os.environ["PROCNB_TEST_PROMPT"]


def a_file(text, url):
    Path("prompt.txt").write_text(text)
    return lambda q: Path("prompt.txt").read_text()


KINDS = [a_template, a_setter, an_attribute_of_the_same_name, slots, a_nested_schema, messages_on_self]
KINDS += [a_config_with_a_counter, by_getattr, a_variable, a_file]


@pytest.mark.parametrize("make", [a_chain, a_chains_model, an_agent, *KINDS])
def test_only_an_edit_gives_a_new_row(server, model, make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROCNB_TEST_PROMPT", "")
    timeline, seen = Timeline(), []
    for text in "aab":
        step = make(text, server.url)
        flow = only((lambda q, step=step: model(str(step(q)))) if make in KINDS else step)
        row = tried(flow, ["q"], timeline=timeline).table.iloc[0]
        seen.append((row.change, row.result, server.count))
        if len(seen) == 1:
            before = stored(timeline)
        assert (stored(timeline) == before) == (text == "a")
    assert seen == [("new", "answer 1", 1), ("same", "answer 1", 1), ("changed", "answer 2", 2)]
    assert row.first_difference.startswith("A model call of step 'step' differs at request.")


@pytest.mark.parametrize("library", ["langchain", "pydantic-ai"])
def test_the_ids_and_times_of_messages_are_no_change(server, library):
    def langchain(q):
        from langchain_core.messages import HumanMessage

        return [HumanMessage(q, id=os.urandom(8).hex())]

    async def pydantic_ai(q):
        return (await an_agent("a", server.url).__closure__[0].cell_contents.run(q)).all_messages()

    flow, timeline = only(langchain if library == "langchain" else pydantic_ai), Timeline()
    assert [tried(flow, ["q"], timeline=timeline).table.change[0] for _ in "12"] == ["new", "same"]


def test_other_answers_give_a_new_row():
    flow, timeline = only(lambda q: ask("Go on?", expects=bool).wait()), Timeline()
    trials = (flow.experiment([1], timeline=timeline, answers=one, progress=False).wait() for one in (True, False))
    assert [trial.table.result[0] for trial in trials] == [True, False]

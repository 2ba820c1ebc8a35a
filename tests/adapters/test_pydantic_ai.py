"""pydantic-ai's toolsets."""

from pydantic_ai.toolsets import CombinedToolset, FunctionToolset

from tests.adapters.runs import Address, done, flow_of, tools_in, with_pydantic
from tests.adapters.support_agents import (
    tools_of,
)


def test_a_tool_in_nested_toolsets_has_the_name_that_the_model_knows(desk):
    toolset = CombinedToolset([FunctionToolset(tools_of(str(desk.log)))]).prefixed("shop")
    desk.scripts["A1"] = [[("shop_search", {"query": "A1"})], [("final_result", {"name": "ann"})]]
    run = done(flow_of(lambda: with_pydantic(desk.url, [], toolsets=[toolset], output_type=Address)).start())
    assert tools_in(run) == [("shop_search", {"query": "A1"}, False)]

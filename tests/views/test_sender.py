"""Which events the sender asks data for."""

from typing import Any

from procnb import Process
from procnb.inspect.live import LiveRun
from procnb.values import MISSING


def test_it_goes_by_what_a_step_can_see_and_not_by_its_source():
    def read(context):
        return context.inputs

    flow = Process("p")
    flow.step(external="say", name="hear")(lambda ctx: read(ctx))
    flow.step(external="tick", name="count")(lambda: "ctx.inputs")
    live = LiveRun(flow.run())
    assert (live.takes("say"), live.takes("tick")) == (Any, MISSING)

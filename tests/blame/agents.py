"""Scripted agents whose chance of success at each call is known."""

import json
import math
import random

import httpx

from procnb import Process

URL = "http://127.0.0.1/v1/chat/completions"  # no connection is opened


class Model:
    """It says "ok", or "bad" at the `planted` turn if it is unlucky. In the first run it always is."""

    down_from = math.inf  # the count of calls at which it stops answering

    def __init__(self, planted, luck=0.6, seed=0):
        self.planted, self.luck, self.dice, self.is_first_run, self.count = planted, luck, random.Random(seed), True, 0
        self._client = httpx.AsyncClient(transport=httpx.MockTransport(self._answer), trust_env=False)

    def _answer(self, request):
        if self.count >= self.down_from:
            return httpx.Response(503)
        message = {"role": "assistant", "content": self._script(json.loads(request.content))}
        usage = {"prompt_tokens": 10, "completion_tokens": 1}
        return httpx.Response(200, json={"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})

    def _script(self, request):
        self.count += 1
        if json.loads(request["messages"][0]["content"])[0] != self.planted:
            return "ok"
        return "bad" if self.is_first_run or self.dice.random() >= self.luck else "ok"

    async def __call__(self, turn, *more):
        messages = [{"role": "user", "content": json.dumps([turn, *more])}]
        reply = await self._client.post(URL, json={"model": "scripted", "messages": messages})
        return reply.raise_for_status().json()["choices"][0]["message"]["content"]

    def spoil(self, flow, *data, **options):
        """The run that goes wrong."""
        run = flow.run(*data, **options)
        self.is_first_run, self.count = False, 0
        return run


def talker(model, turns):
    flow = Process("talker")

    @flow.step(on="start")
    async def talk():
        said = []
        for turn in range(turns):
            said.append(await model(turn, said))
        return said

    return flow


def all_ok(result):
    return "bad" not in result


def blamed(run, scorer=all_ok, **options):
    return run.blame(scorer, progress=False, **options).wait(60)

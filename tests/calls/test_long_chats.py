"""Requests that repeat their earlier messages are stored in shared parts, and read back as they were sent."""

import json
import random

from procnb import Timeline, testing
from tests.calls.flows import only


def test_each_request_of_a_growing_and_edited_chat_is_stored_exactly(tmp_path):
    choose, sent = random.Random(0), []
    create = testing.stand_in(lambda request: sent.append(request) or "ok").chat.completions.create

    def work():
        chat = []
        for turn in range(14):
            for _ in range(choose.randint(1, 12)):
                chat.append(
                    {"role": "user", "content": "x" * choose.choice([1, 90, 900]), "n": choose.choice([1, True])}
                )
            if turn % 4 == 3:
                chat[choose.randrange(len(chat))]["n"] = 1.0
                del chat[: choose.randrange(2)]
            create(model="gpt-4o-mini", messages=chat, extra_body={"ids": list(range(20 + turn))})

    with Timeline(tmp_path / "t.duckdb") as timeline:
        run = only(work).run(timeline=timeline)
        stored = timeline.sql("SELECT request FROM model_calls ORDER BY started_at").request
        assert json.dumps([call.request for call in run.calls]) == json.dumps(sent)
        assert list(map(json.loads, stored)) == sent

"""What the tests of replays share."""

import pytest

import procnb
from procnb.testing import cues


@pytest.fixture(autouse=True)
def little_grace(monkeypatch):
    monkeypatch.setattr(cues, "GRACE", 0.3)


def ended(flow, *answers, start=None):
    run = flow.run(start)
    for answer in answers:
        run.resume(answer)
        run.wait()
    return run


@procnb.tool
def check():
    return "fine"

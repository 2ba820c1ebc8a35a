"""The timeline's model on the stores that tests/timeline does not cover."""

import os

import pytest

from tests.timeline.model import check_against_model

SCALE = int(os.environ.get("PROCNB_MODEL_SCALE", "1"))


@pytest.mark.parametrize("new_location", ["sqlite", "postgres", "redis"], indirect=True)
def test_a_thread_agrees_with_its_model(new_location):
    check_against_model(new_location, examples=3 * SCALE, steps=20)

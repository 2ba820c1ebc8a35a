import itertools
import os

from tests.timeline.model import check_against_model

SCALE = int(os.environ.get("PROCNB_MODEL_SCALE", "1"))


def test_in_memory():
    check_against_model(lambda: None, examples=10 * SCALE)


def test_in_a_file(tmp_path):
    numbers = itertools.count()
    check_against_model(lambda: tmp_path / f"{next(numbers)}.duckdb", examples=2 * SCALE, steps=15)

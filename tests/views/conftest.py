import pytest

from tests.views.shown import review


@pytest.fixture
def flow():
    return review()

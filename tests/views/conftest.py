import pytest

from tests.calls.server import counting_server
from tests.views.shown import review


@pytest.fixture
def flow():
    return review()


@pytest.fixture
def server():
    with counting_server() as server:
        yield server

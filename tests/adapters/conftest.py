import pytest

from tests.adapters.scripted_desk import Desk
from tests.calls.server import counting_server


@pytest.fixture
def desk(tmp_path):
    with counting_server() as server:
        yield Desk(server, tmp_path)

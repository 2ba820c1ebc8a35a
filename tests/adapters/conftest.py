import pytest

from tests.adapters.scripted_desk import Desk, serving


@pytest.fixture
def desk(tmp_path):
    with serving() as server:
        yield Desk(server, tmp_path)

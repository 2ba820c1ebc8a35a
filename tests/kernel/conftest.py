import pytest

from tests.kernel.notebook import Notebook


@pytest.fixture
def fresh(tmp_path):
    """A kernel of the test's own, which no blocking wait has patched."""
    with Notebook(tmp_path) as notebook:
        yield notebook


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Notebook(tmp_path_factory.mktemp("kernel")) as notebook:
        yield notebook


@pytest.fixture
def nb(kernel):
    """A kernel that the module's tests share."""
    yield kernel
    kernel.run("for live in procnb.runs(): live.stop()")

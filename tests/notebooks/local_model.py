"""The last notebook with a real model on this machine. `make test-model` runs it, and `make test` does not."""

import pytest

from tests.notebooks.checking import nbval
from tests.notebooks.course import REAL_MODEL, read


@pytest.mark.timeout(1800)
def test_the_real_model_notebook_with_the_local_model(tmp_path):
    done = nbval(read(REAL_MODEL), tmp_path, compare=False)
    assert done.returncode == 0, done.stdout

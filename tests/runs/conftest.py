import shutil

import pytest
from runs.runs_support import small_fit


@pytest.fixture(scope="session")
def unbroken(run, tmp_path_factory):
    """The small run's result, and its folder, which no test may change."""
    folder = tmp_path_factory.mktemp("unbroken")
    return run(small_fit(folder)), folder


@pytest.fixture
def folder(unbroken, tmp_path):
    return shutil.copytree(unbroken[1], tmp_path / "run")

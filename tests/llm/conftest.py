import shutil

import pytest
from llm.llm_support import pack_experts, random_model, write_tokeniser

from spectralmc import llm


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """A packed gpt-oss. Most tests share it, and so its kernels."""
    path = tmp_path_factory.mktemp("gpt-oss")
    random_model("gpt_oss").save_pretrained(path)
    pack_experts(path)
    write_tokeniser(path)
    return path


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "model")


@pytest.fixture(scope="session")
def model(run, folder):
    return run(llm.load(folder))

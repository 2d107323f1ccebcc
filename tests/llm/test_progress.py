"""What release 0.1.0 kept of a stopped batch."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import DOUBLING
from typer.testing import CliRunner

from effects.contracts.choice import CONTRACTS
from spectralmc.cli import app

KEPT = (
    b"\n08cf1397e0e35ed73a357f1b3681edffb9efe3ee3bc9733a5111f64ae18109f0 "
    b'["760cd356b9693090caf82bf3b143e35a5d4b754677c55ae1784acc2b77f6ed22", [0, 0], '
    b"[-7.719077110290527, -7.712395668029785], "
    b'"f3eab4e11c6fa5160bd13450d4ec188e93f791f60779752c5effba03dc2936ee"]'
)


@pytest.mark.parametrize(("numerics", "resumed"), [("ieee-1", 1), (DOUBLING.name, 0)])
def test_the_progress_of_format_1_resumes_under_its_own_contract(
    copy, tmp_path, monkeypatch, numerics, resumed
):
    monkeypatch.setitem(CONTRACTS, DOUBLING.name, DOUBLING)
    tensors = {
        name: (torch.arange(each.numel()) % 7 / 8).reshape(each.shape).to(each.dtype)
        for name, each in load_file(copy / "model.safetensors").items()
    }
    save_file(tensors, copy / "model.safetensors")
    (tmp_path / "in").write_text('{"prompt": [1, 2], "max_tokens": 2}')
    (tmp_path / "out.progress").mkdir()
    (tmp_path / "out.progress" / "finished").write_bytes(KEPT)
    words = ["batch", copy, tmp_path / "in", "--out", tmp_path / "out", "--device", "reference"]
    words += ["--numerics", numerics]
    result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    assert json.loads(result.stdout)["resumed"] == resumed
    answer = json.loads((tmp_path / "out").read_text())
    assert (answer["log_probabilities"][0] == -7.719077110290527) == bool(resumed)

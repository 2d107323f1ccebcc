import shutil

import pytest
import safetensors.torch
from pricing_support import SMALL
from runs.runs_support import checkpoint, forge, small_fit
from support import assert_same_bytes

import spectralmc as smc
from spectralmc import pricing
from spectralmc.pricing.network.pricer import blank_network


@pytest.fixture(scope="module")
def saved(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pricer")
    return run(pricing.train(SMALL, stop_after=5, checkpoints=smc.Checkpoints(folder))), folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved[1], tmp_path / "run")


def refusal(folder):
    return str(smc.run(pricing.load(folder), smc.Reference()).failure())


def test_a_saved_pricer_loads_unchanged(run, saved):
    pricer, folder = saved
    loaded = run(pricing.load(folder))
    assert (loaded.settings, loaded.digest) == (pricer.settings, pricer.digest)
    assert_same_bytes(loaded.losses, pricer.losses)


def test_a_resumed_pricer_is_the_unbroken_one(run, pricer, folder):
    resumed = run(pricing.train(SMALL, checkpoints=smc.Checkpoints(folder, resume=True)))
    assert resumed.digest == pricer.digest


def test_the_weights_file_is_a_plain_state_dict(folder):
    state_dict = safetensors.torch.load_file(checkpoint(folder, 5) / "weights.safetensors")
    assert blank_network(SMALL).unwrap().load_state_dict(state_dict) == ([], [])


def test_damage_never_gives_an_earlier_pricer(folder):
    (checkpoint(folder, 5) / "weights.safetensors").write_bytes(b"")
    assert "weights.safetensors is damaged" in refusal(folder)


@pytest.mark.parametrize(
    ("width", "message"),
    [(17, "the weights are not those of its network"), (None, "network.width is None")],
)
def test_matching_checksums_do_not_excuse_nonsense(folder, width, message):
    def change(record):
        record["identity"]["configuration"]["network"]["width"] = width

    forge(checkpoint(folder, 5) / "checkpoint.json", change)
    assert message in refusal(folder)


def test_a_run_of_fit_is_no_pricer(tmp_path):
    smc.unwrap(smc.run(small_fit(tmp_path, stop_after=0), smc.Reference()))
    assert "this is a run of fit" in refusal(tmp_path)

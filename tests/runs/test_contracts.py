"""A run keeps the name of the contract that it was under."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from make_run_fixture import BATCHES, HELD_OUT, fitting, validated
from runs.runs_support import checkpoint, forge, receipt
from support import DOUBLING
from training.fitting_support import failure_of, on_reference

import spectralmc as smc
from effects.contracts.choice import CONTRACTS

RELEASED = Path(__file__).with_name("format-1") / "fit"


@pytest.fixture(autouse=True)
def known(monkeypatch):
    monkeypatch.setitem(CONTRACTS, DOUBLING.name, DOUBLING)


def test_it_is_recorded_resumed_and_replayed(tmp_path, monkeypatch):
    def training(**options):
        return on_reference(smc.using("doubling", validated(**options)))

    keeping = smc.Checkpoints(tmp_path, resume=True)
    training(stop_after=1, checkpoints=keeping)
    trained, plain = (
        training(stop_after=2, checkpoints=keeping),
        on_reference(validated(stop_after=1)),
    )
    assert trained.metrics == training(stop_after=2).metrics
    (weight, bias), (x, y) = (
        trained.state_dict.values(),
        map(torch.cat, zip(*HELD_OUT, strict=True)),
    )
    wanted = (2 * x @ weight.T + bias - y).square().mean().item()
    assert trained.validations[-1]["val_loss"] == pytest.approx(wanted, rel=1e-5)
    stored = json.loads((checkpoint(tmp_path, 2) / "checkpoint.json").read_text())
    found = on_reference(smc.verify(tmp_path, BATCHES, validation=HELD_OUT))
    names = {trained.contract, stored["contract"], receipt(tmp_path)["contract"], found.contract}
    assert (found.ok, names, plain.contract) == (True, {"doubling"}, "ieee-1")

    refusal = failure_of(validated(checkpoints=keeping))
    assert "the contract was doubling and is ieee-1" in str(refusal)
    assert "contract was doubling, and this run's is ieee-1" in str(
        failure_of(validated(start=trained))
    )
    assert (
        on_reference(smc.diff(RELEASED, tmp_path)).inputs[0]
        == "the contract was ieee-1 and is doubling"
    )
    monkeypatch.delitem(CONTRACTS, "doubling")
    assert "contract is 'doubling'" in str(failure_of(smc.verify(tmp_path, replay=False)))


def test_a_released_folder_stays_under_the_first_contract(tmp_path):
    found = on_reference(smc.using("doubling", smc.verify(RELEASED, BATCHES)))
    assert (found.ok, found.contract) == (True, "ieee-1")
    folder = shutil.copytree(RELEASED, tmp_path / "run")
    resuming = smc.using("doubling", fitting(checkpoints=smc.Checkpoints(folder, resume=True)))
    assert "the contract was ieee-1 and is doubling" in str(failure_of(resuming))
    forge(
        checkpoint(folder, 3) / "checkpoint.json", lambda record: record.update(contract="doubling")
    )
    (damage,) = on_reference(smc.verify(folder, replay=False)).damage
    assert "not of the contract" in str(damage)

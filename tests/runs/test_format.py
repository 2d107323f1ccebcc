"""Every release must open, replay and resume the folders of format version 1."""

import json
import shutil
from pathlib import Path

import pytest
from make_run_fixture import BATCHES, RUNS, SETTINGS, STOPPED_AT
from training.fitting_support import on_reference

import spectralmc as smc
from spectralmc import pricing

FIXTURE = Path(__file__).with_name("format-1")


@pytest.mark.parametrize(("name", "batches"), [("pricing", None), ("fit", BATCHES)])
def test_it_replays_and_resumes(tmp_path, name, batches):
    found = on_reference(smc.verify(FIXTURE / name, batches))
    assert (found.ok, found.replayed) == (True, range(STOPPED_AT))
    folder = shutil.copytree(FIXTURE / name, tmp_path / name)
    resumed = on_reference(RUNS[name](checkpoints=smc.Checkpoints(folder, resume=True)))
    assert resumed.digest == json.loads((FIXTURE / "unbroken.json").read_text())[name]


def test_the_pricer_loads():
    pricer = on_reference(pricing.load(FIXTURE / "pricing"))
    assert (pricer.settings, pricer.step) == (SETTINGS, STOPPED_AT)

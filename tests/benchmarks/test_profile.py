import json

import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import spectralmc as smc
from spectralmc.checks.benchmarks.batches import labelled
from spectralmc.checks.benchmarks.data import built
from spectralmc.cli import app

STEPS = 70


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(8, 16)
        self.head = nn.Linear(16, 3)

    def forward(self, x):
        return self.head(self.hidden(x).relu())


@pytest.fixture(scope="module")
def training():
    batches = [labelled((4, 8), 3)] * STEPS
    return smc.fit(built(Network), nn.functional.cross_entropy, batches, smc.SGD(lr=0.1))


@pytest.fixture(scope="module")
def profiled(run, training):
    plain = run(training)
    with smc.profile() as profile:
        watched = run(training)
    return profile, plain, watched


@pytest.fixture
def kernels(profiled, device):
    if isinstance(device, smc.Reference):
        pytest.skip("the reference interpreter has no kernels")
    return profiled[0].kernels


def test_a_profile_changes_no_bit_and_no_graph(profiled, training, device):
    profile, plain, watched = profiled
    assert (watched.digest, watched.losses) == (plain.digest, plain.losses)
    (step,) = {e for e in smc.dry_run(training, device).effects if e.effect == "TrainStep"}
    assert f"TrainStep {step.subject}" in [effect.name for effect in profile.effects]


def test_effects_are_counted_with_their_bytes_and_memory(profiled, training, device):
    effects = {each.name.split()[0]: each for each in profiled[0].effects}
    placed = [e.size_bytes for e in smc.dry_run(training, device).effects if e.effect == "Place"]
    assert effects["TrainStep"].count == STEPS
    assert (effects["Place"].count, effects["Place"].moved_bytes) == (len(placed), sum(placed))
    assert placed[0] + placed[1] <= effects["TrainStep"].peak_bytes < 3 * placed[0]


def test_kernels_are_traced_to_the_module_and_the_line(kernels):
    line = f"{__file__}:{Network.forward.__code__.co_firstlineno + 1}"
    by_origin = {each.origins[0]: each for each in kernels if each.origins}
    forward = by_origin[f"aten.addmm in hidden (Linear) at {line}"]
    assert (forward.shape, forward.launches) == ((1, 4, 16, 8), STEPS)
    assert forward.variant.startswith("product/") and forward.seconds > 0
    assert forward.moved_bytes >= 4 * (4 * 8 + 8 * 16 + 4 * 16)
    assert f"aten.mm, backward in head (Linear) at {line}" in by_origin
    assert any("output parameter/hidden.weight" in each.origins for each in kernels)


def test_the_trace_has_each_effect_and_the_sampled_launches(profiled, kernels):
    events = [e for e in json.loads(profiled[0].chrome_trace())["traceEvents"] if e["ph"] == "X"]
    tracks = [[event for event in events if event["tid"] == track] for track in (1, 2)]
    assert len(tracks[0]) == sum(effect.count for effect in profiled[0].effects)
    assert len(tracks[1]) == 5 * len(kernels)
    assert "in hidden (Linear)" in str(profiled[0])


def test_nothing_is_watched_after_the_block(run):
    with smc.profile() as profile:
        pass
    run(smc.Place({"x": smc.Array.of(torch.ones(1).numpy())}))
    assert profile.effects == []


def test_commands_take_the_flag(tmp_path):
    command = ["prove", "--case", "state-in-place", "--device", "reference", "--json", "--profile"]
    done = CliRunner().invoke(app, [*command, str(tmp_path / "trace.json")])
    assert json.loads(done.stdout)["passed"] and "TrainStep" in done.stderr
    assert json.loads((tmp_path / "trace.json").read_text())["effects"]
    refused = CliRunner().invoke(app, [*command, str(tmp_path)])
    assert refused.exit_code == 2 and "state-in-place" not in refused.stderr

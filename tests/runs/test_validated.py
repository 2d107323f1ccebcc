"""The folder of a run that has validation, metrics and a schedule of its own."""

import json
import os
import shutil
import signal

import pytest
import safetensors.torch
import torch
from make_run_fixture import BATCHES, HELD_OUT, fitting, loss_with_entries, validated
from runs.runs_support import after_step, checkpoint, forge, receipt, validated_fit
from training.fitting_support import failure_of, on_reference
from typer.testing import CliRunner

import spectralmc as smc
from effects.arrays import Array, digest
from spectralmc.cli import app
from spectralmc.runs.encoding import tensor_bytes, tensors_in

STEPS = 4


def everything(trained):
    best = trained.best
    return digest(trained.state), trained.metrics, best.digest, best.steps, trained.stopped_early


def keeping(folder):
    return smc.Checkpoints(folder, every=2, resume=True)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    trained = on_reference(validated(checkpoints=keeping(folder)))
    assert trained.stopped_early and trained.best.steps < trained.steps == STEPS < len(BATCHES)
    return trained, folder


def test_stopping_at_every_step_changes_nothing(whole, tmp_path):
    (wanted, folder), trained = whole, None
    for steps in range(len(BATCHES)):
        resumed = on_reference(validated(checkpoints=keeping(tmp_path), stop_after=steps))
        trained = on_reference(validated(start=trained, stop_after=steps))
    assert everything(resumed) == everything(trained) == everything(wanted)
    assert receipt(tmp_path) == receipt(folder)
    assert (tmp_path / "metrics.jsonl").read_text() == (folder / "metrics.jsonl").read_text()
    stored = safetensors.torch.load_file(checkpoint(tmp_path, STEPS) / "best.safetensors")
    torch.testing.assert_close(stored, wanted.best.state_dict, rtol=0, atol=0)


@pytest.mark.slow
def test_the_device_gives_the_references_bits_across_a_signal(run, device, tmp_path):
    options = {"validating": {"every": 8, "patience": 3}, "every": 100, "resume": True}
    options["batches"] = [(torch.eye(8, 5), torch.arange(8) % 3)] * 40
    interrupt = after_step(3, lambda: os.kill(os.getpid(), signal.SIGTERM))
    stopped = smc.run(validated_fit(tmp_path, **options), device, wrappers=[interrupt]).failure()
    assert stopped.step == 16
    wanted = on_reference(validated_fit(**options))
    assert everything(run(validated_fit(tmp_path, **options))) == everything(wanted)


def test_a_replay_needs_and_checks_the_validation_batches(whole):
    def verify(validation, **options):
        return smc.verify(whole[1], BATCHES, validation=validation, **options)

    assert on_reference(verify(HELD_OUT, start=2)).ok
    assert on_reference(smc.verify(whole[1], replay=False)).best == whole[0].best.digest
    assert "needs its validation batches" in str(failure_of(verify(None)))
    assert on_reference(verify(HELD_OUT[::-1])).difference == "validation batch 0 differs"
    assert "there were 2" in on_reference(verify(HELD_OUT[:1])).difference


def changed(name, change):
    def rewrite(data):
        arrays = tensors_in(data)
        return tensor_bytes(arrays | {name: Array.of(change(arrays[name].data.copy()))})

    return rewrite


def last_doubled(values):
    values[-1] *= 2
    return values


@pytest.mark.parametrize(
    ("file", "change", "sign"),
    [
        ("best.safetensors", changed("weight", last_doubled), "another digest of the state"),
        ("history.safetensors", changed("validation/values/val_mae", last_doubled), "the history"),
        ("history.safetensors", changed("metric/values/mae", last_doubled), "metrics.jsonl"),
        ("history.safetensors", changed("metric/steps/mae", last_doubled), "one number for each"),
        ("state.safetensors", changed("validation/choices", last_doubled), "does not fit"),
        (
            "checkpoint.json",
            lambda r: r["identity"]["configuration"]["validation"].update(mode=1),
            "ill-formed",
        ),
    ],
)
def test_a_forged_file_is_damage(whole, tmp_path, file, change, sign):
    folder = shutil.copytree(whole[1], tmp_path / "run")
    forge(checkpoint(folder, STEPS) / file, change)
    (damage,) = on_reference(smc.verify(folder, replay=False)).damage
    assert sign in str(damage)


def test_a_replay_finds_a_metric_that_was_forged_throughout(whole, tmp_path):
    folder = shutil.copytree(whole[1], tmp_path / "run")
    history = checkpoint(folder, STEPS) / "history.safetensors"
    forge(history, changed("metric/values/grad_norm", last_doubled))
    rows = list(whole[0].metrics)
    rows[-1]["grad_norm"] *= 2
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    found = on_reference(smc.verify(folder, BATCHES, validation=HELD_OUT))
    assert found.difference.startswith(f"the grad_norm of step {STEPS - 1} is")


def variant(schedule=lambda step: 1 / (1 + step), batches=HELD_OUT, grad_norm=True, **rules):
    rules = {"monitor": "mae", "mode": "max", "patience": 3} | rules
    validation = batches and smc.Validation(batches, 1, **rules)
    return lambda folder: fitting(
        loss_with_entries,
        smc.Lambda(schedule),
        validation=validation,
        grad_norm=grad_norm,
        checkpoints=keeping(folder),
    )


@pytest.mark.parametrize(
    ("training", "change", "step", "metric"),
    [
        (variant(patience=4), "validation.patience was 3 and is 4", None, None),
        (variant(batches=HELD_OUT[:1]), "validation.data was", None, (0, "val_loss")),
        (variant(weight=lambda *_: 1), "validation.graph was", None, (0, "val_loss")),
        (variant(batches=None), "validation was present and is absent", None, None),
        (variant(grad_norm=False), "grad_norm was True and is absent", None, None),
        (variant(lambda step: 1 / (1 + 2 * step)), "optimiser.schedule.graph", 2, (1, "val_loss")),
    ],
)
def test_a_change_is_refused_at_a_resume_and_named_by_diff(
    whole, tmp_path, training, change, step, metric
):
    trained, folder = whole
    assert change in str(failure_of(training(shutil.copytree(folder, tmp_path / "resumed"))))
    on_reference(training(tmp_path / "other"))
    found = on_reference(smc.diff(folder, tmp_path / "other"))
    assert change in found.inputs[0]
    assert (found.step, found.metric, found.same) == (step, metric, False)
    assert (found.best[0], found.stopped_early[0]) == (trained.best.steps, True)


def test_the_commands_tell_of_the_best_weights_and_the_metrics(whole, tmp_path):
    trained, folder = whole
    verified = CliRunner().invoke(app, ["verify", str(folder), "--files-only"])
    assert verified.exit_code == 0 and f"best {trained.best.digest}" in verified.output
    on_reference(variant(batches=HELD_OUT[:1])(tmp_path))
    compared = CliRunner().invoke(app, ["diff", str(folder), str(tmp_path)])
    assert compared.exit_code == 1
    assert "The first metric to differ is val_loss, at step 0" in compared.output
    assert f"A stopped early, after {STEPS} steps" in compared.output

"""Runs in several processes, on the loopback interface."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pricing_support import SMALL, SMALL_RUN
from runs.runs_support import (
    free_port,
    job,
    kept,
    long_fit,
    loopback_variables,
    receipt,
    small_fit,
    validated_fit,
)

import spectralmc as smc
from spectralmc import pricing


@pytest.mark.slow
def test_a_cpu_worker_beside_one_on_the_device(device, unbroken, tmp_path):
    trained, wanted = unbroken
    printed = job({"folder": tmp_path, "device": device}, {"folder": tmp_path, "mishap": "delay"})
    assert printed == [trained.digest] * 2
    assert receipt(tmp_path) == receipt(wanted)


@pytest.mark.slow
def test_the_number_of_workers_may_change_at_a_resume(run, unbroken, tmp_path):
    trained, wanted = unbroken
    options = {"folder": tmp_path, "resume": True}
    run(small_fit(stop_after=2, **options))
    job(*[options | {"stop_after": 7}] * 4)
    assert job(options, options, options | {"elsewhere": True}) == [trained.digest] * 3
    assert receipt(tmp_path) == receipt(wanted)
    sessions = json.loads((tmp_path / "receipt.json").read_text())["sessions"]
    assert [each["workers"] for each in sessions] == ["1", "4", "3"]


@pytest.mark.slow
def test_workers_share_the_validation_and_report_what_one_does(run, tmp_path):
    alone, shared = tmp_path / "alone", tmp_path / "shared"
    trained = run(validated_fit(alone))
    run(validated_fit(shared, stop_after=1))
    options = {"folder": shared, "validated": True, "resume": True}
    assert job(options, options) == [trained.digest] * 2
    assert receipt(shared) == receipt(alone)
    assert (shared / "metrics.jsonl").read_text() == (alone / "metrics.jsonl").read_text()


@pytest.mark.slow
def test_a_fault_in_one_workers_validation_batch_is_told_to_all():
    first, second = job(*[{"validated": True, "label": 7}] * 2)
    assert second.startswith("validation batch 2, ") and first == f"worker 1: {second}"


@pytest.mark.slow
def test_a_signal_to_one_worker_stops_all_at_one_step(tmp_path):
    options = {"folder": tmp_path, "every": 100, "loader": {"samples": 160}}
    first, second = job(options, options | {"mishap": "terminate"})
    assert first == second and first.startswith("stopped by SIGTERM after 16 steps")
    assert kept(tmp_path) == [0, 16]


@pytest.mark.slow
@pytest.mark.parametrize("mishap", ["die", "hang"])
def test_a_lost_worker_ends_the_run(unbroken, tmp_path, mishap):
    options = {"folder": tmp_path, "every": 1, "timeout": 12}
    survivor, lost = job(options, options | {"mishap": mishap})
    assert lost is None and survivor.startswith("worker 0 lost touch with another")
    assert kept(tmp_path)[-1] in (1, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"shards": 1}, {"shards": 1}, "2 workers need at least as many, and the run has 1"),
        ({}, {"seed": 6}, "workers 0 and 1: they differ in their configuration"),
    ],
)
def test_a_job_that_makes_no_sense_is_refused_by_every_worker(first, second, message):
    assert all(message in printed for printed in job(first, second))


@pytest.mark.slow
def test_torchrun_prints_one_result(run, device, tmp_path):
    (tmp_path / "run.toml").write_text(SMALL_RUN)
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-port {free_port()}"
    training = f"-m spectralmc train run.toml --out run --device cpu,{device} --stop-after 40"
    finished = subprocess.run(
        [sys.executable, *f"{launcher} --master-addr 127.0.0.1 {training} --json".split()],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        check=True,
    )
    assert json.loads(finished.stdout)["digest"] == run(pricing.train(SMALL, stop_after=40)).digest
    assert run(smc.verify(tmp_path / "run")).ok


COLLECTIVES = """
import sys, numpy as np, torch.distributed, spectralmc as smc
from effects.workers import AllGather, AllToAll, Join

@smc.program
def there_and_back(arrays):
    yield from Join()
    dealt = yield from AllToAll((yield from smc.Place(arrays)))
    return (yield from smc.Fetch((yield from AllGather(dealt))))

torch.distributed.init_process_group("gloo")
given = {"a": np.arange(1e6).reshape(1, -1), "b": np.arange(3, dtype="i4").reshape(1, 3)}
arrays = {name: smc.Array.of(each) for name, each in given.items()}
back = smc.unwrap(smc.run(there_and_back(arrays), smc.parse_device(sys.argv[1])))
assert all(np.array_equal(back[name].data, each[None]) for name, each in given.items())
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_the_devices_own_collectives(device):
    """With one GPU, only a job of one worker reaches NCCL."""
    variables = os.environ | loopback_variables(0, 1, free_port())
    subprocess.run([sys.executable, "-c", COLLECTIVES, str(device)], env=variables, check=True)


@pytest.mark.slow
def test_fifty_kills_change_no_bit(run, tmp_path):
    script, killed = Path(__file__).with_name("killing.py"), tmp_path / "killed"
    finished = subprocess.run([sys.executable, script, killed], capture_output=True, text=True)
    assert (finished.returncode, "damaged" in finished.stderr) == (0, False), finished
    assert int(finished.stdout) >= 1, "no kill came during a write"
    stop = kept(killed)[-1] + 5
    assert stop > 50
    for folder in killed, tmp_path / "unbroken":
        run(long_fit(folder, stop_after=stop))
    assert receipt(killed) == receipt(tmp_path / "unbroken")
    assert run(smc.verify(killed, replay=False)).ok

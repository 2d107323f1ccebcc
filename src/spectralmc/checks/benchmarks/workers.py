"""The Heston run on two workers of one thread each, beside the same run on one."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch.distributed
from attrs import evolve

from effects.compute import TrainStep
from effects.devices import Cpu, Device
from effects.interpreter import AnyEffect, Interpreter
from effects.program import Reply
from spectralmc import pricing
from spectralmc.checks.benchmarks.contest import Schedule
from spectralmc.checks.benchmarks.results import Benchmark, Measurement, Targets, Timing
from spectralmc.session import run, unwrap

_RUN_FILE = Path(pricing.__file__).with_name("examples") / "heston-quick.toml"
_PATHS = 512
"""With these, a step is that of `examples/heston.toml`."""
_SCHEDULE = Schedule(20, 9, 30)


def benchmarks(device: Device) -> Iterator[Benchmark]:
    if isinstance(device, Cpu):
        yield Benchmark("heston-two-workers", Targets(speed=1.6), _measure)


def _measure(device: Device, others: bool) -> Measurement:
    assert isinstance(device, Cpu)
    (alone, expected), (together, digest) = (_job(evolve(device, threads=1), n) for n in (1, 2))
    if digest != expected:
        raise RuntimeError(f"two workers gave the digest {digest}, and one gave {expected}")
    return Measurement(
        ours=together,
        peer=alone,
        peer_name="one worker",
        warm_up_steps=_SCHEDULE.warm_up,
        digest=digest,
    )


def _job(device: Cpu, size: int) -> tuple[Timing, str]:
    spawning = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(size, spawning) as pool:
        workers = [pool.submit(_work, device, rank, size, folder) for rank in range(size)]
        return [worker.result() for worker in workers].pop()


def _work(device: Cpu, rank: int, size: int, meeting_place: str) -> tuple[Timing, str]:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    store = (Path(meeting_place) / "store").as_uri()
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=size)
    ends: list[float] = []

    def timing(inner: Interpreter) -> Interpreter:
        def perform(effect: AnyEffect) -> Reply:
            reply = inner(effect)
            if isinstance(effect, TrainStep):
                ends.append(time.perf_counter())
            return reply

        return perform

    settings = unwrap(run(pricing.read_settings(_RUN_FILE), device))
    settings = evolve(settings, simulation=evolve(settings.simulation, paths=_PATHS))
    training = pricing.train(settings, stop_after=_SCHEDULE.steps)
    digest = unwrap(run(training, device, wrappers=[timing])).digest
    torch.distributed.destroy_process_group()
    rounds = itertools.pairwise(ends[_SCHEDULE.warm_up - 1 :: _SCHEDULE.turn])
    return Timing.of([(end - start) / _SCHEDULE.turn for start, end in rounds]), digest

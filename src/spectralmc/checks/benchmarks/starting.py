"""What a user waits for at a new shape. Each run is whole, in a new process with its own cache."""

from __future__ import annotations

import functools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeAlias

import torch
from attrs import evolve
from torch import Tensor, nn

from effects.arrays import Array, digest
from effects.devices import Cpu, Device, Reference
from effects.program import Action
from spectralmc.checks.benchmarks import models
from spectralmc.checks.benchmarks.batches import Batch, Listed, labelled
from spectralmc.checks.benchmarks.contest import Schedule
from spectralmc.checks.benchmarks.data import integers, uniform
from spectralmc.checks.benchmarks.peers import Mode, peer_settings, seconds_each, torch_device
from spectralmc.checks.benchmarks.results import Benchmark, Measurement, Targets, Timing
from spectralmc.checks.benchmarks.training import Sides, Task
from spectralmc.profiling import cached_modules
from spectralmc.session import run, unwrap
from spectralmc.training.calling import call

Maker: TypeAlias = Callable[[], Action[str, object]]
"""Builds a program that gives a digest. It must be picklable, and is not timed."""

LENGTHS, OTHER_LENGTHS = range(16, 96, 2), (17, 55, 93)
_TEXTS, _STEPS = 16, 100


class _Classifier(nn.Module):
    """Token 0 is padding."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.head = models.MiniLm(), nn.Linear(384, 2)

    def forward(self, tokens: Tensor) -> Tensor:
        scores: Tensor = self.head(self.encoder(tokens, tokens != 0)[1])
        return scores


def _padded_texts(lengths: Sequence[int], number: int) -> Batch:
    length = lengths[17 * number % len(lengths)]
    tokens = 1 + integers(2 * number, (_TEXTS, length), 30521)
    is_padding = torch.arange(length) >= length - torch.arange(_TEXTS)[:, None] // 2
    return tokens.masked_fill(is_padding, 0), integers(2 * number + 1, (_TEXTS,), 2)


def fine_tuning(lengths: Sequence[int], steps: int) -> Task:
    return Task(
        model=_Classifier,
        batches=Listed(functools.partial(_padded_texts, lengths), len(lengths)),
        schedule=Schedule(0, 1, steps),
        optimiser="AdamW",
        settings={"lr": 2e-5},
    )


def long_lstm(length: int) -> Task:
    return Task(
        model=functools.partial(models.Recurrent, 32, 128, 10),
        batches=Listed(functools.partial(labelled, (16, length, 32), 10), 1),
        schedule=Schedule(0, 1, 1),
    )


def training(task: Task) -> Action[str, object]:
    return Sides(task).ours(task.schedule.steps).map(lambda trained: trained.digest)


def _shuffled(x: Tensor) -> Tensor:
    for _ in range(64):
        x = x.t().reshape(6, 10)
    return x


def views() -> Action[str, object]:
    return call(_shuffled, uniform(0, (6, 10))).map(lambda x: digest({"x": Array.of(x.numpy())}))


def _timed(make: Maker, device: Device, cache: str) -> Measurement:
    os.environ["SPECTRALMC_CACHE"] = cache
    program, cached, start = make(), cached_modules(), time.perf_counter()
    found = unwrap(run(program, device))
    seconds = time.perf_counter() - start
    return Measurement(
        ours=Timing(seconds, 0), compiled=bool(cached_modules() - cached), digest=found
    )


def last_of(makers: Sequence[Maker], device: Device) -> Measurement:
    """The others fill its cache. The tier is left to the library, as a user leaves it."""
    device = device if isinstance(device, Reference) else evolve(device, tier=None)
    spawning = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as cache:
        for make in makers:
            with ProcessPoolExecutor(1, spawning) as pool:
                measured = pool.submit(_timed, make, device, cache).result()
    return measured


def beside_eager(tasks: Sequence[Task], device: Device) -> Measurement:
    ours = last_of([functools.partial(training, task) for task in tasks], device)
    where, steps = torch_device(device), tasks[-1].schedule.steps
    with peer_settings(device):
        step = Sides(tasks[-1]).peer("fused", where, Mode.EAGER)
        seconds = steps * seconds_each(step, range(steps), where)
    return evolve(ours, peer=Timing(seconds, 0), peer_name="eager, whole run")


def benchmarks(device: Device) -> Iterator[Benchmark]:
    def row(name: str, targets: Targets, *tasks: Task) -> Benchmark:
        return Benchmark(f"start-{name}", targets, lambda device, _: beside_eager(tasks, device))

    yield Benchmark("start-views-64", Targets(seconds=3), lambda own, _: last_of([views], own))
    yield row("lstm-1000", Targets(seconds=20), long_lstm(1000))
    timed, earlier = fine_tuning(LENGTHS, _STEPS), fine_tuning(OTHER_LENGTHS, 3)
    if on_cpu := isinstance(device, Cpu):
        yield row("minilm-cold", Targets(speed=0.4), timed)
    yield row("minilm-warm", Targets(speed=0.625 if on_cpu else 1 / 3), earlier, timed)

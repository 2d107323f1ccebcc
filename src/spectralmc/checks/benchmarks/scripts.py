"""Training steps as plain loops under `exact`, against `fit` or against the same loop in eager.

The mode is on for a whole thread, so the two sides run one after the other, and take no turns.
"""

from __future__ import annotations

import functools
import gc
import itertools
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias, cast

import torch
from attrs import evolve

from effects import FIRST_CONTRACT
from effects.contracts.choice import using
from effects.devices import Device, Gpu
from spectralmc.checks.benchmarks import models
from spectralmc.checks.benchmarks.batches import Listed, labelled
from spectralmc.checks.benchmarks.contest import Contest, Schedule, measure, warmed
from spectralmc.checks.benchmarks.peers import Mode, Step
from spectralmc.checks.benchmarks.results import Benchmark, Measurement, Targets, Timing
from spectralmc.checks.benchmarks.training import Sides, Task, tasks
from spectralmc.exact_mode import exact
from spectralmc.profiling import metering

Rival: TypeAlias = Callable[[Task, Device, str], Timing]

_HOST = torch.device("cpu")
_WARM_UP = 4
"""By then the optimiser has its state, and the weights are where the last step left them."""
_OVERLAPPING = Schedule(6, 3, 12)
"""A GPU computes one step while the next is recorded, but a round's last step has no next."""
_FEW_STEPS, _MANY_STEPS = 1000, 10_000
_TINY = Task(
    model=functools.partial(models.mlp, 8, 3),
    batches=Listed(functools.partial(labelled, (4, 8), 3), 2),
    schedule=Schedule(4, 5, 20),
)
"""Beside so small a model, even a small leak shows."""


def _loop(task: Task, device: Device) -> Callable[[], Step]:
    """The weights are made now, and the rest in the mode."""
    if isinstance(device, Gpu):
        task = evolve(task, augment=lambda inputs, targets: (inputs.cuda(), targets.cuda()))
    return functools.partial(Sides(task).peer, None, _HOST, Mode.EAGER)


def _timed(step: Step, schedule: Schedule) -> Timing:
    """Each round ends by reading a loss, which waits for the device."""
    numbers, samples = itertools.count(), []
    for count in max(schedule.warm_up, _WARM_UP), *[schedule.turn] * schedule.rounds:
        start = time.perf_counter()
        for number in itertools.islice(numbers, count):
            loss = step(number)
        float(cast(torch.Tensor, loss).detach())
        samples.append((time.perf_counter() - start) / count)
    return Timing.of(samples[1:])


def _scripted(task: Task, device: Device, numerics: str, receipt: Path | None = None) -> Timing:
    loop = _loop(task, device)
    with exact(device, numerics, receipt=receipt):
        return _timed(loop(), task.schedule)


def _fitted(task: Task, device: Device, numerics: str) -> Timing:
    sides = Sides(task)
    contest = Contest(
        ours=lambda steps: using(numerics, sides.ours(steps)).map(lambda trained: trained.digest),
        peers={},
        schedule=task.schedule,
        work=None,
    )
    return measure(contest, device, False).ours


def _eager(task: Task, device: Device, _: str) -> Timing:
    peer = warmed("eager", functools.partial(Sides(task).peer, None), device, Mode.EAGER)
    turn, rounds = range(task.schedule.turn), range(task.schedule.rounds)
    return Timing.of([peer.timed(turn) for _ in rounds])


def against(
    name: str, rival: Rival, task: Task, numerics: str, device: Device, _: bool
) -> Measurement:
    peer = rival(task, device, numerics)
    return Measurement(ours=_scripted(task, device, numerics), peer=peer, peer_name=name)


def with_receipt(task: Task, device: Device, _: bool) -> Measurement:
    without = _scripted(task, device, FIRST_CONTRACT)
    with tempfile.TemporaryDirectory() as folder:
        ours = _scripted(task, device, FIRST_CONTRACT, Path(folder))
    return Measurement(ours=ours, peer=without, peer_name="no receipt")


def growth(task: Task, few: int, many: int, device: Device, _: bool) -> Measurement:
    """What Python and the device hold after many steps that read nothing, and after a few."""
    loop, held = _loop(task, device), []
    with metering(device) as gauge, exact(device):
        step = loop()
        tracemalloc.start()
        try:
            for numbers in range(few), range(few, many):
                for number in numbers:
                    step(number)
                gc.collect()
                on_gpu = gauge.live_bytes * isinstance(device, Gpu)
                held.append(tracemalloc.get_traced_memory()[0] + on_gpu)
        finally:
            tracemalloc.stop()
        ours = _timed(step, task.schedule)
    return Measurement(
        ours=ours,
        peer_name=f"after {few:,} steps",
        warm_up_steps=many,
        our_bytes=held[1],
        peer_bytes=held[0],
    )


def benchmarks(device: Device) -> Iterator[Benchmark]:
    on_gpu = isinstance(device, Gpu)
    (_, mlp), *large = tasks(device).items()
    if on_gpu:
        large = [(name, evolve(task, schedule=_OVERLAPPING)) for name, task in large]
    beside_eager = functools.partial(against, "eager", _eager, mlp, FIRST_CONTRACT)
    yield Benchmark("script-mlp", Targets(speed=0.4), beside_eager)
    for name, task in large:
        for numerics in (FIRST_CONTRACT, "matrix-1")[: 1 + on_gpu]:
            beside_fit = functools.partial(against, "fit", _fitted, task, numerics)
            targets = Targets(speed=0.75 if on_gpu else 0.9)
            yield Benchmark(f"script-{name}-{numerics}", targets, beside_fit)
    name, task = large[0]
    receipt = functools.partial(with_receipt, task)
    yield Benchmark(f"script-{name}-receipt", Targets(speed=1 / 1.05), receipt)
    steps = functools.partial(growth, _TINY, _FEW_STEPS, _MANY_STEPS)
    yield Benchmark(f"script-{_MANY_STEPS}-steps", Targets(memory=1.05), steps)

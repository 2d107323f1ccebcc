"""How a benchmark is described and timed."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias, final

import torch
from attrs import frozen

from effects.arrays import Array, Arrays, digest
from effects.compute import Fetch, Infer, Place, Resident
from effects.devices import Cpu, Device, Gpu
from effects.errors import Error
from effects.graph import Graph
from effects.program import Action, Steps, program

ROUNDS = 9
_ROUND_SECONDS = 0.05
_SETTLE_SECONDS = 0.03
"""Idle threads of either side spin for a while, and would take cores from the other."""


@final
@frozen(eq=False)
class Contest:
    """The same work twice. `ours(n)` does it n times, and may return before the device ends."""

    ours: Callable[[int], Action[object, Error]]
    peer: Callable[[], object]
    digest: str
    """Of what our side computes, which is the same on every device."""


Setup: TypeAlias = Callable[[torch.device], Action[Contest, Error]]


@final
@frozen(eq=False)
class Benchmark:
    """The targets are our speed over the peer's. A benchmark runs only where it has one."""

    name: str
    peer: str
    setup: Setup
    work: float
    unit: str
    """Of `work` a second."""
    cpu_target: float | None
    gpu_target: float | None

    def target(self, device: Device) -> float | None:
        return self.gpu_target if isinstance(device, Gpu) else self.cpu_target


@final
@frozen
class Timing:
    seconds: float
    """The median of the rounds."""
    spread: float
    """Their interquartile range over that."""

    @staticmethod
    def of(samples: Sequence[float]) -> Timing:
        lower, median, upper = statistics.quantiles(samples, n=4)
        return Timing(median, (upper - lower) / median)


@final
@frozen
class Measurement:
    ours: Timing
    peer: Timing
    digest: str

    @property
    def ratio(self) -> float:
        return self.peer.seconds / self.ours.seconds


def torch_device(device: Device) -> torch.device:
    return torch.device("cuda", device.index) if isinstance(device, Gpu) else torch.device("cpu")


@contextmanager
def peer_settings(device: Device) -> Iterator[None]:
    """True fp32 on as many threads as ours, and otherwise PyTorch's fastest settings."""
    threads, precision = torch.get_num_threads(), torch.get_float32_matmul_precision()
    if isinstance(device, Cpu) and device.threads is not None:
        torch.set_num_threads(device.threads)
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision(precision)


@program
def inference(graph: Graph, inputs: Arrays, peer: Callable[[], object]) -> Steps[Contest, Error]:
    """A contest of one graph, whose inputs are already on the device."""
    placed = yield from Place(inputs)

    @program
    def ours(times: int) -> Steps[None, Error]:
        for _ in range(times):
            yield from Infer(graph, (placed,))

    outputs = yield from Fetch((yield from Infer(graph, (placed,))))
    return Contest(ours, peer, digest(outputs))


@program
def measure(benchmark: Benchmark, device: Device) -> Steps[Measurement, Error]:
    """The two sides take turns, so that a change in the machine's speed meets both."""
    where = torch_device(device)
    contest = yield from benchmark.setup(where)
    marker = yield from Place({"marker": Array.of(True)})

    @program
    def peer(times: int) -> Steps[None, Error]:
        yield from ()
        for _ in range(times):
            contest.peer()
        if where.type == "cuda":
            torch.cuda.synchronize(where)

    sides = (contest.ours, peer)
    repeats = []
    for side in sides:
        yield from _seconds_each(side, 3, marker)
        repeats.append(max(1, int(_ROUND_SECONDS / (yield from _seconds_each(side, 2, marker)))))
    samples: tuple[list[float], list[float]] = [], []
    for _ in range(ROUNDS):
        for side, times, seconds in zip(sides, repeats, samples, strict=True):
            time.sleep(_SETTLE_SECONDS)
            seconds.append((yield from _seconds_each(side, times, marker)))
    return Measurement(Timing.of(samples[0]), Timing.of(samples[1]), contest.digest)


@program
def _seconds_each(
    side: Callable[[int], Action[object, Error]], times: int, marker: Resident
) -> Steps[float, Error]:
    start = time.perf_counter()
    yield from side(times)
    yield from Fetch(marker)  # a fetch waits for all the work before it
    return (time.perf_counter() - start) / times

"""Aligning sensor streams: RoboCache's three sizes, and a long recording."""

from __future__ import annotations

import functools
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from typing import final

import torch
from attrs import evolve, frozen
from torch import Tensor

from effects.arrays import digest
from effects.compute import Fetch, Infer
from effects.devices import Device, Gpu
from effects.program import Action, Steps, program
from spectralmc.checks.benchmarks.contest import Contest, Schedule, measure
from spectralmc.checks.benchmarks.data import integers, uniform
from spectralmc.checks.benchmarks.peers import (
    Mode,
    Step,
    compiled_if,
    peer_settings,
    seconds_each,
    torch_device,
)
from spectralmc.checks.benchmarks.results import Benchmark, Measurement, Targets, Timing, Work
from spectralmc.profiling import metering
from spectralmc.session import run, unwrap
from spectralmc.streams import Aligned, Stream, align, grid, stage
from spectralmc.streams.times import SECOND

Gather = Callable[[Tensor, Tensor], Tensor]

TARGET_HERTZ = 50
_ROTATED_BYTES = 72 << 20
"""The inputs that take turns are together larger than a cache."""
_COPIED_BYTES = 256 << 20
_LONG_HOURS = 10


@final
@frozen
class Size:
    name: str
    episodes: int
    seconds: int
    vision_columns: int
    gpu_seconds: float
    gpu_copy_share: float | None = None

    @property
    def rates_and_columns(self) -> list[tuple[int, int]]:
        """Of vision, proprioception and force."""
        return [(30, self.vision_columns), (100, 14), (333, 6)]

    def bytes_at(self, hertz: int | None = None) -> int:
        """Of the values, at their own rates or all at one."""
        each_second = sum((hertz or own) * columns for own, columns in self.rates_and_columns)
        return 2 * self.episodes * self.seconds * each_second


SIZES = (
    Size("small", 32, 1, 512, 0.05e-3),
    Size("medium", 128, 5, 512, 0.15e-3),
    Size("large", 256, 10, 768, 0.30e-3, 0.6),
)


def _stamps(seed: int, hertz: int, shape: tuple[int, ...]) -> Tensor:
    """Each is late by up to half a period, so that hardly any result is a plain copy."""
    return torch.from_numpy(grid(hertz, shape[-1])) + integers(seed, shape, SECOND // hertz // 2)


def sensors(size: Size, turn: int) -> list[Stream]:
    streams = []
    for sensor, (hertz, columns) in enumerate(size.rates_and_columns):
        seed, shape = 2 * (3 * turn + sensor), (size.episodes, size.seconds * hertz)
        values = uniform(seed + 1, (*shape, columns)).to(torch.bfloat16)
        streams.append(Stream(_stamps(seed, hertz, shape), values, edge="hold"))
    return streams


def _by_element(values: Tensor, at: Tensor) -> Tensor:
    return values.gather(1, at[..., None].expand(-1, -1, values.shape[2]))


def _by_row(values: Tensor, at: Tensor) -> Tensor:
    episodes, samples, _ = values.shape
    flat = at + torch.arange(0, episodes * samples, samples, device=at.device)[:, None]
    return values.flatten(0, 1).index_select(0, flat.flatten()).view(*at.shape, -1)


PEERS: dict[str, Gather] = {"gather": _by_element, "index_select": _by_row}


def eager(gather: Gather, streams: Sequence[tuple[Tensor, Tensor]], times: Tensor) -> Tensor:
    pieces = []
    for stamps, values in streams:
        right = torch.searchsorted(stamps, times, right=True).clamp(1, stamps.shape[1] - 1)
        left = right - 1
        before, after = stamps.gather(1, left), stamps.gather(1, right)
        weight = ((times - before) / (after - before)).clamp(0, 1).to(values.dtype)
        pieces.append(torch.lerp(gather(values, left), gather(values, right), weight[..., None]))
    return torch.cat(pieces, 2)


def contest(size: Size, device: Device) -> Contest:
    turns = [sensors(size, turn) for turn in range(max(2, _ROTATED_BYTES // size.bytes_at()))]
    row = torch.from_numpy(grid(TARGET_HERTZ, size.seconds * TARGET_HERTZ))
    times = row.repeat(size.episodes, 1)

    @program
    def ours(steps: int) -> Steps[str, object]:
        staged = []
        for streams in turns:
            staged.append((yield from stage(streams, times)))
        inferences = [Infer(each.graph, (each.inputs,)) for each in staged]
        for left in range(steps - 1, 0, -1):
            yield from inferences[left % len(turns)]
        return digest((yield from Fetch((yield from inferences[0]))))

    def peer(gather: Gather, where: torch.device, mode: Mode) -> Step:
        placed = [[(s.times.to(where), s.values.to(where)) for s in each] for each in turns]
        wanted, call = times.to(where), compiled_if(mode, eager)
        return lambda step: call(gather, placed[step % len(placed)], wanted)

    work = Work(moved_bytes=size.bytes_at() + size.bytes_at(TARGET_HERTZ))
    schedule = evolve(Schedule.suiting(work, device), warm_up=2 * len(turns))
    peers = {name: functools.partial(peer, gather) for name, gather in PEERS.items()}
    return Contest(ours=ours, peers=peers, schedule=schedule, work=work, modes=(Mode.COMPILED,))


def _copy_bandwidth(device: Device) -> float:
    where = torch_device(device)
    source = uniform(0, (_COPIED_BYTES // 4,)).to(where)
    target, steps = torch.empty_like(source), range(50 if isinstance(device, Gpu) else 1)
    with peer_settings(device):
        seconds = min(seconds_each(lambda _: target.copy_(source), steps, where) for _ in range(5))
    return 2 * _COPIED_BYTES / seconds


def _batch(size: Size, device: Device, others: bool) -> Measurement:
    measured = measure(contest(size, device), device, others)
    return evolve(measured, copy_bandwidth=_copy_bandwidth(device))


def _recording(hours: int) -> Action[Aligned, object]:
    """Six channels at 1 kHz onto a grid of that rate, from the host's arrays and back."""
    samples = hours * 3600 * 1000
    stream = Stream(_stamps(0, 1000, (samples,)).numpy(), uniform(1, (samples, 6)).numpy())
    return align(stream, rate=1000)


def _peak_bytes(aligning: Action[Aligned, object], device: Device) -> int:
    """Of the host's arrays, which include the CPU device's, and of a GPU's."""
    tracemalloc.start()
    try:
        with metering(device) as gauge:
            unwrap(run(aligning, device))
        return tracemalloc.get_traced_memory()[1] + gauge.peak_bytes * isinstance(device, Gpu)
    finally:
        tracemalloc.stop()


def _seconds(aligning: Action[Aligned, object], device: Device) -> float:
    start = time.perf_counter()
    unwrap(run(aligning, device))
    return time.perf_counter() - start


def _growth(device: Device, others: bool) -> Measurement:
    """The peer is what one hour would cost if it grew in proportion."""
    long, short = _recording(_LONG_HOURS), _recording(1)
    found = unwrap(run(long, device)).digest
    unwrap(run(short, device))
    rounds = [(_seconds(long, device), _seconds(short, device)) for _ in range(3)]
    return Measurement(
        ours=Timing.of([seconds for seconds, _ in rounds]),
        peer=Timing.of([_LONG_HOURS * seconds for _, seconds in rounds]),
        peer_name=f"{_LONG_HOURS} x 1 hour",
        warm_up_steps=1,
        our_bytes=_peak_bytes(long, device),
        peer_bytes=_LONG_HOURS * _peak_bytes(short, device),
        digest=found,
    )


def benchmarks(device: Device) -> Iterator[Benchmark]:
    for size in SIZES:
        targets = Targets(speed=3)
        if isinstance(device, Gpu):
            targets = evolve(targets, seconds=size.gpu_seconds, copy_share=size.gpu_copy_share)
        yield Benchmark(f"align-{size.name}", targets, functools.partial(_batch, size))
    yield Benchmark(f"align-{_LONG_HOURS}-hours", Targets(speed=0.75, memory=1.25), _growth)

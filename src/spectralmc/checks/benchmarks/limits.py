"""The device's arithmetic and bandwidth limits, each the best that a simple kernel reaches."""

from __future__ import annotations

import functools

import torch

from effects.arrays import Array
from effects.devices import Device, Gpu
from effects.graph import DType, Graph, Value, ops
from spectralmc.checks.benchmarks.contest import Contest, Schedule, measure
from spectralmc.checks.benchmarks.data import uniform
from spectralmc.checks.benchmarks.operations import repeated
from spectralmc.checks.benchmarks.peers import Mode, Step, peer_settings, seconds_each, torch_device
from spectralmc.checks.benchmarks.results import Limits

_CHAINS, _LINKS, _TURNS = 3, 32, 64
_ELEMENTS = 1 << 26


def _multiply_adds(points: int) -> Graph:
    """Independent chains that stay in registers."""
    x = ops.placeholder("x", DType.F32, (points,))
    factor = ops.placeholder("factor", DType.F32)

    def turn(_: Value, *chains: Value) -> list[Value]:
        links = list(chains)
        for _link in range(_LINKS):
            links = [ops.fma(link, factor, factor) for link in links]
        return links

    ends = ops.loop(_TURNS, [x + chain for chain in range(_CHAINS)], turn)
    return Graph.of({f"end/{chain}": end for chain, end in enumerate(ends)})


def _arithmetic(device: Device) -> float:
    points, side = (1 << 22, 4096) if isinstance(device, Gpu) else (1 << 18, 1024)
    inputs = {"x": Array.of(uniform(0, (points,)).numpy()), "factor": Array.of(0.3, DType.F32)}

    def product(where: torch.device, mode: Mode) -> Step:
        matrix = uniform(0, (side, side)).to(where)
        return lambda _: matrix @ matrix

    contest = Contest(
        ours=functools.partial(repeated, _multiply_adds(points), inputs),
        peers={"product": product},
        schedule=Schedule(2, 5, 4),
        work=None,
    )
    measured = measure(contest, device, others=False)
    assert measured.peer is not None
    ours = 2 * points * _CHAINS * _LINKS * _TURNS / measured.ours.seconds
    return max(ours, 2 * side * side * side / measured.peer.seconds)


def _bandwidth(device: Device) -> float:
    where = torch_device(device)
    source = uniform(0, (_ELEMENTS,)).to(where)
    target, steps = torch.empty_like(source), range(50 if isinstance(device, Gpu) else 1)
    passes: list[tuple[int, Step]] = [
        (2, lambda _: target.copy_(source)),
        (1, lambda _: source.sum()),
    ]
    with peer_settings(device):
        return max(
            count * source.nbytes / seconds_each(step, steps, where)
            for count, step in passes
            for _ in range(5)
        )


def measured_limits(device: Device) -> Limits:
    return Limits(_arithmetic(device), _bandwidth(device))

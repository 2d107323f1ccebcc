"""Warm calls of `compile`, from the caller's tensors to its results, against eager inference."""

from __future__ import annotations

import copy
import functools
import gc
import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor

from effects.arrays import Array, digest
from effects.devices import Device, Gpu
from spectralmc.checks.benchmarks import models
from spectralmc.checks.benchmarks.contest import Schedule, other_rivals, settle, warmed
from spectralmc.checks.benchmarks.data import built, integers, uniform
from spectralmc.checks.benchmarks.peers import Mode, Step, compiled_if, seconds_each, torch_device
from spectralmc.checks.benchmarks.results import Benchmark, Measurement, Targets, Timing
from spectralmc.compiled_function import compile
from spectralmc.profiling import cached_modules, metering
from spectralmc.session import Session, unwrap

Call: TypeAlias = tuple[Callable[..., Any], tuple[Tensor, ...]]

_FEW_CALLS, _MANY_CALLS = 1000, 10_000
_OTHER_MODES = (Mode.COMPILED, Mode.TF32, Mode.BF16)


def _mlp() -> Call:
    return built(functools.partial(models.mlp, 784, 256, 256, 10)), (uniform(100, (1, 784)),)


def _minilm() -> Call:
    """Eight texts of 72 to 128 tokens, padded."""
    mask = torch.arange(128) < torch.arange(72, 129, 8)[:, None]
    return built(models.MiniLm), (integers(1000, (8, 128), 30522), mask)


def _product() -> Call:
    return torch.matmul, (uniform(0, (3000, 3000)), uniform(1, (3000, 3000)))


def _gpt2() -> Call:
    return built(models.Gpt2), (integers(1000, (1, 16), 50257),)


def _digest(results: Tensor | tuple[Tensor, ...]) -> str:
    tensors = [results] if isinstance(results, Tensor) else results
    return digest({f"result/{n}": Array.of(each.cpu().numpy()) for n, each in enumerate(tensors)})


def _eager(call: Call, where: torch.device, mode: Mode) -> Step:
    function, arguments = call
    if isinstance(function, torch.nn.Module):
        function = copy.deepcopy(function).to(where)
    function = torch.no_grad()(compiled_if(mode, function))
    if mode is Mode.BF16:
        function = torch.autocast(where.type, torch.bfloat16)(function)
    return lambda _: function(*arguments)


def measure(
    make: Callable[[], Call], schedule: Schedule, device: Device, others: bool
) -> Measurement:
    """Both sides take and give tensors on the device, and take turns."""
    function, given = make()
    where, turn = torch_device(device), range(schedule.turn)
    arguments = tuple(each.to(where) for each in given)
    cached, start = cached_modules(), time.perf_counter()
    with compile(function, device) as forward:

        def ours(_: int) -> Any:
            return unwrap(forward(*arguments))

        seconds_each(ours, range(1), where)
        ready_seconds, compiled = time.perf_counter() - start, bool(cached_modules() - cached)
        seconds_each(ours, range(schedule.warm_up), where)
        eager = functools.partial(_eager, (function, arguments))
        peer = warmed("eager", eager, device, Mode.EAGER)
        rivals, absent = other_rivals(eager, device, _OTHER_MODES * others)
        samples = []
        for _ in range(schedule.rounds):
            settle(device)
            samples.append(seconds_each(ours, turn, where))
            for rival in peer, *rivals:
                rival.samples.append(rival.timed(turn))
        return Measurement(
            ours=Timing.of(samples),
            peer=Timing.of(peer.samples),
            peer_name=peer.name,
            warm_up_steps=schedule.warm_up,
            ready_seconds=ready_seconds,
            compiled=compiled,
            digest=_digest(ours(0)),
            others={**{each.name: Timing.of(each.samples) for each in rivals}, **absent},
        )


def _growth(device: Device, others: bool) -> Measurement:
    """What Python and the device hold after many calls. The peer is what they held after a few."""
    function, (given,) = _mlp()
    where = torch_device(device)
    argument, held = given.to(where), []
    with Session(device) as session, compile(function, session) as forward:
        # Opening the device, and what a first capture imports, would swamp the figure.
        rehearsal = compile(function, session)
        unwrap(rehearsal(argument))

        def ours(_: int) -> Any:
            return unwrap(forward(argument))

        tracemalloc.start()
        try:
            with metering(device) as gauge:
                for calls in _FEW_CALLS, _MANY_CALLS - _FEW_CALLS:
                    seconds_each(ours, range(calls), where)
                    gc.collect()
                    on_gpu = gauge.live_bytes * isinstance(device, Gpu)
                    held.append(tracemalloc.get_traced_memory()[0] + on_gpu)
        finally:
            tracemalloc.stop()
        return Measurement(
            ours=Timing.of([seconds_each(ours, range(100), where) for _ in range(9)]),
            peer_name=f"after {_FEW_CALLS:,} calls",
            warm_up_steps=_MANY_CALLS,
            our_bytes=held[1],
            peer_bytes=held[0],
            digest=_digest(ours(0)),
        )


def benchmarks(device: Device) -> Iterator[Benchmark]:
    def row(name: str, targets: Targets, make: Callable[[], Call], schedule: Schedule) -> Benchmark:
        return Benchmark(f"compile-{name}", targets, functools.partial(measure, make, schedule))

    if isinstance(device, Gpu):
        yield row("mlp", Targets(), _mlp, Schedule(100, 9, 200))
        yield row("minilm", Targets(), _minilm, Schedule(8, 9, 20))
        yield row("gpt2", Targets(speed=1), _gpt2, Schedule(8, 9, 20))
    else:
        yield row("mlp", Targets(seconds=3e-4), _mlp, Schedule(100, 9, 200))
        yield row("minilm", Targets(speed=0.85), _minilm, Schedule(1, 7, 1))
        yield row("product-3000", Targets(speed=0.85), _product, Schedule(1, 5, 1))
        yield row("gpt2", Targets(speed=0.85), _gpt2, Schedule(1, 7, 2))
    yield Benchmark(f"compile-{_MANY_CALLS}-calls", Targets(memory=1.05), _growth)

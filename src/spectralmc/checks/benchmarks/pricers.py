"""Pricing with a trained network: its speed, its growth, and its lead over direct simulation."""

from __future__ import annotations

import functools
import itertools
import time
import tracemalloc
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from attrs import evolve

from effects.arrays import Array, digest
from effects.devices import Device, Gpu
from effects.program import Action
from spectralmc import pricing
from spectralmc.checks.benchmarks.results import Benchmark, Items, Measurement, Targets, Timing
from spectralmc.pricing.inputs.contracts import Contracts
from spectralmc.pricing.report.findings import BASIS_POINTS, SCORES
from spectralmc.pricing.report.smiles import random_places, smiles_at
from spectralmc.pricing.settings.run import model_of
from spectralmc.pricing.simulation import simulated
from spectralmc.pricing.valuation.prices import figures_of
from spectralmc.pricing.valuation.sums import root_mean_square
from spectralmc.profiling import metering
from spectralmc.session import run, unwrap

T = TypeVar("T")

ROUGH_BERGOMI = pricing.Settings(
    model="rough_bergomi",
    seed=1,
    box={
        "xi0": (0.01, 0.16),
        "eta": (0.5, 2.5),
        "hurst": (0.05, 0.3),
        "rho": (-0.95, 0.0),
        "expiry": (0.05, 2.0),
    },
    simulation=pricing.SimulationSettings(paths=512, time_steps=64),
    training=pricing.TrainingSettings(steps=6000),
)
MILLION = 1_000_000
GROWTH = 10

_POINTS, _ROWS = 64, 512
_REFERENCE_PATHS = 1 << 18
_PATHS = tuple(1 << power for power in range(13, 18))
_TIME_STEPS = (8, 16, 32, 64, 128)


@functools.cache
def _pricer(device: Device) -> pricing.Pricer:
    return unwrap(run(pricing.train(ROUGH_BERGOMI), device))


@functools.cache
def _contracts(device: Device) -> Contracts:
    """One for each random point of the box, with the strikes of a report in turn."""
    places = unwrap(run(random_places(ROUGH_BERGOMI, _POINTS), device))
    contracts = unwrap(run(smiles_at(ROUGH_BERGOMI, places, SCORES), device)).contracts
    points, strikes = np.divmod(np.arange(len(contracts)), len(SCORES))
    return contracts.rows(points % len(SCORES) == strikes)


def _timed(action: Action[T, object], device: Device) -> Timing:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        unwrap(run(action, device))
        seconds.append(time.perf_counter() - start)
    return Timing.of(seconds)


def _many(count: int, device: Device) -> Measurement:
    """From the host's columns, with their checks, to the host's prices."""
    columns: dict[str, Any] = {
        n: np.resize(x, count) for n, x in _contracts(device).columns.items()
    }
    columns["type"] = np.where(columns.pop("sign") > 0, "C", "P")
    action = pricing.price(_pricer(device), columns)
    found = digest({"price": Array.of(unwrap(run(action, device)))})
    tracemalloc.start()
    try:
        with metering(device) as gauge:
            unwrap(run(action, device))
        peak = tracemalloc.get_traced_memory()[1] + gauge.peak_bytes * isinstance(device, Gpu)
    finally:
        tracemalloc.stop()
    return Measurement(
        ours=_timed(action, device),
        warm_up_steps=2,
        our_bytes=peak,
        items=Items(count, "contracts"),
        digest=found,
    )


def _million(device: Device, others: bool) -> Measurement:
    return _many(MILLION, device)


def _growth(device: Device, others: bool) -> Measurement:
    """The peer is what a million would cost if it grew in proportion."""
    short = _many(MILLION, device)
    return evolve(
        _many(GROWTH * MILLION, device),
        peer=evolve(short.ours, seconds=GROWTH * short.ours.seconds),
        peer_name=f"{GROWTH} x a million",
        peer_bytes=GROWTH * (short.our_bytes or 0),
    )


def _against_simulation(device: Device, others: bool) -> Measurement:
    """The peer has the fewest path steps that match the network's error against a long simulation.

    What it gains on that error is credited to it, as if it had taken fewer paths still.
    """
    contracts, model = _contracts(device), model_of(ROUGH_BERGOMI)
    reference = unwrap(run(simulated(model, contracts, _REFERENCE_PATHS, seed=1), device)).price
    prices = unwrap(run(figures_of(_pricer(device), contracts, ["price"]), device))["price"]
    error = root_mean_square(prices - reference)
    for paths, steps in sorted(itertools.product(_PATHS, _TIME_STEPS), key=lambda x: x[0] * x[1]):
        simulation = simulated(model, contracts, paths, time_steps=steps)
        share = root_mean_square(unwrap(run(simulation, device)).price - reference) / error
        if share <= 1:
            break
    # The difference leaves out the costs that do not grow with the rows.
    more = evolve(contracts, columns={n: np.resize(x, _ROWS) for n, x in contracts.columns.items()})
    timing = _timed(simulated(model, more, paths, time_steps=steps), device)
    each = (timing.seconds - _timed(simulation, device).seconds) / (_ROWS - len(contracts))
    return evolve(
        _many(MILLION, device),
        peer=evolve(timing, seconds=each * min(share * share, 1) * MILLION),
        peer_name=f"{paths:,} paths of {steps} steps, at {BASIS_POINTS * error:.2f} bp",
    )


def benchmarks(device: Device) -> Iterator[Benchmark]:
    yield Benchmark("price-million", Targets(seconds=2), _million)
    yield Benchmark("price-ten-million", Targets(speed=0.75, memory=1.25), _growth)
    # On a GPU the host's checks and copies take the network's time, and simulation has none.
    lead = Targets(speed=None if isinstance(device, Gpu) else 1000)
    yield Benchmark("price-against-simulation", lead, _against_simulation)

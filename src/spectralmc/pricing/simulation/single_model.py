"""Simulating the contracts of one model: the checks, the time steps, and the order of work."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import final

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from effects.arrays import Array, digest
from effects.errors import InvalidInput
from effects.numerics.sobol import MAX_DIMENSIONS
from effects.process import Warn
from effects.program import Steps, fail, program
from spectralmc.pricing.inputs.contracts import Contracts
from spectralmc.pricing.models.average import Averaged
from spectralmc.pricing.models.interface import Model
from spectralmc.pricing.simulation.blocks import BLOCK_PATHS, Scheme
from spectralmc.pricing.simulation.estimator import SEQUENCES, estimate
from spectralmc.pricing.simulation.importance import shifts_for
from spectralmc.pricing.simulation.launches import Draw, Launcher, LaunchError
from spectralmc.tables.table import Column

DEFAULT_PATHS = 1 << 16
FEWEST_PATHS = SEQUENCES * 2 * BLOCK_PATHS
"""A plain and a shifted block of each sequence. Path counts are rounded up to a multiple of it."""
MOST_PATHS = 1 << 36
MOST_TIME_STEPS = 2048
ROWS_AT_ONCE = 1024


@final
@frozen(eq=False)
class Estimates:
    price: Column
    std_error: Column
    time_steps: NDArray[np.int64]
    """What each row took."""
    paths: int
    """For each row, not counting the pilot runs that choose its importance sampling."""

    @staticmethod
    def empty(count: int, paths: int) -> Estimates:
        rounded = -(-int(paths) // FEWEST_PATHS) * FEWEST_PATHS
        return Estimates(np.zeros(count), np.zeros(count), np.zeros(count, np.int64), rounded)

    @property
    def digest(self) -> str:
        return digest({"price": Array.of(self.price), "std_error": Array.of(self.std_error)})


@program
def simulated(
    model: Model,
    contracts: Contracts,
    paths: int = DEFAULT_PATHS,
    seed: int = 0,
    time_steps: int | None = None,
) -> Steps[Estimates, LaunchError]:
    """Every row sees the same random numbers, so its result does not depend on its place."""
    yield from check_options(paths, seed, time_steps)
    steps = yield from planned_steps(model, contracts, time_steps)
    return (yield from run_planned(model, contracts, steps, paths, seed))


@program
def check_options(paths: int, seed: int, time_steps: int | None) -> Steps[None, InvalidInput]:
    for name, value, lowest, highest in (
        ("paths", paths, 1, MOST_PATHS),
        ("seed", seed, 0, (1 << 64) - 1),
        ("time_steps", 1 if time_steps is None else time_steps, 1, MOST_TIME_STEPS),
    ):
        whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
        if not (whole and lowest <= value <= highest):
            reason = f"{value!r} is not a whole number from {lowest} to {highest:,}"
            yield from fail(InvalidInput(name, reason))


@program
def planned_steps(
    model: Model, contracts: Contracts, asked: int | None
) -> Steps[NDArray[np.int64], InvalidInput]:
    """Each row's time steps, unless the scheme must refuse the row."""
    if not model.motions:
        steps = np.ones(len(contracts), np.int64)
    elif asked is not None:
        steps = np.full(len(contracts), asked, np.int64)
    else:
        # Powers of two keep the kernels to be compiled few.
        ladder = 1 << np.arange(MOST_TIME_STEPS.bit_length(), dtype=np.int64)
        wanted = model.fine_time_steps(contracts.columns)
        steps = ladder[np.searchsorted(ladder, np.minimum(wanted, MOST_TIME_STEPS))]
        for row in np.flatnonzero(wanted > MOST_TIME_STEPS)[:1].tolist():
            reason = f"this row wants {math.ceil(wanted[row]):,} time steps, and gets the most"
            yield from Warn(f"{contracts.fault(row, 'expiry', reason)}: its bias may be larger")
    if isinstance(model, Averaged) and model.fixings:
        steps += -steps % model.fixings
    for row, reason in _objections(model, contracts.columns, steps):
        yield from fail(contracts.fault(row, "expiry", reason))
    return steps


@program
def run_planned(
    model: Model, contracts: Contracts, steps: NDArray[np.int64], paths: int, seed: int
) -> Steps[Estimates, LaunchError]:
    found = Estimates.empty(len(contracts), paths)
    found.time_steps[:] = steps
    draw = Draw(sequences=range(SEQUENCES), blocks=found.paths // (SEQUENCES * BLOCK_PATHS))
    done, work = 0, int(steps.sum())
    for count in np.unique(steps).tolist():
        launcher = yield from Launcher.of(Scheme(model, count), int(seed))
        alike = np.flatnonzero(steps == count)
        for rows in np.split(alike, range(ROWS_AT_ONCE, len(alike), ROWS_AT_ONCE)):
            columns = {name: column[rows] for name, column in contracts.columns.items()}
            shifts = yield from shifts_for(launcher, columns)
            before, done = done, done + count * len(rows)
            shares = before / work, done / work
            sums, terms = yield from launcher.sums("sums", columns, shifts, draw, shares)
            for row in rows[~np.isfinite(sums).all((1, 2))][:1].tolist():
                reason = f"some path of {model.name} did not stay finite, in {count} time steps"
                yield from fail(contracts.fault(row, "expiry", reason))
            payoff, error = estimate(sums / (draw.blocks * BLOCK_PATHS))
            known, scale = terms.T
            found.price[rows], found.std_error[rows] = known + scale * payoff, abs(scale) * error
    return found


def _objections(
    model: Model, columns: Mapping[str, Column], steps: NDArray[np.int64]
) -> Iterator[tuple[int, str]]:
    columns = {**columns, "carry": columns["rate"] - columns["dividend"]}
    for row, count in enumerate(steps.tolist()):
        if Scheme(model, count).layout.dimensions > MAX_DIMENSIONS:
            yield row, f"{count} time steps need more than {MAX_DIMENSIONS:,} random numbers a path"
        point = {name: (column.item(row), column.item(row)) for name, column in columns.items()}
        if reason := model.objection(point, count):
            yield row, reason

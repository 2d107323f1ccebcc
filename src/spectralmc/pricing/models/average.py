"""The law of a price's arithmetic average, on which an Asian option is a European one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import final

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from effects.graph import Value, ops
from effects.numerics.functions import exp, expm1, log
from spectralmc.pricing.models.interface import (
    UNIT_ROUNDOFF,
    Box,
    Gaussian,
    Mask,
    Parameter,
    Point,
    Process,
    Rows,
    Scale,
)
from spectralmc.pricing.models.noise import Noise

CARRY = Parameter("carry", Scale.LINEAR, -2.0, 2.0)
"""The rate less the dividend. The higher it is, the more the late dates weigh in the average."""

MOST_FIXINGS = 1024
MOST_GROWTH = 60
"""Of carry times expiry, whose exponential binary32 must hold."""


@final
@frozen
class Averaged:
    process: Process
    fixings: int
    """Equally spaced dates, the last at expiry and none today. 0 is the continuous average."""

    @property
    def name(self) -> str:
        return self.process.name

    @property
    def parameters(self) -> Sequence[Parameter]:
        return (*self.process.parameters, CARRY)

    @property
    def singles(self) -> int:
        return self.process.walk_singles

    @property
    def motions(self) -> int:
        return self.process.walk_motions

    def objection(self, box: Box, time_steps: int) -> str | None:
        if max(map(abs, box["carry"])) * box["expiry"][1] > MOST_GROWTH:
            return f"rate less dividend, times expiry, may be at most {MOST_GROWTH} in size"
        return self.process.objection(box, time_steps)

    def fine_time_steps(self, rows: Rows) -> NDArray[np.float64]:
        trapezia = 1 if self.fixings else 32 * np.sqrt(np.maximum(rows["expiry"], 1))
        return np.maximum(self.process.fine_time_steps(rows), trapezia)

    def rounding_drift(self, low: Rows, high: Rows, time_steps: int) -> NDArray[np.float64]:
        """The running total is near 1, however small the return is."""
        own = math.sqrt(time_steps) * UNIT_ROUNDOFF
        return self.process.rounding_drift(low, high, time_steps) + own

    def is_certain(self, rows: Rows) -> Mask:
        return self.process.is_certain(rows)

    def total_variance(self, point: Point) -> Value:
        count = self.fixings
        share = (count + 1) * (2 * count + 1) / (6 * count * count) if count else 1 / 3
        return share * self.process.total_variance(point)

    def features(self, point: Point) -> Sequence[Value]:
        deviation = ops.sqrt(self.total_variance(point))
        growth = point["carry"] * point["expiry"]
        return (*self.process.features(point), 6.0 * deviation - 1.0, 5.0 * growth)

    def expected(self, point: Point) -> Value:
        """The average's expected value, as a multiple of the spot."""
        growth = point["carry"] * point["expiry"]
        if not self.fixings:
            return _mean_exponential(growth)
        between = growth / self.fixings
        return exp(between) * _mean_exponential(growth) / _mean_exponential(between)

    def log_return(self, point: Point, noise: Noise, time_steps: int) -> Gaussian:
        walk = self.process.walk(point, noise, time_steps)
        times = ops.iota(time_steps + 1).astype(noise.dtype) / time_steps
        forwards = exp(point["carry"] * point["expiry"] * times)
        weights = ops.table(self._date_weights(time_steps), noise.dtype) * forwards
        weights = weights / ops.reduce_sum(weights, 1, keepdims=True)
        contract = ops.coordinate(noise.shape, 0)

        def advance(step: Value, total: Value, level: Value, *state: Value) -> Sequence[Value]:
            following, change = walk.advance(step, state)
            level = level + change
            weight = ops.gather(weights, contract, step + 1)
            return ops.fma(weight, exp(level), total), level, *following

        start = ops.narrow(weights, 1, 0, 1), ops.full(noise.shape, 0.0, noise.dtype), *walk.start
        average = ops.loop(time_steps, start, advance)[0]
        return Gaussian(log(ops.maximum(average, 1e-30)), ops.constant(0.0, noise.dtype))

    def _date_weights(self, time_steps: int) -> list[float]:
        """For today and the end of each step."""
        if not self.fixings:
            return [0.5, *[1.0] * (time_steps - 1), 0.5]
        return [0.0, *([0.0] * (time_steps // self.fixings - 1) + [1.0]) * self.fixings]


def _mean_exponential(x: Value) -> Value:
    """(e^x - 1) / x, in a form whose derivatives are right at zero too."""
    small = abs(x) < 1e-3
    series = 1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120))))
    return ops.select(small, series, expm1(x) / ops.select(small, 1.0, x))

"""Lognormal jumps at Poisson times. With GBM they make Merton's model, and with Heston Bates's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import final

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from effects.graph import DType, Value, ops
from effects.numerics.functions import exp, expm1, log, normal_cdf
from spectralmc.pricing.models.interface import (
    Box,
    Gaussian,
    Parameter,
    Point,
    Process,
    Rows,
    Scale,
    Walk,
)
from spectralmc.pricing.noise import Noise

PARAMETERS = (
    Parameter("jump_rate", Scale.ROOT, 0.0, 1000.0),
    Parameter("jump_mean", Scale.LINEAR, -5.0, 2.0),
    Parameter("jump_sd", Scale.LINEAR, 0.0, 2.0),
)
MOST_EXPECTED_JUMPS = 500
MOST_JUMPS = 1024


@final
@frozen
class WithJumps:
    name: str
    diffusion: Process

    @property
    def parameters(self) -> Sequence[Parameter]:
        return (*self.diffusion.parameters, *PARAMETERS)

    @property
    def singles(self) -> int:
        return self.diffusion.singles + 1

    @property
    def motions(self) -> int:
        return self.diffusion.motions

    @property
    def walk_motions(self) -> int:
        return self.diffusion.walk_motions + 2

    def objection(self, box: Box, time_steps: int) -> str | None:
        if box["jump_rate"][1] * box["expiry"][1] > MOST_EXPECTED_JUMPS:
            return f"jump_rate times expiry may be at most {MOST_EXPECTED_JUMPS}"
        return self.diffusion.objection(box, time_steps)

    def fine_time_steps(self, rows: Rows) -> NDArray[np.float64]:
        return self.diffusion.fine_time_steps(rows)

    def total_variance(self, point: Point) -> Value:
        mean, deviation = point["jump_mean"], point["jump_sd"]
        square = ops.fma(mean, mean, deviation * deviation)
        return self.diffusion.total_variance(point) + point["jump_rate"] * point["expiry"] * square

    def features(self, point: Point) -> Sequence[Value]:
        variance = self.total_variance(point)
        deviation, expected = ops.sqrt(variance), point["jump_rate"] * point["expiry"]
        mean, spread = (point[name] / deviation for name in ("jump_mean", "jump_sd"))
        return (
            *self.diffusion.features(point),
            3.0 * self.diffusion.total_variance(point) / variance - 2.0,
            0.5 * log(expected + 0.01) + 0.5,
            2.0 * mean / ops.sqrt(ops.fma(mean, mean, 4.0)),
            2.0 * log(1.0 + spread) - 1.0,
        )

    def log_return(self, point: Point, noise: Noise, time_steps: int) -> Gaussian:
        jumps = _jumps(point, point["expiry"], noise.singles[-1])
        return self.diffusion.log_return(point, noise, time_steps) + jumps

    def walk(self, point: Point, noise: Noise, time_steps: int) -> Walk:
        smooth, first = self.diffusion.walk(point, noise, time_steps), self.diffusion.walk_motions

        def advance(step: Value, state: Sequence[Value]) -> tuple[Sequence[Value], Value]:
            following, change = smooth.advance(step, state)
            jumps = _jumps(point, point["expiry"] / time_steps, noise.increment(first, step))
            return following, change + jumps.at(noise.increment(first + 1, step))

        return Walk(smooth.start, advance)


def _jumps(point: Point, time: Value, normal: Value) -> Gaussian:
    """All the jumps within `time`, less the drift that makes them fair."""
    mean, variance = point["jump_mean"], point["jump_sd"] * point["jump_sd"]
    expected = point["jump_rate"] * time
    count = _poisson(expected, normal)
    drift = -expected * expm1(ops.fma(variance, 0.5, mean))
    return Gaussian(ops.fma(count, mean, drift), count * variance)


def _poisson(expected: Value, normal: Value) -> Value:
    """The count that is as far up its law as `normal` is, so that it rises with it.

    The running tail is binary64, where rounding stays far below the smallest tail that occurs.
    """
    wanted, rate = (each.astype(DType.F64) for each in (normal_cdf(-normal), expected))
    # A shifted normal can lie further out than the tail resolves.
    wanted = ops.maximum(wanted, 1e-13)

    def count_one(step: Value, count: Value, mass: Value, tail: Value) -> Sequence[Value]:
        following = mass * rate / (count + 1.0)
        return count + 1.0, following, tail - following

    start = ops.full(normal.shape, 0.0, DType.F64), exp(-rate), -expm1(-rate)
    end = ops.loop(MOST_JUMPS, start, count_one, condition=lambda _, *carried: carried[2] > wanted)
    return end[0].astype(normal.dtype)

"""Geometric Brownian motion, which one step simulates exactly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import final

from effects.graph import Value, ops
from spectralmc.pricing.models.interface import Box, Noise, Parameter, Point, Scale


@final
class Gbm:
    parameters = (Parameter("sigma", Scale.LINEAR, 1e-3, 5.0),)
    singles = 1
    motions = 0

    def objection(self, box: Box, time_steps: int) -> str | None:
        return None

    def total_variance(self, point: Point) -> Value:
        return point["sigma"] * point["sigma"] * point["expiry"]

    def features(self, point: Point) -> Sequence[Value]:
        return ()

    def log_returns(self, point: Point, noise: Noise, time_steps: int) -> Value:
        variance = self.total_variance(point)
        return ops.fma(ops.sqrt(variance), noise.single(0), -0.5 * variance)

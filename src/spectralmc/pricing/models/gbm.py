"""Geometric Brownian motion, which steps of any length simulate exactly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import final

import numpy as np
from numpy.typing import NDArray

from effects.graph import Value
from spectralmc.pricing.models.interface import (
    Box,
    Gaussian,
    Mask,
    Parameter,
    Point,
    Rows,
    Scale,
    Walk,
)
from spectralmc.pricing.models.noise import Noise


@final
class Gbm:
    name = "gbm"
    parameters = (Parameter("sigma", Scale.LINEAR, 1e-3, 5.0, may_vanish=True),)
    singles = 1
    motions = 0
    walk_singles = 1
    walk_motions = 1

    def objection(self, box: Box, time_steps: int) -> str | None:
        return None

    def fine_time_steps(self, rows: Rows) -> NDArray[np.float64]:
        return np.ones_like(rows["expiry"])

    def rounding_drift(self, low: Rows, high: Rows, time_steps: int) -> NDArray[np.float64]:
        return np.zeros_like(low["expiry"])

    def is_certain(self, rows: Rows) -> Mask:
        return np.equal(rows["sigma"], 0)

    def total_variance(self, point: Point) -> Value:
        return point["sigma"] * point["sigma"] * point["expiry"]

    def features(self, point: Point) -> Sequence[Value]:
        return ()

    def log_return(self, point: Point, noise: Noise, time_steps: int) -> Gaussian:
        return Gaussian.fair(self.total_variance(point))

    def walk(self, point: Point, noise: Noise, time_steps: int) -> Walk:
        change = Gaussian.fair(self.total_variance(point) / time_steps)
        return Walk((), lambda step, state: (state, change.at(noise.increment(0, step))))

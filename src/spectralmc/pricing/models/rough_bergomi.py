"""The rough Bergomi model, by a hybrid scheme for each time step's mean variance.

The variance is xi0 exp(eta Y - eta^2 t^2H / 2), where Y integrates sqrt(2H) (t - s)^(H - 1/2)
against a Brownian motion W. As in Bennedsen, Lunde and Pakkanen's scheme, the kernel's singular
part is integrated exactly and the rest is a convolution with W's increments. They sample Y where a
step begins. Here it is averaged over the step, and its link with the step's own increment gives the
price a quadratic term, which leaves the bias of more than ten times as many steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import final

import numpy as np
from numpy.typing import NDArray

from effects.graph import DType, Value, ops
from effects.graph.primitives import Pointwise
from effects.numerics.functions import exp, log, log1p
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
from spectralmc.pricing.models.noise import Noise, at_step

MOST_SPREAD = 6
"""Of the log variance at expiry. Beyond it, paths too rare to be drawn hold the mean variance."""


@final
class RoughBergomi:
    name = "rough_bergomi"
    parameters = (
        Parameter("xi0", Scale.ROOT, 1e-5, 25.0, may_vanish=True),
        Parameter("eta", Scale.LINEAR, 0.0, 10.0),
        Parameter("hurst", Scale.ROOT, 0.01, 0.5),
        Parameter("rho", Scale.LINEAR, -1.0, 0.0),  # above zero the price is no martingale
    )
    singles = 1
    motions = 1
    walk_singles = 1
    walk_motions = 2

    def objection(self, box: Box, time_steps: int) -> str | None:
        if box["eta"][1] * max(box["expiry"][1] ** hurst for hurst in box["hurst"]) > MOST_SPREAD:
            return f"eta times expiry^hurst may be at most {MOST_SPREAD}"
        return None

    def fine_time_steps(self, rows: Rows) -> NDArray[np.float64]:
        stakes = 2.5 * rows["eta"] * np.sqrt(rows["xi0"] * rows["expiry"])
        return 16 / np.maximum(rows["hurst"], 0.05) * np.maximum(stakes, 1)

    def rounding_drift(self, low: Rows, high: Rows, time_steps: int) -> NDArray[np.float64]:
        return np.zeros_like(low["expiry"])

    def is_certain(self, rows: Rows) -> Mask:
        return np.equal(rows["xi0"], 0)

    def total_variance(self, point: Point) -> Value:
        return point["xi0"] * point["expiry"]

    def features(self, point: Point) -> Sequence[Value]:
        """A change of clock leaves the law alone, but for eta, which it scales by expiry^H."""
        hurst = point["hurst"]
        spread = point["eta"] * exp(hurst * log(point["expiry"]))
        smoothed = spread * ops.sqrt(2.0 * hurst) / (hurst + 0.5)
        return (
            spread - 1.5,
            2.0 * smoothed - 2.0,
            smoothed * point["rho"] + 0.5,
            4.0 * ops.sqrt(self.total_variance(point)) - 1.0,
        )

    def log_return(self, point: Point, noise: Noise, time_steps: int) -> Gaussian:
        change_at = _changes(point, noise, time_steps)

        def advance(step: Value, mean: Value, variance: Value) -> Sequence[Value]:
            change = change_at(step)
            return mean + change.mean, variance + change.variance

        zero = ops.full(noise.shape, 0.0, noise.dtype)
        return Gaussian(*ops.loop(time_steps, (zero, zero), advance))

    def walk(self, point: Point, noise: Noise, time_steps: int) -> Walk:
        change_at = _changes(point, noise, time_steps)
        return Walk((), lambda step, state: (state, change_at(step).at(noise.increment(1, step))))


def _changes(point: Point, noise: Noise, time_steps: int) -> Callable[[Value], Gaussian]:
    """The law of each step's change in log(S / F), given the variance's noise."""
    rho, dt = point["rho"], point["expiry"] / time_steps
    # Half the log variance is followed, since its exponential is the volatility.
    size = 0.5 * point["eta"] * exp(point["hurst"] * log(dt))
    unit_kernel, unit_variances = _step_means(point["hurst"], time_steps)
    past = ops.select(ops.iota(time_steps) > 0, size * unit_kernel, 0.0)
    own = size * ops.narrow(unit_kernel, 1, 0, 1)
    # Within a step, volatility and variance move together more than their means can show. This
    # restores the skew that they lose, to second order in eta.
    own = own * (1.0 + 0.5 * ops.minimum(size * own, 1.0))
    seen = ops.fma(own, own, ops.scan(Pointwise.ADD, past * past, 1))
    hidden = size * size * unit_variances - seen
    centres = 0.5 * log(point["xi0"] * dt) - seen
    # The roughness hidden in a step lowers the mean volatility, through which W drives the price.
    slopes = rho * exp(0.5 * (own * own - hidden))
    explained = rho * rho * ops.fma(own, 2.0 * own, 1.0) * exp(-own * own - hidden)
    shares = ops.maximum(1.0 - explained, 0.0)

    contract = ops.coordinate(noise.shape, 0)
    lags = ops.maximum(ops.unsqueeze(ops.iota(time_steps), 1) - ops.iota(time_steps), 0)
    memory = ops.matmul(ops.gather(past, ops.unsqueeze(contract, 2), lags), noise.increments[0])

    def change_at(step: Value) -> Gaussian:
        centre, slope, share = (ops.gather(x, contract, step) for x in (centres, slopes, shares))
        normal, foreseen = noise.increment(0, step), at_step(memory, step) + centre
        linear = slope * exp(foreseen)
        square = linear * own
        # Less the logarithm of the mean of exp(linear z + square z^2), which rho <= 0 keeps finite.
        fair = 0.5 * (log1p(-2.0 * square) - linear * linear / ops.fma(square, -2.0, 1.0))
        driven = ops.fma(ops.fma(square, normal, linear), normal, fair)
        rest = Gaussian.fair(share * exp(2.0 * ops.fma(own, normal, foreseen)))
        return Gaussian(driven + rest.mean, rest.variance)

    return change_at


def _step_means(hurst: Value, time_steps: int) -> tuple[Value, Value]:
    """For steps of length 1, each as [contracts, time_steps].

    The covariance of a step's mean of Y with the increment so many steps earlier, and each step's
    mean of the variance of Y. Both are differences of powers, which need binary64.
    """
    dtype = hurst.dtype
    hurst, steps = hurst.astype(DType.F64), ops.iota(time_steps + 2).astype(DType.F64) - 1.0

    def differences(x: Value) -> Value:
        return ops.narrow(x, 1, 1, x.shape[1] - 1) - ops.narrow(x, 1, 0, x.shape[1] - 1)

    def powers(exponent: Value) -> Value:
        return exp(exponent * log(ops.maximum(steps, 0.0))) / exponent

    kernel = differences(differences(powers(hurst + 1.5))) * ops.sqrt(2.0 * hurst) / (hurst + 0.5)
    variances = ops.narrow(differences(powers(2.0 * hurst + 1.0)), 1, 1, time_steps)
    return kernel.astype(dtype), variances.astype(dtype)

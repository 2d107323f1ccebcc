"""The rough Bergomi model, by the hybrid scheme of Bennedsen, Lunde and Pakkanen.

The variance is xi0 exp(eta Y - eta^2 t^2H / 2), where Y integrates sqrt(2H) (t - s)^(H - 1/2)
against a Brownian motion. The scheme draws that integral exactly over the latest time step, and
gives each earlier step the kernel's mean over it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import final

import numpy as np
from numpy.typing import NDArray

from effects.graph import DType, Value, ops
from effects.graph.primitives import Pointwise
from effects.numerics.functions import exp, expm1, log, log1p
from spectralmc.pricing.models.interface import Box, Gaussian, Parameter, Point, Rows, Scale, Walk
from spectralmc.pricing.noise import Noise, at_step


@final
class RoughBergomi:
    name = "rough_bergomi"
    parameters = (
        Parameter("xi0", Scale.ROOT, 1e-5, 25.0),
        Parameter("eta", Scale.LINEAR, 0.0, 10.0),
        Parameter("hurst", Scale.ROOT, 0.01, 0.5),
        Parameter("rho", Scale.LINEAR, -1.0, 0.0),  # above zero the price is no martingale
    )
    singles = 1
    motions = 2
    walk_motions = 3

    def objection(self, box: Box, time_steps: int) -> str | None:
        return None

    def fine_time_steps(self, rows: Rows) -> NDArray[np.float64]:
        return np.full_like(rows["expiry"], 256)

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

        zero = ops.full(noise.shape, 0.0, DType.F32)
        return Gaussian(*ops.loop(time_steps, (zero, zero), advance))

    def walk(self, point: Point, noise: Noise, time_steps: int) -> Walk:
        change_at = _changes(point, noise, time_steps)
        return Walk((), lambda step, state: (state, change_at(step).at(noise.increment(2, step))))


def _changes(point: Point, noise: Noise, time_steps: int) -> Callable[[Value], Gaussian]:
    """The law of each step's change in log(S / F), given the variance's noise."""
    hurst, rho, dt = point["hurst"], point["rho"], point["expiry"] / time_steps
    # Half the log variance is followed, since its exponential is the volatility.
    size = 0.5 * point["eta"] * exp(hurst * log(dt))
    kernel = size * _kernel(hurst, time_steps)
    rest = size * (0.5 - hurst) / (0.5 + hurst)
    contract = ops.coordinate(noise.shape, 0)
    later, earlier = (ops.coordinate((time_steps, time_steps), axis) for axis in (0, 1))
    lags = ops.gather(kernel, ops.unsqueeze(contract, 2), ops.maximum(later - earlier, 0))
    memory = ops.matmul(lags, noise.increments[0])
    # The scheme's own variance of Y, and not t^2H, makes the mean variance xi0 exactly.
    spread = ops.scan(Pointwise.ADD, kernel * kernel, 1)
    centres = 0.5 * log(point["xi0"] * dt) - spread

    def change_at(step: Value) -> Gaussian:
        latest = rest * (noise.increment(1, step - 1) - rest)
        exponent = at_step(memory, step) + ops.select(step > 0, latest, 0.0)
        deviation = exp(exponent + ops.gather(centres, contract, step))
        variance = deviation * deviation
        mean = ops.fma(rho * deviation, noise.increment(0, step), -0.5 * variance)
        return Gaussian(mean, (1.0 - rho * rho) * variance)

    return change_at


def _kernel(hurst: Value, time_steps: int) -> Value:
    """[contracts, lags]: the mean of sqrt(2H) s^(H - 1/2) from lag - 1 to lag, and 0 at lag 0."""
    lag, power = ops.maximum(ops.iota(time_steps), 1).astype(DType.F32), hurst + 0.5
    difference = -exp(power * log(lag)) * expm1(power * log1p(-1.0 / lag))
    return ops.select(ops.iota(time_steps) > 0, difference * ops.sqrt(2.0 * hurst) / power, 0.0)

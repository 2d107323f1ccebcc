"""Heston's model, by Andersen's quadratic-exponential scheme with the martingale correction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import final

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from effects.graph import DType, Value, ops
from effects.numerics.functions import exp, expm1, log, normal_cdf
from spectralmc.pricing.models.interface import (
    UNIT_ROUNDOFF,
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

CRITICAL_PSI = 1.5
"""Above this ratio of variance to squared mean, the next variance has the exponential law."""

STEADY = 1e-6
"""Where xi times the expiry is under this share of the deviation, xi has no effect that shows."""


@final
class Heston:
    name = "heston"
    parameters = (
        Parameter("v0", Scale.ROOT, 1e-5, 25.0, may_vanish=True),
        Parameter("kappa", Scale.LOG, 1e-3, 100.0, may_vanish=True),
        Parameter("theta", Scale.ROOT, 1e-5, 25.0, may_vanish=True),
        Parameter("xi", Scale.LINEAR, 1e-3, 10.0, may_vanish=True),
        Parameter("rho", Scale.LINEAR, -1.0, 1.0),
    )
    singles = 1
    motions = 1
    walk_singles = 1
    walk_motions = 2

    def objection(self, box: Box, time_steps: int) -> str | None:
        xi, rho, expiry = (box[name][1] for name in ("xi", "rho", "expiry"))
        # With positive rho, the moment that the correction divides by is infinite on long steps.
        if time_steps < (needed := math.ceil(2 * rho * xi * expiry)):
            return f"rho, xi and expiry as high as these need at least {needed} time_steps"
        if xi * expiry > 30:
            return "xi times expiry may be at most 30, or the martingale correction overflows"
        return None

    def fine_time_steps(self, rows: Rows) -> NDArray[np.float64]:
        return np.maximum(24 * rows["expiry"] * np.maximum(rows["xi"], rows["kappa"] / 2), 32)

    def rounding_drift(self, low: Rows, high: Rows, time_steps: int) -> NDArray[np.float64]:
        """Each step rounds its variance and its correction, much as the step before it did.

        The price answers to the variance, and so to its rounding, by rho / xi.
        """
        tilt = np.maximum(abs(low["rho"]), abs(high["rho"])) / low["xi"]
        return time_steps * UNIT_ROUNDOFF * (1 + tilt * np.maximum(high["v0"], high["theta"]))

    def is_certain(self, rows: Rows) -> Mask:
        unfed = np.equal(rows["kappa"], 0) | np.equal(rows["theta"], 0)
        return np.equal(rows["v0"], 0) & unfed

    def total_variance(self, point: Point) -> Value:
        v0, kappa, theta, expiry = (point[name] for name in ("v0", "kappa", "theta", "expiry"))
        return theta * expiry - (v0 - theta) * expm1(-kappa * expiry) / kappa

    def features(self, point: Point) -> Sequence[Value]:
        """A change of clock leaves the law alone, so it turns on numbers without a unit of time."""
        deviation = ops.sqrt(self.total_variance(point))
        reversion = point["kappa"] * point["expiry"]
        spread = point["xi"] * point["expiry"] / (deviation * ops.sqrt(1.0 + reversion))
        dispersion = log(1.0 + spread)
        return (
            0.5 * log(reversion),
            0.4 * log(point["v0"] / point["theta"]),
            2.0 * dispersion - 1.0,
            2.0 * dispersion * point["rho"],
            4.0 * deviation - 1.0,
        )

    def log_return(self, point: Point, noise: Noise, time_steps: int) -> Gaussian:
        scheme = QuadraticExponential.of(point, time_steps)

        def advance(step: Value, *path: Value) -> Sequence[Value]:
            normal = noise.increment(0, step)
            return scheme.advance(path, normal, normal_cdf(-normal))

        start = [ops.broadcast(value, noise.shape) for value in scheme.start(point["v0"])]
        law = scheme.log_return(ops.loop(time_steps, start, advance))
        return self._unless_steady(point, law, point)

    def walk(self, point: Point, noise: Noise, time_steps: int) -> Walk:
        scheme = QuadraticExponential.of(point, time_steps)

        def advance(step: Value, state: Sequence[Value]) -> tuple[Sequence[Value], Value]:
            normal = noise.increment(0, step)
            path = scheme.advance(scheme.start(state[0]), normal, normal_cdf(-normal))
            stretch = {**point, "v0": state[0], "expiry": point["expiry"] / time_steps}
            law = self._unless_steady(point, scheme.log_return(path), stretch)
            return path[:1], law.at(noise.increment(1, step))

        return Walk([point["v0"]], advance)

    def _unless_steady(self, point: Point, law: Gaussian, stretch: Point) -> Gaussian:
        """The scheme divides by xi. As that vanishes, the law over `stretch` is known exactly."""
        if point["xi"].dtype is DType.F32:  # which is never given so low a xi
            return law
        reach = point["xi"] * point["expiry"] / STEADY
        steady = reach * reach < self.total_variance(point)
        exact = Gaussian.fair(ops.maximum(self.total_variance(stretch), 0.0))
        return Gaussian(
            ops.select(steady, exact.mean, law.mean),
            ops.select(steady, exact.variance, law.variance),
        )


@final
@frozen
class QuadraticExponential:
    """One step length's constants.

    A path carries its variance, the sum of its variances, its drift, and the part of the squared
    martingale correction whose logarithm is taken once, at the end. Given the variances, the rest
    of the price's noise is one Gaussian.
    """

    decay: Value
    mean_floor: Value
    spread_slope: Value
    spread_floor: Value
    tilt: Value
    """Andersen's A: how the log price answers to the next variance."""
    independent_share: Value

    @staticmethod
    def of(point: Point, time_steps: int) -> QuadraticExponential:
        kappa, theta, xi, rho = (point[name] for name in ("kappa", "theta", "xi", "rho"))
        dt = point["expiry"] / time_steps
        decay, reverted = exp(-kappa * dt), -expm1(-kappa * dt)
        diffusion = xi * xi * reverted / kappa
        return QuadraticExponential(
            decay=decay,
            mean_floor=theta * reverted,
            spread_slope=0.5 * diffusion * decay,
            spread_floor=0.25 * diffusion * theta * reverted,
            tilt=rho / xi * (1.0 + 0.5 * kappa * dt) - 0.25 * rho * rho * dt,
            independent_share=(1.0 - rho * rho) * dt,
        )

    @staticmethod
    def start(variance: Value) -> Sequence[Value]:
        zero, one = (ops.constant(number, variance.dtype) for number in (0.0, 1.0))
        return variance, 0.5 * variance, zero, one

    def advance(self, path: Sequence[Value], normal: Value, tail: Value) -> Sequence[Value]:
        """`tail` is the probability of a standard normal above `normal`."""
        variance, total, drift, correction = path
        mean = ops.fma(variance, self.decay, self.mean_floor)
        spread = ops.fma(variance, self.spread_slope, self.spread_floor)  # half the next variance's
        square = mean * mean
        quadratic = spread <= 0.5 * CRITICAL_PSI * square
        # `centre` is Andersen's a b^2, and `scale` his a or 1 / beta: the branches share a divide.
        centre = ops.sqrt(abs(square - spread))
        scale = ops.select(quadratic, spread, ops.fma(square, 0.5, spread)) / (
            mean + ops.select(quadratic, centre, 0.0)
        )
        root = ops.fma(ops.sqrt(scale / centre), normal, 1.0)
        exponential = scale * log(ops.maximum(mean / (scale * tail), 1.0))
        following = ops.select(quadratic, centre * root * root, exponential)

        gain = 1.0 / ops.fma(ops.select(quadratic, -2.0 * self.tilt, -self.tilt), scale, 1.0)
        moment = ops.fma(self.tilt * mean, gain, 1.0)
        surprise = following - ops.select(quadratic, centre * gain, 0.0)
        return (
            following,
            total + following,
            ops.fma(self.tilt, surprise, drift),
            correction * ops.select(quadratic, gain, moment * moment),
        )

    def log_return(self, path: Sequence[Value]) -> Gaussian:
        variance, total, drift, correction = path
        independent = self.independent_share * ops.fma(variance, -0.5, total)  # the trapezium rule
        return Gaussian(ops.fma(log(correction) + independent, -0.5, drift), independent)

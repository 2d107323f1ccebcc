"""Laws of vectors. Each adds a last axis to the shape of its draws."""

from __future__ import annotations

import math

from effects.graph import Value, ops
from effects.numerics import sobol as sequence
from effects.numerics.distributions.continuous import gamma_parts
from effects.numerics.distributions.draws import Draws, parameter
from effects.numerics.functions import exp, log, normal_quantile, sincos_pi


def dirichlet(draws: Draws, concentration: Value) -> Value:
    """The last axis of `concentration` runs over the components."""
    factor, exponent = gamma_parts(draws.vectors(concentration.shape[-1]), parameter(concentration))
    weights = factor * exp(exponent - ops.reduce_max(exponent, -1, keepdims=True))
    return (weights / ops.reduce_sum(weights, -1, keepdims=True)).astype(draws.dtype)


def unit_circle(draws: Draws) -> Value:
    sine, cosine = sincos_pi(2 * draws.units()[0])
    return ops.stack([cosine, sine], -1).astype(draws.dtype)


def unit_disc(draws: Draws) -> Value:
    turn, area = draws.units()
    sine, cosine = sincos_pi(2 * turn)
    radius = ops.sqrt(area)
    return ops.stack([radius * cosine, radius * sine], -1).astype(draws.dtype)


def unit_sphere(draws: Draws, dimensions: int = 3) -> Value:
    return _directions(draws, dimensions).astype(draws.dtype)


def unit_ball(draws: Draws, dimensions: int = 3) -> Value:
    radius = exp(log(draws.part(1).units()[0]) / dimensions)
    return (ops.unsqueeze(radius, -1) * _directions(draws.part(0), dimensions)).astype(draws.dtype)


def sobol(draws: Draws, dimensions: int) -> Value:
    points = sequence.sobol(
        draws.key, math.prod(draws.shape), dimensions, draws.dtype, draws.offset
    )
    return ops.reshape(points, (*draws.shape, dimensions))


def _directions(draws: Draws, dimensions: int) -> Value:
    # A unit is never exactly one half, so no length is zero.
    z = normal_quantile(draws.vectors(dimensions).units()[0])
    return z / ops.sqrt(ops.reduce_sum(z * z, -1, keepdims=True))

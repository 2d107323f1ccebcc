"""Normalisation: the mean first, then the variance about it, and a product with 1 / sqrt."""

from __future__ import annotations

import math
from collections.abc import Sequence

from effects.graph import Value, ops


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean and the biased variance, with the reduced axes kept."""
    mean = ops.mean(x, axes, keepdims=True)
    return mean, ops.mean((x - mean) * (x - mean), axes, keepdims=True)


def inverse_deviation(variance: Value, epsilon: float) -> Value:
    return 1 / ops.sqrt(variance + epsilon)


def affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    if weight is not None and bias is not None:
        return ops.fma(x, weight, bias)
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def standardising_gradient(
    gradient: Value, standardised: Value, scale: Value, axes: Sequence[int]
) -> Value:
    """The gradient of x, given that of `standardised`, which is `(x - mean) * scale`."""
    count = math.prod(gradient.shape[axis] for axis in axes)
    level = ops.reduce_sum(gradient, axes, keepdims=True) / count
    slope = ops.reduce_sum(gradient * standardised, axes, keepdims=True) / count
    return ops.fma(-standardised, slope, gradient - level) * scale

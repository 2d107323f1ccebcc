"""Softmax and its relatives: subtract the maximum, exponentiate, sum, and divide last."""

from __future__ import annotations

from effects.graph import Value, ops
from effects.graph.reductions import Axes
from effects.numerics.functions import exp, log


def softmax(x: Value, axis: int) -> Value:
    weights = exp(x - ops.reduce_max(x, axis, keepdims=True))
    return weights / ops.reduce_sum(weights, axis, keepdims=True)


def softmax_gradient(gradient: Value, result: Value, axis: int) -> Value:
    return result * (gradient - ops.reduce_sum(gradient * result, axis, keepdims=True))


def log_softmax(x: Value, axis: int) -> Value:
    shifted = x - ops.reduce_max(x, axis, keepdims=True)
    return shifted - log(ops.reduce_sum(exp(shifted), axis, keepdims=True))


def log_softmax_gradient(gradient: Value, result: Value, axis: int) -> Value:
    return gradient - exp(result) * ops.reduce_sum(gradient, axis, keepdims=True)


def logsumexp(x: Value, axes: Axes) -> Value:
    """The reduced axes are kept, with extent 1."""
    largest = ops.reduce_max(x, axes, keepdims=True)
    shift = ops.select(ops.is_finite(largest), largest, 0)
    return log(ops.reduce_sum(exp(x - shift), axes, keepdims=True)) + shift

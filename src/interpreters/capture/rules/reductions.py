"""Sums, extremes, moments and norms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from effects.graph import DType, Value, ops
from effects.graph.primitives import Pointwise
from effects.layers.softmax import logsumexp
from interpreters.capture.rules.arithmetic import power
from interpreters.capture.rules.rule import Call, Kind, numeric, table, with_axis

Dims = int | Sequence[int] | None


def axes_of(x: Value, dims: Dims) -> list[int]:
    """To PyTorch, no axes means all of them."""
    if isinstance(dims, int) and x.shape:
        return [dims]
    return list(dims if dims and x.shape and not isinstance(dims, int) else range(len(x.shape)))


def _folding(fold: Pointwise) -> Callable[..., Value]:
    def rule(call: Call, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
        return ops.reduce(fold, numeric(x.astype(call.stored)), axes_of(x, dims))

    return rule


def _mean(call: Call, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return ops.mean(x.astype(call.dtype), axes_of(x, dims))


def _nansum(call: Call, x: Value, dims: Dims, keepdim: bool) -> Value:
    x = numeric(x)
    return _folding(Pointwise.ADD)(call, ops.select(ops.is_nan(x), 0, x), dims)


def _testing(test: Callable[[Value, list[int]], Value]) -> Callable[..., Value]:
    def rule(_: Call, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
        return test(x, [] if dims == [] else axes_of(x, dims))

    return rule


def _count_nonzero(_: Call, x: Value, dims: Dims = None) -> Value:
    return ops.reduce_sum(x.astype(DType.BOOL).astype(DType.I64), axes_of(x, dims))


def _position(find: Callable[[Value, int], Value]) -> Callable[..., Value]:
    def rule(_: Call, x: Value, axis: int | None, keepdim: bool) -> Value:
        x = numeric(with_axis(x))
        return find(ops.reshape(x, (-1,)), 0) if axis is None else find(x, axis)

    return rule


def _with_position(fold: Pointwise, find: Callable[[Value, int], Value]) -> Callable[..., object]:
    return lambda call, *arguments: (
        _folding(fold)(call, *arguments),
        _position(find)(call, *arguments),
    )


def _both_extremes(call: Call, x: Value, *, dim: int | None, keepdim: bool) -> list[Value]:
    return [_folding(fold)(call, x, dim) for fold in (Pointwise.MINIMUM, Pointwise.MAXIMUM)]


def _moments(x: Value, dims: Dims, correction: float | None) -> tuple[Value, Value]:
    axes = axes_of(x, dims)
    mean = ops.mean(x, axes, keepdims=True)
    freedom = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return ops.reduce_sum((x - mean) * (x - mean), axes) / max(freedom, 0), mean


def _spread(finish: Callable[[Value], Value], count: int) -> Callable[..., object]:
    def rule(_: Call, x: Value, dims: Dims, *, correction: float | None, keepdim: bool) -> object:
        variance, mean = _moments(x, dims, correction)
        return [finish(variance), mean][:count]

    return rule


def norm(x: Value, order: float, axes: Sequence[int]) -> Value:
    if order == 0:
        return ops.reduce_sum(ops.not_equal(x, 0).astype(x.dtype), axes)
    if math.isinf(order):
        return ops.reduce(Pointwise.MAXIMUM if order > 0 else Pointwise.MINIMUM, abs(x), axes)
    total = ops.reduce_sum(power(abs(x), ops.constant(order, x.dtype)), axes)
    return power(total, ops.constant(1 / order, x.dtype))


def vector_norm(
    call: Call, x: Value, order: float | None = 2, dims: Dims = None, keepdim: bool = False
) -> Value:
    return norm(x.astype(call.dtype), 2 if order is None else order, axes_of(x, dims))


def _distance(call: Call, x: Value, y: Value, order: float) -> Value:
    return vector_norm(call, x.astype(call.dtype) - y.astype(call.dtype), order)


def _logsumexp(call: Call, x: Value, dims: Dims, keepdim: bool) -> Value:
    return logsumexp(x.astype(call.dtype), axes_of(x, dims))


def _trace(call: Call, x: Value) -> Value:
    diagonal = ops.view(x, [min(x.shape)], [x.shape[1] + 1])
    return ops.reduce_sum(diagonal.astype(call.dtype))


RULES = table(
    Kind.COMPUTE, {"sum": _folding(Pointwise.ADD), "mean": _mean, "trace": _trace}, partwise=True
) | table(
    Kind.COMPUTE,
    {
        "nansum": _nansum,
        "prod": _folding(Pointwise.MULTIPLY),
        "amax max.default": _folding(Pointwise.MAXIMUM),
        "amin min.default": _folding(Pointwise.MINIMUM),
        "max.dim max.dim_max": _with_position(Pointwise.MAXIMUM, ops.argmax),
        "min.dim min.dim_min": _with_position(Pointwise.MINIMUM, ops.argmin),
        "argmax": _position(ops.argmax),
        "argmin": _position(ops.argmin),
        "aminmax": _both_extremes,
        "any _is_any_true": _testing(ops.reduce_any),
        "all _is_all_true": _testing(ops.reduce_all),
        "count_nonzero": _count_nonzero,
        "var": _spread(lambda variance: variance, 1),
        "var_mean": _spread(lambda variance: variance, 2),
        "std": _spread(ops.sqrt, 1),
        "std_mean": _spread(ops.sqrt, 2),
        "linalg_vector_norm norm": vector_norm,
        "dist": _distance,
        "logsumexp": _logsumexp,
    },
)

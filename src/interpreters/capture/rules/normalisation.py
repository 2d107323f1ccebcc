"""Batch, layer, group and weight normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from effects.graph import Value, ops
from effects.layers.normalisation import affine, inverse_deviation, moments, standardising_gradient
from interpreters.capture.rules.rule import Call, Kind, table

Optional = Value | None


def _shaped(x: Optional, shape: Sequence[int]) -> Optional:
    return None if x is None else ops.reshape(x, shape)


def _per_channel(x: Value) -> tuple[list[int], tuple[int, ...]]:
    """All axes but that of the channels, and the shape of one number for each channel."""
    return [0, *range(2, len(x.shape))], (x.shape[1],) + (1,) * (len(x.shape) - 2)


def _batch(call: Call, x: Value, weight: Optional, bias: Optional, *settings: Any) -> list[Value]:
    running_mean, running_var, training, momentum, epsilon = settings
    axes, shape = _per_channel(x)
    if not training:
        mean, variance = ops.reshape(running_mean, shape), ops.reshape(running_var, shape)
    else:
        mean, variance = moments(x, axes)
        count = x.type.count // x.shape[1]
        unbiased = variance * count / (count - 1)
        for name, old, new in (("mean", running_mean, mean), ("var", running_var, unbiased)):
            if old is not None:
                blended = momentum * ops.reshape(new, old.shape) + (1 - momentum) * old
                call.update(f"running_{name}", blended)
    scale = inverse_deviation(variance, epsilon)
    return [affine((x - mean) * scale, _shaped(weight, shape), _shaped(bias, shape)), mean, scale]


def _batch_backward(
    _: Call, gradient: Value, x: Value, weight: Optional, *settings: Any
) -> list[Value]:
    running_mean, running_var, mean, scale, training, epsilon, _ = settings
    axes, shape = _per_channel(x)
    if not training:
        mean, scale = running_mean, inverse_deviation(running_var, epsilon)
    mean, scale = ops.reshape(mean, shape), ops.reshape(scale, shape)
    standardised = (x - mean) * scale
    # The weight is constant over the axes, so it comes out of the sums, which then serve twice.
    scale = affine(scale, _shaped(weight, shape), None)
    return [
        standardising_gradient(gradient, standardised, scale, axes)
        if training
        else gradient * scale,
        ops.reduce_sum(gradient * standardised, axes),
        ops.reduce_sum(gradient, axes),
    ]


def _normalised(
    x: Value, axes: Sequence[int], weight: Optional, bias: Optional, epsilon: float
) -> list[Value]:
    mean, variance = moments(x, axes)
    scale = inverse_deviation(variance, epsilon)
    return [affine((x - mean) * scale, weight, bias), mean, scale]


def _gradients(
    gradient: Value,
    x: Value,
    statistics: Sequence[Value],
    weight: Optional,
    *,
    over: Sequence[int],
    shared: Sequence[int],
) -> list[Value]:
    """`over` are the normalised axes, and `shared` those along which the weight is constant."""
    shape = [1 if axis in over else extent for axis, extent in enumerate(x.shape)]
    mean, scale = (ops.reshape(each, shape) for each in statistics)
    standardised = (x - mean) * scale
    return [
        standardising_gradient(affine(gradient, weight, None), standardised, scale, over),
        ops.reduce_sum(gradient * standardised, shared),
        ops.reduce_sum(gradient, shared),
    ]


def _layer(_: Call, x: Value, shape: Sequence[int], *settings: Any) -> list[Value]:
    return _normalised(x, range(-len(shape), 0), *settings)


def _layer_backward(
    _: Call, gradient: Value, x: Value, shape: Sequence[int], *settings: Any
) -> list[Value]:
    *statistics, weight, _, _ = settings
    axes = range(len(x.shape))
    over, shared = axes[-len(shape) :], axes[: -len(shape)]
    return _gradients(gradient, x, statistics, weight, over=over, shared=shared)


def _grouped(batch: int, channels: int, area: int, groups: int) -> list[tuple[int, ...]]:
    return [(batch, groups, channels // groups, area), (groups, channels // groups, 1)]


def _group(_: Call, x: Value, weight: Optional, bias: Optional, *settings: Any) -> list[Value]:
    shape, each = _grouped(*settings[:4])
    x = ops.reshape(x, shape)
    return _normalised(x, (2, 3), _shaped(weight, each), _shaped(bias, each), settings[4])


def _group_backward(_: Call, gradient: Value, x: Value, *settings: Any) -> list[Value]:
    mean, scale, weight, *extents, _ = settings
    shape, each = _grouped(*extents)
    gradient, x = ops.reshape(gradient, shape), ops.reshape(x, shape)
    return _gradients(gradient, x, (mean, scale), _shaped(weight, each), over=(2, 3), shared=(0, 3))


def _sum_of_others(x: Value, axis: int) -> Value:
    return ops.reduce_sum(x, [each for each in range(len(x.shape)) if each != axis], keepdims=True)


def _weight(_: Call, direction: Value, length: Value, axis: int) -> list[Value]:
    norm = ops.sqrt(_sum_of_others(direction * direction, axis))
    return [direction * (length / norm), norm]


def _weight_backward(_: Call, gradient: Value, direction: Value, *settings: Any) -> list[Value]:
    length, norm, axis = settings
    along = _sum_of_others(gradient * direction, axis) / norm
    return [(gradient - direction * (along / norm)) * (length / norm), along]


RULES = table(
    Kind.COMPUTE,
    {
        "native_batch_norm _native_batch_norm_legit.default": _batch,
        "native_batch_norm_backward": _batch_backward,
        "native_layer_norm": _layer,
        "native_layer_norm_backward": _layer_backward,
        "native_group_norm": _group,
        "native_group_norm_backward": _group_backward,
        "_weight_norm_interface": _weight,
        "_weight_norm_interface_backward": _weight_backward,
    },
)

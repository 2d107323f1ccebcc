"""Convolution, pooling, resizing and the other operations on images and signals."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from attrs import astuple

from effects.contracts import named
from effects.graph import DType, GraphError, Shape, Value, ops
from effects.graph.operations import Geometry
from effects.layers import pooling, resampling
from effects.layers.resampling import Resize, Taps, resample
from effects.layers.windows import (
    Adaptive,
    Sliding,
    folded,
    position_type,
    trailing_coordinates,
    unfolded,
)
from interpreters.capture.rules.movement import padding_widths
from interpreters.capture.rules.rule import Call, Kind, NotSupported, narrowed, table

Setting = int | Sequence[int]
Function = Callable[..., object]


def _sliding(rank: int, whole: Shape, pooled: Shape, *settings: Setting) -> list[Sliding]:
    """The settings are size, stride, padding and dilation: one for all axes, or one for each."""
    size, stride, *rest = settings
    lists = [[each] if isinstance(each, int) else each for each in (size, stride or size, *rest)]
    columns = [list(each) * (rank // len(each)) for each in lists]
    return [Sliding(*axis) for axis in zip(whole[-rank:], pooled[-rank:], *columns, strict=True)]


def _geometry(whole: Shape, pooled: Shape, weight: Value, settings: Any, groups: int) -> Geometry:
    axes = _sliding(len(whole) - 2, whole, pooled, weight.shape[2:], *settings)
    lengths, counts, taps, strides, paddings, dilations = zip(*map(astuple, axes), strict=True)
    return Geometry(lengths, counts, taps, strides, paddings, dilations, groups)


def _convolution(call: Call, x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    *steps, transposed, _, groups = settings
    rank = len(x.shape) - 2
    if not call.dtype.is_float:
        raise NotSupported("it is not supported for integers")
    if x.dtype is not weight.dtype or x.shape[1] != (
        weight.shape[0] if transposed else weight.shape[1] * groups
    ):
        raise GraphError(
            f"an input {x.type} does not fit a weight {weight.type} in {groups} groups"
        )
    if transposed:
        geometry = _geometry(call.shape, x.shape, weight, steps, groups)
        result = named.convolution_input_gradient(x, weight, geometry)
    else:
        result = named.convolution(x, weight, _geometry(x.shape, call.shape, weight, steps, groups))
    return result if bias is None else result + ops.reshape(bias, (-1,) + (1,) * rank)


def _convolution_backward(
    _: Call, gradient: Value, x: Value, weight: Value, *settings: Any
) -> list[Value]:
    _, *steps, transposed, _, groups, _ = settings
    rank = len(x.shape) - 2
    whole, pooled = (gradient, x) if transposed else (x, gradient)
    geometry = _geometry(whole.shape, pooled.shape, weight, steps, groups)
    by_input = named.convolution if transposed else named.convolution_input_gradient
    return [
        by_input(gradient, weight, geometry),
        named.convolution_weight_gradient(pooled, whole, geometry),
        ops.reduce_sum(gradient, [0, *range(2, 2 + rank)]),
    ]


def _max_pool(rank: int, call: Call, x: Value, *settings: Any) -> tuple[Value, Value]:
    return pooling.max_pool(x, _sliding(rank, x.shape, call.shape, *settings[:4]))


def _max_pool_backward(rank: int, _: Call, gradient: Value, x: Value, *settings: Any) -> Value:
    axes = _sliding(rank, x.shape, gradient.shape, *settings[:4])
    return pooling.max_pool_gradient(gradient, narrowed(settings[-1], position_type(axes)), axes)


def _divisor(axes: Sequence[Sliding], with_padding: bool, override: int | None) -> Value | int:
    if override is not None:
        return override
    divisor: Value | int = 1
    counts = tuple(axis.count for axis in axes)
    for axis, window in zip(axes, trailing_coordinates(counts, axes), strict=True):
        low, high = (
            (-axis.padding, axis.length + axis.padding) if with_padding else (0, axis.length)
        )
        start = window * axis.stride - axis.padding
        if (
            low <= -axis.padding
            and (axis.count - 1) * axis.stride - axis.padding + axis.size <= high
        ):
            divisor = divisor * axis.size
        else:
            divisor = (ops.minimum(start + axis.size, high) - ops.maximum(start, low)) * divisor
    return divisor


def _over(x: Value, divisor: Value | int) -> Value:
    return x / (divisor.astype(x.dtype) if isinstance(divisor, Value) else divisor)


def _average_pool(rank: int, call: Call, x: Value, *settings: Any) -> Value:
    axes = _sliding(rank, x.shape, call.shape, *settings[:3])
    return _over(pooling.sum_pool(x, axes), _divisor(axes, *settings[4:]))


def _average_pool_backward(rank: int, _: Call, gradient: Value, x: Value, *settings: Any) -> Value:
    axes = _sliding(rank, x.shape, gradient.shape, *settings[:3])
    return pooling.sum_pool_gradient(_over(gradient, _divisor(axes, *settings[4:])), axes)


def _adaptive(rank: int, whole: Shape, pooled: Shape) -> list[Adaptive]:
    return [Adaptive(*pair) for pair in zip(whole[-rank:], pooled[-rank:], strict=True)]


def _areas(axes: Sequence[Adaptive]) -> Value:
    windows = trailing_coordinates(tuple(axis.count for axis in axes), axes)
    bounds = [axis.bounds(window) for axis, window in zip(axes, windows, strict=True)]
    return functools.reduce(Value.__mul__, [end - start for start, end in bounds])


def _adaptive_average(rank: int, call: Call, x: Value, _: object) -> Value:
    axes = _adaptive(rank, x.shape, call.shape)
    return _over(pooling.sum_pool(x, axes), _areas(axes))


def _adaptive_average_backward(rank: int, _: Call, gradient: Value, x: Value) -> Value:
    axes = _adaptive(rank, x.shape, gradient.shape)
    return pooling.sum_pool_gradient(_over(gradient, _areas(axes)), axes)


def _adaptive_max(rank: int, call: Call, x: Value, _: object) -> tuple[Value, Value]:
    return pooling.max_pool(x, _adaptive(rank, x.shape, call.shape))


def _adaptive_max_backward(rank: int, _: Call, gradient: Value, x: Value, where: Value) -> Value:
    axes = _adaptive(rank, x.shape, gradient.shape)
    return pooling.max_pool_gradient(gradient, narrowed(where, position_type(axes)), axes)


def _image_windows(image: Shape, size: Setting, *settings: Sequence[int]) -> list[Sliding]:
    dilation, padding, stride = settings
    return [
        Sliding(
            a.length,
            (a.length + 2 * a.padding - a.dilation * (a.size - 1) - 1) // a.stride + 1,
            *(a.size, a.stride, a.padding, a.dilation),
        )
        for a in _sliding(2, image, image, size, stride, padding, dilation)
    ]


def _columns_to_image(call: Call, columns: Value, _: object, *settings: Any) -> Value:
    axes = _image_windows(call.shape, *settings)
    shape = (*call.shape[:-2], *(axis.size for axis in axes), *(axis.count for axis in axes))
    return folded(ops.reshape(columns, shape), axes)


def _unfold_backward(call: Call, gradient: Value, _: object, axis: int, *settings: int) -> Value:
    if not call.shape:
        return ops.reduce_sum(gradient)
    axis %= len(call.shape)
    windows = Sliding(call.shape[axis], gradient.shape[axis], *settings)
    return ops.move_axis(folded(ops.move_axis(gradient, axis, -1), [windows]), -1, axis)


def _resampled(x: Value, taps: Sequence[Taps]) -> Value:
    """The last axis first."""
    for axis, each in zip(range(-1, -len(taps) - 1, -1), reversed(taps), strict=True):
        x = resample(x, axis, each)
    return x


def _require_tabulable(*shapes: Shape) -> None:
    if max(extent for shape in shapes for extent in shape) >= 1 << 31:
        raise NotSupported("an axis of 2^31 elements or more cannot be resized or padded this way")


def _resizing(name: str, taps_of: Callable[[Resize], Taps]) -> dict[str, Function]:
    def taps(dtype: DType, whole: Shape, sized: Shape, settings: Sequence[Any]) -> list[Taps]:
        _require_tabulable(whole[2:], sized[2:])
        rank = len(whole) - 2
        corners = len(settings) > rank and settings[0]
        if len(settings) > rank and not dtype.is_float:
            raise NotSupported("integers can be resized only to the nearest element")
        axes = zip(whole[2:], sized[2:], settings[-rank:], strict=True)
        return [taps_of(Resize(*axis, dtype, corners)) for axis in axes]

    def forward(call: Call, x: Value, _: object, *settings: Any) -> Value:
        return _resampled(x, taps(x.dtype, x.shape, call.shape, settings))

    def backward(call: Call, gradient: Value, _: object, __: object, *settings: Any) -> Value:
        each_axis = taps(gradient.dtype, call.shape, gradient.shape, settings)
        return _resampled(gradient, [each.transposed() for each in each_axis])

    return {name: forward, f"{name}_backward": backward}


def _padding(name: str, taps_of: Callable[[int, int, int], Taps]) -> dict[str, Function]:
    def taps(x: Value, pads: Sequence[int]) -> list[Taps]:
        axes = list(zip(x.shape, padding_widths(x, pads), strict=True))[-(len(pads) // 2) :]
        _require_tabulable(tuple(length + sum(map(abs, widths)) for length, widths in axes))
        return [taps_of(length, *widths) for length, widths in axes]

    return {
        name: lambda _, x, pads: _resampled(x, taps(x, pads)),
        f"{name}_backward": lambda _, gradient, x, pads: _resampled(
            gradient, [each.transposed() for each in taps(x, pads)]
        ),
    }


def _max_unpool(call: Call, x: Value, where: Value, size: Sequence[int], *_: object) -> Value:
    planes, area = math.prod(x.shape[: -len(size)]), math.prod(size)
    call.require((where >= 0) & (where < area), f"an index is outside the {area} elements")
    zeros = ops.full((planes, area, 1), 0, x.dtype)
    return ops.scatter(zeros, ops.reshape(where, (planes, -1)), ops.reshape(x, (planes, -1, 1)))


def _of_rank(rank: int) -> dict[str, Function]:
    pools: dict[str, Function] = {
        "max_pool{}d_with_indices": _max_pool,
        "max_pool{}d_with_indices_backward": _max_pool_backward,
        "avg_pool{}d": _average_pool,
        "avg_pool{}d_backward": _average_pool_backward,
        "_adaptive_avg_pool{}d": _adaptive_average,
        "_adaptive_avg_pool{}d_backward": _adaptive_average_backward,
        "adaptive_max_pool{}d": _adaptive_max,
        "adaptive_max_pool{}d_backward": _adaptive_max_backward,
    }
    return {
        **{name.format(rank): functools.partial(rule, rank) for name, rule in pools.items()},
        **_resizing(f"upsample_nearest{rank}d", lambda axis: axis.nearest(centred=False)),
        **_resizing(f"_upsample_nearest_exact{rank}d", lambda axis: axis.nearest(centred=True)),
        **_resizing(f"upsample_{('', 'bi', 'tri')[rank - 1]}linear{rank}d", Resize.linear),
    }


RULES = table(
    Kind.COMPUTE,
    {
        "convolution": _convolution,
        "convolution_backward": _convolution_backward,
        "max_unpool2d max_unpool3d": _max_unpool,
        **_resizing("upsample_bicubic2d", Resize.cubic),
        **{name: rule for rank in (1, 2, 3) for name, rule in _of_rank(rank).items()},
    },
) | table(
    Kind.COMPUTE,
    {
        "im2col": lambda _, x, *settings: unfolded(x, _image_windows(x.shape, *settings)),
        "col2im": _columns_to_image,
        "unfold_backward": _unfold_backward,
        **{
            name: rule
            for rank in (1, 2, 3)
            for pads in (
                _padding(f"reflection_pad{rank}d", resampling.reflecting),
                _padding(f"replication_pad{rank}d", resampling.replicating),
            )
            for name, rule in pads.items()
        },
    },
    partwise=True,
)

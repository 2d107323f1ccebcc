"""Convolution in any number of dimensions, and its two gradients, as matrix products.

Tensors are [batch, channels, *space], and weights [out, in / groups, *taps]. The products run over:

- forward: (input channel, *taps);
- the weight's gradient: (batch, *output positions);
- the input's gradient: (output channel, *output positions), with only the windows that have a tap
  on the element.

Each is in ascending row-major order, and padding takes part as zeros.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from effects.graph import DType, Value, ops
from effects.graph.operations import (
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
)
from effects.graph.types import row_major_strides
from effects.layers.windows import Sliding, sliding_axes, unfolded


def convolution(operation: Convolution, x: Value, weight: Value) -> list[Value]:
    axes, groups = sliding_axes(operation.geometry), operation.geometry.groups
    rows = ops.reshape(weight, (groups, weight.shape[0] // groups, math.prod(weight.shape[1:])))
    product = ops.matmul(rows, _columns(unfolded(x, axes), len(axes), groups))
    shape = (weight.shape[0], x.shape[0], *(axis.count for axis in axes))
    return [ops.move_axis(ops.reshape(product, shape), 0, 1)]


def weight_gradient(operation: ConvolutionWeightGradient, gradient: Value, x: Value) -> list[Value]:
    axes, groups = sliding_axes(operation.geometry), operation.geometry.groups
    columns = _columns(unfolded(ops.afresh(x), axes), len(axes), groups)
    channels = gradient.shape[1]
    rows = ops.reshape(
        ops.move_axis(gradient, 0, 1), (groups, channels // groups, columns.shape[2])
    )
    shape = (channels, x.shape[1] // groups, *(axis.size for axis in axes))
    return [ops.reshape(ops.transpose(ops.matmul(columns, ops.transpose(rows))), shape)]


def _columns(windows: Value, rank: int, groups: int) -> Value:
    """[batch, channels, *taps, *positions] as [groups, (channel, *taps), (batch, *positions)]."""
    inner = math.prod(windows.shape[1 : 2 + rank]) // groups
    outer = windows.shape[0] * math.prod(windows.shape[2 + rank :])
    return ops.reshape(ops.move_axis(windows, 0, 1 + rank), (groups, inner, outer))


# With a stride, taps that are a period apart reach the same elements, and so make up one phase.
# Tap `phase + period * t` of window `p` lands on element `stride * q + dilation * phase - padding`,
# where `q = p + spacing * t`. For each phase, then, the gradient is a plain convolution over t.


def _period(axis: Sliding) -> int:
    return axis.stride // math.gcd(axis.stride, axis.dilation)


def _spacing(axis: Sliding) -> int:
    return axis.dilation // math.gcd(axis.stride, axis.dilation)


def _landings(axis: Sliding) -> range:
    """The values of q that can fall inside the input."""
    first = max(-(((_period(axis) - 1) * axis.dilation - axis.padding) // axis.stride), 0)
    return range(first, max((axis.padding + axis.length - 1) // axis.stride, first) + 1)


def _bands(axis: Sliding) -> list[tuple[range, int]]:
    """Runs of phases that have equally many taps, and so can share a product; and that number."""
    taps, longer = divmod(axis.size, _period(axis))
    bands = [(range(longer), taps + 1), (range(longer, _period(axis)), taps)]
    return [(phases, count) for phases, count in bands if phases and count]


def input_gradient(
    operation: ConvolutionInputGradient, gradient: Value, weight: Value
) -> list[Value]:
    axes, groups = sliding_axes(operation.geometry), operation.geometry.groups

    def from_axis(chosen: list[tuple[range, int]]) -> Value:
        if len(chosen) == len(axes):
            return _band_product(gradient, weight, axes, groups, chosen)
        pieces = [from_axis([*chosen, band]) for band in _bands(axes[len(chosen)])]
        return ops.concatenate(pieces, 3 + 2 * len(chosen))

    result = from_axis([])
    for position, axis in enumerate(axes):
        result = _interleaved(result, 2 + position, axis)
    return [result]


def _band_product(
    gradient: Value,
    weight: Value,
    axes: Sequence[Sliding],
    groups: int,
    bands: Sequence[tuple[range, int]],
) -> Value:
    """Gives [batch, channels, q, phase, q, phase, ...]."""
    rank, taps = len(axes), [count for _, count in bands]
    outputs, inputs = weight.shape[0] // groups, weight.shape[1]
    output_stride, input_stride, *tap_strides = row_major_strides(weight.shape)
    phases = [len(run) for run, _ in bands]
    last_taps = [
        run.start + _period(axis) * (count - 1)
        for axis, (run, count) in zip(axes, bands, strict=True)
    ]
    rows = ops.view(
        weight,
        (groups, inputs, *phases, outputs, *taps),
        (
            *(output_stride * outputs, input_stride, *tap_strides, output_stride),
            *(-_period(axis) * stride for axis, stride in zip(axes, tap_strides, strict=True)),
        ),
        sum(tap * stride for tap, stride in zip(last_taps, tap_strides, strict=True)),
    )
    backwards = [
        Sliding(
            axis.count,
            len(_landings(axis)),
            count,
            padding=(count - 1) * _spacing(axis) - _landings(axis).start,
            dilation=_spacing(axis),
        )
        for axis, count in zip(axes, taps, strict=True)
    ]
    columns = _columns(unfolded(gradient, backwards), rank, groups)
    rows = ops.reshape(rows, (groups, inputs * math.prod(phases), columns.shape[1]))
    shape = (groups * inputs, *phases, gradient.shape[0], *(axis.count for axis in backwards))
    pairs = [each for axis in range(rank) for each in (2 + rank + axis, 1 + axis)]
    return ops.transpose(ops.reshape(ops.matmul(rows, columns), shape), (1 + rank, 0, *pairs))


def _interleaved(x: Value, position: int, axis: Sliding) -> Value:
    """Merge the axes (q, phase) at `position` into the input's axis. Unreached elements are 0."""
    before, (landings, phases), after = (
        x.shape[:position],
        x.shape[position : position + 2],
        x.shape[position + 2 :],
    )

    def padded(x: Value, at: int, widths: tuple[int, int]) -> Value:
        return ops.pad(x, [widths if each == at else (0, 0) for each in range(len(x.shape))])

    skipped = axis.padding - _landings(axis).start * axis.stride
    if axis.dilation == 1 or axis.stride == 1:
        merged = padded(x, position + 1, (0, axis.stride - phases))
        merged = ops.reshape(merged, (*before, landings * axis.stride, *after))
        shortfall = max(axis.length + skipped - merged.shape[position], 0)
        return ops.narrow(padded(merged, position, (0, shortfall)), position, skipped, axis.length)
    source = {
        q * axis.stride + phase * axis.dilation - skipped: q * phases + phase
        for q in range(landings)
        for phase in range(phases)
    }
    merged = padded(ops.reshape(x, (*before, landings * phases, *after)), position, (0, 1))
    index = [source.get(element, landings * phases) for element in range(axis.length)]
    return ops.take(merged, ops.table(index, DType.I32), position)

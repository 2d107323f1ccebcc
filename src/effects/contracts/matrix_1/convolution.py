"""Convolution and its two gradients. Every element is rounded once, whichever windows hold it.

The forward pass and the input's gradient round the channels of each pixel, and of each tap. Their
chunks are added in ascending order of (the pixel's position, channel). The weight's gradient runs
over (batch, *positions), where windows overlap, so a channel of the input has a single scale.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from effects.contracts.matrix_1.product import exact_product
from effects.contracts.matrix_1.rounding import CHUNK, Rounded, factors, in_chunks, rounded, scaled
from effects.graph import DType, Value, ops
from effects.graph.operations import (
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
    result_types,
)
from effects.graph.primitives import EXACT_CHUNKS
from effects.layers.windows import Sliding, sliding_axes, unfolded

FEWEST_CHANNELS = 32

AnyPass: TypeAlias = Convolution | ConvolutionInputGradient | ConvolutionWeightGradient


def is_wide(operation: AnyPass, first: Value, second: Value) -> bool:
    """Whether each group has enough channels, in and out."""
    (result,) = result_types(operation, [first.type, second.type])
    weight = result if isinstance(operation, ConvolutionWeightGradient) else second.type
    channels = min(weight.shape[0] // operation.geometry.groups, weight.shape[1])
    return channels >= FEWEST_CHANNELS and result.count > 0


def convolution(operation: Convolution, x: Value, weight: Value) -> list[Value]:
    groups = operation.geometry.groups
    taps = _rounded_channels(_split(weight, 0, groups))
    return [_correlated(_pixels(x, groups), taps, sliding_axes(operation.geometry))]


def input_gradient(
    operation: ConvolutionInputGradient, gradient: Value, weight: Value
) -> list[Value]:
    """The elements that are a stride apart make up a phase, which is a plain convolution."""
    axes, groups = sliding_axes(operation.geometry), operation.geometry.groups
    pixels = _pixels(gradient, groups)

    def phases(taps: Rounded, chosen: list[Sliding]) -> Value:
        if len(chosen) == len(axes):
            return _correlated(pixels, taps, chosen)
        at, axis = 2 + len(chosen), axes[len(chosen)]
        pieces = []
        for phase in range(min(axis.stride, axis.length)):
            landing, windows = _phase(axis, phase)
            if landing:
                pieces.append(phases(_selected(taps, at, landing), [*chosen, windows]))
            else:
                counts = [each.count for each in (*chosen, windows)]
                rest = [each.length for each in axes[len(counts) :]]
                shape = (gradient.shape[0], weight.shape[1] * groups, *counts, *rest)
                pieces.append(ops.full(shape, 0, DType.F32))
        joined = ops.stack(pieces, at + 1)
        merged = ops.reshape(joined, (*joined.shape[:at], -1, *joined.shape[at + 2 :]))
        return ops.narrow(merged, at, 0, axis.length)

    return [phases(_rounded_channels(ops.move_axis(_split(weight, 0, groups), 1, 2)), [])]


def weight_gradient(operation: ConvolutionWeightGradient, gradient: Value, x: Value) -> list[Value]:
    axes, groups = sliding_axes(operation.geometry), operation.geometry.groups
    channels, taps = x.shape[1], math.prod(operation.geometry.taps)

    def by_tap(planes: Value) -> Value:
        """[channel, batch, *space] as [channel, tap, (batch, *positions)]."""
        windows = ops.move_axis(unfolded(planes, axes), 1, 1 + len(axes))
        return ops.reshape(windows, (channels, taps, -1))

    def grouped(rows: Value) -> Value:
        return ops.reshape(rows, (groups, -1, rows.shape[-1]))

    planes = ops.move_axis(x, 1, 0)
    asked = factors(in_chunks(by_tap(planes)))
    least = ops.reshape(ops.reduce_min(asked, (1, 2)), (channels, 1, 1))
    whole = scaled(in_chunks(ops.reshape(planes, (channels, -1))), least)
    integers = ops.narrow(whole.integers, 1, 0, planes.type.count // channels)
    columns = Rounded(
        by_tap(ops.reshape(integers, planes.shape)),
        ops.broadcast(ops.unsqueeze(whole.scales, -1), asked.shape[:-1]),
    )
    rows = rounded(ops.reshape(ops.move_axis(gradient, 1, 0), (gradient.shape[1], -1)))
    product = exact_product(rows.map(grouped), columns.map(grouped), CHUNK)
    return [ops.reshape(product, (gradient.shape[1], -1, *operation.geometry.taps))]


def _split(x: Value, axis: int, groups: int) -> Value:
    return ops.reshape(x, (*x.shape[:axis], groups, -1, *x.shape[axis + 1 :]))


def _pixels(x: Value, groups: int) -> Rounded:
    return _rounded_channels(ops.move_axis(_split(x, 1, groups), 1, 0))


def _rounded_channels(x: Value) -> Rounded:
    """[group, n, channel, *space] as [group, n, *space, channel], in whole chunks."""
    length = min(-(-x.shape[2] // EXACT_CHUNKS.step) * EXACT_CHUNKS.step, CHUNK)
    chunks = in_chunks(ops.move_axis(x, 2, -1), length)
    return scaled(chunks, factors(chunks))


def _correlated(pixels: Rounded, taps: Rounded, axes: Sequence[Sliding]) -> Value:
    """Gives [batch, out, *positions]. Padding takes part as chunks of zeros."""
    (groups, batch, *_), outputs = pixels.scales.shape, taps.scales.shape[1]
    rank, counts = len(axes), [axis.count for axis in axes]

    def windows(x: Value) -> Value:
        order = 0, 1, *range(3 + rank, 3 + 2 * rank), *range(3, 3 + rank), 2
        by_position = ops.transpose(unfolded(ops.move_axis(x, -1, 2), axes), order)
        return ops.reshape(by_position, (groups, batch * math.prod(counts), -1))

    columns = taps.map(lambda x: ops.reshape(x, (groups, outputs, -1)))
    chunk = taps.integers.shape[-1] // taps.scales.shape[-1]
    product = exact_product(pixels.map(windows), columns, chunk)
    by_channel = ops.transpose(ops.reshape(product, (groups, batch, -1, outputs)), (1, 0, 3, 2))
    return ops.reshape(by_channel, (batch, groups * outputs, *counts))


def _phase(axis: Sliding, phase: int) -> tuple[range, Sliding]:
    """The taps that land on elements `phase + stride * q`, and the windows that they belong to."""
    reach, common = phase + axis.padding, math.gcd(axis.stride, axis.dilation)
    landing = [tap for tap in range(axis.size) if (reach - tap * axis.dilation) % axis.stride == 0]
    last = max(landing, default=-1)
    return range(last, -1, -axis.stride // common), Sliding(
        axis.count,
        -(-axis.length // axis.stride),
        len(landing),
        padding=(last * axis.dilation - reach) // axis.stride,
        dilation=axis.dilation // common,
    )


def _selected(taps: Rounded, axis: int, chosen: range) -> Rounded:
    return taps.map(lambda x: ops.narrow(x, axis, chosen.start, len(chosen), chosen.step))

"""Folds, scans and matrix products, each in the one order that the contract gives it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from effects.graph import primitives as p
from effects.graph.contract import Operator
from effects.graph.elementwise import equal, is_nan, select
from effects.graph.indexing import pad
from effects.graph.primitives import Pointwise
from effects.graph.shaping import (
    axis_number,
    broadcast,
    coordinate,
    full,
    move_axis,
    narrow,
    reshape,
    transpose,
    unsqueeze,
)
from effects.graph.types import DType, GraphError, broadcast_shapes
from effects.graph.value import Value, apply, pointwise

Axes: TypeAlias = int | Sequence[int] | None

SCAN_BLOCK = 256


def _axis_numbers(x: Value, axes: Axes) -> list[int]:
    if axes is None:
        return list(range(len(x.shape)))
    return sorted({axis_number(x, axis) for axis in ([axes] if isinstance(axes, int) else axes)})


def reduce(fold: Pointwise, x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    """Fold over `axes`, taken together in row-major order. Block results fold by the same rule."""
    folded = _axis_numbers(x, axes)
    kept = [axis for axis in range(len(x.shape)) if axis not in folded]
    shape = tuple(x.shape[axis] for axis in kept)
    length = math.prod(x.shape[axis] for axis in folded)
    if length == 0:
        result = full(shape, p.identity(fold, x.dtype), x.dtype)
    else:
        result = apply(p.Reduce(fold), reshape(transpose(x, kept + folded), (*shape, length)))
        while result.shape[-1] > 1:
            result = apply(p.Reduce(fold), result)
    if keepdims:
        shape = tuple(1 if axis in folded else extent for axis, extent in enumerate(x.shape))
    return reshape(result, shape)


def reduce_sum(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    return reduce(Pointwise.ADD, x, axes, keepdims=keepdims)


def reduce_max(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    return reduce(Pointwise.MAXIMUM, x, axes, keepdims=keepdims)


def reduce_min(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    return reduce(Pointwise.MINIMUM, x, axes, keepdims=keepdims)


def reduce_any(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    return reduce_max(x.astype(DType.BOOL).astype(DType.I32), axes, keepdims=keepdims) > 0


def reduce_all(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    return ~reduce_any(~x.astype(DType.BOOL), axes, keepdims=keepdims)


def mean(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    """The sum, divided by the count."""
    count = math.prod(x.shape[axis] for axis in _axis_numbers(x, axes))
    return reduce_sum(x, axes, keepdims=keepdims) / count


def argmax(x: Value, axis: int, *, keepdims: bool = False) -> Value:
    """The lowest position of the largest element, or of the first NaN."""
    return _first_position(x, reduce_max(x, axis, keepdims=True), axis, keepdims)


def argmin(x: Value, axis: int, *, keepdims: bool = False) -> Value:
    """The lowest position of the smallest element, or of the first NaN."""
    return _first_position(x, reduce_min(x, axis, keepdims=True), axis, keepdims)


def _first_position(x: Value, wanted: Value, axis: int, keepdims: bool) -> Value:
    found = equal(x, wanted) | is_nan(x)
    positions = select(found, coordinate(x.shape, axis), x.shape[axis])
    return reduce_min(positions, axis, keepdims=keepdims)


def scan(fold: Pointwise, x: Value, axis: int) -> Value:
    """The running fold: in order within blocks of 256, each then joined to the blocks before it."""
    rows = move_axis(x, axis, -1)
    *outer, length = rows.shape
    if length <= SCAN_BLOCK:
        return move_axis(apply(p.Scan(fold), rows), -1, axis)
    neutral = p.identity(fold, x.dtype)
    blocks = -(-length // SCAN_BLOCK)
    untouched = [(0, 0)] * len(outer)
    padded = pad(rows, [*untouched, (0, blocks * SCAN_BLOCK - length)], neutral)
    within = apply(p.Scan(fold), reshape(padded, (*outer, blocks, SCAN_BLOCK)))
    totals = reshape(narrow(within, -1, SCAN_BLOCK - 1, 1), (*outer, blocks))
    before = pad(scan(fold, totals, -1), [*untouched, (1, -1)], neutral)
    joined = reshape(pointwise(fold, unsqueeze(before, -1), within), padded.shape)
    return move_axis(narrow(joined, -1, 0, length), -1, axis)


def matmul(left: Value, right: Value, used_rows: Value | None = None) -> Value:
    """The primitive product, which is the same under every contract. See `batched`."""
    return batched(p.Product(), left, right, used_rows)


def batched(product: Operator, left: Value, right: Value, used_rows: Value | None) -> Value:
    """[..., m, k] by [..., k, n]; the leading axes broadcast.

    `used_rows` broadcasts to those axes too. Each matrix's rows from that number on are +0.
    """
    if min(len(left.shape), len(right.shape)) < 2 or left.shape[-1] != right.shape[-2]:
        raise GraphError(f"cannot multiply {left.type} by {right.type}")
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    count = math.prod(batch)
    if math.prod(right.shape[:-2]) == 1 and used_rows is None:
        # Rows are independent, so one tall product gives the same bits as many short ones.
        operands = [reshape(left, (1, count * rows, inner)), reshape(right, (1, inner, columns))]
    else:
        operands = [
            reshape(broadcast(left, (*batch, rows, inner)), (count, rows, inner)),
            reshape(broadcast(right, (*batch, inner, columns)), (count, inner, columns)),
        ]
    if used_rows is not None:
        operands.append(reshape(broadcast(used_rows, batch), (count,)))
    return reshape(apply(product, *operands), (*batch, rows, columns))

"""Operations that read or write at computed positions."""

from __future__ import annotations

from collections.abc import Sequence

from effects.graph import primitives as p
from effects.graph.elementwise import is_nan, select
from effects.graph.primitives import Pointwise
from effects.graph.shaping import axis_number, broadcast, coordinate, index_type, move_axis, reshape
from effects.graph.types import DType
from effects.graph.value import Operand, Value, apply, constant


def gather(source: Value, *indices: Value) -> Value:
    """`source[i, j, ...]`, with an index for every axis. Indices are clamped into range."""
    return apply(p.Gather(), source, *indices)


def take(source: Value, index: Value, axis: int = 0) -> Value:
    """Whole slices: `axis` of `source` is replaced by the axes of `index`."""
    axis = axis_number(source, axis)
    after = len(source.shape) - axis - 1
    shape = source.shape[:axis] + index.shape + source.shape[axis + 1 :]
    return gather(
        source,
        *(coordinate(shape, each) for each in range(axis)),
        reshape(index, index.shape + (1,) * after),
        *(coordinate(shape, each) for each in range(-after, 0)),
    )


def take_along(source: Value, index: Value, axis: int) -> Value:
    """Single elements: `index` has the result's shape, and gives the position along `axis`."""
    indices = [coordinate(index.shape, each) for each in range(len(source.shape))]
    indices[axis_number(source, axis)] = index
    return gather(source, *indices)


def pad(x: Value, widths: Sequence[tuple[int, int]], fill: Operand = 0) -> Value:
    """Add `(before, after)` elements to each axis. A negative width removes elements."""
    if not any(before or after for before, after in widths):
        return x
    shape = tuple(extent + sum(width) for extent, width in zip(x.shape, widths, strict=True))
    if x.type.count == 0:
        return broadcast(fill if isinstance(fill, Value) else constant(fill, x.dtype), shape)
    indices = [
        coordinate(shape, axis, index_type(x.shape[axis] + abs(before) + abs(after))) - before
        for axis, (before, after) in enumerate(widths)
    ]
    inside = constant(True, DType.BOOL)
    for index, extent, width in zip(indices, x.shape, widths, strict=True):
        if max(width) > 0:
            inside = inside & (index >= 0) & (index < extent)
    return select(inside, gather(x, *indices), fill)


def scatter(base: Value, index: Value, updates: Value, fold: Pointwise | None = None) -> Value:
    """Fold rows `updates[b, n]` into `base[b, index[b, n]]` in ascending n; see `Scatter`."""
    return apply(p.Scatter(fold), base, index, updates)


def argsort(x: Value, axis: int = -1, *, descending: bool = False) -> Value:
    """Stable in either direction. The zeros are equal, and NaN is above everything."""
    keys = _ordered_integers(x)
    order = apply(p.Argsort(), move_axis(~keys if descending else keys, axis, -1))
    return move_axis(order, -1, axis)


def _ordered_integers(x: Value) -> Value:
    if x.dtype is DType.BOOL:
        return x.astype(DType.U8)
    if x.dtype.is_integer:
        return x
    if x.dtype.is_half:
        x = x.astype(DType.F32)
    largest = x.dtype.signed.integer_range[1]
    magnitude = x.bitcast(x.dtype.signed) & largest
    return select(is_nan(x), largest, select(x < 0, -magnitude, magnitude))

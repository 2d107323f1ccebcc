"""Operations that make tensors or rearrange their elements. Axes may be negative."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy import ascontiguousarray
from numpy.typing import ArrayLike

from effects.graph import primitives as p
from effects.graph.types import (
    DType,
    GraphError,
    Shape,
    TensorType,
    broadcast_shapes,
    row_major_strides,
)
from effects.graph.value import Value, apply, constant


def axis_number(x: Value, axis: int) -> int:
    rank = len(x.shape)
    if not -rank <= axis < rank:
        raise GraphError(f"{x.type} has no axis {axis}")
    return axis % rank


def index_type(largest: int) -> DType:
    """The narrower type in which arithmetic on positions can reach `largest`."""
    return DType.I32 if largest < 1 << 31 else DType.I64


def iota(count: int, dtype: DType | None = None) -> Value:
    """0, 1, ..., count - 1; by default in the `index_type` of `count`."""
    made = dtype if dtype is DType.I64 else index_type(count)
    return apply(p.Iota(made, count)).astype(dtype or made)


def coordinate(shape: Shape, axis: int, dtype: DType | None = None) -> Value:
    """Each element's position along `axis`, in a form that broadcasts against `shape`."""
    return reshape(iota(shape[axis], dtype), (shape[axis],) + (1,) * (~axis % len(shape)))


def full(shape: Shape, number: float, dtype: DType) -> Value:
    return broadcast(constant(number, dtype), shape)


def table(values: ArrayLike, dtype: DType) -> Value:
    """A constant tensor. Give bfloat16 as its bits."""
    data = ascontiguousarray([values], dtype.numpy)
    return apply(p.Table(TensorType(dtype, data.shape[1:]), data.tobytes()))


def view(x: Value, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Value:
    """`as_strided` over the row-major elements of `x`. Strides may be zero or negative."""
    # A single form for each view lets equal ones merge, and keeps digests independent of them.
    kept = [stride * (extent != 1) for extent, stride in zip(shape, strides, strict=True)]
    result = apply(p.View(tuple(shape), tuple(kept), offset), x)
    if _is_reshape(result) and result.shape == x.shape:
        return x
    return view(x.operands[0], shape, strides, offset) if _is_reshape(x) else result


def _is_reshape(x: Value) -> bool:
    return isinstance(x.primitive, p.View) and x.primitive.keeps_order(x.operands[0].type.count)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """One extent may be -1."""
    known = math.prod(extent for extent in shape if extent != -1)
    resolved = tuple(x.type.count // max(known, 1) if extent == -1 else extent for extent in shape)
    if math.prod(resolved) != x.type.count:
        raise GraphError(f"cannot reshape {x.type} to {tuple(shape)}")
    return view(x, resolved, row_major_strides(resolved))


def unsqueeze(x: Value, axis: int) -> Value:
    axis %= len(x.shape) + 1
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    if broadcast_shapes(x.shape, tuple(shape)) != tuple(shape):
        raise GraphError(f"cannot broadcast {x.type} to {tuple(shape)}")
    return view(x, shape, broadcast_strides(x.shape, len(shape)))


def broadcast_strides(shape: Shape, rank: int) -> tuple[int, ...]:
    own = zip(shape, row_major_strides(shape), strict=True)
    return (0,) * (rank - len(shape)) + tuple(stride * (extent != 1) for extent, stride in own)


def transpose(x: Value, axes: Sequence[int] | None = None) -> Value:
    """Put the axes in the given order; by default, swap the last two."""
    if axes is None:
        return move_axis(x, -1, -2)
    order = [axis_number(x, axis) for axis in axes]
    if sorted(order) != list(range(len(x.shape))):
        raise GraphError(f"{tuple(axes)} is not an order of the axes of {x.type}")
    strides = row_major_strides(x.shape)
    return view(x, [x.shape[axis] for axis in order], [strides[axis] for axis in order])


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(len(x.shape)))
    order.insert(axis_number(x, destination), order.pop(axis_number(x, source)))
    return transpose(x, order)


def narrow(x: Value, axis: int, start: int, length: int, step: int = 1) -> Value:
    """`length` elements along `axis`, from `start` in steps of `step`."""
    axis = axis_number(x, axis)
    if length and not all(0 <= end < x.shape[axis] for end in (start, start + (length - 1) * step)):
        raise GraphError(f"{length} elements from {start} leave axis {axis} of {x.type}")
    shape, strides = list(x.shape), list(row_major_strides(x.shape))
    offset = start * strides[axis]
    shape[axis], strides[axis] = length, strides[axis] * step
    return view(x, shape, strides, offset)


def flip(x: Value, axis: int) -> Value:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def unstack(x: Value, axis: int) -> list[Value]:
    axis = axis_number(x, axis)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [reshape(narrow(x, axis, index, 1), shape) for index in range(x.shape[axis])]


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    if len(pieces) == 1:
        return pieces[0]
    return apply(p.Concatenate(axis_number(pieces[0], axis)), *pieces)


def stack(pieces: Sequence[Value], axis: int) -> Value:
    """Join along a new axis, broadcasting the pieces together first."""
    shape = broadcast_shapes(*(piece.shape for piece in pieces))
    return concatenate([unsqueeze(broadcast(piece, shape), axis) for piece in pieces], axis)
